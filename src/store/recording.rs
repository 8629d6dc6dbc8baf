//! Recording what happened to deliveries.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use super::{Ctid, Store, array, interval, multirange, text};
use crate::{Error, Result, db::json_literal, outcome::Outcome};

/// How many outcomes go into one call of `record.sql`, which holds up the other relays' calls of it.
const OUTCOMES_PER_CALL: usize = 1000;

/// What a relay writes in one go. It is safe to write again when it is not known whether that succeeded.
///
/// The marks are written before the deliveries, so an aggregate's events in `marks` must be its earlier ones.
#[derive(Debug, Default)]
pub(crate) struct Record {
    /// Events that every destination that tried has acknowledged.
    pub marks: Vec<Mark>,
    /// Everything else that happened, in sequence order.
    pub deliveries: Vec<DeliveryRecord>,
    /// What `route` refers to, in both.
    pub routes: Vec<WaitingFor>,
    pub unrouted: Vec<Unrouted>,
    /// Events whose route leads nowhere, on purpose.
    pub dropped: Vec<Uuid>,
}

/// The destinations that have yet to come to an event, by name.
pub(crate) type WaitingFor = BTreeMap<String, Waiting>;

#[derive(Debug, Serialize)]
pub(crate) struct Waiting {
    pub topic: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Why the destination is down, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

/// Events that the same destinations have acknowledged, and the same others still lack.
#[derive(Debug)]
pub(crate) struct Mark {
    pub acked: Vec<Arc<str>>,
    pub route: usize,
    /// In the order of their `ctid`.
    pub events: Vec<MarkedEvent>,
}

#[derive(Debug)]
pub(crate) struct MarkedEvent {
    pub ctid: Ctid,
    pub id: Uuid,
    pub seq: i64,
    pub line: i64,
    pub topic: Arc<str>,
}

/// What happened to one event at one destination.
#[derive(Clone, Debug)]
pub(crate) struct DeliveryRecord {
    pub id: Uuid,
    pub seq: i64,
    /// The deliveries that are parked in one line go in sequence order.
    pub line: i64,
    pub destination: Arc<str>,
    pub topic: Arc<str>,
    pub owner: Option<Arc<str>>,
    pub route: usize,
    /// These two are as the relay read them.
    pub edits: i32,
    pub attempts: u32,
    pub outcome: Outcome,
    /// Until the next try. `None` makes a rejected delivery DEAD.
    pub delay: Option<Duration>,
}

/// Events that no route matches, and that have had equally many attempts.
#[derive(Debug)]
pub(crate) struct Unrouted {
    pub ids: Vec<Uuid>,
    pub attempts: u32,
    pub reason: Error,
    /// Until the next try. `None` makes them DEAD.
    pub delay: Option<Duration>,
}

impl Store {
    /// Returns why the database refused to mark an event, if it did. That event waits alone.
    pub(crate) async fn record(&self, relay: Uuid, record: &Record) -> Result<Option<String>> {
        let mut deliveries = Vec::new();
        if !record.marks.is_empty() && !self.mark(record).await? {
            deliveries.extend(record.marks.iter().flat_map(Mark::deliveries));
        }
        let mut deliveries: Vec<_> = deliveries.iter().chain(&record.deliveries).collect();
        deliveries.sort_by_key(|delivery| delivery.seq);

        let mut refusal = None;
        let mut rest = deliveries.as_slice();
        while let Some(last) = rest.get(OUTCOMES_PER_CALL).or(rest.last()) {
            // An event's outcomes stay together.
            let call;
            (call, rest) = rest.split_at(rest.partition_point(|delivery| delivery.seq <= last.seq));
            refusal = self.record_deliveries(relay, call, &record.routes).await?.or(refusal);
        }
        self.reject_unrouted(&record.unrouted).await?;
        if !record.dropped.is_empty() {
            let dropped = self.tell(format_args!("drop_events({})", array(&record.dropped, "uuid")));
            dropped.await?;
        }
        Ok(refusal)
    }

