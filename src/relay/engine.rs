//! The loop that joins the store and the brokers. It starts every call that is due, and feeds each result back
//! into the parts that decide.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{
    sync::mpsc::{UnboundedSender, unbounded_channel},
    task::{AbortHandle, JoinSet},
    time::{sleep, sleep_until, timeout},
};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    Plan,
    backlog::{Backlog, Finding},
    board::Board,
    chores,
    finished::{Finished, RECORD},
    intake::{Intake, READ, Reading},
    job::{Job, Topics},
    lease::{LEASE, Lease},
    link::{Link, LinkChange, Source},
    outcomes::outcomes,
    telemetry::{Telemetry, Trouble},
};
use crate::{
    Result,
    broker::{Batch, Limits, Outcome as Answer, Ticket},
    store::{Beat, FETCH, Lanes, Row, Settlement},
};

const TICK: Duration = Duration::from_secs(1);
/// Finished events are recorded together: a statement for each would cost more than delivering them.
const GATHER: Duration = Duration::from_millis(50);
/// Shorter, when parked events are waiting on the record.
const HURRIED_GATHER: Duration = Duration::from_millis(5);
/// With the read, the three connections that a relay may have.
const RECORDINGS: usize = 2;
/// How long events that have been read may still be sent, once the relay is giving their lanes up.
const WIND_DOWN: Duration = Duration::from_millis(500);
/// How long the fast path yields to the slow one when all that it reads would only be parked behind it.
const YIELD: Duration = Duration::from_secs(1);

const READ_EVENTS: &str = "read events";
const READ_PARKED: &str = "read parked events";

/// A call that has ended.
enum Done {
    Beat(Instant, Result<Beat>),
    Read(Result<Reading>),
    Rescanned(Result<Option<i64>>),
    Found(Result<Finding>),
    Published(usize),
    Recorded(Recording, Result<()>),
}

struct Recording {
    finished: Finished,
    settlement: Settlement,
    parks: bool,
}

pub(super) struct Engine {
    id: Uuid,
    plan: Arc<Plan>,
    telemetry: Telemetry,
    calls: JoinSet<Done>,
    links: Vec<Option<Arc<Link>>>,
    board: Board,
    topics: Topics,
    lease: Lease,
    schema_checked: bool,
    /// The lanes that it works on, and since when it has been winding that work down.
    lanes: Lanes,
    winding_down: Option<Instant>,
    chores: Option<AbortHandle>,
    intake: Intake,
    /// Kept out of the relay's health, which would otherwise recover only with the next rescan.
    rescan_trouble: Trouble,
    backlog: Backlog,
    yield_until: Instant,
    /// Since when finished jobs have been waiting.
    gathering: Option<Instant>,
    recordings: usize,
    /// Events that are done with, and the oldest of them if they must be read again. They wait for the read under way.
    spent: Vec<(Finished, Option<i64>)>,
    tick_at: Instant,
}

impl Engine {
    pub fn new(plan: Plan, telemetry: Telemetry) -> Self {
        let now = Instant::now();
        Self {
            id: Uuid::now_v7(),
            telemetry,
            calls: JoinSet::new(),
            links: vec![None; plan.names.len()],
            board: Board::new(plan.names.len()),
            topics: Topics::default(),
            plan: Arc::new(plan),
            lease: Lease::new(now),
            schema_checked: false,
            lanes: 0..0,
            winding_down: None,
            chores: None,
            intake: Intake::new(now),
            rescan_trouble: Trouble::default(),
            backlog: Backlog::new(now),
            yield_until: now,
            gathering: None,
            recordings: 0,
            spent: Vec::new(),
            tick_at: now,
        }
    }

