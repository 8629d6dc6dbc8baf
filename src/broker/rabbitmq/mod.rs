//! Publishing to RabbitMQ. Acknowledged means a publisher confirm with no return.

pub(crate) mod connect;
pub(crate) mod consume;
mod encode;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use encode::{encode, short};
use foldhash::HashSet;
use futures_util::future::join_all;
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ErrorKind, ExchangeKind,
    options::{BasicPublishOptions, BasicQosOptions, ConfirmSelectOptions, ExchangeDeclareOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::{sleep, timeout};

use super::{Batch, CONNECT_DEADLINE, Limits, Outcome, PUBLISH_DEADLINE, Publisher};
use crate::{Error, Result, config};

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;

pub(super) struct RabbitMq {
    connection: Connection,
    exchange: ShortString,
    allow_unroutable: bool,
    /// For checks, which must not close a channel that has messages under way.
    control: Channel,
    /// Channels in confirm mode with nothing under way. A channel carries one batch at a time.
    idle: Mutex<Vec<Channel>>,
    /// The largest body that the broker has taken. It does not tell its limit.
    proven_size: AtomicUsize,
}

struct Publish<'a> {
    index: usize,
    routing_key: ShortString,
    properties: BasicProperties,
    body: &'a [u8],
}

pub(super) fn validate(settings: &config::RabbitMq) -> Result<()> {
    connect::settings(settings)?;
    exchange_name(settings).map(drop)
}

fn exchange_name(settings: &config::RabbitMq) -> Result<ShortString> {
    short(&settings.exchange, "").map_err(|_| Error::config("`exchange` is longer than 255 bytes"))
}

impl RabbitMq {
    pub async fn connect(settings: &config::RabbitMq) -> Result<Self> {
        let connection = connect::connect(settings).await?;
        let control = within(CONNECT_DEADLINE, connection.create_channel()).await?.map_err(|error| lost(&error))?;
        let publisher = Self {
            connection,
            exchange: exchange_name(settings)?,
            allow_unroutable: settings.allow_unroutable,
            control,
            idle: Mutex::default(),
            proven_size: AtomicUsize::new(1024),
        };
        publisher.check().await?;
        Ok(publisher)
    }

    async fn publish_all(&self, batch: &Batch) -> Result<()> {
        let frame_max = self.connection.configuration().frame_max() as usize;
        let mut publishes = Vec::with_capacity(batch.messages.len());
        for (index, message) in batch.messages.iter().enumerate() {
            let body = message.event.payload.as_deref().unwrap_or_default();
            match encode(message, frame_max) {
                Ok((routing_key, properties)) => publishes.push(Publish { index, routing_key, properties, body }),
                Err(reason) => batch.answer(index, Outcome::Rejected(reason)),
            }
        }
        // A body past the limit closes the channel and leaves its neighbours' fate unknown, so one of a size not
        // yet proven goes alone. The order is free: a batch has one message per aggregate.
        publishes.sort_by_key(|publish| publish.body.len());
        while let Some(largest) = publishes.pop_if(|last| last.body.len() > self.proven_size.load(Ordering::Relaxed)) {
            self.publish_together(vec![largest], batch).await?;
        }
        self.publish_together(publishes, batch).await
    }

