//! Where the next read of ready events starts.
//!
//! Reading from the start each time would walk every finished row that an old snapshot keeps alive, and every row that
//! waits for a slower destination. But sequence numbers commit out of order, so a cursor may pass a number only once
//! nobody can still commit it: because it has been read, or because every transaction that could have drawn it has ended.

use std::collections::{BTreeMap, BTreeSet};

use crate::store::Horizon;

/// Forgetting these only makes reads longer.
const MOST_AHEAD: usize = 50_000;
/// Below every sequence number that the outbox draws, or that a restore could bring.
pub(super) const START: i64 = i64::MIN;

#[derive(Clone, Debug)]
pub(super) struct Cursor {
    /// Every event at or below this has been read, but for those of passed writers.
    pub after: i64,
    /// Numbers that have been read, beyond one that has not.
    ahead: BTreeSet<i64>,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { after: START, ahead: BTreeSet::new() }
    }
}

impl Cursor {
    /// Notes a read that brought `read`, and saw every event up to `through` that anybody but a passed writer can commit.
    pub fn advance(&mut self, through: i64, read: impl Iterator<Item = i64>) {
        self.after = self.after.max(through);
        self.ahead.extend(read.filter(|&seq| seq > self.after));
        while let Some(&next) = self.ahead.first().filter(|&&next| next - 1 <= self.after) {
            self.after = self.after.max(next);
            self.ahead.pop_first();
        }
        if self.ahead.len() > MOST_AHEAD {
            self.ahead.clear();
        }
    }

    /// Has the event `seq` and all later ones read again.
    pub fn rewind_to(&mut self, seq: i64) {
        self.after = self.after.min(seq.saturating_sub(1));
        self.ahead.split_off(&seq);
    }

    /// Goes back to `floor` for a passed writer's events. What has been read beyond stays read.
    pub fn revisit(&mut self, floor: i64) {
        self.after = self.after.min(floor);
    }

    /// Becomes a cursor that has passed only what both have.
    pub fn merge(&mut self, other: &Self) {
        self.after = self.after.min(other.after);
        self.ahead.clear();
    }
}

/// The transactions that may still commit events. All the cursors share it.
#[derive(Debug)]
pub(super) struct Writers {
    /// What the sequence was at, the last time that the writers were listed.
    last_seq: i64,
    epoch: Option<String>,
    open: BTreeMap<String, Writer>,
}

#[derive(Clone, Copy, Debug)]
struct Writer {
    /// All its events are above this: it had drawn no number yet when the sequence was there.
    floor: i64,
    /// Its transaction ID, once it has lasted long enough for the cursors to go on without it. Each read then asks
    /// whether it has ended, and if so starts from its floor.
    passed: Option<u64>,
}

impl Default for Writers {
    fn default() -> Self {
        Self { last_seq: START, epoch: None, open: BTreeMap::new() }
    }
}

impl Writers {
    /// Whether the sequence may have gone back since the last horizon, so that numbers may name other events now.
    /// `highest_read` is the highest number that was read before this horizon was asked for.
    pub fn is_contradicted_by(&self, horizon: &Horizon, highest_read: i64) -> bool {
        let is_new_epoch = self.epoch.as_ref().is_some_and(|epoch| *epoch != horizon.epoch);
        horizon.is_behind || is_new_epoch || horizon.last_seq < self.last_seq.max(highest_read)
    }

    /// Returns the floor that the cursors must go back to, if passed writers have ended.
    pub fn observe(&mut self, horizon: Horizon) -> Option<i64> {
        let mut before = std::mem::take(&mut self.open);
        for (name, transaction) in horizon.writers {
            let writer = match before.remove(&name) {
                Some(writer) => Writer { passed: writer.passed.or(transaction), ..writer },
                None => Writer { floor: self.last_seq, passed: None },
            };
            self.open.insert(name, writer);
        }
        (self.last_seq, self.epoch) = (horizon.last_seq, Some(horizon.epoch));
        before.values().filter(|ended| ended.passed.is_some()).map(|ended| ended.floor).min()
    }

    /// Notes that a read has seen these passed writers end, and returns the floor that it went back to.
    pub fn ended(&mut self, transactions: &[u64]) -> Option<i64> {
        let ended = self.open.extract_if(.., |_, writer| writer.passed.is_some_and(|id| transactions.contains(&id)));
        ended.map(|(_, writer)| writer.floor).min()
    }

    /// Nobody but a passed writer can still commit a number up to this.
    pub fn settled(&self) -> i64 {
        let waited_for = self.open.values().filter(|writer| writer.passed.is_none());
        waited_for.map(|writer| writer.floor).fold(self.last_seq, i64::min)
    }

    /// The transactions that the cursors have gone on without, each with its floor.
    pub fn passed(&self) -> Vec<(u64, i64)> {
        self.open.values().filter_map(|writer| Some((writer.passed?, writer.floor))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_were_read_are_passed_without_waiting_for_the_writers() {
        let mut cursor = Cursor::default();
        cursor.advance(0, [1, 2, 4, 5].into_iter());
        assert_eq!(cursor.after, 2);
        cursor.advance(0, [3].into_iter());
        assert_eq!(cursor.after, 5);
    }

    #[test]
    fn a_long_transaction_does_not_hold_the_cursor_back() {
        let mut writers = Writers::default();
        let horizon = |last_seq| Horizon { last_seq, writers: [("long".into(), Some(7))].into(), ..Horizon::default() };
        writers.observe(Horizon { last_seq: 10, ..Horizon::default() });
        writers.observe(horizon(20));
        assert_eq!(writers.settled(), 10);
        writers.observe(horizon(5000));
        assert_eq!((writers.settled(), writers.passed()), (5000, vec![(7, 10)]));
        assert_eq!(writers.ended(&[7]), Some(10));
        assert!(writers.is_contradicted_by(&horizon(4999), 0), "the sequence went back");
    }
}
