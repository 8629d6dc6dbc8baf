//! Order. At each destination an aggregate's deliveries wait in a queue, and none overtakes one that may still fail.
//!
//! Deliveries leave a queue only from its front, so their outcomes are recorded in order too.

use std::{collections::VecDeque, sync::Arc, time::Instant};

use foldhash::HashMap;
use jiff::Timestamp;
use slab::Slab;

use crate::{Event, outcome::Outcome, routing::Route};

/// Which kind of read brought a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Origin {
    Ready,
    Parked,
}

/// Parked deliveries have queues of their own. The database orders the two kinds: while an aggregate has a delivery
/// parked, a read says so of its ready events, and they are parked behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct QueueId {
    pub origin: Origin,
    /// The aggregate's key, or a number of the event's own on an unordered route.
    pub line: i64,
}

/// An event on its way to one destination.
pub(super) struct Delivery {
    /// Its place in [`InFlight`](super::in_flight::InFlight).
    pub entry: usize,
    pub seq: i64,
    pub queue: QueueId,
    pub event: Arc<Event>,
    pub size: usize,
    pub topic: Arc<str>,
    /// `None` if the event was promised to this destination by routes that have changed since.
    pub route: Option<Arc<Route>>,
    /// Since when it has been due.
    pub since: Option<Timestamp>,
    /// It must be sent so that a rejection can be nobody else's.
    pub alone: bool,
    /// It is the first for its topic.
    pub is_scout: bool,
    pub sent: Option<Sent>,
    /// A delivery that must not be sent has this from the start.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub at: Instant,
    pub probes_destination: bool,
    pub probes_topic: bool,
    pub uses_window: bool,
}

#[derive(Default)]
struct Queue {
    slots: VecDeque<usize>,
    under_way: u32,
    /// Those of its deliveries that have left, but that a read cannot know of until they are recorded.
    unrecorded: u32,
    /// Set once a delivery has left without going. All that come after it share its fate.
    stop: Option<Stop>,
    /// The number of the turn that it is waiting with, if it is.
    turn: Option<u64>,
}

/// A queue's claim to send its first delivery.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// A slot can be used again, so only this tells an outdated turn from the present one.
    number: u64,
    pub queue: QueueId,
    pub slot: usize,
}

/// What becomes of the deliveries behind one that did not go.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Park,
    /// They are dropped from memory, and read again later.
    Unload,
}

/// A delivery that has left its queue.
pub(super) struct Departure {
    pub delivery: Delivery,
    /// `None` when it is unloaded.
    pub outcome: Option<Outcome>,
    /// Whether its queue must be told, with [`AggregateQueues::release`], once it is recorded.
    pub holds_queue: bool,
}

#[derive(Default)]
pub(super) struct AggregateQueues {
    pub deliveries: Slab<Delivery>,
    queues: HashMap<QueueId, Queue>,
    turns_given: u64,
}

impl AggregateQueues {
    pub fn push(&mut self, delivery: Delivery) {
        let queue = self.queues.entry(delivery.queue).or_default();
        queue.slots.push_back(self.deliveries.insert(delivery));
    }

    /// Takes out the deliveries at the front of a queue that are done with. Returns a turn if the next may be sent,
    /// and has none yet.
    pub fn advance(&mut self, id: QueueId, mut depart: impl FnMut(Departure)) -> Option<Turn> {
        let queue = self.queues.get_mut(&id)?;
        while let Some(&slot) = queue.slots.front() {
            let front = &self.deliveries[slot];
            let is_under_way = front.sent.is_some() && front.outcome.is_none();
            if is_under_way || (front.outcome.is_none() && queue.stop.is_none()) {
                if queue.under_way > 0 || queue.turn.is_some() {
                    return None;
                }
                self.turns_given += 1;
                queue.turn = Some(self.turns_given);
                return Some(Turn { number: self.turns_given, queue: id, slot });
            }
            queue.slots.pop_front();
            queue.turn = None;
            let mut delivery = self.deliveries.remove(slot);
            let outcome = match (queue.stop, delivery.outcome.take()) {
                (None, went @ Some(Outcome::Acked | Outcome::Dropped(_))) => went,
                (Some(Stop::Unload), _) | (None, Some(Outcome::Unavailable(_) | Outcome::Disconnected(_))) => {
                    queue.stop = Some(Stop::Unload);
                    None
                }
                (Some(Stop::Park), _) => Some(Outcome::NotSent),
                (None, failure) => {
                    queue.stop = Some(Stop::Park);
                    failure
                }
            };
            let holds_queue = outcome.is_some() && (id.origin == Origin::Parked || queue.stop.is_some());
            queue.unrecorded += u32::from(holds_queue);
            depart(Departure { delivery, outcome, holds_queue });
        }
        if queue.unrecorded == 0 {
            self.queues.remove(&id);
        }
        None
    }

    /// Whether the delivery of this turn is still the next of its queue to be sent.
    pub fn is_valid(&self, turn: Turn) -> bool {
        self.queues.get(&turn.queue).is_some_and(|queue| queue.turn == Some(turn.number))
    }

    /// Puts deliveries under way, from the front, for as long as `send` marks them as sent.
    pub fn start(&mut self, id: QueueId, mut send: impl FnMut(usize, &mut Delivery) -> bool) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.turn = None;
        for &slot in &queue.slots {
            let delivery = &mut self.deliveries[slot];
            if delivery.outcome.is_some() || !send(slot, delivery) {
                break;
            }
            queue.under_way += 1;
        }
    }

    /// Notes the answer to a delivery under way. With `None`, it is to be sent again.
    pub fn answer(&mut self, slot: usize, outcome: Option<Outcome>) {
        let delivery = &mut self.deliveries[slot];
        delivery.sent = delivery.sent.filter(|_| outcome.is_some());
        delivery.outcome = outcome;
        if let Some(queue) = self.queues.get_mut(&delivery.queue) {
            queue.under_way -= 1;
        }
    }

    /// Gives `outcome` to the first unsent delivery of each queue that is `chosen`, which stops those behind it too.
    /// Returns the queues, which must then advance.
    pub fn stop_unsent(&mut self, chosen: impl Fn(QueueId) -> bool, outcome: &Outcome) -> Vec<QueueId> {
        let mut stopped = Vec::new();
        for (&id, queue) in self.queues.iter().filter(|(id, _)| chosen(**id)) {
            let is_unsent =
                |slot: &&usize| self.deliveries[**slot].sent.is_none() && self.deliveries[**slot].outcome.is_none();
            if let Some(&slot) = queue.slots.iter().find(is_unsent) {
                self.deliveries[slot].outcome = Some(outcome.clone());
                stopped.push(id);
            }
        }
        // The order of a hash table would make runs of the simulation differ.
        stopped.sort_unstable();
        stopped
    }

    /// A delivery that held its queue is in the database, and every read that could not see that has been dealt with.
    pub fn release(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.unrecorded -= 1;
        if queue.unrecorded == 0 && queue.slots.is_empty() {
            self.queues.remove(&id);
        }
    }

    /// The parked lines that are in memory, and so must not be read again.
    pub fn parked_lines(&self) -> Vec<i64> {
        self.queues.keys().filter(|id| id.origin == Origin::Parked).map(|id| id.line).collect()
    }
}
