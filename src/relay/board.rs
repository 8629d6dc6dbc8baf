//! The events in memory, from the read that brings them to the record that releases them. It decides what is sent
//! when, and does no I/O.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use slab::Slab;

use super::{
    finished::{Finished, Need, RECORD},
    gates::{Gate, Gates},
    job::{Job, Verdict},
    lines::{Lines, Turn},
    pace::Pace,
};
use crate::{
    broker::{Limits, Message, Outcome as Answer, Ticket},
    store::Budget,
    wire::Envelope,
};

/// A batch stops growing here, so that it crosses a slow link within its deadline.
const BATCH_BYTES: usize = 1 << 20;
/// An aggregate with more events waiting than this has the rest parked. They can go only one by one, and would
/// otherwise take all the room from other aggregates.
const LONGEST_LINE: usize = 1000;
/// How many messages may be under way alone. Each takes a request of its own, and a broker answers those in turn:
/// with many in its queue, the last would time out and become duplicates.
const SUSPECTS: usize = 16;

pub(super) struct Board {
    jobs: Slab<Job>,
    /// One for each destination, and a last one for events with no route.
    pub outlets: Vec<Outlet>,
    /// One for each record to come, oldest first.
    finished: VecDeque<Finished>,
    /// The sequence numbers of the events from the fast path.
    fresh: BTreeSet<i64>,
    held: [Budget; 2],
    unmarked: Budget,
    default_envelope: Arc<Envelope>,
}

#[derive(Default)]
pub(super) struct Outlet {
    pub gates: Gates,
    /// `None` until it has connected once.
    pub limits: Option<Limits>,
    pub lines: Lines,
    /// How many are under way.
    pub batches: usize,
    suspects: usize,
    pace: Pace,
}

impl Outlet {
    fn next(&self, giving_up: bool) -> Option<(Turn, Ticket)> {
        let suspect = self.lines.peek(Turn::Suspect).filter(|_| giving_up || self.suspects < SUSPECTS);
        suspect.or_else(|| self.lines.peek(Turn::Ordinary))
    }
}

impl Board {
    pub fn new(destinations: usize) -> Self {
        Self {
            jobs: Slab::new(),
            outlets: (0..=destinations).map(|_| Outlet::default()).collect(),
            finished: VecDeque::new(),
            fresh: BTreeSet::new(),
            held: Default::default(),
            unmarked: Budget::default(),
            default_envelope: Arc::default(),
        }
    }

    pub fn job(&self, id: usize) -> &Job {
        &self.jobs[id]
    }

    /// How many events are in flight.
    pub fn len(&self) -> usize {
        self.jobs.len() + self.unmarked.rows
    }

    /// What the jobs from the slow path, or from the fast one, take up.
    pub fn held(&self, parked: bool) -> Budget {
        self.held[usize::from(parked)]
    }

    /// What the delivered events count for whose jobs are gone, and that are not yet released.
    pub fn unmarked(&self) -> Budget {
        self.unmarked
    }

    /// Whether any event from the fast path is in flight.
    pub fn has_fresh(&self) -> bool {
        !self.fresh.is_empty()
    }

    /// The sequence numbers above `after` of the events from the fast path, rising.
    pub fn fresh_after(&self, after: i64) -> impl Iterator<Item = i64> {
        self.fresh.range(after.saturating_add(1)..).copied()
    }

    /// The number just below those of all the events from the fast path.
    pub fn before_oldest(&self) -> i64 {
        self.fresh.first().map_or(i64::MAX, |seq| seq - 1)
    }

    /// Whether no destination could take a message. Events then wait in the table, and are not parked.
    pub fn is_all_shut(&self, now: Instant) -> bool {
        let destinations = &self.outlets[..self.outlets.len() - 1];
        destinations.iter().all(|outlet| matches!(outlet.gates.gate(None, now), Gate::Shut(_)))
    }

