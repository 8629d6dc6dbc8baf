//! What does not change while a relay runs, and what follows from it for an event that has been read.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;
use uuid::Uuid;

use crate::{
    Error,
    config::Retry,
    routing::{Route, Router},
    store::{Row, Unrouted},
};

/// The top bits of an aggregate's key, which are its lane.
const LANE_BITS: i64 = -1 << 58;
/// Well within what an index entry holds, and beyond what any broker is given.
const LONGEST_TOPIC: usize = 1024;

pub(super) struct Plan {
    /// The destinations' names. Everywhere else a destination is a position in this list.
    pub names: Vec<Arc<str>>,
    pub router: Router,
    pub retry: Retry,
}

/// Where an event has yet to go.
pub(super) struct Routing<'a> {
    pub route: Option<&'a Arc<Route>>,
    /// The line that it takes its place in, at each destination.
    pub line: i64,
    /// The destinations, each with the topic there.
    pub destinations: SmallVec<[(usize, Arc<str>); 2]>,
    /// Whether it also waits for a destination that this relay does not have.
    pub has_strangers: bool,
    /// Why it can go nowhere.
    pub defect: Option<Error>,
}

/// Neighbouring events mostly have one topic, and then share one copy of it.
#[derive(Default)]
pub(super) struct Topics {
    draft: String,
    last: Arc<str>,
}

impl Plan {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| **known == *name)
    }

    /// Routes a row. `parked_at` is the destination that it was read for, if it is parked.
    pub fn route<'a>(&'a self, row: &Row, parked_at: Option<usize>, topics: &mut Topics) -> Routing<'a> {
        let route = self.router.route(&row.event.event_type);
        topics.draft.clear();
        route.inspect(|route| route.write_topic(&row.event, &mut topics.draft));
        if *topics.last != *topics.draft {
            topics.last = topics.draft.as_str().into();
        }
        let leads_to = |destination: usize| route.is_some_and(|route| route.destinations.contains(&destination));
        // An event that was promised to a destination goes there, even if the routes no longer say so.
        let topic_at = |destination: usize, stored: Option<&str>| match stored {
            Some(stored) if !leads_to(destination) => (destination, stored.into()),
            _ => (destination, topics.last.clone()),
        };

        let mut destinations = SmallVec::<[_; 2]>::new();
        let mut has_strangers = false;
        if let Some((destination, parked)) = parked_at.zip(row.parked.as_ref()) {
            destinations.push(topic_at(destination, Some(&parked.topic)));
        }
        match &row.waiting_for {
            Some(waiting_for) if parked_at.is_none() => {
                let known = waiting_for
                    .iter()
                    .filter_map(|(name, topic)| Some(topic_at(self.position(name)?, topic.as_deref())));
                destinations.extend(known);
                has_strangers = destinations.len() < waiting_for.len();
            }
            Some(_) => {}
            // A parked row has nothing recorded on it if it was locked at the time.
            None => {
                let all = route.iter().flat_map(|route| &route.destinations).copied();
                let others =
                    all.filter(|&destination| Some(destination) != parked_at && row.is_for(&self.names[destination]));
                destinations.extend(others.map(|destination| topic_at(destination, None)));
            }
        }

        let mut defect = row.defect.clone();
        for (_, topic) in &mut destinations {
            if topic.is_empty() || topic.len() > LONGEST_TOPIC || topic.contains('\0') {
                *topic = topic.replace('\0', "").chars().take(LONGEST_TOPIC / 4).collect::<String>().into();
                defect.get_or_insert_with(|| {
                    Error::failed(format!("its topic is not text of 1 to {LONGEST_TOPIC} bytes"))
                        .with_remedy("correct the route or the event and replay it")
                });
            }
        }
        let line = match &row.parked {
            Some(parked) => parked.line,
            None if route.is_none_or(|route| route.ordered) => row.aggregate_key,
            // An event outside its aggregate's order gets a line to itself, in its aggregate's lane.
            None => row.aggregate_key & LANE_BITS | row.seq & !LANE_BITS,
        };
        Routing { route, line, destinations, has_strangers, defect }
    }

    /// The wait after a rejection of an event that had `attempts` before, or `None` when that makes it DEAD.
    pub fn delay_after(&self, attempts: u32) -> Option<Duration> {
        super::retry::delay_after(&self.retry, attempts.saturating_add(1))
    }

    /// Adds an event that no route matches to the group of those that are like it.
    pub fn add_unrouted(&self, groups: &mut Vec<Unrouted>, id: Uuid, event_type: &str, attempts: u32) {
        let cause = format!("no route matches the event type `{event_type:.200}`");
        // Events that are alike come together, and a group too many does no harm.
        match groups.iter_mut().rev().take(16).find(|group| group.attempts == attempts && group.reason.cause() == cause)
        {
            Some(group) => group.ids.push(id),
            None => {
                let reason = Error::failed(cause).with_remedy(crate::routing::UNROUTED_REMEDY);
                groups.push(Unrouted { ids: vec![id], attempts, reason, delay: self.delay_after(attempts) });
            }
        }
    }
}
