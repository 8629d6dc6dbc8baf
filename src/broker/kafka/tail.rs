//! Watching a topic without joining a group, so that real consumers lose nothing.

use std::sync::Arc;

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    error::{KafkaError, RDKafkaErrorCode},
    metadata::Metadata,
};
use tokio::task::spawn_blocking;

use super::{
    connect::{Login, creation_error},
    consume::decode,
    properties::client_config,
    settings::Kafka,
};
use crate::{
    Error, Result,
    broker::{CONNECT_DEADLINE, Show},
};

pub(crate) async fn tail(kafka: &Kafka, topic: &str, from_start: bool, mut show: impl Show) -> Result<()> {
    let failed = |error: KafkaError| Error::failed(format!("cannot read from Kafka at {}: {error}", kafka.brokers));
    // The client wants a group's name even to read assigned partitions. It never joins or commits.
    let login = Login::new(kafka)?;
    let consumer: StreamConsumer<Login> = client_config(kafka, &[])?
        .set("group.id", "outboxd-tail")
        .set("enable.auto.commit", "false")
        .set("allow.auto.create.topics", "false")
        .create_with_context(login)
        .map_err(creation_error)?;
    let consumer = Arc::new(consumer);
    let metadata = metadata(&consumer, topic).await?;
    let mut partitions = TopicPartitionList::new();
    for found in metadata.topics() {
        if let Some(code) = found.error().map(RDKafkaErrorCode::from) {
            return Err(Error::failed(format!("cannot read the topic `{topic}`: {code}")));
        }
        let start = if from_start { Offset::Beginning } else { Offset::End };
        for partition in found.partitions() {
            partitions.add_partition_offset(topic, partition.id(), start).map_err(failed)?;
        }
    }
    consumer.assign(&partitions).map_err(failed)?;
    loop {
        let record = consumer.recv().await.map_err(failed)?;
        if show(format!("{}@{}", record.partition(), record.offset()), decode(&record))?.is_break() {
            return Ok(());
        }
    }
}

/// Asks about a topic, through a consumer that reads nothing yet.
async fn metadata(consumer: &Arc<StreamConsumer<Login>>, topic: &str) -> Result<Metadata> {
    let (asker, topic) = (consumer.clone(), topic.to_owned());
    let mut asking = spawn_blocking(move || asker.fetch_metadata(Some(&topic), CONNECT_DEADLINE).ok());
    loop {
        tokio::select! {
            answer = &mut asking => return answer.ok().flatten().ok_or_else(|| consumer.context().unreachable()),
            // The context is called only while the consumer is polled.
            _ = consumer.recv() => {}
        }
    }
}
