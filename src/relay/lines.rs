//! Order. At each destination the deliveries of an aggregate stand in a line, and none overtakes one that may
//! still fail.

use std::{collections::VecDeque, hash::BuildHasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::broker::Ticket;

/// Which line. Parked deliveries have lines of their own: it is the database that orders the two kinds, by what
/// it lets each read see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LineId {
    pub key: i64,
    pub parked: bool,
}

/// Where a line is kept while it has members. Going by this spares a look-up, and its cache miss, at every step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slot(usize);

/// Which of the ready lines.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Ordinary,
    /// Those whose first delivery must go again by itself. They queue apart, so that they keep no other waiting.
    Suspect,
}

struct Line {
    id: LineId,
    /// The deliveries that wait. Most lines have only one, which then needs no allocation.
    first: Option<Ticket>,
    rest: VecDeque<Ticket>,
    under_way: u32,
    /// Its deliveries that are unfinished, or that a read needs to know of and cannot yet.
    members: u32,
    /// One of them did not go. A read cannot tell that before it is recorded, so the line itself stops newcomers.
    blocked: bool,
}

#[derive(Default)]
pub(super) struct Lines {
    lines: Slab<Line>,
    /// Holds no IDs, so that it is small enough to stay in the cache.
    slots: HashTable<u32>,
    hasher: RandomState,
    /// The lines that have deliveries waiting and none under way, by [`Turn`].
    ready: [VecDeque<Slot>; 2],
}

impl Lines {
    /// Adds a delivery. It queues if it is `sendable`, the line is not blocked, and fewer than `longest` wait;
    /// otherwise it blocks the line. Returns the line, and whether it queued.
    pub fn join(&mut self, id: LineId, ticket: Ticket, sendable: bool, longest: usize) -> (Slot, bool) {
        let empty = || Line { id, first: None, rest: VecDeque::new(), under_way: 0, members: 0, blocked: false };
        let id_at = |slot: &u32| self.lines[*slot as usize].id;
        let entry = self.slots.entry(
            self.hasher.hash_one(id),
            |slot| id_at(slot) == id,
            |slot| self.hasher.hash_one(id_at(slot)),
        );
        let slot = Slot(*entry.or_insert_with(|| self.lines.insert(empty()) as u32).get() as usize);
        let line = &mut self.lines[slot.0];
        line.members += 1;
        line.blocked |= !sendable || line.rest.len() + 1 >= longest;
        if line.blocked {
            return (slot, false);
        }
        if line.first.is_some() {
            line.rest.push_back(ticket);
        } else {
            line.first = Some(ticket);
            if line.under_way == 0 {
                self.ready[Turn::Ordinary as usize].push_back(slot);
            }
        }
        (slot, true)
    }

    /// The first delivery of the next ready line.
    pub fn peek(&self, turn: Turn) -> Option<(Turn, Ticket)> {
        Some((turn, self.lines[self.ready[turn as usize].front()?.0].first?))
    }

    /// Puts the delivery that `peek` gave under way, and those behind it for as long as `take` accepts them.
    /// `take` sees the first one too, and must accept it.
    pub fn start(&mut self, turn: Turn, mut take: impl FnMut(Ticket) -> bool) {
        let Some(slot) = self.ready[turn as usize].pop_front() else { return };
        let line = &mut self.lines[slot.0];
        while line.first.is_some_and(&mut take) {
            line.first = line.rest.pop_front();
            line.under_way += 1;
        }
    }

    /// A delivery under way is done with, and the next may go. With a `suspect`, the next is that one.
    pub fn pass(&mut self, slot: Slot, suspect: Option<Ticket>) {
        let line = &mut self.lines[slot.0];
        line.under_way -= 1;
        if let Some(displaced) = suspect.and_then(|ticket| line.first.replace(ticket)) {
            line.rest.push_front(displaced);
        }
        if line.under_way == 0 && line.first.is_some() {
            let turn = if suspect.is_some() { Turn::Suspect } else { Turn::Ordinary };
            self.ready[turn as usize].push_back(slot);
        }
    }

    /// A delivery under way did not go. Returns those that waited behind it, which must not go either.
    pub fn block(&mut self, slot: Slot) -> impl Iterator<Item = Ticket> + use<> {
        let line = &mut self.lines[slot.0];
        line.under_way -= 1;
        line.blocked = true;
        line.first.take().into_iter().chain(std::mem::take(&mut line.rest))
    }

    /// A delivery went well on the fast path. Or its outcome is in the database, and every read that could not see
    /// that has been dealt with.
    pub fn leave(&mut self, slot: Slot) {
        self.lines[slot.0].members -= 1;
        if self.lines[slot.0].members == 0 {
            let hash = self.hasher.hash_one(self.lines.remove(slot.0).id);
            let _ = self.slots.find_entry(hash, |&found| found as usize == slot.0).map(|entry| entry.remove());
        }
    }

    pub fn parked_keys(&self) -> Vec<i64> {
        self.lines.iter().filter(|(_, line)| line.id.parked).map(|(_, line)| line.id.key).collect()
    }
}
