//! Whose turn it is, among the queues of one destination that have a delivery to send.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

use super::queues::{AggregateQueues, Origin, Turn};

/// Each kind of delivery waits apart, so that a pile of one kind keeps no other waiting.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The first for its topic. It goes outside the send window, because a broker can take long to say
    /// that it lacks a topic, and thousands of such topics would fill the window.
    Scout,
    Ordinary(Origin),
    /// It must be sent by itself. The smallest go first, because a batch is most often refused for a large one.
    Alone,
    /// It has failed as the destination's probe, and may end the connection. It goes when nothing else is under way.
    Isolated,
}

#[derive(Default)]
pub(super) struct Turns {
    scouts: VecDeque<Turn>,
    ready: VecDeque<Turn>,
    parked: VecDeque<Turn>,
    isolated: VecDeque<Turn>,
    alone: BinaryHeap<Reverse<(Origin, usize, Turn)>>,
}

impl Turns {
    pub fn push(&mut self, kind: Kind, turn: Turn, size: usize) {
        match self.in_order(kind) {
            Some(turns) => turns.push_back(turn),
            None => self.alone.push(Reverse((turn.queue.origin, size, turn))),
        }
    }

    /// The next of this kind. Turns of deliveries that have left their queue meanwhile are dropped on the way.
    pub fn peek(&mut self, kind: Kind, queues: &AggregateQueues) -> Option<Turn> {
        loop {
            let turn = match self.in_order(kind) {
                Some(turns) => *turns.front()?,
                None => self.alone.peek()?.0.2,
            };
            if queues.is_valid(turn) {
                return Some(turn);
            }
            self.pop(kind);
        }
    }

    pub fn pop(&mut self, kind: Kind) {
        match self.in_order(kind) {
            Some(turns) => drop(turns.pop_front()),
            None => drop(self.alone.pop()),
        }
    }

    fn in_order(&mut self, kind: Kind) -> Option<&mut VecDeque<Turn>> {
        match kind {
            Kind::Scout => Some(&mut self.scouts),
            Kind::Ordinary(Origin::Ready) => Some(&mut self.ready),
            Kind::Ordinary(Origin::Parked) => Some(&mut self.parked),
            Kind::Isolated => Some(&mut self.isolated),
            Kind::Alone => None,
        }
    }
}
