//! Publishing to Kafka. Acknowledged means a delivery report under `acks=all`.
//!
//! Each partition's records are sent, awaited and given up apart from the others', so a broker that is frozen holds
//! only the partitions that it leads.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::future::{try_join, try_join_all};

use super::{
    classify,
    exchange::{Exchanges, Order, Partition, size},
    pipelining::{Pipelining, Run},
    producer::{REQUEST_BYTES, Slot, silence_limit},
    progress::{Admission, Stalls},
    properties::own_properties,
    settings::Kafka,
    topics::Topics,
};
use crate::{
    Result,
    broker::{Batch, CONNECT_DEADLINE, Limits, Message, Outcome, PUBLISH_DEADLINE, Publisher},
};

const SOLO: &[(&str, &str)] = &[
    ("batch.num.messages", "1"),
    // Statistics cost time for every partition that a producer knows, so only the one for large records keeps them.
    ("statistics.interval.ms", "1000"),
    // Going back to the bootstrap brokers would reset the statistics. A new producer starts there anyway.
    ("metadata.recovery.strategy", "none"),
];
/// How long a run goes one message at a time before the relay, which may be stopping, gets the rest back.
const ROUNDS_LAST: Duration = Duration::from_secs(3);
/// A broker that restarts hangs up once. One that keeps answering and hanging up objects to what it is sent.
const HANGUPS_TO_BLAME: usize = 3;

pub(crate) struct KafkaPublisher {
    batched: Slot,
    /// Puts each record in a request of its own. It takes suspects, because the broker refuses a whole request for
    /// one record's sake. It also takes large records and probes, which would hold up the others.
    solo: Slot,
    /// `None` when the user has turned it off.
    pipelining: Option<Pipelining>,
    topics: Arc<Topics>,
    stalls: Stalls,
    exchanges: Exchanges,
    check_deadline: Duration,
}

impl KafkaPublisher {
    pub async fn connect(settings: &Kafka) -> Result<Self> {
        let silence_limit = silence_limit(settings)?;
        let check_deadline = CONNECT_DEADLINE + silence_limit.saturating_sub(PUBLISH_DEADLINE);
        let may_pipeline = own_properties(settings)?.get("enable.gapless.guarantee").is_none_or(|it| it == "true");
        let publisher = Self {
            batched: Slot::new(settings, &[]),
            solo: Slot::new(settings, SOLO),
            pipelining: may_pipeline.then(|| Pipelining::new(settings)),
            topics: Topics::new(settings, check_deadline),
            stalls: Stalls::default(),
            exchanges: Exchanges::new(silence_limit),
            check_deadline,
        };
        publisher.check().await?;
        Ok(publisher)
    }

    async fn publish_topic(&self, batch: &Batch, topic: &Arc<str>, indexes: Vec<usize>) -> Result<()> {
        let count = match classify::illegal_topic(topic) {
            Some(outcome) => Err(outcome),
            None => self.topics.partitions(topic).await.map_err(Outcome::TopicUnavailable),
        };
        let count = match count {
            Ok(count) => count,
            Err(outcome) => {
                fail(batch, &runs(batch, &indexes), &outcome);
                return Ok(());
            }
        };
        let mut partitions = foldhash::HashMap::<i32, Vec<usize>>::default();
        for index in indexes {
            partitions.entry(partition_of(&batch.messages[index].event.aggregate_id, count)).or_default().push(index);
        }
        let publish =
            |(number, indexes)| self.publish_partition(Partition { batch, topic, number, of: count }, indexes);
        try_join_all(partitions.into_iter().map(publish)).await.map(drop)
    }

