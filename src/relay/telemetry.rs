//! What the relay tells the world: a log line for each change of state and none for an event, metrics, and its health.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use metrics::{Counter, Histogram, counter, gauge, histogram};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    error_log::{DeadLog, ErrorLog, Logged},
    pipeline::Pipeline,
    queues::Delivery,
    state::{RelayState, Reply},
};
use crate::{
    Error,
    outcome::Outcome,
    report::{DestinationReport, Report},
    store::{Record, Unrouted},
};

const UPDATE_INTERVAL: Duration = Duration::from_secs(1);
/// How many unavailable topics a report lists, and an update logs.
const LISTED_TOPICS: usize = 20;
/// A mark that the database refuses is tried again well within this time.
const REFUSAL_LASTS: Duration = Duration::from_secs(15);
const CONNECTING: &str = "connecting";
const READ_READY: &str = "read events";
const READ_PARKED: &str = "read parked events";

/// How a running relay is doing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// When its loop last came round. It does about once a second, whatever is down.
    pub updated_at: Instant,
    /// Why it cannot use the database. `None` when it can.
    pub database: Option<String>,
    /// Why it makes no progress, although it has events and reaches its servers. Empty when it does.
    pub stalls: Vec<String>,
    /// How many lanes it works on.
    pub lanes: usize,
    /// Its destinations.
    pub report: Report,
}

pub(super) struct Telemetry {
    health: watch::Sender<Health>,
    update_at: Instant,
    errors: ErrorLog,
    /// Kept out of the relay's health, which would otherwise recover only with the next search.
    search_errors: ErrorLog,
    destinations: Vec<DestinationTelemetry>,
    /// The database's clock less this machine's, once it has answered.
    clock_offset: Option<SignedDuration>,
    standby: Option<String>,
    /// Why the database has lately refused to mark an event, and when.
    refusal: Option<(String, Instant)>,
    dead: DeadLog,
}

struct DestinationTelemetry {
    name: Arc<str>,
    published: Counter,
    lag: Histogram,
    logged: Logged,
    is_up: bool,
    /// The topics that the log has called unavailable.
    logged_topics: BTreeSet<Arc<str>>,
}

impl Health {
    pub(crate) fn starting<'a>(
        routes: &str,
        retention: Option<Duration>,
        destinations: impl Iterator<Item = (&'a String, &'static str)>,
    ) -> Self {
        let connecting =
            |kind: &str| DestinationReport { kind: kind.into(), down: Some(CONNECTING.into()), ..Default::default() };
        let report = Report {
            name: format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()),
            version: env!("CARGO_PKG_VERSION").into(),
            routes: routes.into(),
            retention_seconds: retention.map(|kept| kept.as_secs() + u64::from(kept.subsec_nanos() > 0)),
            in_flight: 0,
            destinations: destinations.map(|(name, kind)| (name.clone(), connecting(kind))).collect(),
        };
        Self { updated_at: Instant::now(), database: Some(CONNECTING.into()), stalls: Vec::new(), lanes: 0, report }
    }
}

impl Telemetry {
    pub fn new(health: watch::Sender<Health>, names: &[Arc<str>]) -> Self {
        let destination = |name: &Arc<str>| {
            let label = [("destination", name.to_string())];
            DestinationTelemetry {
                name: name.clone(),
                published: counter!("outbox_published_total", &label),
                lag: histogram!("outbox_delivery_lag_seconds", &label),
                logged: Logged::default(),
                is_up: false,
                logged_topics: BTreeSet::new(),
            }
        };
        Self {
            health,
            update_at: Instant::now(),
            errors: ErrorLog::default(),
            search_errors: ErrorLog::default(),
            destinations: names.iter().map(destination).collect(),
            clock_offset: None,
            standby: None,
            refusal: None,
            dead: DeadLog::default(),
        }
    }

    pub fn report(&self) -> Report {
        self.health.borrow().report.clone()
    }

    pub fn update_soon(&mut self) {
        self.update_at = Instant::now();
    }

    pub fn replied(&mut self, reply: &Reply, now: Instant) {
        let (errors, what) = match reply {
            Reply::Heartbeat(_) => (&mut self.errors, "use the database"),
            Reply::Horizon(_) | Reply::ReadReady(_) => (&mut self.errors, READ_READY),
            Reply::ListParked(_) | Reply::ReadParked(_) => (&mut self.errors, READ_PARKED),
            Reply::Record(_) => (&mut self.errors, "record deliveries"),
            Reply::FindOverlooked(_) => (&mut self.search_errors, "look for events that were put back by hand"),
            Reply::Publish(_) => return,
        };
        // Each failed read is followed by a horizon, whose success says nothing about reading.
        if !matches!(reply, Reply::Horizon(Ok(_))) {
            errors.note(what, reply.error().cloned().map_or(Ok(()), Err));
        }
        match reply {
            Reply::Heartbeat(result) => {
                self.update_at = now;
                let Ok(heartbeat) = result else { return };
                self.clock_offset = Some(heartbeat.now.duration_since(Timestamp::now()));
                match &heartbeat.standby {
                    standby if standby.is_some() == self.standby.is_some() => {}
                    Some(reason) => {
                        warn!(reason, "this relay is on standby, and takes no lanes until the others have stopped")
                    }
                    None => info!("this relay is no longer on standby"),
                }
                self.standby.clone_from(&heartbeat.standby);
            }
            Reply::Record(Ok(Some(reason))) => {
                let earlier = self.refusal.replace((reason.clone(), now));
                if earlier.is_none() {
                    warn!(reason, "an event has been sent but cannot be marked; see `outboxd status`");
                }
            }
            _ => {}
        }
    }

