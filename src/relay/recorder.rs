//! When to write outcomes to the database, and which.
//!
//! One record is under way at a time, and it never has an aggregate's later outcome without its earlier ones. So an
//! aggregate's marks commit in order, and whatever a crash makes a relay repeat, the last copy is the newest.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{
    in_flight::{Entry, InFlight, Leg, State},
    pipeline::{Pipeline, READ},
    plan::Plan,
    queues::{Origin, QueueId},
};
use crate::{
    outcome::Outcome,
    store::{Budget, DeliveryRecord, Mark, MarkedEvent, Record, Waiting},
};

/// Outcomes are recorded together: a statement for each would cost more than delivering them.
const GATHER: Duration = Duration::from_millis(50);
/// Shorter, when parked events or another relay are waiting for the record.
const HURRIED_GATHER: Duration = Duration::from_millis(5);
/// How long an event waits for its other destinations' answers, so that one write can finish it.
const JOIN: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How long a delivery waits when it alone cannot go, through no fault of its own.
const LATER: Duration = Duration::from_secs(2);
/// Reading pauses while this much is unrecorded, by [`Origin`]. Such an event takes few bytes, so the limit is for the
/// duplicates that a crash makes. Parked events get less, so that retries never outrank new events.
pub(super) const UNRECORDED: [Budget; 2] = [Budget { rows: 6 * READ.rows, bytes: 4 * READ.bytes }, READ];

#[derive(Default)]
pub(super) struct Recorder {
    /// The next record. Events that need no pipeline go straight into it.
    pub next: Record,
    gathering_since: Option<Instant>,
    under_way: Option<(Arc<Record>, Contents)>,
    retry_at: Option<Instant>,
    /// What is in the database, but may be missing from the snapshot of a read under way.
    written: Vec<Contents>,
}

/// What is released once a record is in the database.
#[derive(Default)]
struct Contents {
    entries: Vec<usize>,
    queues: Vec<(usize, QueueId)>,
}

impl Recorder {
    /// The record to write now, if one is due.
    pub fn start(
        &mut self,
        in_flight: &mut InFlight,
        (plan, pipelines): (&Plan, &[Pipeline]),
        hurry: bool,
        now: Instant,
    ) -> Option<Arc<Record>> {
        if let Some((record, _)) = &self.under_way {
            return self.retry_at.take_if(|due| *due <= now).map(|_| record.clone());
        }
        if in_flight.news.is_empty() {
            return None;
        }
        let is_gathered = *self.gathering_since.get_or_insert(now) + if hurry { HURRIED_GATHER } else { GATHER } <= now;
        if !is_gathered && !in_flight.completed.reaches(Budget { bytes: READ.bytes / 2, ..READ }) {
            return None;
        }
        (self.gathering_since, in_flight.completed) = (None, Budget::default());

        let mut news = std::mem::take(&mut in_flight.news);
        news.sort_unstable_by_key(|&index| in_flight.entries[index].seq);
        let mut builder = RecordBuilder::new(std::mem::take(&mut self.next), plan, pipelines);
        let (mut contents, mut joining) = (Contents::default(), HashSet::default());
        for index in news {
            let entry = &mut in_flight.entries[index];
            let is_young = entry.news_since.is_some_and(|since| now < since + JOIN);
            // An entry with no destination is in `next` already.
            if !entry.legs.is_empty() && ((entry.is_queued() && is_young) || joining.contains(&entry.line)) {
                joining.insert(entry.line);
                in_flight.news.push(index);
                continue;
            }
            builder.add(entry);
            contents.queues.extend(in_flight.take_news(index));
            contents.entries.push(index);
        }
        if contents.entries.is_empty() {
            self.gathering_since = Some(now);
            return None;
        }
        let record = Arc::new(builder.finish());
        self.under_way = Some((record.clone(), contents));
        Some(record)
    }

    /// Notes that the record under way is in the database, and returns it.
    pub fn succeeded(&mut self) -> Option<Arc<Record>> {
        let (record, contents) = self.under_way.take()?;
        self.written.push(contents);
        Some(record)
    }

    pub fn failed(&mut self, now: Instant) {
        self.retry_at = Some(now + AFTER_FAILURE);
    }

