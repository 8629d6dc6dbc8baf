//! When to read ready events, from where, and for which destinations.
//!
//! Destinations that keep up with each other form a group, which shares one cursor and each read. One that is down, or
//! that keeps the others waiting, goes on in a group of its own, and joins them again when it has caught up.

use std::time::{Duration, Instant};

use super::{
    cursor::{Cursor, START, Writers},
    in_flight::InFlight,
    pipeline::{Pipeline, READ},
    plan::Plan,
    queues::Origin,
    retry::paced,
    state::Call,
};
use crate::store::{Budget, FETCH, Horizon, Lanes, Overlooked, OverlookedQuery, ReadyQuery, ReadyRows};

/// Polls come this fast while events flow, and slow down in step with the silence.
const FASTEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(80);
const SILENCE_PER_POLL: u32 = 20;
const HORIZON_INTERVAL: Duration = Duration::from_secs(1);
/// The backstop for what a cursor cannot know of, such as a row that was set back to PENDING by hand.
const SEARCH_INTERVAL: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_millis(500);
/// How much waiting for each other a group puts up with. Time that it does not wait counts twice against that.
const PATIENCE: Duration = Duration::from_millis(400);
/// How many sequence numbers one read looks at, when it is far behind.
const SPAN: i64 = 200_000;

pub(super) struct ReadyReader {
    /// The next to be read for is the first.
    groups: Vec<Group>,
    writers: Writers,
    highest_read: i64,
    horizon_at: Instant,
    /// Whether a read for the last group, or a look at the horizon, is under way.
    is_reading: bool,
    has_failed_until: Instant,
    search_at: Instant,
    /// When the search under way began, and the destinations that it is for.
    search: Option<(Instant, Vec<usize>)>,
    searches: usize,
}

#[derive(Clone)]
struct Group {
    members: Vec<usize>,
    cursor: Cursor,
    read_at: Instant,
    last_event_at: Instant,
    /// Whether the last read came to the end. The next is then a small one, which is cheaper to ask for.
    is_caught_up: bool,
    /// How long some members have lately waited for others, and when that was last brought up to date.
    waited: Duration,
    waited_as_of: Instant,
    is_waiting: bool,
    search_after: i64,
    /// An event that the next read must go back for.
    overlooked: Option<i64>,
}

impl ReadyReader {
    pub fn new(destinations: usize, now: Instant) -> Self {
        let everyone = Group {
            members: (0..destinations).collect(),
            cursor: Cursor::default(),
            read_at: now,
            last_event_at: now,
            is_caught_up: false,
            waited: Duration::ZERO,
            waited_as_of: now,
            is_waiting: false,
            search_after: START,
            overlooked: None,
        };
        Self {
            groups: vec![everyone],
            writers: Writers::default(),
            highest_read: START,
            horizon_at: now,
            is_reading: false,
            has_failed_until: now,
            search_at: now + SEARCH_INTERVAL,
            search: None,
            searches: 0,
        }
    }

