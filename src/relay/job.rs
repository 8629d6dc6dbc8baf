//! An event in the relay's hands, with one delivery for each destination.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use smallvec::SmallVec;
use uuid::Uuid;

use super::lines::{LineId, Slot};
use crate::{
    Error as Reason, Event,
    routing::{Route, Router},
    store::{Place, Row},
};

/// The top bits of a line's key, which are its lane.
const LANE_BITS: i64 = -1 << 58;
/// Well within what an index entry holds, and beyond what any broker is given.
const LONGEST_TOPIC: usize = 1024;

pub(super) struct Job {
    pub event: Arc<Event>,
    pub place: Place,
    pub id: Uuid,
    pub seq: i64,
    pub size: usize,
    /// Since when it has been waiting to go.
    pub since: Option<Timestamp>,
    pub route: Option<Arc<Route>>,
    pub topic: Arc<str>,
    /// Why it can go nowhere.
    pub defect: Option<Reason>,
    /// Whether it came from the slow path.
    pub parked: bool,
    pub deliveries: SmallVec<[Delivery; 1]>,
}

pub(super) struct Delivery {
    /// A position among the destinations. The one after the last stands for having no route.
    pub destination: usize,
    pub line: LineId,
    /// Set when it joins its line.
    pub slot: Slot,
    pub attempts: u32,
    pub alone: bool,
    pub probe: bool,
    pub sent_at: Option<Instant>,
    pub verdict: Option<Verdict>,
}

/// How a delivery ended, for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Acked,
    /// Let go on purpose.
    Dropped(Reason),
    /// By the event's own fault. It costs an attempt.
    Rejected(Reason),
    /// It waits for its destination or topic.
    Unavailable(Reason),
    /// It waits a moment, by itself.
    Later(Reason),
    /// It was not tried: an earlier one stands in its way, or the relay is stopping.
    Held,
    /// It stood for having no route, and there is one now.
    Void,
}

/// Neighbouring events mostly have one topic, and then share one copy of it.
#[derive(Default)]
pub(super) struct Topics {
    draft: String,
    last: Arc<str>,
}

impl Topics {
    fn share(&mut self) -> Arc<str> {
        if *self.last != *self.draft {
            self.last = self.draft.as_str().into();
        }
        self.last.clone()
    }
}

impl Job {
    /// Routes a row. `parked_at` is the destination whose slow path it was read from. Deliveries that cannot be
    /// tried come with their verdict.
    pub fn new(mut row: Row, parked_at: Option<usize>, router: &Router, names: &[String], topics: &mut Topics) -> Self {
        let unrouted = names.len();
        let event = &*row.event;
        let route = router.route(&event.event_type);
        let parked = row.parked.take();
        // An event outside the order of its aggregate gets a line to itself, in its aggregate's lane.
        // It keeps the line that it is parked in, even if its aggregate has been edited since.
        let stored_line = parked.as_ref().filter(|_| parked_at == Some(unrouted)).map(|parked| parked.line);
        let own_line = stored_line.unwrap_or(row.aggregate_key & LANE_BITS | row.seq & !LANE_BITS);
        let delivery = |destination: usize, key: i64, verdict: Option<Verdict>| Delivery {
            destination,
            line: LineId { key, parked: parked.is_some() },
            slot: Slot::default(),
            attempts: parked.as_ref().filter(|_| parked_at == Some(destination)).map_or(0, |parked| parked.attempts),
            alone: false,
            probe: false,
            sent_at: None,
            verdict,
        };

        let mut deliveries = SmallVec::new();
        let topic = &mut topics.draft;
        topic.clear();
        route.inspect(|route| route.write_topic(event, topic));
        match (parked_at.zip(parked.as_ref()), route) {
            (Some((destination, parked)), _) if destination != unrouted => {
                // It was promised to this destination, even if the routes no longer lead there.
                if !route.is_some_and(|route| route.destinations.contains(&destination)) {
                    topic.clone_from(&parked.topic);
                }
                deliveries.push(delivery(destination, parked.line, None));
            }
            (_, None) => {
                let event_type = format!("{:.200}", event.event_type);
                let reason =
                    format!("no route matches the event type `{event_type}`; add one, with `to = []` to drop it");
                deliveries.push(delivery(unrouted, own_line, Some(Verdict::Rejected(Reason::failed(reason)))));
            }
            (was_unrouted, Some(route)) => {
                for &destination in route.destinations.iter().filter(|&&destination| row.is_for(&names[destination])) {
                    let held = was_unrouted.is_some() || route.ordered && row.is_held_at(&names[destination]);
                    let key = if route.ordered { row.aggregate_key } else { own_line };
                    deliveries.push(delivery(destination, key, held.then_some(Verdict::Held)));
                }
                if deliveries.is_empty() {
                    let verdict = Verdict::Dropped(Reason::failed("its route leads to no destination that lacks it"));
                    deliveries.push(delivery(unrouted, own_line, Some(verdict)));
                } else if was_unrouted.is_some() {
                    deliveries.push(delivery(unrouted, own_line, Some(Verdict::Void)));
                }
            }
        }

        let bad_topic = (topic.is_empty() || topic.len() > LONGEST_TOPIC || topic.contains('\0')).then(|| {
            *topic = topic.replace('\0', "").chars().take(LONGEST_TOPIC / 4).collect();
            format!("its topic is not text of 1 to {LONGEST_TOPIC} bytes; correct the route or the event and replay it")
        });
        Self {
            place: row.place,
            id: row.id,
            seq: row.seq,
            size: row.size,
            since: row.deliver_at.max(row.event.created_at),
            event: row.event,
            route: route.cloned(),
            topic: topics.share(),
            defect: row.defect.or(bad_topic).map(Reason::failed),
            parked: parked.is_some(),
            deliveries,
        }
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Option<&Verdict>> {
        self.deliveries.iter().map(|delivery| delivery.verdict.as_ref())
    }

    /// Whether nothing would be lost by reading it afresh.
    pub fn is_untouched(&self) -> bool {
        self.verdicts()
            .all(|verdict| matches!(verdict, Some(Verdict::Held | Verdict::Unavailable(_) | Verdict::Later(_))))
    }

    pub fn owner(&self) -> Option<&str> {
        self.route.as_ref()?.owner.as_deref()
    }
}
