//! Telling a slow link from a silent broker, and remembering the partitions that have fallen silent.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use foldhash::HashMap;
use serde::Deserialize;
use tokio::time::Instant;

/// An acknowledgement that takes longer than this shows that records queue for the link.
const QUEUEING: Duration = Duration::from_secs(1);
/// On a full link librdkafka can serve other partitions first for many seconds, so only this long proves a fault.
const PASSED_OVER_AFTER: Duration = Duration::from_mins(1);

/// What the acknowledgements say about the link to the cluster, which all partitions share.
#[derive(Default)]
pub(super) struct Link {
    /// When the cluster last took something.
    pub alive: Option<Instant>,
    /// When a large request was last seen to move.
    uploading: Option<Instant>,
    /// When an acknowledgement last came late. Quick ones do not count, or they would hide a broker that is frozen.
    queueing: Option<Instant>,
    /// When the newest record was sent whose acknowledgement came late.
    queue_served_to: Option<Instant>,
}

impl Link {
    pub fn acknowledged(&mut self, sent: Instant, now: Instant) {
        self.alive = Some(now);
        if now - sent > QUEUEING {
            (self.queueing, self.queue_served_to) = (Some(now), self.queue_served_to.max(Some(sent)));
        }
    }

    pub fn uploaded(&mut self, when: Option<Instant>) {
        (self.alive, self.uploading) = (self.alive.max(when), self.uploading.max(when));
    }

    /// Whether to give up records that have had no report since `last_report`. While the link is full and moving they
    /// may only be waiting for their turn, but not once much newer records have had theirs.
    pub fn is_silent(&self, last_report: Instant, limit: Duration, now: Instant) -> bool {
        let is_passed_over = self.queue_served_to.is_some_and(|sent| sent > last_report + PASSED_OVER_AFTER);
        let busy = self.uploading.max(self.queueing.filter(|_| !is_passed_over));
        now > busy.unwrap_or(last_report).max(last_report) + limit
    }
}

/// What librdkafka's statistics show of a request so large that no acknowledgement is due for a long time.
#[derive(Default)]
pub(super) struct Uploads {
    connections: HashMap<String, Connection>,
    /// When a request was last seen partly sent, and further than before.
    pub moved: Option<Instant>,
    /// In how many samples a broker had both answered and hung up.
    pub hangups: usize,
}

#[derive(Deserialize)]
struct Statistics {
    brokers: HashMap<String, Connection>,
}

#[derive(Deserialize)]
struct Connection {
    #[serde(rename = "txbytes")]
    bytes_sent: u64,
    #[serde(rename = "rx")]
    responses: u64,
    #[serde(rename = "outbuf_cnt")]
    requests_unsent: u64,
    connects: u64,
}

impl Uploads {
    pub fn observe(&mut self, statistics: &[u8]) {
        let Ok(Statistics { brokers }) = serde_json::from_slice(statistics) else { return };
        for (name, now) in &brokers {
            let Some(before) = self.connections.get(name) else { continue };
            match (now.responses > before.responses, now.connects > before.connects) {
                (false, false) if now.bytes_sent > before.bytes_sent && now.requests_unsent > 0 => {
                    self.moved = Some(Instant::now());
                }
                (true, true) => self.hangups += 1,
                _ => {}
            }
        }
        self.connections = brokers;
    }
}

/// The partitions on which a record was given up, as happens without a leader or with too few replicas. Each is tried
/// by one record at a time, or its records would fill the relay while they wait and so hold up the others.
#[derive(Default)]
pub(super) struct Stalls(Mutex<HashMap<Arc<str>, Stalled>>);

/// Each partition with the lock that its probe holds.
type Stalled = HashMap<i32, Arc<tokio::sync::Mutex<()>>>;

pub(super) enum Admission {
    Open,
    /// One record may try the stalled partition, for as long as this is held.
    Probe(tokio::sync::OwnedMutexGuard<()>),
    /// Another record is trying it.
    Closed,
}

impl Stalls {
    fn topics(&self) -> MutexGuard<'_, HashMap<Arc<str>, Stalled>> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub fn admit(&self, topic: &str, partition: i32) -> Admission {
        match self.topics().get(topic).and_then(|stalled| stalled.get(&partition)) {
            None => Admission::Open,
            Some(probe) => probe.clone().try_lock_owned().map_or(Admission::Closed, Admission::Probe),
        }
    }

    /// How many of the topic's partitions are stalled.
    pub fn count(&self, topic: &str) -> usize {
        self.topics().get(topic).map_or(0, HashMap::len)
    }

    pub fn add(&self, topic: &Arc<str>, partition: i32) {
        self.topics().entry(topic.clone()).or_default().entry(partition).or_default();
    }

    pub fn remove(&self, topic: &str, partition: i32) {
        let mut topics = self.topics();
        if let Some(stalled) = topics.get_mut(topic) {
            stalled.remove(&partition);
            topics.retain(|_, stalled| !stalled.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_acknowledgements_excuse_a_record_only_until_newer_ones_pass_it() {
        let (start, limit) = (Instant::now(), Duration::from_secs(7));
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut link = Link::default();
        link.acknowledged(at(19), at(21));
        assert!(!link.is_silent(start, limit, at(22)));
        link.acknowledged(at(61), at(63));
        assert!(link.is_silent(start, limit, at(64)));
        assert!(!link.is_silent(at(14), limit, at(64)));
    }
}