    async fn publish_together(&self, publishes: Vec<Publish<'_>>, batch: &Batch) -> Result<()> {
        let Some(largest) = publishes.last().map(|publish| publish.body.len()) else { return Ok(()) };
        let channel = self.channel().await.map_err(|error| lost(&error))?;
        // Without `mandatory`, a message that no queue takes is confirmed like any other.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let confirms = join_all(publishes.into_iter().map(|Publish { index, routing_key, properties, body }| {
            let sent = channel.basic_publish(self.exchange.clone(), routing_key, options, body, properties);
            async move { (index, async { sent.await?.await }.await) }
        }))
        .await;

        // lapin hands a return to whichever publish is confirmed next, so only the ID in it says whose it is.
        let returned: HashSet<&str> = confirms
            .iter()
            .filter_map(|(_, confirm)| match confirm {
                Ok(Confirmation::Ack(Some(message)) | Confirmation::Nack(Some(message))) => {
                    Some(message.delivery.properties.message_id().as_ref().map_or("", ShortString::as_str))
                }
                _ => None,
            })
            .collect();
        let errors = || confirms.iter().filter_map(|(_, confirm)| confirm.as_ref().err());
        let failure = errors().find(|error| reply_code(error).is_some()).or(errors().next());

        // After a failure some returns may never surface. But had any come before a confirm, a confirm would
        // have carried one; so with none seen, the confirms stand.
        if failure.is_none() || returned.is_empty() {
            for (index, confirm) in
                confirms.iter().filter_map(|(index, confirm)| Some((*index, confirm.as_ref().ok()?)))
            {
                let message = &batch.messages[index];
                batch.answer(index, self.judge(confirm, returned.contains(&*message.event.id), &message.topic));
            }
        }
        let Some(failure) = failure else {
            self.proven_size.fetch_max(largest, Ordering::Relaxed);
            self.idle.lock().expect("nothing panics under this lock").push(channel);
            return Ok(());
        };
        for &(index, _) in &confirms {
            let message = &batch.messages[index];
            let answer = match reply_code(failure) {
                Some(ACCESS_REFUSED) if message.alone => Outcome::TopicUnavailable(
                    Error::failed(format!("RabbitMQ refused access: {failure}")).with_remedy("grant the permission"),
                ),
                Some(ACCESS_REFUSED | PRECONDITION_FAILED) => Outcome::Suspect(
                    Error::failed(format!("RabbitMQ refused it: {failure}"))
                        .with_remedy("raise the limit or correct the event, and replay it"),
                ),
                _ => return Err(self.explain(failure)),
            };
            batch.answer(index, answer);
        }
        Ok(())
    }

    fn judge(&self, confirm: &Confirmation, returned: bool, routing_key: &str) -> Outcome {
        let unroutable = || format!("no queue is bound to `{}` for the routing key `{routing_key}`", self.exchange);
        match (confirm.is_ack(), returned) {
            (true, false) => Outcome::Acked,
            (true, true) if self.allow_unroutable => Outcome::Dropped(Error::failed(unroutable())),
            (true, true) => Outcome::TopicUnavailable(
                Error::failed(format!("{}", unroutable())).with_remedy("bind one, or set allow_unroutable"),
            ),
            (false, _) => Outcome::TopicUnavailable(
                Error::failed(format!("a queue bound for `{routing_key}` refuses messages"))
                    .with_remedy("see whether it is full or has no quorum"),
            ),
        }
    }

    async fn channel(&self) -> lapin::Result<Channel> {
        if let Some(channel) = self.idle.lock().expect("nothing panics under this lock").pop() {
            return Ok(channel);
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(channel)
    }

    /// Ends once the broker has stopped reading from this connection. It then gives no other sign.
    async fn blocked(&self) {
        while !self.connection.status().blocked() {
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn explain(&self, error: &lapin::Error) -> Error {
        match reply_code(error) {
            Some(NOT_FOUND) => Error::failed(format!("the RabbitMQ exchange `{}` does not exist", self.exchange))
                .with_remedy("declare it"),
            _ => lost(error),
        }
    }
}

#[async_trait]
impl Publisher for RabbitMq {
    fn limits(&self) -> Limits {
        // No chains: later messages overtake one that a full queue refuses.
        Limits { batch: 250, batches: 8, ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        tokio::select! {
            biased;
            // The connection stays: it cannot be closed while it is blocked, and a new one would be blocked too.
            () = self.blocked() => {
                let reason = "RabbitMQ blocks publishers because of a memory or disk alarm; clear the alarm";
                batch.answer_rest(&Outcome::Unavailable(Error::failed(reason)));
                Ok(())
            }
            published = within(PUBLISH_DEADLINE, self.publish_all(batch)) => published?,
        }
    }

    async fn check(&self) -> Result<()> {
        let round_trip = async {
            // The default exchange always exists, and may not be declared.
            if self.exchange.as_str().is_empty() {
                return self.control.basic_qos(0, BasicQosOptions::default()).await;
            }
            let passive = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
            self.control
                .exchange_declare(self.exchange.clone(), ExchangeKind::Topic, passive, FieldTable::default())
                .await
        };
        tokio::select! {
            biased;
            () = self.blocked(), if self.connection.status().connected() => Ok(()),
            answer = within(CONNECT_DEADLINE, round_trip) => answer?.map_err(|error| self.explain(&error)),
        }
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = T>) -> Result<T> {
    timeout(deadline, call).await.map_err(|_| lost(&"no answer in time"))
}

fn lost(cause: &dyn std::fmt::Display) -> Error {
    Error::failed(format!("the connection to RabbitMQ failed: {cause}")).with_remedy("check the broker")
}

fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}
