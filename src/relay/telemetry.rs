//! What the relay tells the world: a log line for each change of state and none for an event, metrics, and its health.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use metrics::{Counter, Histogram, counter, gauge, histogram};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    board::Board,
    job::{Job, Verdict},
};
use crate::{
    Result,
    broker::{Outcome as Answer, Ticket},
    report::{DestinationReport, Report},
    store::{Kind, Outcome},
};

const LISTED_TOPICS: usize = 20;
const DEAD_LOG_INTERVAL: Duration = Duration::from_secs(10);
const CONNECTING: &str = "connecting";

/// How a running relay is doing.
#[derive(Clone, Debug)]
pub struct Health {
    /// When its loop last came round. It does about once a second, whatever is down.
    pub updated_at: Instant,
    /// Why it cannot use the database. `None` when it can.
    pub database: Option<String>,
    /// How many lanes it works on.
    pub lanes: usize,
    /// Its destinations.
    pub report: Report,
}

/// The database calls that are failing, so that one cause is logged once.
#[derive(Default)]
pub(super) struct Trouble {
    failing: BTreeMap<&'static str, String>,
    logged: Logged,
}

/// The reasons that have been logged since an outage began. A flapping server takes turns between a few.
#[derive(Clone, Default)]
struct Logged(VecDeque<String>);

impl Logged {
    fn is_new(&mut self, reason: &str) -> bool {
        let is_new = !self.0.iter().any(|known| known == reason);
        if is_new {
            self.0.push_front(reason.to_owned());
            self.0.truncate(8);
        }
        is_new
    }
}

impl Trouble {
    /// Notes how the call to do `what` went, and passes its value on.
    pub fn note<T>(&mut self, what: &'static str, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => {
                if self.failing.remove(what).is_some() && self.failing.is_empty() {
                    self.logged = Logged::default();
                    info!("the database works again");
                }
                Some(value)
            }
            Err(error) => {
                let reason = error.to_string();
                if self.logged.is_new(&reason) {
                    warn!(reason, "cannot {what}; trying again");
                }
                self.failing.insert(what, reason);
                None
            }
        }
    }

    /// Stops counting a call that is no longer made.
    pub fn forget(&mut self, what: &'static str) {
        self.failing.remove(what);
    }
}

pub(super) struct Telemetry {
    pub trouble: Trouble,
    health: watch::Sender<Health>,
    names: Vec<String>,
    meters: Vec<(Counter, Histogram)>,
    logged: Vec<Logged>,
    /// The database's clock less this machine's, once it has answered.
    clock_offset: Option<SignedDuration>,
    /// Deliveries that have become DEAD since the last line about that, and the latest one's reason.
    dead: (usize, String),
    dead_log_at: Instant,
}

impl Health {
    pub(super) fn starting<'a>(
        routes: &str,
        retention: Duration,
        destinations: impl Iterator<Item = (&'a String, &'static str)>,
    ) -> Self {
        let connecting =
            |kind: &str| DestinationReport { kind: kind.into(), down: Some(CONNECTING.into()), ..Default::default() };
        let report = Report {
            name: format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id()),
            version: env!("CARGO_PKG_VERSION").into(),
            routes: routes.into(),
            retention_seconds: Some(retention.as_secs() + u64::from(retention.subsec_nanos() > 0)),
            in_flight: 0,
            destinations: destinations.map(|(name, kind)| (name.clone(), connecting(kind))).collect(),
        };
        Self { updated_at: Instant::now(), database: Some(CONNECTING.into()), lanes: 0, report }
    }
}

impl Telemetry {
    pub fn new(health: watch::Sender<Health>, names: &[String]) -> Self {
        let meters = |name: &String| {
            let label = [("destination", name.clone())];
            (counter!("outbox_published_total", &label), histogram!("outbox_delivery_lag_seconds", &label))
        };
        Self {
            trouble: Trouble::default(),
            health,
            names: names.to_vec(),
            meters: names.iter().map(meters).collect(),
            logged: vec![Logged::default(); names.len()],
            clock_offset: None,
            dead: (0, String::new()),
            dead_log_at: Instant::now(),
        }
    }

    pub fn report(&self) -> Report {
        self.health.borrow().report.clone()
    }

    pub fn set_database_time(&mut self, now: Timestamp) {
        self.clock_offset = Some(now.duration_since(Timestamp::now()));
    }