    pub async fn run(mut self, sources: Vec<Source>, shutdown: impl Future<Output = ()>) {
        let (answers, mut answered) = unbounded_channel();
        let (changes, mut changed) = unbounded_channel();
        let connections =
            sources.into_iter().enumerate().map(|(at, source)| source.keep_connected(at, changes.clone()));
        let _connections: JoinSet<()> = connections.collect();
        let (mut shutdown, mut stop_by, mut inbox) = (pin!(shutdown), None, Vec::new());
        loop {
            let now = Instant::now();
            let wake_at = self.step(&answers, stop_by.is_some(), now);
            if stop_by.is_some_and(|deadline| self.board.len() == 0 || deadline <= now) {
                break;
            }
            tokio::select! {
                biased;
                () = &mut shutdown, if stop_by.is_none() => {
                    info!("stopping");
                    let limits = self.board.outlets.iter().map(|outlet| outlet.limits.unwrap_or(Limits::ONE_AT_A_TIME));
                    stop_by = limits.map(|limits| Instant::now() + limits.deadline + 2 * WIND_DOWN).max();
                }
                Some(change) = changed.recv() => self.link_changed(change),
                Some(call) = self.calls.join_next() => match call {
                    Ok(done) => self.finish(done, Instant::now()),
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_) => {}
                },
                _ = answered.recv_many(&mut inbox, usize::MAX) => {
                    let (now, time) = (Instant::now(), Timestamp::now());
                    for (ticket, answer) in inbox.drain(..) {
                        self.telemetry.answered(self.board.job(ticket.job), ticket, &answer, time);
                        self.board.answer(ticket, answer, now);
                    }
                }
                () = sleep_until(wake_at.into()) => {}
            }
        }
        self.leave().await;
    }

    /// Starts whatever is due, and returns when to look again if nothing else happens.
    fn step(&mut self, answers: &UnboundedSender<(Ticket, Answer)>, stopping: bool, now: Instant) -> Instant {
        self.publish(answers, now);
        self.record(now);
        self.release();
        self.follow_lease(stopping, now);
        self.read(now);
        if self.tick_at <= now {
            self.tick_at = now + TICK;
            self.board.outlets.iter_mut().for_each(|outlet| outlet.gates.forget_stale(now));
            self.telemetry.update(&self.board, self.lanes.len(), now);
        }
        self.beat(now);

        let timers = [
            self.intake.read_at(),
            Some(self.backlog.poll_at()),
            self.lease.beat_at,
            self.gathering.map(|since| since + self.gather()),
            self.winding_down.map(|since| since + WIND_DOWN),
        ];
        // One that is past is waiting for something else, which will wake the loop or be noticed at the tick.
        timers.into_iter().flatten().filter(|at| *at > now).fold(self.tick_at, Instant::min)
    }

    fn finish(&mut self, done: Done, now: Instant) {
        match done {
            Done::Beat(sent, beat) => {
                let beat = self.telemetry.trouble.note("use the database", beat);
                if let Some(beat) = &beat {
                    self.telemetry.set_database_time(beat.now);
                }
                (self.schema_checked, self.tick_at) = (beat.is_some(), now);
                self.lease.observe(beat.as_ref(), sent, now);
            }
            Done::Read(reading) => {
                let rows = self.intake.finish(self.telemetry.trouble.note(READ_EVENTS, reading), now);
                let count = rows.len();
                if self.admit(rows, None) < count / 4 && count >= READ.rows / 2 {
                    self.yield_until = now + YIELD;
                }
            }
            Done::Rescanned(found) => {
                let found = self.rescan_trouble.note("look for events that were put back by hand", found);
                self.intake.finish_rescan(found.flatten(), now);
            }
            Done::Found(finding) => {
                let finding = self.telemetry.trouble.note(READ_PARKED, finding);
                if let Some((destination, rows)) = self.backlog.finish(finding, &self.plan.names, now) {
                    self.admit(rows, Some(destination));
                }
            }
            Done::Published(destination) => self.board.outlets[destination].batches -= 1,
            Done::Recorded(recording, result) => match self.telemetry.trouble.note("record deliveries", result) {
                Some(()) => {
                    self.recordings -= 1;
                    self.backlog.recorded(recording.parks, now);
                    self.spent.push((recording.finished, None));
                }
                None => self.start_recording(recording, TICK / 2),
            },
        }
    }

    /// Returns how many of the rows may be sent somewhere.
    fn admit(&mut self, rows: Vec<Row>, parked_at: Option<usize>) -> usize {
        // The lanes' next owner reads them again.
        if self.winding_down.is_some() {
            return 0;
        }
        let Plan { router, names, .. } = &*self.plan;
        let jobs = rows.into_iter().map(|row| Job::new(row, parked_at, router, names, &mut self.topics));
        jobs.map(|job| usize::from(self.board.admit(job))).sum()
    }

    fn link_changed(&mut self, (destination, link): LinkChange) {
        let outlet = &mut self.board.outlets[destination];
        outlet.limits = link.as_ref().map(|link| link.limits()).ok().or(outlet.limits);
        outlet.gates.disconnected = link.as_ref().err().cloned();
        self.links[destination] = link.ok();
        self.tick_at = Instant::now();
        self.lease.beat_soon(self.tick_at);
    }

    fn publish(&mut self, answers: &UnboundedSender<(Ticket, Answer)>, now: Instant) {
        let giving_up = self.winding_down.is_some_and(|since| since + WIND_DOWN <= now);
        for (destination, link) in self.links.iter().enumerate() {
            // A destination without a link is shut, so it gets verdicts here and never a batch.
            while let Some((messages, link)) = self.board.next_batch(destination, giving_up, now).zip(link.clone()) {
                let batch = Batch::new(messages, answers.clone());
                self.calls.spawn(async move {
                    link.publish(batch).await;
                    Done::Published(destination)
                });
            }
        }
    }

    fn gather(&self) -> Duration {
        if self.backlog.is_moving() || self.winding_down.is_some() { HURRIED_GATHER } else { GATHER }
    }

    fn record(&mut self, now: Instant) {
        let finished = self.board.finished();
        if finished.rows == 0 {
            return;
        }
        let gathered = *self.gathering.get_or_insert(now) + self.gather() <= now;
        let is_end_of_burst = finished.rows >= FETCH && self.intake.is_caught_up() && self.board.held(false).rows == 0;
        // Two at once contend for the ends of the history's indexes, so a second is worth starting only when full.
        let reads = if self.recordings == 0 { 1 } else { RECORD / READ.rows };
        let enough = finished.rows >= reads * READ.rows || finished.bytes >= reads * READ.bytes / 2 || is_end_of_burst;
        if self.recordings == RECORDINGS || !(gathered || enough) {
            return;
        }
        self.gathering = None;

        // Parking gets an event out of the way of others. When none will be read anyway, it can stay where it is.
        let not_reading = self.winding_down.is_some() || self.board.is_all_shut(now);
        let mut finished = self.board.take_finished();
        let is_unread =
            |id: &mut usize| not_reading && !self.board.job(*id).parked && self.board.job(*id).is_untouched();
        let unread: Vec<_> = finished.troubled.extract_if(.., is_unread).collect();
        if let Some(oldest) = unread.iter().map(|id| self.board.job(*id).seq).min() {
            self.spent.push((Finished { troubled: unread, ..Finished::default() }, Some(oldest)));
        }

        let Plan { store, names, retry, retention, .. } = &*self.plan;
        let troubled = || finished.troubled.iter().map(|id| self.board.job(*id));
        let outcomes = outcomes(troubled(), names, retry);
        self.telemetry.recording(troubled(), &outcomes);
        let parks = !outcomes.is_empty() || !finished.unparked.is_empty();
        let settlement = store.settlement(self.id, (&mut finished.marks, names), &outcomes, !retention.is_zero());
        self.recordings += 1;
        self.start_recording(Recording { finished, settlement, parks }, Duration::ZERO);
    }

    fn start_recording(&mut self, recording: Recording, delay: Duration) {
        let plan = self.plan.clone();
        self.calls.spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            let result = plan.store.record(&recording.settlement).await;
            Done::Recorded(recording, result)
        });
    }

    fn release(&mut self) {
        if self.intake.is_reading() && self.winding_down.is_none() {
            return;
        }
        for (events, read_again_from) in self.spent.drain(..) {
            if let Some(oldest) = read_again_from {
                self.intake.cursor.rewind(oldest - 1);
            }
            self.board.release(&events);
        }
    }

    /// Lanes change hands only with nothing of theirs in memory, so a handover makes no duplicate.
    fn follow_lease(&mut self, stopping: bool, now: Instant) {
        let lanes = if stopping { 0..0 } else { self.lease.lanes(now) };
        if lanes != self.lanes {
            self.winding_down.get_or_insert(now);
        }
        if self.winding_down.is_none() || self.board.len() > 0 || self.intake.is_reading() || self.backlog.is_reading()
        {
            return;
        }
        (self.lanes, self.winding_down, self.tick_at) = (lanes, None, now);
        (self.intake, self.backlog) = (Intake::new(now), Backlog::new(now));
        [READ_EVENTS, READ_PARKED].into_iter().for_each(|call| self.telemetry.trouble.forget(call));
        self.lease.beat_soon(now);
        self.chores.take().inspect(AbortHandle::abort);
        if self.lanes.contains(&0) {
            let chores = chores::run(self.plan.store.clone(), self.plan.retention);
            self.chores = Some(self.calls.spawn(async { match chores.await {} }));
        }
    }

    fn read(&mut self, now: Instant) {
        let unconnected = self.board.outlets.iter().all(|outlet| outlet.limits.is_none());
        if self.lanes.is_empty() || self.winding_down.is_some() || unconnected || self.board.is_all_shut(now) {
            return;
        }
        let Plan { store, names, .. } = &*self.plan;
        if let Some(call) = self.backlog.start((store, &self.lanes, names), &self.board, &self.intake.cursor, now) {
            self.calls.spawn(async { Done::Found(call.await) });
        }
        if let Some(call) = self.intake.start_rescan(store, &self.lanes, &self.board, now) {
            self.calls.spawn(async { Done::Rescanned(call.await) });
        }
        if self.backlog.is_saturated() && now < self.yield_until {
            return;
        }
        if let Some(call) = self.intake.start(store, &self.lanes, &self.board, now) {
            self.calls.spawn(async { Done::Read(call.await) });
        }
    }

    fn beat(&mut self, now: Instant) {
        if self.lease.beat_at.take_if(|due| *due <= now).is_none() {
            return;
        }
        let (id, plan, report, checked) = (self.id, self.plan.clone(), self.telemetry.report(), self.schema_checked);
        let (able, wanted, busy) =
            (self.links.iter().any(Option::is_some), self.lease.wanted.clone(), self.lanes.clone());
        self.calls.spawn(async move {
            let beat = async {
                if !checked {
                    plan.prepare_schema().await?;
                }
                plan.store.heartbeat(id, LEASE, able, &report, &wanted, &busy).await
            };
            Done::Beat(now, beat.await)
        });
    }

    async fn leave(mut self) {
        if self.board.len() > 0 {
            warn!(
                events = self.board.len(),
                "stopped before every outcome was recorded; those events will be sent again"
            );
        }
        let leave = async {
            // A heartbeat that landed afterwards would renew the lease.
            while self.lease.beat_at.is_none()
                && !matches!(self.calls.join_next().await, None | Some(Ok(Done::Beat(..))))
            {}
            self.calls.abort_all();
            self.plan.store.leave(self.id).await
        };
        // Failing that, the lease runs out.
        let _ = timeout(2 * TICK, leave).await;
        info!("stopped");
    }
}
