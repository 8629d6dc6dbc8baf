//! A model of the outbox's tables and of the functions that a relay calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use jiff::Timestamp;
use uuid::Uuid;

use super::world::{NAMES, POISON};
use crate::{
    Event,
    outcome::Outcome,
    store::{
        Budget, DeliveryRecord, Heartbeat, HeartbeatReply, Horizon, LANE_COUNT, Lanes, Mark, Overlooked,
        OverlookedQuery, ParkedDelivery, ParkedQuery, ParkedTopic, ReadyQuery, ReadyRows, Record, Row,
    },
};

/// What an application writes.
#[derive(Clone)]
pub struct Written {
    pub event: Arc<Event>,
    pub aggregate_key: i64,
    pub size: usize,
}

struct Pending {
    written: Written,
    /// `None` until anything is recorded.
    waiting_for: Option<BTreeSet<String>>,
    parked_for: BTreeSet<String>,
}

pub struct Delivery {
    topic: Arc<str>,
    pub attempts: u32,
    /// `None` when it is DEAD.
    pub next_try_at: Option<Instant>,
    is_acked: bool,
}

#[derive(Default)]
pub struct Database {
    pub last_seq: i64,
    /// The open transactions, with their events.
    pub open: BTreeMap<u64, Vec<(i64, Written)>>,
    pending: BTreeMap<i64, Pending>,
    /// The pending events that a destination has yet to come to.
    ready: BTreeSet<i64>,
    /// By destination and line, and then by sequence number.
    pub deliveries: BTreeMap<(String, i64), BTreeMap<i64, Delivery>>,
    pub locked: BTreeSet<i64>,
    /// Each event and destination, in the order in which their acknowledgements were written on the rows.
    pub marked: Vec<(i64, String)>,
    pub unrouted: BTreeSet<i64>,
    /// How many deliveries have ever been parked.
    pub parkings: usize,
    /// Each relay's lease, and whether it wants a share.
    relays: BTreeMap<usize, (Instant, bool)>,
    owners: BTreeMap<usize, usize>,
}

fn lane_of(key: i64) -> usize {
    ((key >> 58) + 32) as usize
}

impl Database {
    pub fn insert(&mut self, transaction: u64, written: Written) -> i64 {
        self.last_seq += 1;
        self.open.entry(transaction).or_default().push((self.last_seq, written));
        self.last_seq
    }

    /// Ends a transaction, and returns the events that it has committed.
    pub fn end(&mut self, transaction: u64, commits: bool) -> Vec<(i64, Written)> {
        let events = self.open.remove(&transaction).filter(|_| commits).unwrap_or_default();
        for (seq, written) in &events {
            self.pending
                .insert(*seq, Pending { written: written.clone(), waiting_for: None, parked_for: BTreeSet::new() });
            self.ready.insert(*seq);
        }
        events
    }

    /// Whether every event is finished, unrouted, DEAD or behind a DEAD one. A poison event need not be DEAD: with no
    /// other traffic, nothing shows that the fault is its own.
    pub fn is_settled(&self) -> bool {
        let is_final =
            |(seq, head): (&i64, &Delivery)| head.next_try_at.is_none() || self.pending[seq].written.size == POISON;
        self.open.is_empty()
            && self.ready.is_empty()
            && self.deliveries.values().flat_map(|line| line.iter().next()).all(is_final)
    }

    fn heads(&self) -> impl Iterator<Item = (&(String, i64), &Delivery)> {
        self.deliveries.iter().filter_map(|(line, deliveries)| Some((line, deliveries.values().next()?)))
    }

