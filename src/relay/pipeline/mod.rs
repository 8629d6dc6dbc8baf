//! One destination's deliveries, from the read that brings them to the broker's answer.
//!
//! ```text
//! read → window → aggregate queues → turns → breakers → send window → broker
//! ```
//!
//! A pipeline shares nothing with the others. When its destination is slow, its window stays full and it reads no more.
//! When its destination is down, it unloads what it has. Either way its events simply wait in the table.

mod sending;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    breaker::{CircuitBreaker, FailedProbes, Passage, TopicBreakers},
    queues::{AggregateQueues, Delivery, Departure, Origin, QueueId},
    send_window::SendWindow,
    turns::{Kind, Turns},
};
use crate::{Error, broker::Limits, outcome::Outcome, store::Budget, wire::Envelope};

/// The most that one read brings.
pub(super) const READ: Budget = Budget { rows: 2000, bytes: 4 << 20 };
/// The most deliveries of either origin that a pipeline has in memory: enough to read and publish at once. More drain no
/// faster to a nearby broker, and each that is under way takes about 3 KB in Kafka's client.
const WINDOW: Budget = Budget { rows: 2 * READ.rows, bytes: 2 * READ.bytes };
/// A larger window for Redis with `appendfsync everysec`, where every acknowledgement takes a second.
const WINDOW_FOR_LATE_ACKNOWLEDGEMENTS: Budget = Budget { rows: 9000, bytes: 4 * READ.bytes };
/// How long deliveries may fill the window, while the destination could take others, before they are parked.
const CROWDING_PATIENCE: Duration = Duration::from_millis(400);
/// A larger message waits for the send window even if it is the first for its topic.
const LARGEST_SCOUT: usize = 16 << 10;
const MOST_KNOWN_TOPICS: usize = 100_000;
/// Longer than any destination may stay silent, a handler included.
const STALLED_AFTER: Duration = Duration::from_secs(35);
/// How long unavailable topics may be all that a destination has, before the relay counts as making no progress.
const TOPICS_STALLED_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Pipeline {
    position: usize,
    /// `None` until it has connected once.
    pub limits: Option<Limits>,
    /// Why there is no connection. Also `None` before the first attempt has ended.
    disconnected: Option<Error>,
    breaker: Option<CircuitBreaker>,
    /// Whether the breaker has tripped for one event's sake, and so says nothing about the destination.
    is_explained: bool,
    pub topics: TopicBreakers,
    known_topics: HashSet<Arc<str>>,
    failed_probes: FailedProbes,
    pub queues: AggregateQueues,
    turns: Turns,
    send_window: SendWindow,
    /// What is in the queues, by [`Origin`].
    loaded: [Budget; 2],
    /// Since when a read has been waiting for room, by [`Origin`].
    crowded_since: [Option<Instant>; 2],
    batches: usize,
    under_way: usize,
    under_way_alone: usize,
    is_probing: bool,
    isolate_at: Instant,
    /// Ready and parked deliveries take turns.
    parked_first: bool,
    /// The oldest ready event that was unloaded. No more are taken until the cursor has gone back for it.
    unloaded_from: Option<i64>,
    /// Whether a read has come to the end since anything was unloaded.
    pub has_read_all: bool,
    /// Deliveries that have left their queues, for the recorder to collect.
    pub departures: Vec<Departure>,
    last_answer_at: Instant,
    last_progress_at: Instant,
    default_envelope: Arc<Envelope>,
}

impl Pipeline {
    pub fn new(position: usize, now: Instant) -> Self {
        Self {
            position,
            limits: None,
            disconnected: None,
            breaker: None,
            is_explained: false,
            topics: TopicBreakers::default(),
            known_topics: HashSet::default(),
            failed_probes: FailedProbes::default(),
            queues: AggregateQueues::default(),
            turns: Turns::default(),
            send_window: SendWindow::default(),
            loaded: Default::default(),
            crowded_since: [None; 2],
            batches: 0,
            under_way: 0,
            under_way_alone: 0,
            is_probing: false,
            isolate_at: now,
            parked_first: false,
            unloaded_from: None,
            has_read_all: false,
            departures: Vec::new(),
            last_answer_at: now,
            last_progress_at: now,
            default_envelope: Arc::default(),
        }
    }

    pub fn connection_changed(&mut self, connection: Result<Limits, Error>) {
        self.limits = connection.as_ref().ok().copied().or(self.limits);
        self.disconnected = connection.err();
        if self.disconnected.is_some() {
            self.unload();
        }
    }

    /// Whether the first attempt to connect is still under way.
    pub fn is_starting(&self) -> bool {
        self.limits.is_none() && self.disconnected.is_none()
    }

    pub fn is_connected(&self) -> bool {
        self.limits.is_some() && self.disconnected.is_none()
    }

    pub fn has_parked(&self) -> bool {
        self.loaded[Origin::Parked as usize].rows > 0
    }

    /// Whether it could send what a read brings.
    pub fn is_open(&self, now: Instant) -> bool {
        self.is_connected() && self.breaker.as_ref().is_none_or(|breaker| breaker.probe_at <= now)
    }

    /// Whether a read of ready events may start for it, once there is room.
    pub fn can_read_ready(&self, now: Instant) -> bool {
        self.is_open(now) && (self.unloaded_from.is_none() || self.loaded[Origin::Ready as usize].rows == 0)
    }

