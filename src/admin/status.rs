//! The state of the outbox at a glance.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Admin, AdoptionStatus, Count, EXACT_UP_TO};
use crate::{Error, Result, report::Report, store::LANE_COUNT};

const MAX_FAILURES: usize = 50;

/// The backlog, the relays, their destinations and the failures, all as of one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// That moment, by the database's clock.
    pub at: String,
    /// All PENDING events, the held, delayed and in flight included, and the rows that wait in an adoption.
    pub pending: Count,
    /// PENDING events that wait for a retry, a destination or an earlier event.
    pub held: Count,
    /// PENDING events that wait for their `deliver_at`.
    pub delayed: Count,
    /// Events that live relays have read and not yet recorded.
    #[serde(default)]
    pub in_flight: usize,
    /// DEAD events.
    pub dead: Count,
    /// PROCESSED events in the history.
    pub processed: Count,
    /// DISCARDED events in the history.
    pub discarded: Count,
    /// How long the oldest PENDING event has been due. 0 when none is.
    pub oldest_pending_age_seconds: f64,
    /// The age of the oldest transaction that holds vacuum back. Other roles' transactions count only with
    /// `pg_read_all_stats`; `None` when there are only such.
    pub oldest_snapshot_age_seconds: Option<f64>,
    /// The same in transaction IDs, which needs no grant.
    pub oldest_snapshot_age_transactions: u64,
    /// Lanes that no live relay owns. Their events do not move.
    #[serde(default)]
    pub unowned_lanes: usize,
    /// The live relays, then those whose lease has run out.
    pub relays: Vec<RelayStatus>,
    /// The destinations that live relays have, or that deliveries wait for.
    #[serde(default)]
    pub destinations: Vec<DestinationStatus>,
    /// The adopted tables.
    pub adoptions: Vec<AdoptionStatus>,
    /// Failed deliveries by reason, the largest groups first.
    pub failures: Vec<Failure>,
    /// Whether there are more groups than those listed.
    #[serde(default)]
    pub more_failures: bool,
}

/// One relay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelayStatus {
    /// New at each start.
    pub id: Uuid,
    /// Whether its lease holds. If not, its report is stale.
    pub live: bool,
    /// Its first heartbeat.
    pub started_at: String,
    /// Its last heartbeat.
    pub seen_at: String,
    /// How many lanes it owns.
    pub lanes: usize,
    /// Why it takes no lanes, if it would send events elsewhere than the relays that have them.
    pub standby: Option<String>,
    /// What it said about itself then.
    pub report: Report,
}

/// One destination, as the live relays see it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DestinationStatus {
    /// Its name in the configuration.
    pub name: String,
    /// Its kind. `None` when no live relay has it.
    pub kind: Option<String>,
    /// How many live relays have it. With none, deliveries wait for it in vain.
    pub relays: usize,
    /// How many of those reach it.
    pub relays_up: usize,
    /// Why events cannot go there. Empty when all is well.
    pub problems: BTreeSet<String>,
    /// Topics that nothing can go to now, each with the reason.
    pub unavailable_topics: BTreeMap<String, String>,
    /// The problems and the topics' reasons, each with its cause and its remedy apart.
    #[serde(skip)]
    pub errors: Vec<Error>,
}

/// Deliveries that failed in the same way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// `None` when no route matches.
    pub destination: Option<String>,
    /// Where they were going.
    pub topic: String,
    /// The owner of their route.
    pub owner: Option<String>,
    /// The cause and the remedy.
    pub reason: String,
    /// The last part of the reason, which says what to do.
    pub remedy: Option<String>,
    /// Whether they have run out of attempts.
    pub dead: bool,
    /// How many.
    pub events: Count,
    /// One of them.
    pub example: Uuid,
}

impl Admin {
    /// Reads the state of the outbox.
    ///
    /// # Errors
    /// When the database fails.
    pub async fn status(&self) -> Result<Status> {
        #[derive(Deserialize)]
        struct Answer {
            #[serde(flatten)]
            status: Status,
            awaited: Vec<String>,
        }
        let Answer { mut status, awaited } = self.operations.status(EXACT_UP_TO, MAX_FAILURES).await?;
        for failure in status.failures.iter_mut().filter(|failure| failure.destination.is_none()) {
            failure.remedy = Some(crate::routing::UNROUTED_REMEDY.into());
        }

        for adoption in &status.adoptions {
            status.pending.value += adoption.queued + adoption.kept;
            status.pending.exact &= adoption.queued.max(adoption.kept) < EXACT_UP_TO;
            status.oldest_pending_age_seconds = status.oldest_pending_age_seconds.max(adoption.oldest_age_seconds);
        }

        let live: Vec<_> = status.relays.iter().filter(|relay| relay.live).collect();
        status.in_flight = live.iter().map(|relay| relay.report.in_flight).sum();
        status.unowned_lanes = LANE_COUNT.saturating_sub(live.iter().map(|relay| relay.lanes).sum());
        let at_work: Vec<_> = live.into_iter().filter(|relay| relay.standby.is_none()).collect();
        status.destinations = destinations(&at_work, &awaited);
        status.more_failures = status.failures.len() > MAX_FAILURES;
        status.failures.truncate(MAX_FAILURES);
        Ok(status)
    }
}

fn destinations(live: &[&RelayStatus], awaited: &[String]) -> Vec<DestinationStatus> {
    let mut all: BTreeMap<&String, DestinationStatus> = BTreeMap::new();
    for (name, report) in live.iter().flat_map(|relay| &relay.report.destinations) {
        let destination = all.entry(name).or_default();
        destination.kind = Some(report.kind.clone());
        destination.relays += 1;
        destination.relays_up += usize::from(report.down.is_none());
        destination.problems.extend(report.down.clone());
        destination.unavailable_topics.extend(report.unavailable_topics.clone());
        let news: Vec<_> = report.errors.iter().filter(|error| !destination.errors.contains(error)).cloned().collect();
        destination.errors.extend(news);
    }
    for name in awaited {
        all.entry(name).or_insert_with(|| {
            let error = Error::failed(format!("events wait for `{name}` and no live relay has that destination"))
                .with_remedy(format!(
                    "start one that does, or give them up with `outboxd discard --destination {name}`"
                ));
            DestinationStatus {
                problems: [error.to_string()].into(),
                errors: vec![error],
                ..DestinationStatus::default()
            }
        });
    }
    all.into_iter().map(|(name, destination)| DestinationStatus { name: name.clone(), ..destination }).collect()
}
