//! The events that have been read and whose outcomes are not all in the database yet.
//!
//! This is where the pipelines meet. It holds no payloads, only where each event stands at each of its destinations.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use slab::Slab;
use smallvec::SmallVec;
use uuid::Uuid;

use super::{
    pipeline::Pipeline,
    plan::{Plan, Routing},
    queues::{Delivery, Departure, Origin, QueueId},
};
use crate::{
    outcome::Outcome,
    routing::Route,
    store::{Budget, Ctid, Row},
};

#[derive(Default)]
pub(super) struct InFlight {
    pub entries: Slab<Entry>,
    /// The entries of ready events. A parked delivery has an entry to itself.
    ready: BTreeMap<i64, usize>,
    /// The entries that have news for the next record.
    pub news: Vec<usize>,
    /// Those that have had all their answers since the last record.
    pub completed: Budget,
    /// The entries that have news, or whose news is being recorded, by [`Origin`]. A crash would send these again.
    pub unrecorded: [Budget; 2],
}

pub(super) struct Entry {
    pub id: Uuid,
    pub seq: i64,
    pub ctid: Ctid,
    pub size: usize,
    pub origin: Origin,
    pub line: i64,
    pub route: Option<Arc<Route>>,
    /// Whether nothing unusual has happened to it, so that a mark can record it.
    pub is_plain: bool,
    /// Since when it has had news.
    pub news_since: Option<Instant>,
    /// In how many records it is that have not been released.
    records: u8,
    pub legs: SmallVec<[Leg; 1]>,
}

/// Where an event stands at one destination.
pub(super) struct Leg {
    pub destination: usize,
    pub topic: Arc<str>,
    /// These two are as the row had them when it was read.
    pub edits: i32,
    pub attempts: u32,
    pub state: State,
    holds_queue: bool,
}

#[derive(PartialEq)]
pub(super) enum State {
    /// The destination lacks it, and has yet to read it.
    Behind,
    Queued,
    Answered(Outcome),
    Recorded,
}

impl Entry {
    pub fn is_queued(&self) -> bool {
        self.legs.iter().any(|leg| leg.state == State::Queued)
    }
}

impl InFlight {
    /// The rising sequence numbers above `after` that a read for `destinations` need not bring.
    pub fn known_after(&self, after: i64, destinations: &[usize]) -> Vec<i64> {
        let lacks = |leg: &Leg| leg.state == State::Behind && destinations.contains(&leg.destination);
        let entries = self.ready.range(after.saturating_add(1)..);
        entries.filter(|(_, entry)| !self.entries[**entry].legs.iter().any(lacks)).map(|(seq, _)| *seq).collect()
    }

    pub fn oldest_ready(&self) -> Option<i64> {
        self.ready.keys().next().copied()
    }

    /// The entry for a row, which is new unless another destination has read the event too. `None` if another event
    /// has the same sequence number, as after a restore. It is found again when that one is done.
    fn entry_for(&mut self, row: &Row, routing: &Routing<'_>) -> Option<usize> {
        let origin = if row.parked.is_some() { Origin::Parked } else { Origin::Ready };
        let is_plain = origin == Origin::Ready && row.edits == 0 && !row.is_parked_elsewhere && !routing.has_strangers;
        let mut new = || {
            self.entries.insert(Entry {
                id: row.id,
                seq: row.seq,
                ctid: row.ctid,
                size: row.size,
                origin,
                line: routing.line,
                route: routing.route.cloned(),
                is_plain,
                news_since: None,
                records: 0,
                legs: SmallVec::new(),
            })
        };
        let index = if origin == Origin::Parked { new() } else { *self.ready.entry(row.seq).or_insert_with(new) };
        let entry = &mut self.entries[index];
        if entry.id != row.id {
            return None;
        }
        (entry.ctid, entry.is_plain) = (row.ctid, entry.is_plain && is_plain);
        // An operator may have given it up at a destination since the last read.
        entry.legs.retain(|leg| leg.state != State::Behind);
        for (destination, topic) in &routing.destinations {
            if entry.legs.iter().all(|leg| leg.destination != *destination) {
                let parked = row.parked.as_ref();
                entry.legs.push(Leg {
                    destination: *destination,
                    topic: topic.clone(),
                    edits: parked.and_then(|parked| parked.acked_edits).unwrap_or(row.edits),
                    attempts: parked.map_or(0, |parked| parked.attempts),
                    state: State::Behind,
                    holds_queue: false,
                });
            }
        }
        Some(index)
    }

