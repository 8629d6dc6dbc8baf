//! One destination's deliveries, from the read that brings them to the broker's answer.
//!
//! ```text
//! read → window → aggregate queues → turns → breakers → send window → broker
//! ```
//!
//! A pipeline shares nothing with the others. When its destination is slow, its window stays full and it reads no more.
//! When its destination is down, it unloads what it has. Either way its events simply wait in the table.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{
    breaker::{CircuitBreaker, FailedProbes, Passage, TopicBreakers},
    queues::{AggregateQueues, Delivery, Departure, Origin, QueueId, Sent},
    send_window::SendWindow,
    turns::{Kind, Turn, Turns},
};
use crate::{
    Error,
    broker::{Limits, Message, Ticket},
    outcome::Outcome,
    store::Budget,
    wire::Envelope,
};

/// The most that one read brings.
pub(super) const READ: Budget = Budget { rows: 2000, bytes: 4 << 20 };
/// The most deliveries of either origin that a pipeline has in memory: enough to read and publish at once. More drain no
/// faster to a nearby broker, and each that is under way takes about 3 KB in Kafka's client.
const WINDOW: Budget = Budget { rows: 2 * READ.rows, bytes: 2 * READ.bytes };
/// A larger window for Redis with `appendfsync everysec`, where every acknowledgement takes a second.
const WINDOW_FOR_LATE_ACKNOWLEDGEMENTS: Budget = Budget { rows: 9000, bytes: 4 * READ.bytes };
/// How long deliveries may fill the window, while the destination could take others, before they are parked.
const CROWDING_PATIENCE: Duration = Duration::from_millis(400);
const BATCH_BYTES: usize = 1 << 20;
/// How many messages may be under way alone. Each takes a request of its own, and a broker answers those in turn.
const MOST_ALONE: usize = 16;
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
        let Some(slot) = next else { return };
        let delivery = &self.queues.deliveries[slot];
        let kind = match () {
            () if self.failed_probes.contains(delivery.seq) => Kind::Isolated,
            () if delivery.alone => Kind::Alone,
            () if delivery.is_scout && delivery.size <= LARGEST_SCOUT => Kind::Scout,
            () => Kind::Ordinary(queue.origin),
        };
        self.turns.push(kind, (queue, slot), delivery.size);
    }

    /// The next batch, if the destination has room for one.
    pub fn next_batch(&mut self, now: Instant) -> Option<Vec<Message>> {
        let limits = self.limits.filter(|limits| self.disconnected.is_none() && self.batches < limits.batches)?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.parked_first = !self.parked_first;
        while let Some((kind, (queue, first))) = self.next_turn(batch.is_empty(), now) {
            self.turns.pop(kind);
            let topic = self.queues.deliveries[first].topic.clone();
            let passage = self.topics.passage(&topic, now);
            if let Passage::Barred(reason) = passage {
                self.queues.deliveries[first].outcome = Some(Outcome::TopicUnavailable(reason));
                self.advance(queue);
                continue;
            }
            let sent = Sent {
                at: now,
                probes_destination: self.breaker.is_some() || kind == Kind::Isolated,
                probes_topic: passage == Passage::Probe,
                uses_window: kind != Kind::Scout,
            };
            let is_single = sent.probes_destination || self.queues.deliveries[first].alone;
            let may_chain = limits.chains && sent.uses_window && !sent.probes_topic;
            let is_full =
                |batch: &Vec<Message>, bytes| is_single || batch.len() >= limits.batch || bytes >= BATCH_BYTES;
            self.queues.start(queue, |slot, delivery| {
                let follows = slot != first;
                let fits = may_chain && !is_full(&batch, bytes) && self.send_window.has_room();
                let is_alike = delivery.topic == topic && !delivery.alone && !self.failed_probes.contains(delivery.seq);
                if follows && !(fits && is_alike) {
                    return false;
                }
                delivery.sent = Some(sent);
                bytes += delivery.size;
                self.under_way_alone += usize::from(delivery.alone);
                if sent.uses_window {
                    self.send_window.sent(delivery.size);
                }
                batch.push(Message {
                    ticket: Ticket { destination: self.position, slot },
                    event: delivery.event.clone(),
                    topic: delivery.topic.clone(),
                    envelope: delivery.route.as_ref().map_or(&self.default_envelope, |route| &route.envelope).clone(),
                    alone: delivery.alone,
                    follows,
                });
                true
            });
            self.is_probing |= sent.probes_destination;
            if sent.probes_topic {
                self.topics.start_probe(&topic);
            }
            if is_full(&batch, bytes) {
                break;
            }
        }
        if batch.is_empty() {
            return None;
        }
        if self.under_way == 0 {
            self.last_answer_at = now;
        }
        self.under_way += batch.len();
        self.batches += 1;
        Some(batch)
    }

    fn next_turn(&mut self, starts_batch: bool, now: Instant) -> Option<(Kind, Turn)> {
        const READY: Kind = Kind::Ordinary(Origin::Ready);
        const PARKED: Kind = Kind::Ordinary(Origin::Parked);
        let mut first_of =
            |kinds: &[Kind]| kinds.iter().find_map(|&kind| Some((kind, self.turns.peek(kind, &self.queues)?)));
        let is_quiet = self.under_way == 0 && starts_batch;
        match &self.breaker {
            _ if self.is_probing => None,
            Some(breaker) if !is_quiet || now < breaker.probe_at => None,
            // An event that has failed as the probe is tried again only when there is no other.
            Some(_) => first_of(&[Kind::Scout, READY, PARKED, Kind::Alone])
                .or_else(|| first_of(&[Kind::Isolated]).filter(|_| self.has_read_all)),
            None => {
                if let Some(isolated) = first_of(&[Kind::Isolated]).filter(|_| self.isolate_at <= now) {
                    return is_quiet.then_some(isolated);
                }
                if !self.send_window.has_room() {
                    return first_of(&[Kind::Scout]);
                }
                let alone = (starts_batch && self.under_way_alone < MOST_ALONE).then(|| first_of(&[Kind::Alone]));
                let ordinary = if self.parked_first { [PARKED, READY] } else { [READY, PARKED] };
                alone.flatten().or_else(|| first_of(&[Kind::Scout])).or_else(|| first_of(&ordinary))
            }
        }
    }

    /// Notes that a batch has had all its answers.
    pub fn batch_ended(&mut self) {
        self.batches -= 1;
    }

    pub fn answer(&mut self, slot: usize, outcome: Outcome, now: Instant) {
        let delivery = &mut self.queues.deliveries[slot];
        let Some(sent) = delivery.sent else { return };
        let (queue, seq, was_alone) = (delivery.queue, delivery.seq, delivery.alone);
        delivery.alone |= matches!(outcome, Outcome::Suspect(_));
        self.under_way -= 1;
        self.under_way_alone -= usize::from(was_alone);
        self.last_answer_at = now;
        if sent.uses_window {
            let usual_delay = self.limits.map(|limits| limits.delay).unwrap_or_default();
            let acked_after = (outcome == Outcome::Acked).then(|| (now - sent.at).saturating_sub(usual_delay));
            self.send_window.answered(delivery.size, acked_after);
        }
        if outcome == Outcome::Acked || self.topics.reasons().len() == 0 {
            self.last_progress_at = now;
        }
        self.topics.observe(&delivery.topic, &outcome, sent.probes_topic, now);
        if sent.probes_destination {
            // The others get at least as much time as isolated events take from them.
            (self.is_probing, self.isolate_at) = (false, now + (now - sent.at));
        }

        let trips = matches!(outcome, Outcome::Unavailable(_) | Outcome::Disconnected(_))
            && (sent.probes_destination || self.breaker.is_none());
        let outcome = match outcome {
            // Nobody is blamed for a failure that they shared.
            Outcome::Suspect(_) if !was_alone => None,
            Outcome::Suspect(reason) => Some(Outcome::Rejected(reason)),
            outcome => Some(self.judge_destination(seq, outcome, sent.probes_destination, now)),
        };
        self.queues.answer(slot, outcome);
        self.advance(queue);
        if trips {
            self.unload();
        }
    }

    /// Trips or resets the destination's breaker, and returns what the outcome comes to for the event.
    fn judge_destination(&mut self, seq: i64, outcome: Outcome, is_probe: bool, now: Instant) -> Outcome {
        let (Outcome::Unavailable(reason) | Outcome::Disconnected(reason)) = &outcome else {
            if outcome == Outcome::Acked {
                self.failed_probes.acknowledged(seq);
            }
            // The other outcomes may have come about with no word from the broker.
            if is_probe && matches!(outcome, Outcome::Acked | Outcome::Dropped(_) | Outcome::TopicUnavailable(_)) {
                self.breaker = None;
            }
            return outcome;
        };
        self.send_window.restart();
        let is_to_blame = is_probe && self.failed_probes.failed(seq, matches!(outcome, Outcome::Disconnected(_)));
        self.is_explained = is_to_blame;
        match &mut self.breaker {
            Some(breaker) if is_probe && !is_to_blame => breaker.probe_failed(reason, now),
            Some(_) if !is_probe => {}
            _ => self.breaker = Some(CircuitBreaker::tripped(reason, now)),
        }
        if is_to_blame {
            let cause = "the connection fails whenever this event is sent, while others get through";
            let remedy = "see the broker's log for the limit that it is past, then raise that or correct the event, and replay it";
            Outcome::Rejected(Error::failed(cause).with_remedy(remedy))
        } else if is_probe {
            // Parking it makes another aggregate the next probe.
            Outcome::Later(reason.clone())
        } else {
            self.failed_probes.destination_failed();
            outcome
        }
    }

    /// Call it now and then.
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
