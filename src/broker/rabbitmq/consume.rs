//! A RabbitMQ queue.
//!
//! Order needs a single consumer. Quorum queues ignore the exclusive flag, and a queue's single-active-consumer
//! setting can be neither read nor changed over AMQP. So the active worker is the one that holds an exclusive queue
//! next to the real one, which the broker deletes with its connection. That works for any existing queue.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, future::try_join_all};
use lapin::{
    Channel, Connection, Consumer, Queue,
    message::Delivery,
    options::{BasicAckOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::time::timeout;

use super::{
    connect::{NOT_FOUND, PRECONDITION_FAILED, RESOURCE_LOCKED, Server, unless_refused},
    prefetch::{self, Rate, Record},
    settings::RabbitMq,
};
use crate::{
    Error, Event, Result,
    broker::{self, Receipt, Received, Standing, Subscription, text},
};

/// How long a check waits for the messages that are on their way, before it leaves the prefetch as it is.
const FILL_DEADLINE: Duration = Duration::from_millis(250);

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
    window: Option<Window>,
    /// None on standby, and while the worker has too many messages for its new prefetch.
    consumer: Option<Consumer>,
    /// What has been received, for the next fetch.
    waiting: VecDeque<Delivery>,
    failure: Option<Error>,
    /// The size of each message that has been received and not acknowledged, by its tag.
    unacknowledged: BTreeMap<u64, usize>,
}

/// How many messages an active worker takes at once.
struct Window {
    prefetch: u16,
    /// The present consumer's part of that. A new prefetch takes a new consumer, while the old one still has messages.
    share: usize,
    /// How many consumers there have been, and the tag of the last message in hand from an earlier one.
    consumers: u32,
    earlier_tag: u64,
    rate: Rate,
    record: Option<Record>,
    /// An ordered worker that may not record its prefetch has the largest, as will its successor.
    is_fixed: bool,
}

impl QueueConsumer {
    pub async fn open(rabbitmq: &RabbitMq, subscription: &Subscription) -> Result<Self> {
        let group = subscription.group.as_str();
        let (queue, exchange) = (short(group)?, short(&rabbitmq.exchange)?);
        let lock = subscription.ordered.then(|| short(&format!("{group}.active-worker"))).transpose()?;
        let keys = subscription.topics.iter().map(|key| short(key)).collect::<Result<Vec<_>>>()?;

        let (connection, _) = Server::of(rabbitmq)?.connect().await?;
        let channel = connection.create_channel().await.map_err(failed)?;
        if try_declare(&connection, &queue, QueueDeclareOptions::default().passive(), NOT_FOUND).await? {
            refuse_stream(&connection, &queue).await?;
        } else {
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
        Ok(Self {
            connection,
            channel,
            queue,
            lock,
            window: None,
            consumer: None,
            waiting: VecDeque::new(),
            failure: None,
            unacknowledged: BTreeMap::new(),
        })
    }
}

#[async_trait]
impl broker::Consumer for QueueConsumer {
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>> {
        while self.waiting.len() < max && self.failure.is_none() && self.receive().now_or_never().is_some() {}
        self.failure.take().map_or(Ok(()), Err)?;
        let deliveries = self.waiting.drain(..max.min(self.waiting.len())).map(|mut delivery| {
            let body = std::mem::take(&mut delivery.data);
            (message(&delivery, body), delivery.delivery_tag)
        });
        Ok(deliveries.collect())
    }

    async fn wait(&mut self) {
        if self.waiting.is_empty() && self.failure.is_none() {
            self.receive().await;
        }
    }

    async fn acknowledge(&mut self, tags: Vec<Receipt>) -> Result<()> {
        for tag in &tags {
            self.unacknowledged.remove(tag);
        }
        if let Some(window) = &mut self.window {
            window.rate.count(tags.len());
        }
        // One frame covers everything before the oldest open message. The rest go singly, so that a slow message
        // does not keep the prefetch window shut.
        let oldest = self.unacknowledged.keys().next().copied().unwrap_or(u64::MAX);
        let (before, after): (Vec<u64>, Vec<u64>) = tags.into_iter().partition(|&tag| tag < oldest);
        let acks = before.into_iter().max().map(|tag| (tag, true)).into_iter();
        let acks = acks.chain(after.into_iter().map(|tag| (tag, false)));
        let sent = acks.map(|(tag, multiple)| self.channel.basic_ack(tag, BasicAckOptions { multiple }));
        try_join_all(sent.collect::<Vec<_>>()).await.map(drop).map_err(failed)
    }

    async fn check(&mut self) -> Result<Standing> {
        let queue = self.inspect().await?;
        let lag = u64::from(queue.message_count()) + self.unacknowledged.len() as u64;
        if self.window.is_none() && self.may_consume(&queue).await? {
            self.window = Some(self.first_window().await.map_err(failed)?);
        }
        if queue.message_count() > 0 {
            self.resize().await.map_err(failed)?;
        }
        self.consume().await.map_err(failed)?;
        Ok(Standing { active: self.window.is_some(), lag: Some(lag) })
    }

    async fn close(self: Box<Self>) {
        // With the consumer still attached, so that it and its messages leave the queue in one step.
        let _ = self.connection.close(200, "".into()).await;
    }
}

impl QueueConsumer {
    /// Waits for one more message, or for a failure. It may be cancelled.
    async fn receive(&mut self) {
        let Some(consumer) = &mut self.consumer else { return std::future::pending().await };
        match consumer.next().await {
            Some(Ok(delivery)) => {
                self.unacknowledged.insert(delivery.delivery_tag, delivery.data.len());
                self.waiting.push_back(delivery);
            }
            Some(Err(error)) => self.failure = Some(failed(error)),
            None => {
                _ = self.failure.get_or_insert(Error::failed("RabbitMQ cancelled the consumer: was the queue deleted?"))
            }
        }
    }

    async fn first_window(&self) -> lapin::Result<Window> {
        let (record, prefetch, is_fixed) = match &self.lock {
            None => (None, prefetch::SMALLEST, false),
            Some(_) => match Record::open(&self.connection, &self.queue).await? {
                Some((record, prefetch)) => (Some(record), prefetch, false),
                None => {
                    let queue = self.queue.as_str();
                    tracing::warn!(
                        queue,
                        "this login may not declare QUEUE.prefetch-*, so the prefetch is always 2,000"
                    );
                    (None, prefetch::LARGEST, true)
                }
            },
        };
        Ok(Window { prefetch, share: 0, consumers: 0, earlier_tag: 0, rate: Rate::new(prefetch), record, is_fixed })
    }

    /// Starts to consume, unless the worker is on standby or has too many messages for its prefetch.
    async fn consume(&mut self) -> lapin::Result<()> {
        let Some(window) = self.window.as_mut().filter(|_| self.consumer.is_none()) else { return Ok(()) };
        let share = window.prefetch.saturating_sub(self.unacknowledged.len().try_into().unwrap_or(u16::MAX));
        if share < window.prefetch / 2 {
            return Ok(());
        }
        if let Some(record) = &window.record {
            record.set(&self.channel, window.prefetch).await?;
        }
        window.share = share.into();
        window.earlier_tag = self.unacknowledged.keys().next_back().copied().unwrap_or(0);
        window.consumers += 1;
        // When a worker dies, a quorum queue takes back its consumers' messages in the order of their names.
        let name = format!("outboxd-{:010}", window.consumers);
        self.channel.basic_qos(share, <_>::default()).await?;
        let consumer = self.channel.basic_consume(self.queue.clone(), name.into(), <_>::default(), <_>::default());
        self.consumer = Some(consumer.await?);
        Ok(())
    }

    /// Cancels the consumer if its prefetch no longer fits.
    async fn resize(&mut self) -> lapin::Result<()> {
        let Some(window) = self.window.as_mut().filter(|it| !it.is_fixed && self.consumer.is_some()) else {
            return Ok(());
        };
        window.rate.count(0);
        let Window { prefetch: current, share, earlier_tag, .. } = *window;
        while self.failure.is_none() && self.receive().now_or_never().is_some() {}
        if self.fitting_prefetch().is_none_or(|fitting| fitting == current) {
            return Ok(());
        }
        // A quorum queue takes back a message that is on its way when its consumer is cancelled, which could change
        // the order. None is on its way once the consumer has its whole share.
        let filling = async {
            for _ in self.unacknowledged.range(earlier_tag + 1..).count()..share {
                self.receive().await;
            }
        };
        let is_full = timeout(FILL_DEADLINE, filling).await.is_ok() && self.failure.is_none();
        let Some(fitting) = self.fitting_prefetch().filter(|&fitting| is_full && fitting != current) else {
            return Ok(());
        };
        if let (Some(consumer), Some(window)) = (self.consumer.take(), &mut self.window) {
            window.prefetch = fitting;
            self.channel.basic_cancel(consumer.tag(), <_>::default()).await?;
        }
        Ok(())
    }

    /// It goes by the messages in hand, so there is none without any.
    fn fitting_prefetch(&self) -> Option<u16> {
        let typical_size = self.unacknowledged.values().sum::<usize>().checked_div(self.unacknowledged.len())?;
        Some(self.window.as_ref()?.rate.prefetch(typical_size))
    }

    async fn inspect(&self) -> Result<Queue> {
        let passive = QueueDeclareOptions::default().passive();
        self.channel.queue_declare(self.queue.clone(), passive, <_>::default()).await.map_err(failed)
    }

    async fn may_consume(&self, queue: &Queue) -> Result<bool> {
        let Some(lock) = &self.lock else { return Ok(true) };
        // A dead worker's lock can go a moment before its messages are back, so its consumer must be gone too.
        Ok(queue.consumer_count() == 0
            && try_declare(&self.connection, lock, QueueDeclareOptions::exclusive(), RESOURCE_LOCKED).await?
            && self.inspect().await?.consumer_count() == 0)
    }
}

/// False if the broker answers with `refusal`. That closes the channel, so this uses a spare one.
async fn try_declare(
    connection: &Connection,
    queue: &ShortString,
    options: QueueDeclareOptions,
    refusal: u16,
) -> Result<bool> {
    let spare = connection.create_channel().await.map_err(failed)?;
    let declared = spare.queue_declare(queue.clone(), options, <_>::default()).await;
    Ok(unless_refused(refusal, declared).map_err(failed)?.is_some())
}

/// A stream does not remember what a consumer has had, so a worker would skip all that came while it was away.
async fn refuse_stream(connection: &Connection, queue: &ShortString) -> Result<()> {
    // AMQP does not tell a queue's type, but only a stream lets a consumer ask for an offset.
    let mut arguments = FieldTable::default();
    arguments.insert("x-stream-offset".into(), AMQPValue::LongString("next".into()));
    let spare = connection.create_channel().await.map_err(failed)?;
    spare.basic_qos(1, <_>::default()).await.map_err(failed)?;
    let consumer = spare.basic_consume(queue.clone(), "".into(), <_>::default(), arguments).await;
    match unless_refused(PRECONDITION_FAILED, consumer).map_err(failed)? {
        None => Ok(()),
        Some(_) => Err(Error::config(format!("`{queue}` is a RabbitMQ stream, where a worker would skip messages"))
            .with_remedy("give the worker a quorum queue, which it declares if the name is new")),
    }
}

fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name)
        .map_err(|_| Error::config("a RabbitMQ queue name or binding key is too long: keep it under 240 bytes"))
}

fn failed(error: lapin::Error) -> Error {
    Error::failed(format!("RabbitMQ: {error}"))
}
