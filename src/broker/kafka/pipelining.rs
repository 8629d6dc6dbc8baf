//! Sending an aggregate's records without waiting for each acknowledgement.
//!
//! An idempotent producer goes on after a record has been refused, so later records would overtake it. With
//! `enable.gapless.guarantee` it stops for good instead, and the broker refuses the requests that are already on their
//! way, because their sequence numbers leave a gap. But a broker checks those numbers only once it has taken a record
//! from that producer on that partition, and it forgets that after a while or with the topic. So the first record of
//! each run goes ahead, and the others follow when it is acknowledged.
//!
//! Nothing is blamed here. Whatever is not acknowledged goes back to the caller, to be sent one record at a time.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    classify::is_collateral,
    exchange::{Exchanges, Order, Partition, size},
    producer::{REQUEST_BYTES, Slot},
    settings::Kafka,
};
use crate::Result;

/// A topic can still be recreated between a run's first record and the others. As a second guard, the linger and
/// `LARGEST_RECORD` put at least five records in a request: librdkafka then has one request at a time on a partition.
/// The guarantee does not cover a record that runs out of retries, so none may.
const GAPLESS: &[(&str, &str)] = &[("enable.gapless.guarantee", "true"), ("linger.ms", "1"), ("retries", "2147483647")];
const LARGEST_RECORD: usize = REQUEST_BYTES / 5 - 2048;
/// Pipelining takes two round trips and two lingers, so it gains nothing on a shorter run.
const SHORTEST_RUN: usize = 4;
/// A refusal ends the producer that all busy aggregates share, so that partition stays away from it for this long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);

/// The positions in a batch of consecutive messages of one aggregate. It is never empty.
pub(super) type Run<'a> = &'a [usize];

pub(super) struct Pipelining {
    producer: Slot,
    refusals: Mutex<HashMap<(Arc<str>, i32), Instant>>,
}

/// What is left to do after pipelining.
pub(super) struct Remainder<'a> {
    /// Each starts at its first message that has no acknowledgement.
    pub runs: Vec<Run<'a>>,
    pub fell_silent: bool,
}

impl Pipelining {
    pub fn new(settings: &Kafka) -> Self {
        Self { producer: Slot::new(settings, GAPLESS), refusals: Mutex::default() }
    }

    fn refusals(&self) -> MutexGuard<'_, HashMap<(Arc<str>, i32), Instant>> {
        let mut refusals = self.refusals.lock().expect("nothing panics under this lock");
        refusals.retain(|_, when| when.elapsed() < PAUSE_AFTER_REFUSAL);
        refusals
    }

    pub fn suits(&self, to: Partition<'_>, run: Run<'_>) -> bool {
        small_prefix(to, run).len() >= SHORTEST_RUN && !self.refusals().contains_key(&(to.topic.clone(), to.number))
    }

    /// Sends runs that it suits, and answers for the messages that are acknowledged.
    pub async fn send<'a>(&self, exchanges: &Exchanges, to: Partition<'_>, runs: &[Run<'a>]) -> Result<Remainder<'a>> {
        let producer = self.producer.get()?;
        let firsts: Vec<_> = runs.iter().map(|run| run[0]).collect();
        let mut failures = exchanges.run(&producer, to, &firsts, Order::Kept).await;
        if firsts.iter().all(|&index| to.batch.is_answered(index)) {
            let others: Vec<_> = runs.iter().flat_map(|run| &small_prefix(to, run)[1..]).copied().collect();
            failures = exchanges.run(&producer, to, &others, Order::Kept).await;
        }

        if failures.fell_silent || !failures.refused.is_empty() {
            self.producer.retire(&producer);
        }
        if failures.refused.iter().any(|(_, code)| !is_collateral(*code)) {
            self.refusals().insert((to.topic.clone(), to.number), Instant::now());
        }
        let unanswered = |run: &Run<'a>| Some(&run[run.iter().position(|&index| !to.batch.is_answered(index))?..]);
        let fell_silent = failures.fell_silent && producer.fatal_error().is_ok();
        Ok(Remainder { runs: runs.iter().filter_map(unanswered).collect(), fell_silent })
    }
}

fn small_prefix<'a>(to: Partition<'_>, run: Run<'a>) -> &'a [usize] {
    let is_small = |index: &&usize| size(&to.batch.messages[**index]) <= LARGEST_RECORD;
    &run[..run.iter().take_while(is_small).count()]
}
