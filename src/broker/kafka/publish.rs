//! Publishing to Kafka. Acknowledged means a delivery report under `acks=all`.
//!
//! Each partition's records are sent, awaited and given up apart from the others', so a broker that is frozen holds
//! only the partitions that it leads.

use std::{
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::{try_join, try_join_all};
use rdkafka::{
    error::RDKafkaErrorCode as Code,
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};
use tokio::{
    sync::mpsc::unbounded_channel,
    time::{Instant, timeout},
};

use super::{
    classify,
    producer::{Producer, REQUEST_BYTES, Receipt, Slot, silence_limit},
    progress::{Admission, Link, Stalls},
    settings::Kafka,
    topics::Topics,
};
use crate::{
    Result,
    broker::{Batch, CONNECT_DEADLINE, Limits, Message, Outcome, PUBLISH_DEADLINE, Publisher},
    wire::Transport,
};

const SOLO: &[(&str, &str)] = &[
    ("batch.num.messages", "1"),
    // Statistics cost time for every partition that a producer knows, so only the one for large records keeps them.
    ("statistics.interval.ms", "1000"),
    // Going back to the bootstrap brokers would reset the statistics. A new producer starts there anyway.
    ("metadata.recovery.strategy", "none"),
];
/// How often records that have no report yet look for other signs of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// A broker that restarts hangs up once. One that keeps answering and hanging up objects to what it is sent.
const HANGUPS_TO_BLAME: usize = 3;

pub(crate) struct KafkaPublisher {
    batched: Slot,
    /// Puts each record in a request of its own. It takes suspects, because the broker refuses a whole request for
    /// one record's sake. It also takes large records and probes, which would hold up the others.
    solo: Slot,
    topics: Arc<Topics>,
    stalls: Stalls,
    link: Mutex<Link>,
    silence_limit: Duration,
    check_deadline: Duration,
}

/// Where some of a batch's messages go.
#[derive(Clone, Copy)]
struct Partition<'a> {
    batch: &'a Batch,
    topic: &'a Arc<str>,
    number: i32,
    /// How many partitions the topic has.
    of: usize,
}

#[derive(PartialEq)]
enum Sent {
    /// Every record had a report, good or bad.
    Reported,
    GivenUp,
}

impl KafkaPublisher {
    pub async fn connect(settings: &Kafka) -> Result<Self> {
        let silence_limit = silence_limit(settings)?;
        let check_deadline = CONNECT_DEADLINE + silence_limit.saturating_sub(PUBLISH_DEADLINE);
        let publisher = Self {
            batched: Slot::new(settings, &[]),
            solo: Slot::new(settings, SOLO),
            topics: Topics::new(settings, check_deadline),
            stalls: Stalls::default(),
            link: Mutex::default(),
            silence_limit,
            check_deadline,
        };
        publisher.check().await?;
        Ok(publisher)
    }

    fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().expect("nothing panics under this lock")
    }

    async fn publish_topic(&self, batch: &Batch, topic: &Arc<str>, indexes: Vec<usize>) -> Result<()> {
        let count = match classify::illegal_topic(topic) {
            Some(outcome) => Err(outcome),
            None => self.topics.partitions(topic).await.map_err(Outcome::TopicUnavailable),
        };
        let count = match count {
            Ok(count) => count,
            Err(outcome) => {
                fail(batch, &indexes, &outcome);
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
        match self.stalls.admit(to.topic, to.number) {
            Admission::Open => self.send_together(to, &indexes).await?,
            Admission::Closed => fail(to.batch, &indexes, &self.stalled(to)),
            Admission::Probe(_turn) => {
                let (probe, others) = indexes.split_at(1);
                fail(to.batch, others, &self.stalled(to));
                if self.send(&self.solo, to, probe).await? == Sent::Reported {
                    self.stalls.remove(to.topic, to.number);
                }
            }
        }
        Ok(())
    }

    /// Sends messages that may arrive in any order.
    async fn send_together(&self, to: Partition<'_>, indexes: &[usize]) -> Result<()> {
        let (solo, batched): (Vec<_>, Vec<_>) =
            indexes.iter().partition(|&&index| goes_solo(&to.batch.messages[index]));
        try_join(self.send(&self.batched, to, &batched), self.send(&self.solo, to, &solo)).await.map(drop)
    }

    /// Sends the messages through one producer, and answers for each.
    async fn send(&self, slot: &Slot, to: Partition<'_>, indexes: &[usize]) -> Result<Sent> {
        if indexes.is_empty() {
            return Ok(Sent::Reported);
        }
        let producer = slot.get()?;
        let (sent, earlier_hangups) = (Instant::now(), producer.uploads().hangups);
        let (sender, mut receiver) = unbounded_channel();
        for &index in indexes {
            let message = &to.batch.messages[index];
            match producer.send(record(message, to.number, Receipt { index, reports: sender.clone() })) {
                Ok(()) => drop(producer.largest.fetch_max(size(message), Relaxed)),
                Err(code) => drop(sender.send((index, Err(code)))),
            }
        }
        // The channel closes with the last report.
        drop(sender);

        let (mut reports, mut reported) = (Vec::new(), sent);
        loop {
            match timeout(PROGRESS_INTERVAL, receiver.recv_many(&mut reports, indexes.len())).await {
                Ok(0) => break,
                Ok(_) => {
                    reported = Instant::now();
                    if reports.iter().any(|(_, report)| report.is_ok()) {
                        self.link().acknowledged(sent);
                    }
                    reports.drain(..).for_each(|(index, report)| self.answer(slot, &producer, to, index, report));
                }
                Err(_) if self.is_silent(&producer, reported) => {
                    let hangups = producer.uploads().hangups - earlier_hangups;
                    self.give_up(slot, &producer, to, indexes, hangups);
                    return producer.fatal_error().map(|()| Sent::GivenUp);
                }
                Err(_) => {}
            }
        }
        producer.fatal_error().map(|()| Sent::Reported)
    }

    fn answer(&self, slot: &Slot, producer: &Arc<Producer>, to: Partition<'_>, index: usize, report: Result<(), Code>) {
        let Err(code) = report else { return to.batch.answer(index, Outcome::Acked) };
        if classify::is_stale_metadata(code) {
            // Either the look-up or the producer is out of date, so both start afresh.
            self.topics.forget(to.topic);
            slot.retire(producer);
        }
        to.batch.answer(index, classify::refused(code, to.topic));
    }

    fn is_silent(&self, producer: &Producer, last_report: Instant) -> bool {
        let mut link = self.link();
        link.uploaded(producer.uploads().moved);
        link.busy.unwrap_or(last_report).max(last_report).elapsed() > self.silence_limit
    }

    /// Answers for those of the messages that have no report.
    fn give_up(&self, slot: &Slot, producer: &Arc<Producer>, to: Partition<'_>, indexes: &[usize], hangups: usize) {
        slot.retire(producer);
        let largest = producer.largest.load(Relaxed);
        let culprit = indexes.iter().find(|&&index| size(&to.batch.messages[index]) == largest);
        match culprit.filter(|_| hangups >= HANGUPS_TO_BLAME && largest > REQUEST_BYTES) {
            Some(&index) => to.batch.answer(index, classify::hung_up_on()),
            None => self.stalls.add(to.topic, to.number),
        }
        fail(to.batch, indexes, &self.stalled(to));
    }

    fn stalled(&self, to: Partition<'_>) -> Outcome {
        classify::silent(to.topic, self.stalls.count(to.topic) >= to.of)
    }
}

#[async_trait]
impl Publisher for KafkaPublisher {
    fn limits(&self) -> Limits {
        // No chains: even an idempotent producer goes on with later records after one has failed for good.
        Limits { batch: 2000, batches: 1024, ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        let topics = batch.by_topic().into_iter();
        try_join_all(topics.map(|(topic, indexes)| self.publish_topic(batch, topic, indexes))).await.map(drop)
    }

    async fn check(&self) -> Result<()> {
        self.batched.get()?.fatal_error()?;
        let checked = self.topics.check().await;
        // On a link that is full, the question may be slow although records get through.
        let is_alive = self.link().alive.is_some_and(|alive| alive.elapsed() < self.check_deadline);
        if is_alive { Ok(()) } else { checked }
    }
}

fn fail(batch: &Batch, indexes: &[usize], outcome: &Outcome) {
    indexes.iter().for_each(|&index| batch.answer(index, outcome.clone()));
}

fn goes_solo(message: &Message) -> bool {
    message.alone || size(message) > REQUEST_BYTES
}

/// About how many bytes its record has.
fn size(Message { event, .. }: &Message) -> usize {
    let headers: usize = event.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    headers + event.payload.as_ref().map_or(0, Vec::len)
}

/// The partition that Kafka's Java client picks for this key.
fn partition_of(key: &str, partitions: usize) -> i32 {
    ((murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions) as i32
}

fn record(message: &Message, partition: i32, receipt: Receipt) -> BaseRecord<'_, str, [u8], Box<Receipt>> {
    let Message { event, envelope, topic, .. } = message;
    let mut headers = Some(OwnedHeaders::new_with_capacity(8 + event.headers.len()));
    envelope.headers(event, Transport::Kafka, |key, value| {
        headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value) }));
    });
    BaseRecord {
        topic,
        partition: Some(partition),
        payload: event.payload.as_deref(),
        key: Some(envelope.key(event)),
        // The client's clock, because a broker may refuse a record that is dated too far from its own.
        timestamp: None,
        headers,
        delivery_opaque: Box::new(receipt),
    }
}