    async fn mark(&self, Record { marks, routes, .. }: &Record) -> Result<bool> {
        let events = marks.iter().flat_map(|mark| &mark.events);
        let mut seqs: Vec<_> = events.clone().map(|event| event.seq).collect();
        seqs.sort_unstable();
        let group = |Mark { acked, route, events }: &Mark| {
            let waiting_for = Some(&routes[*route]).filter(|waiting_for| !waiting_for.is_empty());
            json!({ "events": events.len(), "acked": (!acked.is_empty()).then_some(acked), "waiting_for": waiting_for })
        };
        let marked = self.ask::<u8>(format_args!(
            "mark({}, {}, {}, {}::jsonb)::integer",
            array(events.clone().map(|event| event.ctid), "tid"),
            array(events.map(|event| event.id.simple()), "uuid"),
            multirange(seqs),
            json_literal(&marks.iter().map(group).collect::<Vec<_>>()),
        ));
        Ok(marked.await? == 1)
    }

    async fn record_deliveries(
        &self,
        relay: Uuid,
        deliveries: &[&DeliveryRecord],
        routes: &[WaitingFor],
    ) -> Result<Option<String>> {
        let outcomes = json_literal(&deliveries.iter().copied().map(StoredOutcome::of).collect::<Vec<_>>());
        let used: BTreeMap<_, _> =
            deliveries.iter().map(|delivery| (delivery.route, &routes[delivery.route])).collect();
        let refusal =
            self.ask(format_args!("record('{relay}'::uuid, {outcomes}::jsonb, {}::jsonb)", json_literal(&used)));
        refusal.await
    }

    pub(crate) async fn reject_unrouted(&self, groups: &[Unrouted]) -> Result<()> {
        let statement = |Unrouted { ids, attempts, reason, delay }: &Unrouted| {
            let (ids, reason, delay) = (array(ids, "uuid"), text(Some(&reason.to_string())), interval(*delay));
            self.invocation(format_args!("reject_unrouted({ids}, {attempts}, {reason}, {delay})"))
        };
        if !groups.is_empty() {
            self.database.call(&groups.iter().map(statement).collect::<String>()).await?;
        }
        Ok(())
    }
}

impl Mark {
    /// The same news, as one record for each event and destination.
    pub fn deliveries(&self) -> impl Iterator<Item = DeliveryRecord> {
        self.events.iter().flat_map(move |event| {
            self.acked.iter().map(move |destination| DeliveryRecord {
                id: event.id,
                seq: event.seq,
                line: event.line,
                destination: destination.clone(),
                topic: event.topic.clone(),
                owner: None,
                route: self.route,
                edits: 0,
                attempts: 0,
                outcome: Outcome::Acked,
                delay: None,
            })
        })
    }
}

/// An outcome as `record.sql` takes it.
#[derive(Serialize)]
struct StoredOutcome<'a> {
    id: Uuid,
    seq: i64,
    line: i64,
    destination: &'a str,
    topic: &'a str,
    route: usize,
    edits: i32,
    attempts: u32,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<u128>,
}

impl<'a> StoredOutcome<'a> {
    fn of(record: &'a DeliveryRecord) -> Self {
        let error = record.outcome.error();
        Self {
            id: record.id,
            seq: record.seq,
            line: record.line,
            destination: &record.destination,
            topic: &record.topic,
            route: record.route,
            edits: record.edits,
            attempts: record.attempts,
            kind: match record.outcome {
                Outcome::Acked => "acked",
                Outcome::Dropped(_) => "dropped",
                Outcome::Rejected(_) => "rejected",
                Outcome::NotSent => "not_sent",
                _ => "waiting",
            },
            owner: record.owner.as_deref(),
            reason: error.map(|error| format!("{}: {error}", record.destination)),
            remedy: error.and_then(Error::remedy),
            delay_ms: record.delay.map(|delay| delay.as_millis()),
        }
    }
}
