//! A durable classic queue, bound to `amq.topic` by its own name.

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures_util::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection,
    options::{BasicConsumeOptions, BasicPublishOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use outboxd::{
    Event,
    wire::{Envelope, Transport},
};
use tokio::sync::mpsc::UnboundedSender;

use super::Client;
use crate::{support::Broker, workload::Arrival};

const EXCHANGE: &str = "amq.topic";
const PERSISTENT: u8 = 2;

pub struct RabbitMq {
    queue: ShortString,
    _connection: Connection,
    channel: Channel,
}

impl RabbitMq {
    pub async fn connect(server: &Broker, queue: &str) -> Result<Self> {
        let (connection, channel) = server.open_channel().await;
        channel.confirm_select(<_>::default()).await?;
        Ok(Self { queue: queue.into(), _connection: connection, channel })
    }

    async fn publish_one(&self, event: &Event) -> Result<()> {
        let mut headers = FieldTable::default();
        Envelope::default().headers(event, Transport::Amqp, |name, value| {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        });
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_message_id(event.id.as_str().into())
            .with_type(event.event_type.as_str().into())
            .with_content_type(event.content_type.as_str().into())
            .with_timestamp(event.created_at.unwrap_or_default().as_second() as u64)
            .with_headers(headers);
        let options = BasicPublishOptions { mandatory: true, ..<_>::default() };
        let payload = event.payload.as_deref().unwrap_or_default();
        let confirm = self.channel.basic_publish(EXCHANGE.into(), self.queue.clone(), options, payload, properties);
        ensure!(matches!(confirm.await?.await?, Confirmation::Ack(None)), "RabbitMQ did not take a message");
        Ok(())
    }
}

#[async_trait]
impl Client for RabbitMq {
    async fn count(&self) -> Result<u64> {
        let passive = QueueDeclareOptions::default().passive();
        Ok(self.channel.queue_declare(self.queue.clone(), passive, <_>::default()).await?.message_count().into())
    }

    async fn publish(&self, events: &[Event]) -> Result<()> {
        try_join_all(events.iter().map(|event| self.publish_one(event))).await?;
        Ok(())
    }

    async fn consume(&self, arrivals: UnboundedSender<Arrival>) -> Result<()> {
        let options = BasicConsumeOptions { no_ack: true, ..<_>::default() };
        let mut consumer = self.channel.basic_consume(self.queue.clone(), "".into(), options, <_>::default()).await?;
        while let Some(delivery) = consumer.next().await.transpose()? {
            let headers = delivery.properties.headers().as_ref().map_or(0, |table| table.inner().len());
            arrivals.send(Arrival::now(&delivery.data, headers)?)?;
        }
        bail!("RabbitMQ cancelled the consumer")
    }
}