    /// Forgets what is in the database. No read of ready events from before that may be under way: such a read would
    /// bring the events again, or miss that one of them now holds its aggregate.
    pub fn release(&mut self, in_flight: &mut InFlight, pipelines: &mut [Pipeline]) {
        for Contents { entries, queues } in self.written.drain(..) {
            entries.into_iter().for_each(|index| in_flight.release(index));
            queues.into_iter().for_each(|(destination, queue)| pipelines[destination].queues.release(queue));
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        let gathered = self.gathering_since.into_iter().flat_map(|since| [since + HURRIED_GATHER, since + GATHER]);
        gathered.chain(self.retry_at)
    }
}

/// The destinations that still lack an event, each with its topic, and the owner of its route.
type RouteKey = (SmallVec<[(usize, Arc<str>); 1]>, Option<Arc<str>>);

struct RecordBuilder<'a> {
    record: Record,
    plan: &'a Plan,
    pipelines: &'a [Pipeline],
    routes: HashMap<RouteKey, usize>,
    /// Each mark's position, by who acknowledged its events and by its route.
    marks: HashMap<(SmallVec<[usize; 4]>, usize), usize>,
    /// The lines that have an outcome among the record's `deliveries`, which their later ones must follow.
    unusual_lines: HashSet<i64>,
}

impl<'a> RecordBuilder<'a> {
    fn new(record: Record, plan: &'a Plan, pipelines: &'a [Pipeline]) -> Self {
        Self {
            record,
            plan,
            pipelines,
            routes: HashMap::default(),
            marks: HashMap::default(),
            unusual_lines: HashSet::default(),
        }
    }

    fn add(&mut self, entry: &mut Entry) {
        let Some(first_topic) = entry.legs.first().map(|leg| leg.topic.clone()) else { return };
        let answers = entry.legs.iter().filter_map(|leg| match &leg.state {
            State::Answered(outcome) => Some((leg, outcome)),
            _ => None,
        });
        entry.is_plain &= answers.clone().all(|(_, outcome)| *outcome == Outcome::Acked);
        let route = self.route_of(entry);
        if entry.is_plain && !self.unusual_lines.contains(&entry.line) {
            let acked: SmallVec<_> = answers.map(|(leg, _)| leg.destination).collect();
            let position = *self.marks.entry((acked, route)).or_insert_with_key(|(acked, _)| {
                let acked = acked.iter().map(|&destination| self.plan.names[destination].clone()).collect();
                self.record.marks.push(Mark { acked, route, events: Vec::new() });
                self.record.marks.len() - 1
            });
            let Entry { ctid, id, seq, line, .. } = *entry;
            return self.record.marks[position].events.push(MarkedEvent { ctid, id, seq, line, topic: first_topic });
        }
        self.unusual_lines.insert(entry.line);
        for (leg, outcome) in answers {
            // It is parked already, and nothing has happened to it.
            if entry.origin == Origin::Parked && *outcome == Outcome::NotSent {
                continue;
            }
            self.record.deliveries.push(DeliveryRecord {
                id: entry.id,
                seq: entry.seq,
                line: entry.line,
                destination: self.plan.names[leg.destination].clone(),
                topic: leg.topic.clone(),
                owner: entry.route.as_ref().and_then(|route| route.owner.clone()),
                route,
                edits: leg.edits,
                attempts: leg.attempts,
                outcome: outcome.clone(),
                delay: match outcome {
                    Outcome::Rejected(_) => self.plan.delay_after(leg.attempts),
                    Outcome::Later(_) => Some(LATER),
                    _ => Some(Duration::ZERO),
                },
            });
        }
    }

    /// The position of the record's route that names the destinations which have not answered for an entry.
    fn route_of(&mut self, entry: &Entry) -> usize {
        let lacks = |leg: &&Leg| matches!(leg.state, State::Behind | State::Queued);
        let lacking: SmallVec<_> =
            entry.legs.iter().filter(lacks).map(|leg| (leg.destination, leg.topic.clone())).collect();
        let owner = entry.route.as_ref().filter(|_| !lacking.is_empty()).and_then(|route| route.owner.clone());
        *self.routes.entry((lacking, owner)).or_insert_with_key(|(lacking, owner)| {
            let waiting = |(destination, topic): &(usize, Arc<str>)| {
                let (name, down) = (&self.plan.names[*destination], self.pipelines[*destination].down());
                let waiting = Waiting {
                    topic: topic.clone(),
                    owner: owner.as_deref().map(Into::into),
                    reason: down.map(|error| format!("{name}: {error}")),
                    remedy: down.and_then(|error| error.remedy()).map(Into::into),
                };
                (name.to_string(), waiting)
            };
            self.record.routes.push(lacking.iter().map(waiting).collect());
            self.record.routes.len() - 1
        })
    }

    fn finish(mut self) -> Record {
        self.record.marks.iter_mut().for_each(|mark| mark.events.sort_unstable_by_key(|event| event.ctid));
        self.record
    }
}
