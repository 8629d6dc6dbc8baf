//! When to read parked events, and which. Destinations and topics that have some due take turns.

use std::{
    collections::BTreeSet,
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::{breaker::Passage, pipeline::Pipeline, plan::Plan, queues::Origin, state::Call};
use crate::{
    outcome::Outcome,
    store::{Budget, Lanes, ParkedQuery, ParkedTopic, Record},
};

/// How often the topics with parked events are listed, while there are some and while there are none.
const LIST_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_LIST_INTERVAL: Duration = Duration::from_secs(1);
/// Listing thousands of topics takes a while, and may use this small a part of the time.
const REST_PER_LISTING: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(2);

/// A destination's position, and a topic there.
type Topic = (usize, Arc<str>);

pub(super) struct ParkedReader {
    due: BTreeSet<Topic>,
    /// The one that was read last, or is being read.
    last: Option<Topic>,
    /// When the call under way began.
    started: Option<Instant>,
    list_at: Instant,
}

impl ParkedReader {
    pub fn new(now: Instant) -> Self {
        Self { due: BTreeSet::new(), last: None, started: None, list_at: now }
    }

    pub fn is_reading(&self) -> bool {
        self.started.is_some()
    }

    pub fn list_at(&self) -> Instant {
        self.list_at
    }

    /// The next call, if one is due and there is room for what it brings.
    pub fn start(&mut self, (plan, lanes): (&Plan, &Lanes), pipelines: &mut [Pipeline], now: Instant) -> Option<Call> {
        if self.is_reading() {
            return None;
        }
        let call = if self.list_at <= now {
            Call::ListParked(lanes.clone())
        } else {
            self.next_read(plan, lanes, pipelines, now)?
        };
        self.started = Some(now);
        Some(call)
    }

    fn next_read(&mut self, plan: &Plan, lanes: &Lanes, pipelines: &mut [Pipeline], now: Instant) -> Option<Call> {
        let mut crowded = Vec::new();
        let mut after = self.last.clone();
        while let Some((destination, topic)) = self.due_after(after.as_ref(), &crowded) {
            let pipeline = &mut pipelines[destination];
            let Some(room) = pipeline.room(Origin::Parked) else {
                pipeline.make_room(Origin::Parked, now);
                crowded.push(destination);
                continue;
            };
            after = self.due.take(&(destination, topic.clone()));
            let budget = match pipeline.topics.passage(&topic, now) {
                Passage::Free if pipeline.is_open(now) => room,
                Passage::Probe if pipeline.is_open(now) => Budget { rows: 1, ..room },
                _ => continue,
            };
            pipeline.start_read(Origin::Parked);
            self.last = after;
            let (skip, destination) = (pipeline.queues.parked_lines(), plan.names[destination].to_string());
            return Some(Call::ReadParked(ParkedQuery { lanes: lanes.clone(), destination, topic, skip, budget }));
        }
        None
    }

    /// The next due topic after `last`, going round, that is at none of the `crowded` destinations.
    fn due_after(&self, last: Option<&Topic>, crowded: &[usize]) -> Option<Topic> {
        let later = self.due.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        later.chain(&self.due).find(|(destination, _)| !crowded.contains(destination)).cloned()
    }

    pub fn finish_listing(
        &mut self,
        topics: Option<Vec<ParkedTopic>>,
        plan: &Plan,
        pipelines: &mut [Pipeline],
        now: Instant,
    ) {
        let rest =
            (self.started.take().map_or(Duration::ZERO, |started| now - started) * REST_PER_LISTING).min(LONGEST_REST);
        let has_any = topics.as_ref().is_some_and(|topics| !topics.is_empty());
        self.list_at = now + rest.max(if has_any { LIST_INTERVAL } else { IDLE_LIST_INTERVAL });
        let Some(topics) = topics else { return };
        // Events for a destination that this relay does not have are left to wait.
        for (destination, (name, pipeline)) in plan.names.iter().zip(pipelines).enumerate() {
            let own = topics.iter().filter(|parked| *parked.destination == **name);
            let listed: HashSet<&str> = own.clone().map(|parked| &*parked.topic).collect();
            pipeline.topics.forget_unless(|topic| listed.contains(topic), now);
            self.due.extend(own.filter(|parked| parked.is_due).map(|parked| (destination, parked.topic.clone())));
        }
    }

    /// Notes how many rows the read under way has brought, and returns the destination that it was for.
    pub fn finish_read(&mut self, rows: usize) -> Option<usize> {
        self.started = None;
        let last = self.last.clone()?;
        if rows > 0 {
            self.due.insert(last.clone());
        }
        Some(last.0)
    }

    /// Notes a record that is in the database. What it has closed or parked may have made other events due.
    pub fn recorded(&mut self, record: &Record, plan: &Plan, now: Instant) {
        for delivery in &record.deliveries {
            if matches!(delivery.outcome, Outcome::Acked | Outcome::Dropped(_) | Outcome::NotSent) {
                self.due.extend(
                    plan.position(&delivery.destination).map(|destination| (destination, delivery.topic.clone())),
                );
            }
            self.list_at = self.list_at.min(now + IDLE_LIST_INTERVAL);
        }
    }
}
