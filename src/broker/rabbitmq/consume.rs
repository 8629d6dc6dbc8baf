//! A RabbitMQ queue.
//!
//! Order needs a single consumer. Quorum queues ignore the exclusive flag, and a queue's single-active-consumer
//! setting can be neither read nor changed over AMQP. So the active worker is the one that holds an exclusive queue
//! next to the real one, which the broker deletes with its connection. That works for any existing queue.

use std::collections::BTreeSet;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, future::try_join_all};
use lapin::{
    Channel, Connection, Consumer, ErrorKind, Queue,
    message::Delivery,
    options::{BasicAckOptions, QueueDeclareOptions},
    protocol::{AMQPErrorKind, AMQPSoftError},
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{connect::connect, settings::RabbitMq};
use crate::{
    Error, Event, Result,
    broker::{self, Receipt, Received, Standing, Subscription, text},
};

/// The same for every worker. A quorum queue puts returned messages behind those returned earlier, so order
/// survives two deaths in a row only if each worker takes all that the last one left.
const PREFETCH: u16 = 2000;

/// Decodes a RabbitMQ delivery.
///
/// # Errors
/// When it has no event ID.
pub fn decode(delivery: &Delivery) -> Result<Event> {
    message(delivery, delivery.data.clone()).decode()
}

fn message(delivery: &Delivery, body: Vec<u8>) -> Received {
    let properties = &delivery.properties;
    let table = properties.headers().iter().flat_map(FieldTable::inner);
    let mut headers: Vec<_> = table.filter_map(|(name, value)| Some((name.to_string(), scalar(value)?))).collect();
    if let Some(content_type) = properties.content_type()
        && headers.iter().all(|(name, _)| name != "content-type")
    {
        headers.push(("content-type".to_owned(), content_type.to_string()));
    }
    let key = properties.message_id().as_ref().map(ToString::to_string);
    Received {
        topic: delivery.routing_key.to_string(),
        headers,
        key,
        payload: Some(body).filter(|body| !body.is_empty()),
    }
}

/// Tables and arrays, such as the broker's `x-death`, have no text form.
fn scalar(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::LongString(value) => text(value.as_bytes()),
        AMQPValue::ByteArray(value) => text(value.as_slice()),
        AMQPValue::Boolean(value) => value.to_string(),
        AMQPValue::ShortShortInt(value) => value.to_string(),
        AMQPValue::ShortShortUInt(value) => value.to_string(),
        AMQPValue::ShortInt(value) => value.to_string(),
        AMQPValue::ShortUInt(value) => value.to_string(),
        AMQPValue::LongInt(value) => value.to_string(),
        AMQPValue::LongUInt(value) => value.to_string(),
        AMQPValue::LongLongInt(value) => value.to_string(),
        AMQPValue::Float(value) => value.to_string(),
        AMQPValue::Double(value) => value.to_string(),
        AMQPValue::Timestamp(value) => value.to_string(),
        _ => return None,
    })
}

pub(crate) struct QueueConsumer {
    connection: Connection,
    channel: Channel,
    queue: ShortString,
    /// The exclusive queue to hold before consuming, if order matters.
    lock: Option<ShortString>,
    /// None on standby.
    consumer: Option<Consumer>,
    /// What `wait` received, for the next fetch.
    waiting: Option<Result<Delivery>>,
    unacknowledged: BTreeSet<u64>,
}

impl QueueConsumer {
    pub async fn open(rabbitmq: &RabbitMq, subscription: &Subscription) -> Result<Self> {
        let group = subscription.group.as_str();
        let (queue, exchange) = (short(group)?, short(&rabbitmq.exchange)?);
        let lock = subscription.ordered.then(|| short(&format!("{group}.active-worker"))).transpose()?;
        let keys = subscription.topics.iter().map(|key| short(key)).collect::<Result<Vec<_>>>()?;

        let connection = connect(rabbitmq).await?;
        let channel = connection.create_channel().await.map_err(failed)?;
        if !try_declare(&connection, &queue, QueueDeclareOptions::default().passive(), AMQPSoftError::NOTFOUND).await? {
            let mut arguments = FieldTable::default();
            arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
            // RabbitMQ 4 would drop a message after 20 deliveries, and each restart of a worker is one.
            arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(i32::MAX));
            channel.queue_declare(queue.clone(), QueueDeclareOptions::durable(), arguments).await.map_err(failed)?;
        }
        for key in keys {
            let bound = channel.queue_bind(queue.clone(), exchange.clone(), key, <_>::default(), <_>::default());
            bound.await.map_err(failed)?;
        }
        channel.basic_qos(PREFETCH, <_>::default()).await.map_err(failed)?;
        Ok(Self { connection, channel, queue, lock, consumer: None, waiting: None, unacknowledged: BTreeSet::new() })
    }
}