    pub fn awaits_slow_acknowledgements(&self) -> bool {
        self.outlets.iter().filter_map(|outlet| outlet.limits).any(|limits| !limits.delay.is_zero())
    }

    /// Takes a job in, and returns whether any of its deliveries may be sent.
    pub fn admit(&mut self, mut job: Job) -> bool {
        let (id, mut queued) = (self.jobs.vacant_key(), false);
        for (index, delivery) in job.deliveries.iter_mut().enumerate() {
            let outlet = &mut self.outlets[delivery.destination];
            let unbounded = job.parked || outlet.limits.is_none_or(|limits| limits.chains);
            let longest = if unbounded { usize::MAX } else { LONGEST_LINE };
            let ticket = Ticket { job: id, delivery: index };
            let (slot, joined) = outlet.lines.join(delivery.line, ticket, delivery.verdict.is_none(), longest);
            delivery.slot = slot;
            if joined {
                queued = true;
            } else {
                delivery.verdict.get_or_insert(Verdict::Held);
            }
        }
        self.held[usize::from(job.parked)].add(job.size);
        if !job.parked {
            self.fresh.insert(job.seq);
        }
        self.jobs.insert(job);
        self.finish_if_done(id);
        queued
    }

    /// The next batch for a destination, if it has room for one. Deliveries that cannot go get their verdict on the
    /// way, as do all if the relay is `giving_up` on them.
    pub fn next_batch(&mut self, destination: usize, giving_up: bool, now: Instant) -> Option<Vec<Message>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some((turn, first)) = self.outlets[destination].next(giving_up) {
            let Self { jobs, outlets, default_envelope, .. } = self;
            let (outlet, job) = (&mut outlets[destination], &jobs[first.job]);
            let gate = outlet.gates.gate(Some(&job.topic), now);
            let refusal = match (&job.defect, &gate) {
                _ if giving_up => Some(Verdict::Held),
                (Some(defect), _) => Some(Verdict::Rejected(defect.clone())),
                (_, Gate::Shut(reason)) => Some(Verdict::Unavailable(reason.clone())),
                _ => None,
            };
            if let Some(verdict) = refusal {
                outlet.lines.start(turn, |ticket| ticket == first);
                self.fail(first, verdict);
                continue;
            }

            let Some(limits) = outlet.limits.filter(|limits| outlet.batches < limits.batches && outlet.pace.has_room())
            else {
                break;
            };
            let (alone, probe) = (job.deliveries[first.delivery].alone, gate == Gate::Probe);
            if alone && !batch.is_empty() {
                break;
            }
            let is_full =
                |batch: &Vec<Message>, bytes: usize| alone || batch.len() >= limits.batch || bytes >= BATCH_BYTES;
            outlet.lines.start(turn, |ticket| {
                let next = &jobs[ticket.job];
                let chains = limits.chains && !probe && next.topic == job.topic && next.defect.is_none();
                let goes = ticket == first || chains && !is_full(&batch, bytes) && outlet.pace.has_room();
                if goes {
                    let envelope = next.route.as_ref().map_or(&*default_envelope, |route| &route.envelope).clone();
                    batch.push(Message {
                        ticket,
                        event: next.event.clone(),
                        topic: next.topic.clone(),
                        envelope,
                        alone,
                        follows: ticket != first,
                    });
                    bytes += next.size;
                    outlet.pace.sent(next.size);
                }
                goes
            });
            outlet.suspects += usize::from(alone);
            if probe {
                outlet.gates.set_probing(&job.topic, true);
            }
            jobs[first.job].deliveries[first.delivery].probe = probe;
            if is_full(&batch, bytes) {
                break;
            }
        }
        for Message { ticket, .. } in &batch {
            self.jobs[ticket.job].deliveries[ticket.delivery].sent_at = Some(now);
        }
        self.outlets[destination].batches += usize::from(!batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }

