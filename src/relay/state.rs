//! The relay's decisions, as one state machine that does no I/O and reads no clock.
//!
//! [`RelayState::step`] says which calls to start, and [`RelayState::handle`] takes what became of them. `run.rs` makes
//! the calls on real servers, and the simulation on models.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    in_flight::InFlight,
    lease::{LEASE, Lease},
    parked_reader::ParkedReader,
    pipeline::Pipeline,
    plan::{Plan, Topics},
    queues::{Delivery, Origin},
    ready_reader::ReadyReader,
    recorder::{Recorder, UNRECORDED},
};
use crate::{
    Error, ErrorKind, Result,
    broker::{Limits, Message, Ticket},
    outcome::Outcome,
    store::{
        Heartbeat, HeartbeatReply, Horizon, Lanes, Overlooked, OverlookedQuery, ParkedQuery, ParkedTopic, ReadyQuery,
        ReadyRows, Record, Row,
    },
};

/// Something for the relay to do outside itself. Each has the [`Reply`] of the same name.
pub(super) enum Call {
    Heartbeat(Heartbeat),
    Horizon,
    ReadReady(ReadyQuery),
    FindOverlooked(OverlookedQuery),
    ListParked(Lanes),
    ReadParked(ParkedQuery),
    Record(Arc<Record>),
    /// Each message gets an answer before the reply comes.
    Publish(usize, Vec<Message>),
}

pub(super) enum Reply {
    Heartbeat(Result<HeartbeatReply>),
    Horizon(Result<Horizon>),
    ReadReady(Result<ReadyRows>),
    FindOverlooked(Result<Overlooked>),
    ListParked(Result<Vec<ParkedTopic>>),
    ReadParked(Result<Vec<Row>>),
    /// With the reason, if the database refused to mark an event.
    Record(Result<Option<String>>),
    Publish(usize),
}

pub(super) struct RelayState {
    plan: Arc<Plan>,
    lease: Lease,
    heartbeat_sent: Instant,
    /// The lanes that it works on.
    lanes: Lanes,
    /// Whether it is emptying its memory, to give the lanes up or to start afresh.
    is_draining: bool,
    is_stopping: bool,
    /// Whether another release's functions are installed, so that nothing can be recorded.
    is_outdated: bool,
    pipelines: Vec<Pipeline>,
    in_flight: InFlight,
    ready_reader: ReadyReader,
    parked_reader: ParkedReader,
    recorder: Recorder,
    /// Whether parked events have been read since the last record began.
    has_read_parked: bool,
    topics: Topics,
}

impl RelayState {
    pub fn new(plan: Arc<Plan>, now: Instant) -> Self {
        Self {
            lease: Lease::new(now),
            heartbeat_sent: now,
            lanes: 0..0,
            is_draining: false,
            is_stopping: false,
            is_outdated: false,
            pipelines: (0..plan.names.len()).map(|position| Pipeline::new(position, now)).collect(),
            in_flight: InFlight::default(),
            ready_reader: ReadyReader::new(plan.names.len(), now),
            parked_reader: ParkedReader::new(now),
            recorder: Recorder::default(),
            has_read_parked: false,
            topics: Topics::default(),
            plan,
        }
    }

    /// Adds the calls that are due to `calls`, and returns when to step again if nothing else happens.
    pub fn step(&mut self, calls: &mut Vec<Call>, now: Instant) -> Instant {
        if !self.ready_reader.is_reading() || self.is_draining {
            self.recorder.release(&mut self.in_flight, &mut self.pipelines);
        }
        // This comes before sending, so that a relay whose lease has run out sends nothing more.
        self.follow_lease(now);
        for (destination, pipeline) in self.pipelines.iter_mut().enumerate() {
            pipeline.forget_idle_breaker(now);
            if self.is_draining {
                // An answer can put a delivery back to be sent again.
                pipeline.unload();
            }
            calls
                .extend(std::iter::from_fn(|| pipeline.next_batch(now)).map(|batch| Call::Publish(destination, batch)));
        }
        self.read(calls, now);
        self.collect_departures(now);
        let hurry = self.has_read_parked || self.is_draining;
        if let Some(record) = self.recorder.start(&mut self.in_flight, (&self.plan, &self.pipelines), hurry, now) {
            self.has_read_parked = self.pipelines.iter().any(Pipeline::has_parked);
            calls.push(Call::Record(record));
        }
        if self.lease.beat_at.take_if(|due| *due <= now).is_some() {
            self.heartbeat_sent = now;
            let is_able = self.pipelines.iter().any(Pipeline::is_connected);
            let (wanted, busy) = (self.lease.wanted.clone(), self.lanes.clone());
            calls.push(Call::Heartbeat(Heartbeat { lease: LEASE, is_able, wanted, busy }));
        }

        let timers = (self.ready_reader.timers().chain(self.recorder.timers()))
            .chain(self.pipelines.iter().flat_map(Pipeline::timers))
            .chain([self.parked_reader.list_at(), self.lease.expires_at()])
            .chain(self.lease.beat_at);
        // One that is past is waiting for something else, which will cause a step.
        timers.filter(|at| *at > now).fold(now + Duration::from_secs(1), Instant::min)
    }