    /// The budget for a read, once there is room for a large one: each starts with cold caches, so few are cheaper.
    pub fn room(&self, origin: Origin) -> Option<Budget> {
        let is_late = self.limits.is_some_and(|limits| !limits.delay.is_zero());
        let free = if is_late { WINDOW_FOR_LATE_ACKNOWLEDGEMENTS } else { WINDOW }.less(self.loaded[origin as usize]);
        (free.rows >= READ.rows && free.bytes >= READ.bytes / 2)
            .then(|| Budget { bytes: free.bytes.min(READ.bytes), ..READ })
    }

    /// Notes that a read is waiting for room. If the window stays full although the destination is not busy, its
    /// deliveries wait only for their own aggregates or for their turn alone, and they are parked to let others by.
    pub fn make_room(&mut self, origin: Origin, now: Instant) {
        let since = *self.crowded_since[origin as usize].get_or_insert(now);
        let is_busy = !self.send_window.has_room() || self.turns.peek(Kind::Ordinary(origin), &self.queues).is_some();
        if since + CROWDING_PATIENCE <= now && !is_busy && self.breaker.is_none() {
            self.crowded_since[origin as usize] = None;
            self.stop_unsent(|queue| queue.origin == origin, &Outcome::NotSent);
        }
    }

    /// Notes that a read starts. Returns the oldest event that a read of ready events must go back for.
    pub fn start_read(&mut self, origin: Origin) -> Option<i64> {
        self.crowded_since[origin as usize] = None;
        self.unloaded_from.take_if(|_| origin == Origin::Ready)
    }

    /// Takes a delivery that a read has brought, unless it must be read again later.
    pub fn admit(&mut self, mut delivery: Delivery, now: Instant) -> bool {
        let origin = delivery.queue.origin;
        if origin == Origin::Ready && (self.unloaded_from.is_some() || !self.is_open(now)) {
            self.unloaded_from = Some(self.unloaded_from.unwrap_or(i64::MAX).min(delivery.seq));
            return false;
        } else if !self.is_open(now) {
            return false;
        }
        if delivery.outcome.is_none() {
            if let Passage::Barred(reason) = self.topics.passage(&delivery.topic, now) {
                delivery.outcome = Some(Outcome::TopicUnavailable(reason));
            } else if !self.known_topics.contains(&delivery.topic) && self.known_topics.len() < MOST_KNOWN_TOPICS {
                delivery.is_scout = self.known_topics.insert(delivery.topic.clone());
            }
        }
        let queue = delivery.queue;
        self.loaded[origin as usize].add(delivery.size);
        self.queues.push(delivery);
        self.advance(queue);
        true
    }

    /// Drops every delivery that has not been sent.
    pub fn unload(&mut self) {
        self.stop_unsent(|_| true, &Outcome::Unavailable(Error::failed("it was unloaded")));
    }

    fn stop_unsent(&mut self, chosen: impl Fn(QueueId) -> bool, outcome: &Outcome) {
        self.queues.stop_unsent(chosen, outcome).into_iter().for_each(|queue| self.advance(queue));
    }

    fn advance(&mut self, queue: QueueId) {
        let next = self.queues.advance(queue, |departure| {
            self.loaded[queue.origin as usize].remove(departure.delivery.size);
            if departure.outcome.is_none() && queue.origin == Origin::Ready {
                self.unloaded_from = Some(self.unloaded_from.unwrap_or(i64::MAX).min(departure.delivery.seq));
                self.has_read_all = false;
            }
            self.departures.push(departure);
        });
        let Some(turn) = next else { return };
        let delivery = &self.queues.deliveries[turn.slot];
        let kind = match () {
            () if self.failed_probes.contains(delivery.seq) => Kind::Isolated,
            () if delivery.alone => Kind::Alone,
            () if delivery.is_scout && delivery.size <= LARGEST_SCOUT => Kind::Scout,
            () => Kind::Ordinary(queue.origin),
        };
        self.turns.push(kind, turn, delivery.size);
    }

    /// Resets a breaker that has found nothing to probe with for a while.
    pub fn forget_idle_breaker(&mut self, now: Instant) {
        self.breaker.take_if(|breaker| !self.is_probing && breaker.is_idle(now));
    }

    /// The times at which something may become possible.
    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        let crowding = self.crowded_since.iter().flatten().map(|since| *since + CROWDING_PATIENCE);
        crowding.chain(self.breaker.as_ref().map(|breaker| breaker.probe_at)).chain([self.isolate_at])
    }

    /// Why nothing can go to the destination.
    pub fn down(&self) -> Option<&Error> {
        self.disconnected.as_ref().or(self
            .breaker
            .as_ref()
            .filter(|_| !self.is_explained)
            .map(|breaker| &breaker.reason))
    }

    /// Why it gets nowhere, although it has events and its destination is not down.
    pub fn stall(&self, now: Instant) -> Option<Error> {
        if self.under_way > 0 && self.last_answer_at + STALLED_AFTER < now {
            return Some(
                Error::failed("it has not answered for over half a minute").with_remedy("check the link to it"),
            );
        }
        let (_, reason) = self.topics.reasons().next()?;
        (self.last_progress_at + TOPICS_STALLED_AFTER < now).then(|| reason.clone())
    }
}