    pub fn answer(&mut self, ticket: Ticket, answer: Answer, now: Instant) {
        let job = &mut self.jobs[ticket.job];
        let delivery = &mut job.deliveries[ticket.delivery];
        let outlet = &mut self.outlets[delivery.destination];
        outlet.suspects -= usize::from(delivery.alone);
        outlet.gates.observe(&job.topic, &answer, delivery.probe, now);
        let delay = outlet.limits.map(|limits| limits.delay).unwrap_or_default();
        let acked_after = delivery.sent_at.filter(|_| answer == Answer::Acked).map(|sent| now - sent);
        outlet.pace.answered(job.size, acked_after.map(|wait| wait.saturating_sub(delay)));
        if matches!(answer, Answer::Unavailable(_)) {
            outlet.pace.restart();
        }
        let verdict = match answer {
            // Nobody is blamed for a failure that they shared.
            Answer::Suspect(_) if !delivery.alone => {
                delivery.alone = true;
                return outlet.lines.pass(delivery.slot, Some(ticket));
            }
            Answer::NotSent => return self.fail(ticket, Verdict::Held),
            Answer::Acked => Verdict::Acked,
            Answer::Dropped(reason) => Verdict::Dropped(reason),
            Answer::Rejected(reason) | Answer::Suspect(reason) => return self.fail(ticket, Verdict::Rejected(reason)),
            Answer::Later(reason) => return self.fail(ticket, Verdict::Later(reason)),
            Answer::TopicUnavailable(reason) | Answer::Unavailable(reason) | Answer::Disconnected(reason) => {
                return self.fail(ticket, Verdict::Unavailable(reason));
            }
        };
        outlet.lines.pass(delivery.slot, None);
        self.conclude(ticket, verdict);
    }

    fn fail(&mut self, ticket: Ticket, verdict: Verdict) {
        let delivery = &self.jobs[ticket.job].deliveries[ticket.delivery];
        let behind = self.outlets[delivery.destination].lines.block(delivery.slot);
        self.conclude(ticket, verdict);
        behind.for_each(|ticket| self.conclude(ticket, Verdict::Held));
    }

    fn conclude(&mut self, ticket: Ticket, verdict: Verdict) {
        self.jobs[ticket.job].deliveries[ticket.delivery].verdict = Some(verdict);
        self.finish_if_done(ticket.job);
    }

    fn finish_if_done(&mut self, id: usize) {
        let job = &self.jobs[id];
        if job.verdicts().any(|verdict| verdict.is_none()) {
            return;
        }
        if self.finished.back().is_none_or(|newest| newest.all.rows >= RECORD) {
            self.finished.push_back(Finished::default());
        }
        if self.finished.back_mut().is_some_and(|newest| newest.add(id, job) == Need::OnlyMark) {
            self.unmarked.add(job.size);
            self.remove(id);
        }
    }

    /// What the events of the next record count for.
    pub fn finished(&self) -> Budget {
        self.finished.front().map(|next| next.all).unwrap_or_default()
    }

    pub fn take_finished(&mut self) -> Finished {
        self.finished.pop_front().unwrap_or_default()
    }

    /// Forgets recorded events. No read of the fast path that began before the record may be under way: such a read
    /// would miss that a job now holds its aggregate.
    pub fn release(&mut self, recorded: &Finished) {
        self.unmarked = self.unmarked.less(recorded.delivered);
        recorded.delivered_seqs().for_each(|seq| _ = self.fresh.remove(&seq));
        for &id in recorded.troubled.iter().chain(&recorded.unparked) {
            let job = self.remove(id);
            if !job.parked {
                self.fresh.remove(&job.seq);
            }
        }
    }

    fn remove(&mut self, id: usize) -> Job {
        let job = self.jobs.remove(id);
        for delivery in &job.deliveries {
            self.outlets[delivery.destination].lines.leave(delivery.slot);
        }
        self.held[usize::from(job.parked)].remove(job.size);
        job
    }
}
