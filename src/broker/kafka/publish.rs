//! Publishing to Kafka. Acknowledged means a delivery report under `acks=all`.

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::BaseRecord,
};

use super::{
    producer::{Producer, SOLO},
    reports::{Receipt, Stalls, classify},
    settings::Kafka,
};
use crate::{
    Result,
    broker::{Batch, Limits, Message, Outcome, Publisher},
    wire::Transport,
};

/// How long a topic's number of partitions is trusted.
const PARTITIONS_TTL: Duration = Duration::from_secs(30);

pub(crate) struct KafkaPublisher {
    settings: Kafka,
    producer: Producer,
    /// Puts each record in a batch of its own, because the broker refuses a whole batch for one record's sake.
    solo: OnceLock<Result<Producer>>,
    partitions: Mutex<HashMap<Arc<str>, (usize, Instant)>>,
    stalls: Arc<Stalls>,
}

impl KafkaPublisher {
    pub async fn connect(settings: &Kafka) -> Result<Self> {
        let stalls = Arc::new(Stalls::default());
        let producer = Producer::new(settings, &[], &stalls)?;
        producer.check().await?;
        Ok(Self { settings: settings.clone(), producer, solo: OnceLock::new(), partitions: Mutex::default(), stalls })
    }

    async fn publish_to(&self, topic: &Arc<str>, indexes: Vec<usize>, batch: &Arc<Batch>) -> Result<()> {
        let partitions = match self.partition_count(topic).await? {
            Ok(count) => count,
            Err(answer) => {
                indexes.into_iter().for_each(|index| batch.answer(index, answer.clone()));
                return Ok(());
            }
        };
        // A request carries one partition, and the client starts sending at once: grouped, the records make a few
        // full requests in place of many small ones.
        let place = |index: usize| (partition_of(&batch.messages[index].event.aggregate_id, partitions), index);
        let mut places: Vec<_> = indexes.into_iter().map(place).collect();
        places.sort_unstable();
        for (partition, index) in places {
            let message = &batch.messages[index];
            let producer = match message.alone {
                true => self.solo.get_or_init(|| Producer::new(&self.settings, SOLO, &self.stalls)).as_ref(),
                false => Ok(&self.producer),
            };
            let producer = producer.map_err(Clone::clone)?;
            match self.stalls.admit(topic, partition, partitions) {
                Ok(probe) => producer.send(record(message, Receipt { batch: batch.clone(), index, partition, probe })),
                Err(answer) => batch.answer(index, answer),
            }
        }
        Ok(())
    }

    /// The number of partitions, or the answer for every message to this topic.
    async fn partition_count(&self, topic: &Arc<str>) -> Result<Result<usize, Outcome>> {
        let cache = || self.partitions.lock().expect("nothing panics under this lock");
        if let Some(&(count, _)) = cache().get(topic).filter(|(_, asked)| asked.elapsed() < PARTITIONS_TTL) {
            return Ok(Ok(count));
        }
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if topic.len() > 249 || matches!(&**topic, "." | "..") || !topic.bytes().all(legal) {
            let reason = "its topic is not a legal Kafka name, which is up to 249 ASCII letters, digits, dots, hyphens \
                          and underscores; correct the route or the event and replay it";
            return Ok(Err(Outcome::Rejected(crate::Error::failed(reason))));
        }
        let count = self.producer.partition_count(topic).await?;
        if let Ok(count) = count {
            let mut cache = cache();
            cache.retain(|_, (_, asked)| asked.elapsed() < PARTITIONS_TTL);
            cache.insert(topic.clone(), (count, Instant::now()));
        }
        Ok(count.map_err(|code| classify(code, topic)))
    }
}

#[async_trait]
impl Publisher for KafkaPublisher {
    fn limits(&self) -> Limits {
        // No chains: even an idempotent producer goes on with later records after one has failed for good.
        Limits { batch: 2000, batches: 1024, ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        try_join_all(batch.by_topic().into_iter().map(|(topic, indexes)| self.publish_to(topic, indexes, batch)))
            .await?;
        batch.completion().await;
        self.producer.fatal_error()
    }

    async fn check(&self) -> Result<()> {
        if let Some(Ok(solo)) = self.solo.get() {
            solo.check_client()?;
        }
        self.producer.check().await
    }
}

/// The partition that Kafka's Java client picks for this key.
fn partition_of(key: &str, partitions: usize) -> i32 {
    ((murmur2::murmur2(key.as_bytes(), murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions) as i32
}

fn record(message: &Message, receipt: Receipt) -> BaseRecord<'_, str, [u8], Box<Receipt>> {
    let Message { event, envelope, topic, .. } = message;
    let mut headers = Some(OwnedHeaders::new_with_capacity(8 + event.headers.len()));
    envelope.headers(event, Transport::Kafka, |key, value| {
        headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value) }));
    });
    BaseRecord {
        topic,
        partition: Some(receipt.partition),
        payload: event.payload.as_deref(),
        key: Some(envelope.key(event)),
        // The client's clock, because a broker may refuse a record that is dated too far from its own.
        timestamp: None,
        headers,
        delivery_opaque: Box::new(receipt),
    }
}
