//! A Kafka consumer group. The group keeps a partition with one worker, and offsets say where the next one starts.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::FutureExt;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    error::{KafkaError, KafkaResult},
    message::{BorrowedMessage, Headers},
};
use slab::Slab;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{
    connect::{Login, creation_error},
    properties::{client_config, own_properties},
    settings::Kafka,
};
use crate::{
    Error, Event, Result,
    broker::{self, Receipt, Received, Standing, Subscription, text},
};

/// Decodes a Kafka record.
///
/// # Errors
/// When it has no event ID.
pub fn decode(record: &impl rdkafka::Message) -> Result<Event> {
    message(record).decode()
}

pub(super) fn message(record: &impl rdkafka::Message) -> Received {
    let headers = record.headers().into_iter().flat_map(|headers| {
        // rdkafka panics on a header whose name is not UTF-8.
        (0..headers.count()).filter_map(|index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
    });
    Received {
        topic: record.topic().to_owned(),
        headers: headers.map(|header| (header.key.to_owned(), text(header.value.unwrap_or_default()))).collect(),
        key: record.key().map(text),
        payload: record.payload().map(<[u8]>::to_vec),
    }
}

const POLL_EVERY: Duration = Duration::from_secs(1);
const MAX_WAITING_BYTES: usize = 32 << 20;
const LAG_EVERY: Duration = Duration::from_secs(1);
const LAG_DEADLINE: Duration = Duration::from_secs(2);

type Partition = (Arc<str>, i32);
type Position = (Partition, i64);

pub(crate) struct Group {
    consumer: Arc<StreamConsumer<Login>>,
    /// What was received outside a fetch, for the next one.
    waiting: VecDeque<KafkaResult<(Received, Position)>>,
    /// Where each unacknowledged message is, by receipt.
    open: Slab<Position>,
    progress: HashMap<Partition, Progress>,
    /// When the client was last polled.
    polled: Instant,
    lag: Option<u64>,
    /// The latest question about the lag, and when it was asked.
    measuring: Option<(JoinHandle<Option<u64>>, Instant)>,
}

impl Group {
    pub async fn open(kafka: &Kafka, subscription: &Subscription) -> Result<Self> {
        let group = subscription.group.as_str();
        let session = subscription.takeover.as_millis().max(6000);
        let (session, heartbeat) = (session.to_string(), (session / 6).to_string());
        let defaults = [
            ("auto.offset.reset", "earliest"),
            ("auto.commit.interval.ms", "1000"),
            // The relay's first event may be what creates the topic.
            ("topic.metadata.refresh.interval.ms", "5000"),
            // The default pauses for a whole second each time the client's buffer fills.
            ("fetch.queue.backoff.ms", "20"),
        ];
        let login = Login::new(kafka)?;
        // Under the newer protocol these are the broker's settings, and the client refuses to start with them.
        let is_classic =
            own_properties(kafka)?.get("group.protocol").is_none_or(|it| it.eq_ignore_ascii_case("classic"));
        let timing = [("session.timeout.ms", session.as_str()), ("heartbeat.interval.ms", &heartbeat)];
        let defaults = [&defaults[..], if is_classic { &timing } else { &[] }].concat();
        let consumer: StreamConsumer<Login> = client_config(kafka, &defaults)?
            .set("group.id", group)
            // The client commits only the offsets stored by `acknowledge`: on a timer, at a rebalance and on close.
            .set("enable.auto.offset.store", "false")
            .set("enable.auto.commit", "true")
            .create_with_context(login)
            .map_err(creation_error)?;
        let topics: Vec<&str> = subscription.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(|error| Error::config(format!("the topics are not valid: {error}")))?;
        Ok(Self {
            consumer: consumer.into(),
            waiting: VecDeque::new(),
            open: Slab::new(),
            progress: HashMap::new(),
            polled: Instant::now(),
            lag: None,
            measuring: None,
        })
    }

    /// The client takes part in a rebalance only while it is polled, and the whole group waits for it. So a worker
    /// that has no room polls all the same, and keeps the one record that it gets for later.
    fn poll_without_room(&mut self) -> Result<()> {
        self.polled = Instant::now();
        match self.consumer.recv().now_or_never() {
            Some(Ok(record)) => self.waiting.push_back(Ok(detach(record))),
            Some(Err(error)) => tolerate(error)?,
            None => {}
        }
        if self.waiting.iter().flatten().map(|(message, _)| message.size()).sum::<usize>() > MAX_WAITING_BYTES {
            return Err(Error::failed("the worker has long had no room for messages, and leaves its Kafka group"));
        }
        Ok(())
    }
}

#[async_trait]
impl broker::Consumer for Group {
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>> {
        self.polled = Instant::now();
        let mut fetched = Vec::new();
        while fetched.len() < max {
            match self.waiting.pop_front().or_else(|| Some(self.consumer.recv().now_or_never()?.map(detach))) {
                Some(Ok((message, (partition, offset)))) => {
                    self.progress.entry(partition.clone()).or_default().start(offset);
                    fetched.push((message, self.open.insert((partition, offset)) as Receipt));
                }
                Some(Err(error)) => tolerate(error)?,
                None => break,
            }
        }
        Ok(fetched)
    }

    async fn wait(&mut self) {
        if self.waiting.is_empty() {
            self.waiting.push_back(self.consumer.recv().await.map(detach));
        }
    }

    async fn acknowledge(&mut self, receipts: Vec<Receipt>) -> Result<()> {
        let mut resume = HashMap::new();
        for (partition, offset) in receipts.into_iter().filter_map(|receipt| self.open.try_remove(receipt as usize)) {
            let next = self.progress.entry(partition.clone()).or_default().finish(offset);
            resume.insert(partition, next);
        }
        let mut offsets = TopicPartitionList::new();
        let stored = resume
            .into_iter()
            .try_for_each(|((topic, partition), next)| {
                offsets.add_partition_offset(&topic, partition, Offset::Offset(next))
            })
            .and_then(|()| self.consumer.store_offsets(&offsets));
        if let Err(error) = stored {
            // The partitions have gone to another worker, which will find these messages to be repeats.
            tracing::debug!(%error, "offsets not stored");
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<Standing> {
        self.consumer.context().check()?;
        if self.polled.elapsed() > POLL_EVERY {
            self.poll_without_room()?;
        }
        let active = self.consumer.assignment().is_ok_and(|partitions| partitions.count() > 0);
        if let Some((answer, _)) =
            self.measuring.take_if(|(answer, asked)| answer.is_finished() && asked.elapsed() > LAG_EVERY)
        {
            self.lag = answer.await.ok().flatten();
        }
        if active && self.measuring.is_none() {
            let consumer = self.consumer.clone();
            self.measuring = Some((tokio::task::spawn_blocking(move || lag(&consumer)), Instant::now()));
        }
        Ok(Standing { active, lag: self.lag.filter(|_| active) })
    }

    async fn close(mut self: Box<Self>) {
        let measuring = self.measuring.take();
        // Dropping commits and leaves the group, which blocks for as long as the broker is away. A thread of the
        // runtime's own would hold up the process's exit.
        let (closed, wait) = oneshot::channel();
        std::thread::spawn(move || {
            drop(self);
            let _ = closed.send(());
        });
        let _ = wait.await;
        // If it held the last reference, the dropping happens there.
        if let Some((answer, _)) = measuring {
            let _ = answer.await;
        }
    }
}

/// The client recovers by itself from all but a fatal error.
fn tolerate(error: KafkaError) -> Result<()> {
    if let KafkaError::MessageConsumptionFatal(_) = error {
        return Err(Error::failed(format!("the Kafka consumer failed: {error}")));
    }
    tracing::warn!(%error, "cannot read from Kafka; still trying");
    Ok(())
}

fn detach(record: BorrowedMessage<'_>) -> (Received, Position) {
    (message(&record), ((record.topic().into(), record.partition()), record.offset()))
}

/// Where a partition may resume, given that its messages finish in any order.
#[derive(Default)]
struct Progress {
    /// With counts, because a rebalance can deliver an offset again while its first copy is still open.
    open: BTreeMap<i64, usize>,
    next: i64,
}

impl Progress {
    fn start(&mut self, offset: i64) {
        *self.open.entry(offset).or_default() += 1;
        self.next = offset + 1;
    }

    fn finish(&mut self, offset: i64) -> i64 {
        if let Some(copies @ 2..) = self.open.remove(&offset) {
            self.open.insert(offset, copies - 1);
        }
        self.open.keys().next().map_or(self.next, |&oldest| oldest.min(self.next))
    }
}

/// The lag of this worker's partitions. It asks the broker, because the client's own statistics stand still when the
/// worker does, which is when the lag matters.
fn lag(consumer: &StreamConsumer<Login>) -> Option<u64> {
    let committed = consumer.committed(LAG_DEADLINE).ok()?;
    let edge = |edge| {
        let mut partitions = committed.clone();
        partitions.set_all_offsets(edge).ok()?;
        Some(consumer.offsets_for_times(partitions, LAG_DEADLINE).ok()?.to_topic_map())
    };
    let (first, end) = (edge(Offset::Beginning)?, edge(Offset::End)?);
    let lags = committed.to_topic_map().into_iter().map(|(partition, committed)| {
        let start = committed.to_raw()?.max(first.get(&partition)?.to_raw()?);
        u64::try_from((end.get(&partition)?.to_raw()? - start).max(0)).ok()
    });
    lags.sum()
}

#[cfg(test)]
mod tests {
    use super::Progress;

    #[test]
    fn the_offset_never_passes_an_open_message() {
        let mut progress = Progress::default();
        [5, 6, 8, 5].into_iter().for_each(|offset| progress.start(offset));
        assert_eq!([8, 5, 6, 5].map(|offset| progress.finish(offset)), [5, 5, 5, 6]);
    }
}