    pub fn heartbeat(&mut self, relay: usize, beat: &Heartbeat, now: Instant) -> HeartbeatReply {
        self.relays.insert(relay, (now + beat.lease, beat.is_able));
        self.relays.retain(|_, (expires_at, _)| *expires_at > now);
        let keeps = |lane: &usize| beat.wanted.contains(lane) || beat.busy.contains(lane);
        self.owners.retain(|lane, owner| self.relays.contains_key(owner) && (*owner != relay || keeps(lane)));
        beat.wanted.clone().for_each(|lane| _ = self.owners.entry(lane).or_insert(relay));
        let peers: Vec<_> = self.relays.iter().filter(|(_, (_, is_able))| *is_able).map(|(id, _)| *id).collect();
        HeartbeatReply {
            rank: peers.iter().position(|peer| *peer == relay),
            peers: peers.len(),
            owned: (0..LANE_COUNT).filter(|lane| self.owners.get(lane) == Some(&relay)).collect(),
            standby: None,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn leave(&mut self, relay: usize) {
        self.relays.remove(&relay);
    }

    pub fn has_lease(&self, relay: usize, now: Instant) -> bool {
        self.relays.get(&relay).is_some_and(|(expires_at, _)| *expires_at > now)
    }

    pub fn horizon(&self) -> Horizon {
        let writers = self.open.keys().map(|id| (id.to_string(), Some(*id))).collect();
        Horizon { last_seq: self.last_seq, writers, ..Horizon::default() }
    }

    fn ready_after<'a>(
        &'a self,
        after: i64,
        lanes: &'a Lanes,
        destinations: &'a [String],
    ) -> impl Iterator<Item = i64> {
        self.ready.range(after + 1..).copied().filter(|seq| {
            let Pending { written, waiting_for, .. } = &self.pending[seq];
            lanes.contains(&lane_of(written.aggregate_key))
                && waiting_for.as_ref().is_none_or(|names| destinations.iter().any(|name| names.contains(name)))
        })
    }

    fn row(&self, seq: i64) -> Row {
        let Pending { written, waiting_for, parked_for } = &self.pending[&seq];
        Row {
            event: Arc::new(Event { sequence: Some(seq), ..(*written.event).clone() }),
            id: Uuid::from_u128(seq as u128),
            seq,
            aggregate_key: written.aggregate_key,
            size: written.size,
            waiting_for: waiting_for.as_ref().map(|names| names.iter().map(|name| (name.clone(), None)).collect()),
            is_parked_elsewhere: !parked_for.is_empty(),
            ..Row::default()
        }
    }

    pub fn read_ready(&self, query: &ReadyQuery) -> ReadyRows {
        let ended = query.passed_writers.iter().filter(|(writer, _)| !self.open.contains_key(writer));
        let after = ended.clone().map(|(_, floor)| *floor).fold(query.after, i64::min);
        let mut read = ReadyRows { ended: Some(ended.map(|(writer, _)| *writer).collect()), ..ReadyRows::default() };
        let mut taken = Budget::default();
        for seq in self
            .ready_after(after, &query.lanes, &query.destinations)
            .filter(|seq| query.skip.binary_search(seq).is_err())
        {
            let row = self.row(seq);
            let is_held = |name: &&String| {
                let line = self.deliveries.get(&((*name).clone(), row.aggregate_key));
                line.and_then(|line| line.keys().next()).is_some_and(|head| *head <= seq)
            };
            let held_at = query.destinations.iter().filter(is_held).cloned().collect::<Vec<_>>().join(",");
            taken.add(row.size);
            read.rows.push(Row { held_at, ..row });
            if taken.reaches(query.budget) {
                read.through = Some(seq);
                break;
            }
        }
        read
    }

    pub fn find_overlooked(&self, query: &OverlookedQuery) -> Overlooked {
        let first = self.ready_after(query.after, &query.lanes, &query.destinations).next();
        Overlooked { found: first.filter(|seq| *seq <= query.until), next: None }
    }

    pub fn parked_topics(&self, lanes: &Lanes, now: Instant) -> Vec<ParkedTopic> {
        let mut topics = BTreeMap::new();
        for ((destination, _), head) in self.heads().filter(|((_, line), _)| lanes.contains(&lane_of(*line))) {
            if let Some(due) = head.next_try_at {
                *topics.entry((destination.clone(), head.topic.clone())).or_insert(false) |= due <= now;
            }
        }
        topics.into_iter().map(|((destination, topic), is_due)| ParkedTopic { destination, topic, is_due }).collect()
    }

    pub fn read_parked(&self, query: &ParkedQuery, now: Instant) -> Vec<Row> {
        let is_due = |delivery: &Delivery| delivery.next_try_at.is_some_and(|due| due <= now);
        let mut lines: Vec<_> = (self.heads())
            .filter(|((name, line), head)| {
                *name == query.destination && head.topic == query.topic && query.lanes.contains(&lane_of(*line))
            })
            .filter(|((_, line), head)| is_due(head) && !query.skip.contains(line))
            .collect();
        lines.sort_by_key(|(_, head)| head.next_try_at);
        lines.truncate((query.budget.rows / 4).max(1));
        let mut rows = Vec::new();
        for (key, _) in &lines {
            let front = self.deliveries[*key].iter().take(query.budget.rows / lines.len());
            rows.extend(front.take_while(|(_, delivery)| is_due(delivery)).map(|(seq, delivery)| {
                let (topic, acked_edits) = (delivery.topic.to_string(), delivery.is_acked.then_some(0));
                let parked = ParkedDelivery { line: key.1, attempts: delivery.attempts, topic, acked_edits };
                Row { parked: Some(parked), ..self.row(*seq) }
            }));
        }
        rows.sort_by_key(|row| row.seq);
        rows
    }

    /// Writes a record, or only its marks if the relay `is_cut_off` between the two.
    pub fn record(&mut self, record: &Record, is_cut_off: bool, now: Instant) {
        let route = |position: usize| record.routes[position].keys().cloned().collect::<BTreeSet<_>>();
        for mark in record.marks.iter().filter(|mark| mark.acked.is_empty()) {
            for event in &mark.events {
                self.update_row(event.seq, &route(mark.route), None);
            }
        }
        let mut marks: Vec<_> = record.marks.iter().flat_map(Mark::deliveries).collect();
        marks.sort_by_key(|delivery| delivery.seq);
        let deliveries = marks.iter().chain(record.deliveries.iter().filter(|_| !is_cut_off)).collect::<Vec<_>>();
        for of_event in deliveries.chunk_by(|a, b| a.seq == b.seq) {
            let mut lacking = route(of_event[0].route);
            lacking.extend(of_event.iter().map(|delivery| delivery.destination.to_string()));
            self.update_row(of_event[0].seq, &lacking, None);
            of_event.iter().for_each(|delivery| self.apply(delivery, now));
        }
        for id in record.unrouted.iter().flat_map(|group| &group.ids).filter(|_| !is_cut_off) {
            self.ready.remove(&(id.as_u128() as i64));
            self.unrouted.insert(id.as_u128() as i64);
        }
    }

    fn apply(&mut self, record: &DeliveryRecord, now: Instant) {
        let (seq, name) = (record.seq, record.destination.to_string());
        let Some(row) = self.pending.get(&seq) else { return };
        let line = self.deliveries.entry((name.clone(), record.line)).or_default();
        if !line.contains_key(&seq) && row.waiting_for.as_ref().is_some_and(|names| !names.contains(&name)) {
            return;
        }
        let is_behind_unmarked =
            line.first_key_value().is_some_and(|(head, delivery)| *head < seq && delivery.is_acked);
        let closes = record.outcome == Outcome::Acked && !self.locked.contains(&seq) && !is_behind_unmarked;
        if closes {
            line.remove(&seq);
            self.marked.push((seq, name.clone()));
        } else {
            let new = || {
                self.parkings += 1;
                Delivery { topic: record.topic.clone(), attempts: 0, next_try_at: Some(now), is_acked: false }
            };
            let delivery = line.entry(seq).or_insert_with(new);
            if record.outcome == Outcome::Acked {
                (delivery.is_acked, delivery.next_try_at) = (true, Some(now + super::ms(500)));
            } else if record.outcome != Outcome::NotSent && delivery.attempts == record.attempts && !delivery.is_acked {
                delivery.attempts += u32::from(matches!(record.outcome, Outcome::Rejected(_)));
                delivery.next_try_at = record.delay.map(|delay| now + delay);
            }
        }
        if line.is_empty() {
            self.deliveries.remove(&(name.clone(), record.line));
        }
        self.update_row(seq, &BTreeSet::new(), Some((name, closes)));
    }

    /// Writes on a row who lacks it if nothing is written yet, and then that a destination is parked or done.
    fn update_row(&mut self, seq: i64, lacking: &BTreeSet<String>, news: Option<(String, bool)>) {
        let Some(row) = self.pending.get_mut(&seq).filter(|_| !self.locked.contains(&seq)) else { return };
        let waiting_for = row.waiting_for.get_or_insert_with(|| lacking.clone());
        if let Some((name, is_done)) = news {
            waiting_for.remove(&name);
            _ = if is_done { row.parked_for.remove(&name) } else { row.parked_for.insert(name) };
        }
        for name in NAMES.map(String::from) {
            if self
                .deliveries
                .get(&(name.clone(), row.written.aggregate_key))
                .is_some_and(|line| line.contains_key(&seq))
            {
                waiting_for.remove(&name);
                row.parked_for.insert(name);
            }
        }
        if waiting_for.is_empty() {
            self.ready.remove(&seq);
            if row.parked_for.is_empty() {
                self.pending.remove(&seq);
            }
        }
    }
}