    pub fn is_reading(&self) -> bool {
        self.is_reading
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// The next read, if one is due and there is room for it.
    pub fn start(
        &mut self,
        (plan, lanes): (&Plan, &Lanes),
        pipelines: &mut [Pipeline],
        in_flight: &InFlight,
        now: Instant,
    ) -> Option<Call> {
        if self.is_reading || now < self.has_failed_until {
            return None;
        }
        for pipeline in
            pipelines.iter_mut().filter(|pipeline| pipeline.is_open(now) && pipeline.room(Origin::Ready).is_none())
        {
            pipeline.make_room(Origin::Ready, now);
        }
        self.regroup(pipelines, now);
        let due = self.groups.iter().position(|group| group.read_at <= now && group.room(pipelines, now).is_some())?;
        self.is_reading = true;
        if self.horizon_at <= now {
            return Some(Call::Horizon);
        }

        let mut group = self.groups.remove(due);
        let mut budget = group.room(pipelines, now).unwrap_or(READ);
        let unloaded = group.members.iter().filter_map(|&member| pipelines[member].start_read(Origin::Ready));
        if let Some(oldest) = unloaded.chain(group.overlooked.take()).min() {
            group.cursor.rewind_to(oldest);
        } else if group.is_caught_up {
            budget.rows = FETCH;
        }
        let (after, passed_writers) = (group.cursor.after, self.writers.passed());
        let lowest_start = passed_writers.iter().map(|(_, floor)| *floor).fold(after, i64::min);
        let query = ReadyQuery {
            lanes: lanes.clone(),
            after,
            passed_writers,
            destinations: group.names(plan),
            skip: in_flight.known_after(lowest_start, &group.members),
            drawn: self.highest_read,
            // The cursor cannot pass `settled`, so a read that ended before it would be repeated for ever.
            span: (self.writers.settled().saturating_sub(after) > SPAN).then_some(SPAN),
            budget,
        };
        self.groups.push(group);
        Some(Call::ReadReady(query))
    }

    /// The destinations that the read under way is for.
    pub fn readers(&self) -> Vec<usize> {
        self.groups.last().map(|group| group.members.clone()).unwrap_or_default()
    }

    pub fn finish_read(&mut self, read: &ReadyRows, pipelines: &mut [Pipeline], now: Instant) {
        self.is_reading = false;
        // The writers that this read saw end were passed, so they do not count for `settled` either way.
        if let Some(floor) = self.writers.ended(read.ended.as_deref().unwrap_or_default()) {
            self.groups.iter_mut().for_each(|group| group.cursor.revisit(floor));
        }
        let Some(group) = self.groups.last_mut() else { return };
        let through = read.through.unwrap_or(i64::MAX).min(self.writers.settled());
        group.cursor.advance(through, read.rows.iter().map(|row| row.seq));
        if let Some(last) = read.rows.last() {
            (group.last_event_at, self.highest_read) = (now, self.highest_read.max(last.seq));
        }
        group.is_caught_up = read.through.is_none();
        group.read_at = now;
        if group.is_caught_up {
            group.read_at += ((now - group.last_event_at) / SILENCE_PER_POLL).clamp(FASTEST_POLL, SLOWEST_POLL);
            group.members.iter().for_each(|&member| pipelines[member].has_read_all = true);
        }
    }

    /// Returns false if the sequence may have gone back. The relay must then start afresh.
    pub fn finish_horizon(&mut self, horizon: Horizon, now: Instant) -> bool {
        self.is_reading = false;
        if self.writers.is_contradicted_by(&horizon, self.highest_read) {
            return false;
        }
        self.horizon_at = now + HORIZON_INTERVAL;
        if let Some(floor) = self.writers.observe(horizon) {
            self.groups.iter_mut().for_each(|group| group.cursor.revisit(floor));
        }
        true
    }

    pub fn failed(&mut self, now: Instant) {
        // The next connection may be to another server, whose sequence is further back.
        (self.is_reading, self.horizon_at, self.has_failed_until) = (false, now, now + AFTER_FAILURE);
    }

    /// Splits off the members that hold their group up, and joins the groups that are level.
    fn regroup(&mut self, pipelines: &[Pipeline], now: Instant) {
        let mut split_off = Vec::new();
        for group in self.groups.iter_mut().filter(|group| group.members.len() > 1) {
            let can_go = |member: &usize| {
                pipelines[*member].can_read_ready(now) && pipelines[*member].room(Origin::Ready).is_some()
            };
            group.note_waiting(group.members.iter().any(can_go) && !group.members.iter().all(can_go), now);
            let is_down = |member: usize| !pipelines[member].can_read_ready(now) && !pipelines[member].is_starting();
            let holds_up = |member: &mut usize| is_down(*member) || (group.waited >= PATIENCE && !can_go(member));
            let laggards: Vec<_> =
                if group.is_waiting { group.members.extract_if(.., holds_up).collect() } else { continue };
            split_off.extend(laggards.into_iter().map(|laggard| Group { members: vec![laggard], ..group.clone() }));
        }
        self.groups.extend(split_off);

        for later in (1..self.groups.len()).rev() {
            let is_healthy = |group: &Group| {
                group.room(pipelines, now).is_some()
                    && group.members.iter().all(|&member| pipelines[member].down().is_none())
            };
            let candidate = &self.groups[later];
            let is_level = |group: &Group| {
                (group.is_caught_up && candidate.is_caught_up)
                    || group.cursor.after.abs_diff(candidate.cursor.after) <= READ.rows as u64
            };
            let earlier = self.groups[..later].iter().position(|group| is_healthy(group) && is_level(group));
            if let Some(earlier) = earlier.filter(|_| is_healthy(candidate)) {
                let joiner = self.groups.remove(later);
                self.groups[earlier].absorb(joiner, now);
            }
        }
    }

    /// The search for an event that a cursor has left behind, if one is due. It runs beside the reads, because it
    /// walks over every finished row that an old snapshot keeps alive.
    pub fn start_search(&mut self, (plan, lanes): (&Plan, &Lanes), in_flight: &InFlight, now: Instant) -> Option<Call> {
        if self.search.is_some() || now < self.search_at {
            return None;
        }
        self.searches += 1;
        let destination = self.searches % plan.names.len();
        let group = self.groups.iter().find(|group| group.members.contains(&destination))?;
        self.search = Some((now, group.members.clone()));
        let until =
            group.cursor.after.min(in_flight.oldest_ready().map_or(i64::MAX, |oldest| oldest.saturating_sub(1)));
        let query =
            OverlookedQuery { lanes: lanes.clone(), after: group.search_after, until, destinations: group.names(plan) };
        Some(Call::FindOverlooked(query))
    }

    pub fn finish_search(&mut self, result: Option<Overlooked>, now: Instant) {
        let Some((started, members)) = self.search.take() else { return };
        self.search_at = now + paced(SEARCH_INTERVAL, now - started);
        let Some(Overlooked { found, next }) = result else { return };
        for group in self.groups.iter_mut().filter(|group| group.members.iter().any(|member| members.contains(member)))
        {
            // A read under way would move the cursor on again, so it goes back only when the next one starts.
            group.overlooked = group.overlooked.into_iter().chain(found).min();
            group.search_after = next.unwrap_or(START);
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        let out_of_patience =
            |group: &Group| group.is_waiting.then(|| group.waited_as_of + PATIENCE.saturating_sub(group.waited));
        let of_groups =
            self.groups.iter().flat_map(move |group| [Some(group.read_at), out_of_patience(group)]).flatten();
        of_groups.chain([self.has_failed_until, self.search_at])
    }
}

impl Group {
    /// The budget for a read, if every member can take one.
    fn room(&self, pipelines: &[Pipeline], now: Instant) -> Option<Budget> {
        self.members.iter().map(|&member| &pipelines[member]).try_fold(READ, |budget, pipeline| {
            let room = pipeline.room(Origin::Ready).filter(|_| pipeline.can_read_ready(now))?;
            Some(Budget { bytes: budget.bytes.min(room.bytes), ..budget })
        })
    }

    fn names(&self, plan: &Plan) -> Vec<String> {
        self.members.iter().map(|&member| plan.names[member].to_string()).collect()
    }

    fn note_waiting(&mut self, is_waiting: bool, now: Instant) {
        let elapsed = now - self.waited_as_of;
        self.waited = if self.is_waiting {
            (self.waited + elapsed).min(PATIENCE)
        } else {
            self.waited.saturating_sub(2 * elapsed)
        };
        (self.is_waiting, self.waited_as_of) = (is_waiting, now);
    }

    fn absorb(&mut self, other: Self, now: Instant) {
        self.members.extend(other.members);
        self.cursor.merge(&other.cursor);
        self.read_at = self.read_at.min(other.read_at);
        self.last_event_at = self.last_event_at.max(other.last_event_at);
        self.is_caught_up &= other.is_caught_up;
        (self.waited, self.waited_as_of, self.is_waiting) = (self.waited.max(other.waited), now, false);
        self.search_after = self.search_after.min(other.search_after);
        self.overlooked = self.overlooked.into_iter().chain(other.overlooked).min();
    }
}
