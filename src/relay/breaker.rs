//! Whether a message may go to a destination, or to one of its topics, now.
//!
//! After a failure that is not the event's own, a circuit breaker trips. From time to time it lets one message through
//! as a probe, and an acknowledgement resets it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{Error, outcome::Outcome};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// However many topics are unavailable, together they are probed no more often than this.
const TOPIC_PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// A breaker that finds nothing to probe with for this long has nothing left to protect.
const FORGET_AFTER: Duration = Duration::from_secs(10);
/// An event is blamed once the connection has ended this often while it alone was under way.
const LOSSES_TO_BLAME: u32 = 3;
const MOST_SUSPECTS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Passage {
    Free,
    /// One message may go, to find out whether the trouble is over.
    Probe,
    Barred(Error),
}

pub(super) struct CircuitBreaker {
    pub reason: Error,
    pub probe_at: Instant,
    pub is_probing: bool,
    wait: Duration,
}

impl CircuitBreaker {
    pub fn tripped(reason: &Error, now: Instant) -> Self {
        Self { reason: reason.clone(), probe_at: now + FIRST_WAIT, is_probing: false, wait: FIRST_WAIT }
    }

    pub fn passage(&self, now: Instant) -> Passage {
        if self.is_probing || now < self.probe_at { Passage::Barred(self.reason.clone()) } else { Passage::Probe }
    }

    pub fn probe_failed(&mut self, reason: &Error, now: Instant) {
        self.wait = (2 * self.wait).min(LONGEST_WAIT);
        (self.reason, self.probe_at, self.is_probing) = (reason.clone(), now + self.wait, false);
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        !self.is_probing && now > self.probe_at + FORGET_AFTER
    }
}

/// The breakers of one destination's topics that are tripped.
#[derive(Default)]
pub(super) struct TopicBreakers(BTreeMap<Arc<str>, CircuitBreaker>);

impl TopicBreakers {
    pub fn passage(&self, topic: &str, now: Instant) -> Passage {
        self.0.get(topic).map_or(Passage::Free, |breaker| breaker.passage(now))
    }

    pub fn is_tripped(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    pub fn start_probe(&mut self, topic: &str) {
        self.0.get_mut(topic).into_iter().for_each(|breaker| breaker.is_probing = true);
    }

    /// Only a probe resets a breaker or lengthens its wait. Other answers are for messages sent before it tripped.
    pub fn observe(&mut self, topic: &Arc<str>, outcome: &Outcome, is_probe: bool, now: Instant) {
        let turn_at = now + TOPIC_PROBE_INTERVAL * u32::try_from(self.0.len()).unwrap_or(u32::MAX);
        match outcome {
            Outcome::TopicUnavailable(reason) if is_probe || !self.0.contains_key(topic) => {
                let breaker = self.0.entry(topic.clone()).and_modify(|breaker| breaker.probe_failed(reason, now));
                let breaker = breaker.or_insert_with(|| CircuitBreaker::tripped(reason, now));
                breaker.probe_at = breaker.probe_at.max(turn_at);
            }
            Outcome::Acked | Outcome::Dropped(_) if is_probe => {
                self.0.remove(topic);
                // One fix often mends many topics, so each success brings two more probes forward.
                let waiting = self.0.values_mut().filter(|breaker| breaker.probe_at > now);
                waiting.take(2).for_each(|breaker| breaker.probe_at = now);
            }
            _ if is_probe => self.0.get_mut(topic).into_iter().for_each(|breaker| breaker.is_probing = false),
            _ => {}
        }
    }

    /// Forgets the idle breakers of topics for which nothing is parked.
    pub fn forget_unless(&mut self, has_parked: impl Fn(&str) -> bool, now: Instant) {
        self.0.retain(|topic, breaker| !breaker.is_idle(now) || has_parked(topic));
    }

    pub fn reasons(&self) -> impl ExactSizeIterator<Item = (&Arc<str>, &Error)> {
        self.0.iter().map(|(topic, breaker)| (topic, &breaker.reason))
    }
}

/// The events that have failed as a destination's probe. In an outage that is no fault of theirs. But an event can also
/// be what ends the connection, each time that it is sent, and it must then spend attempts like any bad event.
#[derive(Default)]
pub(super) struct FailedProbes {
    by_seq: BTreeMap<i64, FailedProbe>,
    acknowledgements: u64,
    /// Whether an event has failed since the last acknowledgement that is not known to fail by itself.
    may_be_outage: bool,
}

struct FailedProbe {
    losses: u32,
    acknowledgements_before: u64,
}

impl FailedProbes {
    pub fn contains(&self, seq: i64) -> bool {
        self.by_seq.contains_key(&seq)
    }

    pub fn acknowledged(&mut self, seq: i64) {
        self.by_seq.remove(&seq);
        (self.acknowledgements, self.may_be_outage) = (self.acknowledgements + 1, false);
    }

    /// Notes a failure of the destination that was not a probe's.
    pub fn destination_failed(&mut self) {
        self.may_be_outage = true;
    }

    /// Notes that a probe has failed, and returns whether its event is to blame.
    pub fn failed(&mut self, seq: i64, is_disconnected: bool) -> bool {
        if self.by_seq.len() >= MOST_SUSPECTS && !self.contains(seq) {
            self.by_seq.pop_last();
        }
        let new = FailedProbe { losses: 0, acknowledgements_before: self.acknowledgements };
        let probe = self.by_seq.entry(seq).or_insert(new);
        probe.losses += u32::from(is_disconnected);
        let others_get_through = self.acknowledgements > probe.acknowledgements_before;
        self.may_be_outage |= !others_get_through || !is_disconnected;
        !self.may_be_outage && probe.losses >= LOSSES_TO_BLAME
    }
}
