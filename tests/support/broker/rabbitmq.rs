//! RabbitMQ's side of [`Broker`].

use futures_util::StreamExt;
use lapin::{
    Channel, Connection, ConnectionProperties,
    message::Delivery,
    options::{BasicConsumeOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable},
};

use super::{Broker, Message, Topic, text};

impl Broker {
    /// Does something on an AMQP channel of its own.
    pub async fn with_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> T) -> T {
        let (connection, channel) = self.open_channel().await;
        let result = work(&channel).await;
        close(connection).await;
        result
    }

    /// Declares a durable queue named as the topic, with arguments such as `x-queue-type`, and binds it by that name.
    pub async fn create_queue(&self, topic: &Topic, exchange: &str, arguments: &[(&str, AMQPValue)]) {
        let (name, mut table) = (topic.name.as_str(), FieldTable::default());
        for (argument, value) in arguments {
            table.insert((*argument).into(), value.clone());
        }
        let (connection, channel) = self.open_channel().await;
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), table).await.unwrap();
        channel.queue_bind(name.into(), exchange.into(), name.into(), <_>::default(), <_>::default()).await.unwrap();
        close(connection).await;
        self.remember(topic, Vec::new());
    }

    pub(super) async fn drain_queue(&self, topic: &Topic) -> Vec<Message> {
        let name = topic.name.as_str();
        let (connection, channel) = self.open_channel().await;
        let queue = channel.queue_declare(name.into(), QueueDeclareOptions::default().passive(), <_>::default()).await;
        let waiting = queue.expect("the queue was not created").message_count() as usize;
        let options = BasicConsumeOptions { no_ack: true, ..<_>::default() };
        let mut consumer = channel.basic_consume(name.into(), "tests".into(), options, <_>::default()).await.unwrap();
        let mut deliveries: Vec<_> = consumer.by_ref().take(waiting).collect().await;
        // More may have come meanwhile, and they have left the queue too.
        channel.basic_cancel("tests".into(), <_>::default()).await.unwrap();
        deliveries.extend(consumer.collect::<Vec<_>>().await);
        close(connection).await;
        deliveries.into_iter().map(|delivery| decode(delivery.unwrap())).collect()
    }

    pub(super) async fn delete_queues(&self, names: &[String]) {
        let (connection, channel) = self.open_channel().await;
        for name in names {
            channel.queue_delete(name.as_str().into(), <_>::default()).await.unwrap();
        }
        close(connection).await;
    }

    pub async fn open_channel(&self) -> (Connection, Channel) {
        let connection = Connection::connect(&self.address(), ConnectionProperties::default()).await;
        let connection = connection.expect("is RabbitMQ running?");
        let channel = connection.create_channel().await.unwrap();
        (connection, channel)
    }
}

async fn close(connection: Connection) {
    // The work is done, so a broker that hangs up first changes nothing.
    let _ = connection.close(200, "done".into()).await;
}

fn decode(delivery: Delivery) -> Message {
    let header = |value: &AMQPValue| match value {
        AMQPValue::LongString(value) => text(value.as_bytes()),
        other => format!("{other:?}"),
    };
    let headers = delivery.properties.headers().iter().flatten();
    Message {
        key: delivery.properties.message_id().as_ref().map(ToString::to_string),
        headers: headers.map(|(name, value)| (name.to_string(), header(value))).collect(),
        payload: Some(delivery.data),
        partition: None,
        properties: Some(delivery.properties),
    }
}