    /// Counts a broker's answer, which came at `now` by this machine's clock.
    pub fn answered(&self, destination: usize, delivery: &Delivery, outcome: &Outcome, now: Timestamp) {
        let destination = &self.destinations[destination];
        match outcome {
            Outcome::Acked => {
                destination.published.increment(1);
                let waited = now.duration_since(delivery.since.unwrap_or(now)) + self.clock_offset.unwrap_or_default();
                destination.lag.record(waited.as_secs_f64().max(0.0));
            }
            Outcome::Later(_) | Outcome::TopicUnavailable(_) | Outcome::Unavailable(_) | Outcome::Disconnected(_) => {
                let owner = delivery.route.as_ref().and_then(|route| route.owner.as_deref());
                count_failures(&destination.name, "unavailable", owner, 1);
            }
            Outcome::Dropped(_) | Outcome::Rejected(_) | Outcome::Suspect(_) | Outcome::NotSent => {}
        }
    }

    /// Counts the rejections among what is about to be recorded, including those that no broker saw.
    pub fn recording(&mut self, record: &Record) {
        for delivery in &record.deliveries {
            let Outcome::Rejected(reason) = &delivery.outcome else { continue };
            count_failures(&delivery.destination, "rejected", delivery.owner.as_deref(), 1);
            if delivery.delay.is_none() {
                self.dead.add(1, format!("{}: {reason}", delivery.destination));
            }
        }
        count_unrouted(&record.unrouted, &mut self.dead);
    }

    /// Brings the health and the gauges up to date, and logs what has changed, if that is due.
    pub fn update(&mut self, state: &RelayState, now: Instant) {
        let lanes = state.lanes().len();
        let lanes_changed = lanes != self.health.borrow().lanes;
        if now < self.update_at && !lanes_changed {
            return;
        }
        self.update_at = now + UPDATE_INTERVAL;
        if lanes_changed {
            info!(lanes, "this relay's share changed");
            [READ_READY, READ_PARKED].into_iter().for_each(|call| self.errors.forget(call));
        }
        self.dead.log(now);
        self.refusal.take_if(|(_, at)| *at + REFUSAL_LASTS < now);
        gauge!("outbox_lanes_owned").set(lanes as f64);
        gauge!("outbox_in_flight_events").set(state.in_flight() as f64);
        self.health.send_modify(|health| {
            (health.updated_at, health.lanes, health.report.in_flight) = (now, lanes, state.in_flight());
            let connecting = self.clock_offset.is_none().then(|| CONNECTING.to_owned());
            health.database = self.errors.any().map(Error::to_string).or(connecting);
            health.stalls =
                self.refusal.iter().map(|(reason, _)| format!("an event has been sent, but {reason}")).collect();
            for (destination, pipeline) in self.destinations.iter_mut().zip(state.pipelines()) {
                destination.log_changes(pipeline);
                health
                    .stalls
                    .extend(pipeline.stall(now).map(|error| format!("destination {}: {error}", destination.name)));
                if let Some(report) = health.report.destinations.get_mut(&*destination.name) {
                    describe(pipeline, report);
                    gauge!("outbox_destination_up", "destination" => destination.name.to_string())
                        .set(u8::from(destination.is_up));
                }
            }
        });
    }
}

impl DestinationTelemetry {
    fn log_changes(&mut self, pipeline: &Pipeline) {
        let (destination, is_up) = (&*self.name, pipeline.down().is_none() && !pipeline.is_starting());
        if let Some(reason) = pipeline.down().filter(|reason| self.logged.is_new(reason)) {
            warn!(destination, reason = reason.to_string(), "the destination is unavailable; its events wait");
        } else if is_up && !self.is_up {
            self.logged = Logged::default();
            info!(destination, "the destination is up");
        }
        self.is_up = is_up;

        for topic in self.logged_topics.extract_if(.., |topic| !pipeline.topics.is_tripped(topic)) {
            info!(destination, topic = &*topic, "the topic no longer holds events");
        }
        for (topic, reason) in pipeline.topics.reasons() {
            if self.logged_topics.len() >= LISTED_TOPICS {
                break;
            } else if self.logged_topics.insert(topic.clone()) {
                warn!(
                    destination,
                    topic = &**topic,
                    reason = reason.to_string(),
                    "the topic is unavailable; its events wait"
                );
            }
        }
    }
}

fn describe(pipeline: &Pipeline, report: &mut DestinationReport) {
    let topics = || pipeline.topics.reasons().take(LISTED_TOPICS);
    report.down = pipeline.down().map(Error::to_string).or(pipeline.is_starting().then(|| CONNECTING.to_owned()));
    report.unavailable_topics = topics().map(|(topic, reason)| (topic.to_string(), reason.to_string())).collect();
    report.errors = pipeline.down().into_iter().chain(topics().map(|(_, reason)| reason)).cloned().collect();
}

pub(super) fn count_unrouted(groups: &[Unrouted], dead: &mut DeadLog) {
    for Unrouted { ids, reason, delay, .. } in groups {
        count_failures("", "unrouted", None, ids.len());
        if delay.is_none() {
            dead.add(ids.len(), reason.to_string());
        }
    }
}

fn count_failures(destination: &str, kind: &'static str, owner: Option<&str>, count: usize) {
    let (destination, owner) = (destination.to_owned(), owner.unwrap_or_default().to_owned());
    counter!("outbox_failed_attempts_total", "destination" => destination, "kind" => kind, "owner" => owner)
        .increment(count as u64);
}
