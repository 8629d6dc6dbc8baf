//! What must be true once a world has come to rest.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ms,
    world::{NAMES, POISON, TOO_LARGE, World},
};

impl World {
    /// Lets the relays finish, and checks every promise but those about duplicates and time.
    pub fn assert_promises_kept(&mut self) {
        assert!(self.run_until(ms(1_500_000), |world| world.database.is_settled()), "events are stuck");
        for (destination, name) in NAMES.iter().enumerate() {
            let arrivals: Vec<i64> = self.brokers[destination].log.iter().map(|(seq, _)| *seq).collect();
            let marks: Vec<i64> =
                self.database.marked.iter().filter(|(_, at)| at == name).map(|(seq, _)| *seq).collect();
            let (arrived, marked) = (BTreeSet::from_iter(arrivals.clone()), BTreeSet::from_iter(marks.clone()));
            assert!(marked.is_subset(&arrived), "{name}: an event is marked that never arrived");
            assert!(arrived.iter().all(|seq| self.committed.contains_key(seq)), "{name}: a rolled-back event arrived");

            let lines = self.database.deliveries.iter().filter(|((at, _), _)| at == name);
            let parked: BTreeMap<_, _> = lines.flat_map(|(_, line)| line).collect();
            for (seq, (written, ..)) in &self.committed {
                let is_for_it = ["both", name].contains(&&*written.event.event_type);
                assert_eq!(
                    marked.contains(seq) || parked.contains_key(seq),
                    is_for_it,
                    "{name}: event {seq} is lost or strayed"
                );
                let is_bad = [POISON, TOO_LARGE].contains(&written.size);
                assert!(
                    is_bad || parked.get(seq).is_none_or(|delivery| delivery.attempts == 0),
                    "{name}: {seq} was blamed"
                );
            }

            let mut seen = BTreeSet::new();
            self.assert_in_order(arrivals.iter().copied().filter(|seq| seen.insert(*seq)), "first arrives");
            self.assert_in_order(marks.into_iter(), "is marked");
            // Nothing has passed an event that is DEAD.
            self.assert_in_order(marked.iter().chain(parked.keys().copied()).copied(), "is done with");
            let mut seen = BTreeSet::new();
            let last_copies: Vec<_> =
                arrivals.iter().rev().copied().filter(|seq| marked.contains(seq) && seen.insert(*seq)).collect();
            self.assert_in_order(last_copies.into_iter().rev(), "last arrives");
        }
    }

    /// No event may come after one of its aggregate that was inserted after its commit.
    fn assert_in_order(&self, events: impl Iterator<Item = i64>, what: &str) {
        let mut highest = BTreeMap::new();
        for seq in events {
            let (written, _, drawn_at_commit) = &self.committed[&seq];
            let newest = highest.entry(written.aggregate_key).or_insert(seq);
            let is_same_transaction =
                self.committed[newest].1 == self.committed[&seq].1 && self.committed[newest].2 == *drawn_at_commit;
            let has_overtaken = *newest > *drawn_at_commit || (is_same_transaction && *newest > seq);
            assert!(!has_overtaken, "event {newest} {what} before event {seq} of its aggregate");
            *newest = seq.max(*newest);
        }
    }
}