    async fn publish_partition(&self, to: Partition<'_>, indexes: Vec<usize>) -> Result<()> {
        let runs = runs(to.batch, &indexes);
        let is_open = matches!(self.stalls.admit(to.topic, to.number), Admission::Open);
        let Some(pipelining) = self.pipelining.as_ref().filter(|_| is_open) else {
            return self.send_in_rounds(to, runs).await;
        };
        let (long, short): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| pipelining.suits(to, run));
        let pipelined = async {
            if long.is_empty() {
                return Ok(());
            }
            let remainder = pipelining.send(&self.exchanges, to, &long).await?;
            if remainder.fell_silent {
                self.stalls.add(to.topic, to.number);
                fail(to.batch, &remainder.runs, &self.stalled(to));
                return Ok(());
            }
            self.send_in_rounds(to, remainder.runs).await
        };
        try_join(pipelined, self.send_in_rounds(to, short)).await.map(drop)
    }

    /// Sends the first message of each run, then the second of those that were acknowledged, and so on.
    async fn send_in_rounds(&self, to: Partition<'_>, mut runs: Vec<Run<'_>>) -> Result<()> {
        let began = Instant::now();
        while !runs.is_empty() && began.elapsed() < ROUNDS_LAST {
            let failed = match self.stalls.admit(to.topic, to.number) {
                Admission::Open => {
                    let goes_solo = |&index: &usize| goes_solo(&to.batch.messages[index]);
                    let (solo, batched): (Vec<_>, Vec<_>) = runs.iter().map(|run| run[0]).partition(goes_solo);
                    let failed = try_join(self.send(&self.batched, to, &batched), self.send(&self.solo, to, &solo));
                    <[_; 2]>::from(failed.await?).concat()
                }
                Admission::Closed => {
                    fail(to.batch, &runs, &self.stalled(to));
                    return Ok(());
                }
                Admission::Probe(_turn) => {
                    fail(to.batch, &runs.split_off(1), &self.stalled(to));
                    self.send(&self.solo, to, &runs[0][..1]).await?
                }
            };
            runs.extract_if(.., |run| failed.contains(&run[0])).for_each(|run| hand_back(to.batch, &run[1..]));
            runs = runs.into_iter().map(|run| &run[1..]).filter(|run| !run.is_empty()).collect();
        }
        runs.into_iter().for_each(|run| hand_back(to.batch, run));
        Ok(())
    }

    /// Sends messages that may arrive in any order, and answers for each. Returns those that failed.
    async fn send(&self, slot: &Slot, to: Partition<'_>, indexes: &[usize]) -> Result<Vec<usize>> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let producer = slot.get()?;
        let failures = self.exchanges.run(&producer, to, indexes, Order::Any).await;
        let failed: Vec<_> = indexes.iter().copied().filter(|&index| !to.batch.is_answered(index)).collect();
        for &(index, code) in &failures.refused {
            if classify::is_stale_metadata(code) {
                // Either the look-up or the producer is out of date, so both start afresh.
                self.topics.forget(to.topic);
                slot.retire(&producer);
            }
            to.batch.answer(index, classify::refused(code, to.topic));
        }
        producer.fatal_error()?;
        if !failures.fell_silent {
            self.stalls.remove(to.topic, to.number);
            return Ok(failed);
        }

        slot.retire(&producer);
        let largest = producer.largest.load(Relaxed);
        let culprit = failed.iter().find(|&&index| size(&to.batch.messages[index]) == largest);
        match culprit.filter(|_| failures.hangups >= HANGUPS_TO_BLAME && largest > REQUEST_BYTES) {
            Some(&index) => to.batch.answer(index, classify::hung_up_on()),
            None => self.stalls.add(to.topic, to.number),
        }
        let outcome = self.stalled(to);
        failed.iter().for_each(|&index| to.batch.answer(index, outcome.clone()));
        Ok(failed)
    }

    fn stalled(&self, to: Partition<'_>) -> Outcome {
        classify::silent(to.topic, self.stalls.count(to.topic) >= to.of)
    }
}

#[async_trait]
impl Publisher for KafkaPublisher {
    fn limits(&self) -> Limits {
        Limits { batch: 2000, batches: 1024, chains: self.pipelining.is_some(), ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        let topics = batch.by_topic().into_iter();
        try_join_all(topics.map(|(topic, indexes)| self.publish_topic(batch, topic, indexes))).await.map(drop)
    }

    async fn check(&self) -> Result<()> {
        self.batched.get()?.fatal_error()?;
        let checked = self.topics.check().await;
        // On a link that is full, the question may be slow although records get through.
        if self.exchanges.progressed_within(self.check_deadline) { Ok(()) } else { checked }
    }
}

fn runs<'a>(batch: &Batch, indexes: &'a [usize]) -> Vec<Run<'a>> {
    indexes.chunk_by(|_, &next| batch.messages[next].follows).collect()
}

/// Gives the first message of each run this outcome.
fn fail(batch: &Batch, runs: &[Run<'_>], outcome: &Outcome) {
    for run in runs {
        batch.answer(run[0], outcome.clone());
        hand_back(batch, &run[1..]);
    }
}

fn hand_back(batch: &Batch, indexes: &[usize]) {
    indexes.iter().for_each(|&index| batch.answer(index, Outcome::NotSent));
}

fn goes_solo(message: &Message) -> bool {
    message.alone || size(message) > REQUEST_BYTES
}

/// The partition that Kafka's Java client picks for this key.
fn partition_of(key: &str, partitions: usize) -> i32 {
    ((murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions) as i32
}
