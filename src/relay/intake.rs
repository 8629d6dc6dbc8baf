//! When to read the fast path, and from where.

use std::time::{Duration, Instant};

use super::{board::Board, cursor::Cursor, finished::RECORD};
use crate::{
    Result,
    store::{Budget, FETCH, Horizon, Lanes, Row, Store},
};

/// The most that one read brings.
pub(super) const READ: Budget = Budget { rows: 2000, bytes: 4 << 20 };
/// The most events that the fast path has in memory: enough to read and publish at once. More drain no faster
/// to a nearby broker, and each that is under way takes about 3 KB in Kafka's client.
const LOADED: Budget = Budget { rows: 2 * READ.rows, bytes: 2 * READ.bytes };
/// The same where acknowledgements come late whatever the load, so that the rate is as many as may wait for one.
const LOADED_WHEN_LATE: Budget = Budget { rows: 9000, bytes: 4 * READ.bytes };
/// Reading pauses while more than this is delivered and waits for its marks. Such an event takes a few bytes, so the
/// limit is for the duplicates that a crash makes. With less than two records under way and a third waiting, cores idle.
const UNMARKED: Budget = Budget { rows: 3 * RECORD, bytes: 2 * READ.bytes };

/// Polls come this fast while events flow, and slow down in step with the silence.
const FASTEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(80);
const SILENCE_PER_POLL: u32 = 20;
const HORIZON_INTERVAL: Duration = Duration::from_secs(1);
/// The backstop for what the cursor cannot know of, such as a row that was set back to PENDING by hand.
const RESCAN_INTERVAL: Duration = Duration::from_secs(10);
const AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(super) struct Intake {
    pub cursor: Cursor,
    /// `None` while a read is under way.
    read_at: Option<Instant>,
    last_event_at: Instant,
    horizon_at: Instant,
    /// `None` while a rescan is under way.
    rescan_at: Option<Instant>,
    /// The next read starts no later than this.
    overlooked: i64,
    /// The sequence may have gone back, so the numbers of the events in memory may name others now.
    afresh: bool,
    /// Whether the last read left nothing behind. The next is then a small one, which is cheaper to ask for.
    caught_up: bool,
}

pub(super) enum Reading {
    Horizon(Horizon),
    /// Transactions that the cursor had passed have ended, so the read does not count.
    Ended(Vec<u64>),
    Rows(Vec<Row>, Budget),
}

impl Intake {
    pub fn new(now: Instant) -> Self {
        let rescan_at = Some(now + RESCAN_INTERVAL);
        Self {
            cursor: Cursor::default(),
            read_at: Some(now),
            last_event_at: now,
            horizon_at: now,
            rescan_at,
            overlooked: i64::MAX,
            afresh: false,
            caught_up: false,
        }
    }

    pub fn is_reading(&self) -> bool {
        self.read_at.is_none()
    }

    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    pub fn read_at(&self) -> Option<Instant> {
        self.read_at
    }

    /// The next read, if one is due and there is room for it.
    pub fn start(
        &mut self,
        store: &Store,
        lanes: &Lanes,
        board: &Board,
        now: Instant,
    ) -> Option<impl Future<Output = Result<Reading>> + use<>> {
        self.afresh &= board.has_fresh();
        let unmarked = board.unmarked();
        if self.afresh || unmarked.rows > UNMARKED.rows || unmarked.bytes > UNMARKED.bytes {
            return None;
        }
        let loaded = if board.awaits_slow_acknowledgements() { LOADED_WHEN_LATE } else { LOADED };
        let mut budget = room(loaded, board.held(false))?;
        if self.caught_up {
            budget.rows = FETCH;
        }
        self.read_at.take_if(|due| *due <= now)?;
        self.cursor.rewind(std::mem::replace(&mut self.overlooked, i64::MAX) - 1);
        let horizon_is_due = self.horizon_at <= now;
        let (store, lanes, after, passed) = (store.clone(), lanes.clone(), self.cursor.after(), self.cursor.passed());
        let skip: Vec<i64> = board.fresh_after(after).collect();
        Some(async move {
            if horizon_is_due {
                return store.horizon().await.map(Reading::Horizon);
            }
            let rows = store.read_ready(&lanes, after, &skip, budget).await?;
            let ended = if passed.is_empty() { passed } else { store.ended(&passed).await? };
            Ok(if ended.is_empty() { Reading::Rows(rows, budget) } else { Reading::Ended(ended) })
        })
    }

    /// The search for an event that the cursor has left behind, if one is due. It runs beside the reads, because it
    /// walks over every finished row that an old snapshot keeps alive.
    pub fn start_rescan(
        &mut self,
        store: &Store,
        lanes: &Lanes,
        board: &Board,
        now: Instant,
    ) -> Option<impl Future<Output = Result<Option<i64>>> + use<>> {
        self.rescan_at.take_if(|due| *due <= now)?;
        let done_through = board.before_oldest().min(self.cursor.after());
        let (store, lanes) = (store.clone(), lanes.clone());
        Some(async move { Ok(Some(store.first_ready(&lanes).await?).filter(|&oldest| oldest <= done_through)) })
    }

    pub fn finish_rescan(&mut self, found: Option<i64>, now: Instant) {
        self.rescan_at = Some(now + RESCAN_INTERVAL);
        // A read under way would move the cursor on again.
        self.overlooked = self.overlooked.min(found.unwrap_or(i64::MAX));
    }

    /// Notes how a read ended, and returns its rows.
    pub fn finish(&mut self, reading: Option<Reading>, now: Instant) -> Vec<Row> {
        self.read_at = Some(now);
        match reading {
            // The next connection may be to another server, whose sequence is further back.
            None => *self = Self { read_at: Some(now + AFTER_FAILURE), ..Self::new(now) },
            Some(Reading::Horizon(horizon)) => {
                self.horizon_at = now + HORIZON_INTERVAL;
                self.afresh = self.cursor.observe(horizon);
            }
            Some(Reading::Ended(transactions)) => self.cursor.ended(&transactions),
            Some(Reading::Rows(rows, budget)) => {
                let cut_at = rows.last().filter(|_| budget.is_spent_by(&rows)).map(|last| last.seq);
                self.cursor.advance(cut_at.unwrap_or(i64::MAX), rows.iter().map(|row| row.seq));
                if !rows.is_empty() {
                    self.last_event_at = now;
                }
                self.caught_up = cut_at.is_none();
                if self.caught_up {
                    let pause = (now - self.last_event_at) / SILENCE_PER_POLL;
                    self.read_at = Some(now + pause.clamp(FASTEST_POLL, SLOWEST_POLL));
                }
                return rows;
            }
        }
        Vec::new()
    }
}

/// The budget for a read, once `window` has room for a large one: each starts with cold caches, so few are cheaper.
pub(super) fn room(window: Budget, held: Budget) -> Option<Budget> {
    let free = window.less(held);
    (free.rows >= READ.rows && free.bytes >= READ.bytes / 2)
        .then(|| Budget { bytes: free.bytes.min(READ.bytes), ..READ })
}