#[async_trait]
impl broker::Consumer for QueueConsumer {
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>> {
        let mut fetched = Vec::new();
        while fetched.len() < max {
            self.wait().now_or_never();
            let Some(mut delivery) = self.waiting.take().transpose()? else { break };
            let body = std::mem::take(&mut delivery.data);
            self.unacknowledged.insert(delivery.delivery_tag);
            fetched.push((message(&delivery, body), delivery.delivery_tag));
        }
        Ok(fetched)
    }

    async fn wait(&mut self) {
        let Some(consumer) = &mut self.consumer else { return std::future::pending().await };
        if self.waiting.is_none() {
            let cancelled = || Err(Error::failed("RabbitMQ cancelled the consumer: was the queue deleted?"));
            self.waiting = Some(consumer.next().await.map_or_else(cancelled, |next| next.map_err(failed)));
        }
    }

    async fn acknowledge(&mut self, tags: Vec<Receipt>) -> Result<()> {
        for tag in &tags {
            self.unacknowledged.remove(tag);
        }
        // One frame covers everything before the oldest open message. The rest go singly, so that a slow message
        // does not keep the prefetch window shut.
        let oldest = self.unacknowledged.first().copied().unwrap_or(u64::MAX);
        let (before, after): (Vec<u64>, Vec<u64>) = tags.into_iter().partition(|&tag| tag < oldest);
        let acks = before.into_iter().max().map(|tag| (tag, true)).into_iter();
        let acks = acks.chain(after.into_iter().map(|tag| (tag, false)));
        let sent = acks.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        try_join_all(sent.collect::<Vec<_>>()).await.map(drop).map_err(failed)
    }

    async fn check(&mut self) -> Result<Standing> {
        let queue = self.inspect().await?;
        if self.consumer.is_none() && self.may_consume(&queue).await? {
            let consumer = self.channel.basic_consume(self.queue.clone(), "".into(), <_>::default(), <_>::default());
            self.consumer = Some(consumer.await.map_err(failed)?);
        }
        let lag = u64::from(queue.message_count()) + self.unacknowledged.len() as u64;
        Ok(Standing { active: self.consumer.is_some(), lag: Some(lag) })
    }

    async fn close(self: Box<Self>) {
        // With the consumer still attached, so that it and its messages leave the queue in one step.
        let _ = self.connection.close(200, "".into()).await;
    }
}

impl QueueConsumer {
    async fn inspect(&self) -> Result<Queue> {
        let passive = QueueDeclareOptions::default().passive();
        self.channel.queue_declare(self.queue.clone(), passive, <_>::default()).await.map_err(failed)
    }

    async fn may_consume(&self, queue: &Queue) -> Result<bool> {
        let Some(lock) = &self.lock else { return Ok(true) };
        // A dead worker's lock can go a moment before its messages are back, so its consumer must be gone too.
        Ok(queue.consumer_count() == 0
            && try_declare(&self.connection, lock, QueueDeclareOptions::exclusive(), AMQPSoftError::RESOURCELOCKED)
                .await?
            && self.inspect().await?.consumer_count() == 0)
    }
}

/// False if the broker answers with `refusal`. That closes the channel, so this uses a spare one.
async fn try_declare(
    connection: &Connection,
    queue: &ShortString,
    options: QueueDeclareOptions,
    refusal: AMQPSoftError,
) -> Result<bool> {
    let spare = connection.create_channel().await.map_err(failed)?;
    let Err(error) = spare.queue_declare(queue.clone(), options, <_>::default()).await else { return Ok(true) };
    match error.kind() {
        ErrorKind::ProtocolError(cause) if *cause.kind() == AMQPErrorKind::Soft(refusal) => Ok(false),
        _ => Err(failed(error)),
    }
}

fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name)
        .map_err(|_| Error::config("a RabbitMQ queue name or binding key is too long: keep it under 240 bytes"))
}

fn failed(error: lapin::Error) -> Error {
    Error::failed(format!("RabbitMQ: {error}"))
}