    /// Offers a row to the pipelines that it was read `for_whom`. Returns false if its sequence number is taken.
    pub fn admit(
        &mut self,
        (row, routing): (&Row, &Routing<'_>),
        for_whom: &[usize],
        plan: &Plan,
        pipelines: &mut [Pipeline],
        now: Instant,
    ) -> bool {
        let Some(index) = self.entry_for(row, routing) else { return false };
        let entry = &mut self.entries[index];
        let is_wanted = |leg: &Leg| leg.state == State::Behind && for_whom.contains(&leg.destination);
        // If it is only for others, the row must say so, or these destinations would come upon it again and again.
        let is_only_for_others =
            row.waiting_for.is_none() && entry.legs.iter().all(|leg| leg.state == State::Behind && !is_wanted(leg));
        for leg in entry.legs.iter_mut().filter(|leg| is_wanted(leg)) {
            let is_held = entry.line == row.aggregate_key && row.is_held_at(&plan.names[leg.destination]);
            let outcome = match &routing.defect {
                _ if row.parked.as_ref().is_some_and(|parked| parked.acked_edits.is_some()) => Some(Outcome::Acked),
                _ if is_held => Some(Outcome::NotSent),
                defect => defect.clone().map(Outcome::Rejected),
            };
            let delivery = Delivery {
                entry: index,
                seq: row.seq,
                queue: QueueId { origin: entry.origin, line: entry.line },
                event: row.event.clone(),
                size: row.size,
                topic: leg.topic.clone(),
                route: routing.route.cloned(),
                since: row.deliver_at.max(row.event.created_at),
                // What was rejected before would only spoil another batch.
                alone: leg.attempts > 0,
                is_scout: false,
                sent: None,
                outcome,
            };
            if pipelines[leg.destination].admit(delivery, now) {
                leg.state = State::Queued;
            }
        }
        if is_only_for_others {
            self.add_news(index, now);
        }
        self.remove_if_done(index);
        true
    }

    /// Notes that a delivery has left the pipeline of `destination`.
    pub fn depart(
        &mut self,
        destination: usize,
        Departure { delivery, outcome, holds_queue }: Departure,
        now: Instant,
    ) {
        let legs = &mut self.entries[delivery.entry].legs;
        let Some(leg) = legs.iter_mut().find(|leg| leg.destination == destination) else { return };
        leg.holds_queue = holds_queue;
        leg.state = outcome.map_or(State::Behind, State::Answered);
        if leg.state == State::Behind {
            self.remove_if_done(delivery.entry);
        } else {
            self.add_news(delivery.entry, now);
        }
    }

    fn add_news(&mut self, index: usize, now: Instant) {
        let entry = &mut self.entries[index];
        if entry.news_since.is_none() {
            entry.news_since = Some(now);
            self.news.push(index);
            self.unrecorded[entry.origin as usize].add(entry.size);
        }
        if !entry.is_queued() {
            self.completed.add(entry.size);
        }
    }

    /// Notes that an entry's news is in a record. Returns the queues that wait for that record's release.
    pub fn take_news(&mut self, index: usize) -> impl Iterator<Item = (usize, QueueId)> {
        let entry = &mut self.entries[index];
        (entry.news_since, entry.records) = (None, entry.records + 1);
        let queue = QueueId { origin: entry.origin, line: entry.line };
        let answered = entry.legs.iter_mut().filter(|leg| matches!(leg.state, State::Answered(_)));
        answered.filter_map(move |leg| {
            leg.state = State::Recorded;
            leg.holds_queue.then_some((leg.destination, queue))
        })
    }

    /// Notes that a record of this entry is in the database, and that no read from before that is under way.
    pub fn release(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        entry.records -= 1;
        self.unrecorded[entry.origin as usize].remove(entry.size);
        self.remove_if_done(index);
    }

    fn remove_if_done(&mut self, index: usize) {
        let entry = &self.entries[index];
        if entry.records == 0 && entry.news_since.is_none() && !entry.is_queued() {
            if entry.origin == Origin::Ready {
                self.ready.remove(&entry.seq);
            }
            self.entries.remove(index);
        }
    }
}
