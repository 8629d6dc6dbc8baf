//! A Kafka topic of 12 partitions.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::OnceLock,
};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use outboxd::{
    Event,
    wire::{Envelope, Transport},
};
use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, StreamConsumer},
    message::{Header, Headers, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio::sync::mpsc::UnboundedSender;

use super::Client;
use crate::{support::PATIENCE, workload::Arrival};

pub const PARTITIONS: i32 = 12;

pub struct Kafka {
    topic: String,
    config: ClientConfig,
    watcher: BaseConsumer,
    producer: OnceLock<FutureProducer>,
}

impl Kafka {
    pub fn connect(config: ClientConfig, topic: &str) -> Result<Self> {
        Ok(Self { topic: topic.into(), watcher: config.create()?, config, producer: OnceLock::new() })
    }

    fn partitions_at(&self, offset: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, PARTITIONS - 1);
        list.set_all_offsets(offset)?;
        Ok(list)
    }
}

#[async_trait]
impl Client for Kafka {
    async fn count(&self) -> Result<u64> {
        let ends = self.watcher.offsets_for_times(self.partitions_at(Offset::End)?, PATIENCE)?;
        let length = |offset| match offset {
            Offset::Offset(end) => Ok(end as u64),
            _ => Err(anyhow!("a partition has no leader")),
        };
        ends.elements().iter().map(|partition| length(partition.offset())).sum()
    }

    async fn publish(&self, events: &[Event]) -> Result<()> {
        let producer = self.producer.get_or_init(|| {
            let mut config = self.config.clone();
            // The default of 5 ms would be paid by each of the textbook dispatcher's batches.
            config.set("enable.idempotence", "true").set("linger.ms", if events.len() > 100 { "5" } else { "1" });
            config.create().expect("the properties are valid")
        });
        let mut reports = Vec::with_capacity(events.len());
        for event in events {
            let mut headers = Some(OwnedHeaders::new_with_capacity(8));
            Envelope::default().headers(event, Transport::Kafka, |key, value| {
                headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value) }));
            });
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&event.aggregate_id);
            let mut record = FutureRecord::to(&self.topic).key(&event.id).partition((hash % PARTITIONS as u64) as i32);
            (record.payload, record.headers) = (event.payload.as_ref(), headers);
            reports.push(producer.send_result(record).map_err(|(error, _)| error)?);
        }
        for report in reports.into_iter().rev() {
            report.await?.map_err(|(error, _)| error)?;
        }
        Ok(())
    }

    async fn consume(&self, arrivals: UnboundedSender<Arrival>) -> Result<()> {
        let mut config = self.config.clone();
        config.set("group.id", "bench").set("enable.auto.commit", "false").set("fetch.queue.backoff.ms", "5");
        let consumer: StreamConsumer = config.create()?;
        consumer.assign(&self.partitions_at(Offset::Beginning)?)?;
        loop {
            let record = consumer.recv().await?;
            let headers = record.headers().map_or(0, Headers::count);
            arrivals.send(Arrival::now(record.payload().unwrap_or_default(), headers)?)?;
        }
    }
}