    pub fn handle(&mut self, reply: Reply, now: Instant) {
        if reply.error().is_some_and(|error| error.kind() == ErrorKind::Schema) {
            self.is_outdated = true;
            self.lease.forfeit(now);
        }
        match reply {
            Reply::Heartbeat(reply) => {
                self.is_outdated &= reply.is_err();
                self.lease.observe(reply.as_ref().ok(), self.heartbeat_sent, now);
            }
            Reply::Horizon(Ok(horizon)) => {
                if !self.ready_reader.finish_horizon(horizon, now) {
                    self.drain();
                }
            }
            Reply::ReadReady(Ok(read)) if read.is_sequence_set_back => self.ready_reader.failed(now),
            Reply::ReadReady(Ok(read)) => {
                self.ready_reader.finish_read(&read, &mut self.pipelines, now);
                self.admit(&read.rows, &self.ready_reader.readers(), Origin::Ready, now);
            }
            Reply::Horizon(Err(_)) | Reply::ReadReady(Err(_)) => self.ready_reader.failed(now),
            Reply::FindOverlooked(found) => self.ready_reader.finish_search(found.ok(), now),
            Reply::ListParked(topics) => {
                self.parked_reader.finish_listing(topics.ok(), &self.plan, &mut self.pipelines, now)
            }
            Reply::ReadParked(rows) => {
                let rows = rows.unwrap_or_default();
                self.has_read_parked |= !rows.is_empty();
                let destination = self.parked_reader.finish_read(rows.len());
                self.admit(&rows, destination.as_slice(), Origin::Parked, now);
            }
            Reply::Record(Ok(_)) => {
                if let Some(record) = self.recorder.succeeded() {
                    self.parked_reader.recorded(&record, &self.plan, now);
                }
            }
            Reply::Record(Err(_)) => self.recorder.failed(now),
            Reply::Publish(destination) => self.pipelines[destination].batch_ended(),
        }
    }

    /// Takes a destination's answer for one message.
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        self.pipelines[ticket.destination].answer(ticket.slot, outcome, now);
        self.collect_departures(now);
    }

    pub fn connection_changed(&mut self, destination: usize, connection: Result<Limits, Error>, now: Instant) {
        self.pipelines[destination].connection_changed(connection);
        self.collect_departures(now);
        self.lease.beat_soon(now);
    }

    /// Starts giving all the lanes up for good.
    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Whether everything that can be recorded has been.
    pub fn is_stopped(&self) -> bool {
        self.is_stopping && (self.in_flight.entries.is_empty() || self.is_outdated)
    }

    pub fn lanes(&self) -> &Lanes {
        &self.lanes
    }

    pub fn pipelines(&self) -> &[Pipeline] {
        &self.pipelines
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.entries.len()
    }

    pub fn delivery(&self, ticket: Ticket) -> &Delivery {
        &self.pipelines[ticket.destination].queues.deliveries[ticket.slot]
    }

    /// Lanes change hands only with nothing of theirs in memory, so a handover makes no duplicate.
    fn follow_lease(&mut self, now: Instant) {
        let lanes = if self.is_stopping { 0..0 } else { self.lease.lanes(now) };
        if lanes != self.lanes && !self.is_draining {
            self.drain();
            self.collect_departures(now);
        }
        let is_reading =
            self.ready_reader.is_reading() || self.ready_reader.is_searching() || self.parked_reader.is_reading();
        if self.is_draining && self.in_flight.entries.is_empty() && !is_reading {
            (self.lanes, self.is_draining) = (lanes, false);
            self.ready_reader = ReadyReader::new(self.pipelines.len(), now);
            self.parked_reader = ParkedReader::new(now);
            self.lease.beat_soon(now);
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        self.pipelines.iter_mut().for_each(Pipeline::unload);
    }

    fn read(&mut self, calls: &mut Vec<Call>, now: Instant) {
        if self.lanes.is_empty() || self.is_draining {
            return;
        }
        let scope = (&*self.plan, &self.lanes);
        let has_room =
            |origin: Origin| !self.in_flight.unrecorded[origin as usize].reaches(UNRECORDED[origin as usize]);
        if has_room(Origin::Ready) {
            calls.extend(self.ready_reader.start(scope, &mut self.pipelines, &self.in_flight, now));
        }
        calls.extend(self.ready_reader.start_search(scope, &self.in_flight, now));
        if has_room(Origin::Parked) {
            calls.extend(self.parked_reader.start(scope, &mut self.pipelines, now));
        }
    }

    fn admit(&mut self, rows: &[Row], for_whom: &[usize], origin: Origin, now: Instant) {
        // The lanes' next owner reads them again.
        if self.is_draining {
            return;
        }
        let parked_at = for_whom.first().copied().filter(|_| origin == Origin::Parked);
        for row in rows {
            let routing = self.plan.route(row, parked_at, &mut self.topics);
            let is_admitted = self.in_flight.admit((row, &routing), for_whom, &self.plan, &mut self.pipelines, now);
            if is_admitted && row.waiting_for.is_none() && routing.destinations.is_empty() {
                match routing.route {
                    Some(_) => self.recorder.next.dropped.push(row.id),
                    None => self.plan.add_unrouted(&mut self.recorder.next.unrouted, row.id, &row.event.event_type, 0),
                }
            }
        }
        self.collect_departures(now);
    }

    fn collect_departures(&mut self, now: Instant) {
        for (destination, pipeline) in self.pipelines.iter_mut().enumerate() {
            pipeline.departures.drain(..).for_each(|departure| self.in_flight.depart(destination, departure, now));
        }
    }
}

impl Reply {
    /// Why the call failed, if it did.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Heartbeat(Err(error))
            | Self::Horizon(Err(error))
            | Self::ReadReady(Err(error))
            | Self::FindOverlooked(Err(error))
            | Self::ListParked(Err(error))
            | Self::ReadParked(Err(error))
            | Self::Record(Err(error)) => Some(error),
            _ => None,
        }
    }
}