    /// Counts a broker's answer, which came at `now` by this machine's clock.
    pub fn answered(&self, job: &Job, ticket: Ticket, answer: &Answer, now: Timestamp) {
        let destination = job.deliveries[ticket.delivery].destination;
        match answer {
            Answer::Acked => {
                let (published, lag) = &self.meters[destination];
                published.increment(1);
                let waited = now.duration_since(job.since.unwrap_or(now)) + self.clock_offset.unwrap_or_default();
                lag.record(waited.as_secs_f64().max(0.0));
            }
            Answer::Later(_) | Answer::TopicUnavailable(_) | Answer::Unavailable(_) => {
                self.count_failure(job, destination, "unavailable");
            }
            _ => {}
        }
    }

    /// Counts the rejections among what is about to be recorded, including those that no broker saw.
    pub fn recording<'a>(&mut self, jobs: impl Iterator<Item = &'a Job>, outcomes: &[Outcome<'_>]) {
        if outcomes.is_empty() {
            return;
        }
        for job in jobs {
            for delivery in
                job.deliveries.iter().filter(|delivery| matches!(delivery.verdict, Some(Verdict::Rejected(_))))
            {
                self.count_failure(
                    job,
                    delivery.destination,
                    if job.route.is_some() { "rejected" } else { "unrouted" },
                );
            }
        }
        for dead in outcomes.iter().filter(|outcome| outcome.kind == Kind::Rejected && outcome.delay_ms.is_none()) {
            self.dead = (self.dead.0 + 1, dead.reason.clone().unwrap_or_default());
        }
    }

    fn count_failure(&self, job: &Job, destination: usize, kind: &'static str) {
        let destination = self.names.get(destination).cloned().unwrap_or_default();
        let owner = job.owner().unwrap_or_default().to_owned();
        counter!("outbox_failed_attempts_total", "destination" => destination, "kind" => kind, "owner" => owner)
            .increment(1);
    }

    /// Brings the health and the gauges up to date, and logs what has changed.
    pub fn update(&mut self, board: &Board, lanes: usize, now: Instant) {
        if self.dead.0 > 0 && self.dead_log_at <= now {
            let (count, reason) = std::mem::take(&mut self.dead);
            warn!(count, reason, "events are DEAD; see `outboxd events list --status DEAD`");
            self.dead_log_at = now + DEAD_LOG_INTERVAL;
        }
        gauge!("outbox_lanes_owned").set(lanes as f64);
        gauge!("outbox_in_flight_events").set(board.len() as f64);
        self.health.send_modify(|health| {
            if lanes != health.lanes {
                info!(lanes, "this relay's share changed");
            }
            (health.updated_at, health.lanes, health.report.in_flight) = (now, lanes, board.len());
            let connecting = self.clock_offset.is_none().then(|| CONNECTING.to_owned());
            health.database = self.trouble.failing.values().next().cloned().or(connecting);
            for ((name, outlet), logged) in self.names.iter().zip(&board.outlets).zip(&mut self.logged) {
                let Some(report) = health.report.destinations.get_mut(name) else { continue };
                let connecting = outlet.limits.is_none().then(|| CONNECTING.to_owned());
                let down = outlet.gates.down().map(ToString::to_string).or(connecting);
                let topics: BTreeMap<_, _> = outlet.gates.unavailable_topics().collect();
                let topics =
                    topics.into_iter().take(LISTED_TOPICS).map(|(topic, why)| (topic.to_string(), why.to_string()));
                gauge!("outbox_destination_up", "destination" => name.clone()).set(u8::from(down.is_none()));
                let current =
                    DestinationReport { kind: report.kind.clone(), down, unavailable_topics: topics.collect() };
                log_changes(name, report, &current, logged);
                *report = current;
            }
        });
    }
}

fn log_changes(destination: &str, before: &DestinationReport, now: &DestinationReport, logged: &mut Logged) {
    match &now.down {
        _ if now.down == before.down => {}
        Some(reason) if logged.is_new(reason) => {
            warn!(destination, reason, "the destination is unavailable; its events wait")
        }
        Some(_) => {}
        None => {
            *logged = Logged::default();
            info!(destination, "the destination is up");
        }
    }
    for (topic, reason) in
        now.unavailable_topics.iter().filter(|(topic, _)| !before.unavailable_topics.contains_key(*topic))
    {
        warn!(destination, topic, reason, "the topic is unavailable; its events wait");
    }
    for topic in before.unavailable_topics.keys().filter(|topic| !now.unavailable_topics.contains_key(*topic)) {
        info!(destination, topic, "the topic no longer holds events");
    }
}
