//! When to read the slow path, and which part of it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    board::Board,
    cursor::Cursor,
    gates::Gate,
    intake::{READ, room},
};
use crate::{
    Result,
    store::{Budget, Lanes, Row, Store},
};

const WINDOW: Budget = Budget { rows: 3 * READ.rows, bytes: 2 * READ.bytes };
const POLL: Duration = Duration::from_millis(250);
/// The slow path is only polled this often when nothing has been parked for a while.
const IDLE_POLL: Duration = Duration::from_secs(1);
const IDLE_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Backlog {
    /// Destinations and topics with events due. They take turns.
    due: VecDeque<(usize, String)>,
    busy: bool,
    poll_at: Instant,
    active_at: Option<Instant>,
    /// Whether this round has tried to read anything, and whether it found as much as it could take.
    tried: bool,
    saturated: bool,
}

pub(super) enum Finding {
    Due(Vec<(String, String)>),
    Rows { destination: usize, topic: String, rows: Vec<Row> },
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self { due: VecDeque::new(), busy: false, poll_at: now, active_at: None, tried: false, saturated: false }
    }

    pub fn is_reading(&self) -> bool {
        self.busy
    }

    pub fn poll_at(&self) -> Instant {
        self.poll_at
    }

    /// Whether parked events are waiting on what the relay records.
    pub fn is_moving(&self) -> bool {
        self.tried
    }

    /// Whether it is working through a pile.
    pub fn is_saturated(&self) -> bool {
        self.saturated
    }

    /// Notes that outcomes were recorded, which may have made other events due. `parked` says whether any were of
    /// the slow path.
    pub fn recorded(&mut self, parked: bool, now: Instant) {
        if parked {
            self.active_at = Some(now);
        }
        if parked || self.tried {
            self.poll_at = now;
        }
    }

    /// The next call, if one is due and there is room for what it brings.
    pub fn start(
        &mut self,
        (store, lanes, names): (&Store, &Lanes, &[String]),
        board: &Board,
        cursor: &Cursor,
        now: Instant,
    ) -> Option<impl Future<Output = Result<Finding>> + use<>> {
        let budget = room(WINDOW, board.held(true)).filter(|_| !self.busy)?;
        let next = std::iter::from_fn(|| self.due.pop_front()).find_map(|(destination, topic)| {
            let outlet = &board.outlets[destination];
            let budget = match outlet.gates.gate(Some(&topic), now) {
                Gate::Open => budget,
                Gate::Probe => Budget { rows: 1, ..budget },
                Gate::Shut(_) => return None,
            };
            let name = names.get(destination).cloned().unwrap_or_default();
            Some((destination, name, topic, outlet.lines.parked_keys(), budget))
        });
        if next.is_some() {
            self.tried = true;
        } else if self.poll_at <= now {
            self.poll_at =
                now + if self.active_at.is_some_and(|active| now < active + IDLE_AFTER) { POLL } else { IDLE_POLL };
            self.saturated &= self.tried;
            self.tried = false;
        } else {
            return None;
        }
        self.busy = true;
        let floor = board.before_oldest().min(cursor.floor());
        let (store, lanes) = (store.clone(), lanes.clone());
        Some(async move {
            let Some((destination, name, topic, skip, budget)) = next else {
                return store.due_topics(&lanes).await.map(Finding::Due);
            };
            let rows = store.read_parked(&lanes, floor, (&name, &topic), &skip, budget).await?;
            Ok(Finding::Rows { destination, topic, rows })
        })
    }

    /// Notes how a call ended, and returns the rows that it brought with their destination.
    pub fn finish(&mut self, finding: Option<Finding>, names: &[String], now: Instant) -> Option<(usize, Vec<Row>)> {
        self.busy = false;
        match finding? {
            Finding::Due(topics) => {
                // The empty name stands for having no route. A destination that this relay lacks is left to wait.
                let position =
                    |name: &str| names.iter().map(String::as_str).chain([""]).position(|known| known == name);
                self.due = topics.into_iter().filter_map(|(name, topic)| Some((position(&name)?, topic))).collect();
                if !self.due.is_empty() {
                    self.active_at = Some(now);
                }
                None
            }
            Finding::Rows { destination, topic, rows } => {
                let lines = 1 + rows.windows(2).filter(|pair| pair[0].aggregate_key != pair[1].aggregate_key).count();
                self.saturated = lines >= READ.rows / 16;
                if self.saturated {
                    self.due.push_back((destination, topic));
                }
                Some((destination, rows))
            }
        }
    }
}
