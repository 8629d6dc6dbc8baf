//! Watching a topic without joining a group, so that real consumers lose nothing.

use std::ops::ControlFlow;

use crate::{Error, Event, Result, config::Destination};

/// Calls `show` with the position and the event of each message, until it breaks.
#[cfg_attr(not(any(feature = "kafka", feature = "redis")), expect(unused_variables))]
pub(crate) async fn tail(
    destination: &Destination,
    topic: &str,
    from_start: bool,
    show: impl FnMut(String, Result<Event>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(kafka) => partitions(kafka, topic, from_start, show).await,
        #[cfg(feature = "redis")]
        Destination::Redis(redis) => stream(redis, topic, from_start, show).await,
        Destination::RabbitMq(_) => Err(Error::config(
            "cannot tail RabbitMQ: it would take a queue, and events held because no queue is bound would be routed \
             to that one and count as delivered",
        )
        .with_remedy("use `outboxd events list`")),
        #[cfg(not(all(feature = "kafka", feature = "redis")))]
        other => Err(Error::config(format!("this build lacks the `{}` feature", other.kind()))),
    }
}

#[cfg(feature = "kafka")]
async fn partitions(
    kafka: &crate::config::Kafka,
    topic: &str,
    from_start: bool,
    mut show: impl FnMut(String, Result<Event>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    use rdkafka::{
        Message, Offset, TopicPartitionList,
        consumer::{Consumer, StreamConsumer},
        error::{KafkaError, RDKafkaErrorCode},
    };

    use super::source::kafka::decode;
    use crate::broker::kafka::connect::{Login, client_config, creation_error, metadata};

    let failed = |error: KafkaError| Error::failed(format!("cannot read from Kafka at {}: {error}", kafka.brokers));
    // The client wants a group's name even to read assigned partitions. It never joins or commits.
    let login = Login::new(kafka)?;
    let consumer: StreamConsumer<Login> = client_config(kafka, &[])?
        .set("group.id", "outboxd-tail")
        .set("enable.auto.commit", "false")
        .set("allow.auto.create.topics", "false")
        .create_with_context(login)
        .map_err(creation_error)?;
    let consumer = std::sync::Arc::new(consumer);
    let metadata = metadata(&consumer, Some(topic)).await?;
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

#[cfg(feature = "redis")]
async fn stream(
    redis: &crate::config::Redis,
    topic: &str,
    from_start: bool,
    mut show: impl FnMut(String, Result<Event>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    use super::source::redis::{entry, failed};

    let mut connection = crate::broker::redis::connect::connect(redis).await?;
    let mut read = async |command: &str, from: &str, to: &str, count: usize| {
        let mut range = redis::cmd(command);
        range.arg(topic).arg(from).arg(to).arg("COUNT").arg(count);
        let entries: redis::Value = range.query_async(&mut connection).await.map_err(failed)?;
        Ok::<Vec<_>, Error>(entries.into_sequence().unwrap_or_default().into_iter().filter_map(entry).collect())
    };
    let newest = if from_start { None } else { read("XREVRANGE", "+", "-", 1).await?.pop() };
    let mut last = newest.map_or_else(|| "0-0".to_owned(), |(_, id)| id);
    loop {
        let entries = read("XRANGE", &format!("({last}"), "+", 100).await?;
        if entries.is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        for (message, id) in entries {
            if show(id.clone(), message.decode())?.is_break() {
                return Ok(());
            }
            last = id;
        }
    }
}
