//! Which items may run now: those of aggregates that no running batch has, in the order in which they came.

use std::collections::{HashMap, VecDeque, hash_map::Entry};

pub(super) struct Queue<T> {
    /// Every aggregate that is ready or running, with its waiting items.
    aggregates: HashMap<u64, VecDeque<T>>,
    ready: VecDeque<u64>,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self { aggregates: HashMap::new(), ready: VecDeque::new() }
    }

    pub(super) fn push(&mut self, aggregate: u64, item: T) {
        match self.aggregates.entry(aggregate) {
            Entry::Occupied(mut known) => known.get_mut().push_back(item),
            Entry::Vacant(new) => {
                new.insert(VecDeque::from([item]));
                self.ready.push_back(aggregate);
            }
        }
    }

    /// Up to `max` items, and their aggregates, which give out no more until they are released.
    pub(super) fn take(&mut self, max: usize) -> Option<(Vec<T>, Vec<u64>)> {
        let (mut items, mut aggregates) = (Vec::new(), Vec::new());
        while items.len() < max
            && let Some(aggregate) = self.ready.pop_front()
        {
            let waiting = self.aggregates.entry(aggregate).or_default();
            let count = waiting.len().min(max - items.len());
            items.extend(waiting.drain(..count));
            aggregates.push(aggregate);
        }
        (!items.is_empty()).then_some((items, aggregates))
    }

    pub(super) fn release(&mut self, aggregates: Vec<u64>) {
        for aggregate in aggregates {
            if self.aggregates.get(&aggregate).is_none_or(VecDeque::is_empty) {
                self.aggregates.remove(&aggregate);
            } else {
                self.ready.push_back(aggregate);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_aggregate_runs_in_order_and_in_one_batch_at_a_time() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut queue = Queue::new();
            let mut running: Vec<Vec<u64>> = Vec::new();
            let (mut pushed, mut taken) = ([0; 5], [0; 5]);
            for step in 0..2000 {
                if step < 200 {
                    let aggregate = random.usize(..5);
                    queue.push(aggregate as u64, (aggregate, pushed[aggregate]));
                    pushed[aggregate] += 1;
                }
                if let Some((items, aggregates)) = queue.take(random.usize(1..4)) {
                    for (aggregate, number) in items {
                        assert!(!running.concat().contains(&(aggregate as u64)), "seed {seed}");
                        assert_eq!(number, taken[aggregate], "seed {seed}");
                        taken[aggregate] += 1;
                    }
                    running.push(aggregates);
                }
                if !running.is_empty() && random.bool() {
                    queue.release(running.swap_remove(random.usize(..running.len())));
                }
            }
            assert_eq!((taken, queue.aggregates.len()), (pushed, 0), "seed {seed}");
        }
    }
}
