//! Whether a message may go to a destination now.
//!
//! After a failure that is not the event's own, the destination or the topic is shut. From time to time one message
//! is let through as a probe, and its acknowledgement opens the way again. So a broker that takes connections but
//! not messages never gets to hold more than one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff};
use foldhash::HashMap;

use super::retry::reconnect_backoff;
use crate::{Error as Reason, broker::Outcome as Answer};

/// A breaker that finds nothing to probe with for this long has nothing left to protect.
const FORGET_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    Open,
    Probe,
    Shut(Reason),
}

#[derive(Default)]
pub(super) struct Gates {
    /// Why there is no connection.
    pub disconnected: Option<Reason>,
    whole: Option<Breaker>,
    topics: HashMap<Arc<str>, Breaker>,
}

struct Breaker {
    reason: Reason,
    probe_at: Instant,
    probing: bool,
    backoff: ExponentialBackoff,
}

impl Breaker {
    fn new(reason: &Reason, now: Instant) -> Self {
        let mut breaker =
            Self { reason: reason.clone(), probe_at: now, probing: false, backoff: reconnect_backoff().build() };
        breaker.wait(reason, now);
        breaker
    }

    fn wait(&mut self, reason: &Reason, now: Instant) {
        self.reason = reason.clone();
        self.probe_at = now + self.backoff.next().unwrap_or_default();
    }
}

impl Gates {
    /// The gate of `topic`, or with `None`, of the destination as a whole.
    pub fn gate(&self, topic: Option<&str>, now: Instant) -> Gate {
        if let Some(reason) = &self.disconnected {
            return Gate::Shut(reason.clone());
        }
        let mut gate = Gate::Open;
        for breaker in self.whole.iter().chain(topic.and_then(|topic| self.topics.get(topic))) {
            if breaker.probing || now < breaker.probe_at {
                return Gate::Shut(breaker.reason.clone());
            }
            gate = Gate::Probe;
        }
        gate
    }

    /// Notes that a probe is under way, or no longer.
    pub fn set_probing(&mut self, topic: &str, probing: bool) {
        self.whole.iter_mut().chain(self.topics.get_mut(topic)).for_each(|breaker| breaker.probing = probing);
    }

    /// Only a probe opens a gate or lengthens its wait. Other answers are for messages sent before it shut.
    pub fn observe(&mut self, topic: &Arc<str>, answer: &Answer, probe: bool, now: Instant) {
        if probe {
            self.set_probing(topic, false);
        }
        let breaker = match answer {
            Answer::Unavailable(reason) => Some((self.whole.get_or_insert_with(|| Breaker::new(reason, now)), reason)),
            Answer::TopicUnavailable(reason) => {
                self.whole.take_if(|_| probe);
                Some((self.topics.entry(topic.clone()).or_insert_with(|| Breaker::new(reason, now)), reason))
            }
            Answer::Acked | Answer::Dropped(_) if probe => {
                self.whole = None;
                self.topics.remove(topic);
                None
            }
            _ => None,
        };
        if let Some((breaker, reason)) = breaker.filter(|_| probe) {
            breaker.wait(reason, now);
        }
    }

    pub fn forget_stale(&mut self, now: Instant) {
        let stale = |breaker: &mut Breaker| !breaker.probing && now > breaker.probe_at + FORGET_AFTER;
        self.whole.take_if(stale);
        self.topics.retain(|_, breaker| !stale(breaker));
    }

    /// Why nothing can go to the destination.
    pub fn down(&self) -> Option<&Reason> {
        self.disconnected.as_ref().or(self.whole.as_ref().map(|breaker| &breaker.reason))
    }

    pub fn unavailable_topics(&self) -> impl Iterator<Item = (&Arc<str>, &Reason)> {
        self.topics.iter().map(|(topic, breaker)| (topic, &breaker.reason))
    }
}
