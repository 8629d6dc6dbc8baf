//! The three real brokers behind one interface.

mod kafka;
mod rabbitmq;
mod redis;

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
};

use tokio::time::timeout;

use super::{Event, Message, PATIENCE, Proxy, Stack, at_port, clean_up, eventually, eventually_within, unique};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Kafka,
    RabbitMq,
    Redis,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Kafka, Self::RabbitMq, Self::Redis];

    /// Its `kind` in a configuration file, and its service in a [`Stack`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::RabbitMq => "rabbitmq",
            Self::Redis => "redis",
        }
    }
}

/// A Kafka topic, a RabbitMQ routing key and its queue, or a Redis stream.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    /// The aggregate type that the default route sends here.
    pub aggregate_type: String,
}

impl Topic {
    /// A name of the default form that no other test has. It is on no broker until [`Broker::create`].
    pub fn unique() -> Self {
        let aggregate_type = unique("thing");
        Self { name: format!("outbox.{aggregate_type}"), aggregate_type }
    }

    /// The same aggregate type, under the name that some other route gives it.
    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// A small event for this topic.
    pub fn event(&self, aggregate_id: &str) -> Event {
        Event {
            event_type: "test.happened".to_owned(),
            aggregate_type: self.aggregate_type.clone(),
            aggregate_id: aggregate_id.to_owned(),
            payload: Some("{}".to_owned()),
            payload_bytes: None,
            headers: None,
        }
    }
}

/// One test's use of a broker. The topics that it created or read are deleted with it.
pub struct Broker {
    pub kind: Kind,
    pub stack: Stack,
    /// Reading a queue empties it, so its messages are kept here.
    topics: Mutex<HashMap<String, Vec<Message>>>,
}

impl Broker {
    /// The shared server.
    pub fn new(kind: Kind) -> Self {
        Self::on(kind, &Stack::shared())
    }

    pub fn on(kind: Kind, stack: &Stack) -> Self {
        Self { kind, stack: stack.clone(), topics: Mutex::default() }
    }

    /// A server of the test's own, with these lines added to its configuration. It keeps its data through a crash.
    pub async fn private(kind: Kind, settings: &[&str]) -> Self {
        let broker = Self::on(kind, &Stack::private());
        let durable: &[&str] = if kind == Kind::Redis { &["appendonly yes", "appendfsync always"] } else { &[] };
        broker.stack.configure(kind.name(), &[durable, settings].concat()).await;
        broker.start().await;
        broker
    }

    pub async fn stop(&self) {
        self.stack.stop(self.kind.name()).await;
    }

    pub async fn kill(&self) {
        self.stack.kill(self.kind.name()).await;
    }

    pub async fn start(&self) {
        self.stack.start(self.kind.name()).await;
    }

    /// What its client connects to: `host:port` for Kafka, else a URL.
    pub fn address(&self) -> String {
        self.stack.var(match self.kind {
            Kind::Kafka => "KAFKA_BROKERS",
            Kind::RabbitMq => "AMQP_URL",
            Kind::Redis => "REDIS_URL",
        })
    }

    /// The URL for `--to`.
    pub fn url(&self) -> String {
        if self.kind == Kind::Kafka { format!("kafka://{}", self.address()) } else { self.address() }
    }

    /// A `[destinations.NAME]` table. Lines appended to it add settings.
    pub fn destination(&self, name: &str) -> String {
        self.destination_at(name, &self.address())
    }

    /// The same, through a proxy from [`Self::proxy`].
    pub fn destination_via(&self, name: &str, proxy: &Proxy) -> String {
        self.destination_at(name, at_port(&self.url(), proxy.port()).trim_start_matches("kafka://"))
    }

    /// The same, with any address.
    pub fn destination_at(&self, name: &str, address: &str) -> String {
        let key = if self.kind == Kind::Kafka { "brokers" } else { "url" };
        format!("[destinations.{name}]\nkind = \"{}\"\n{key} = \"{address}\"\n", self.kind.name())
    }

    /// A proxy in front of the server. Kafka advertises one proxy port, so tests that share a server take turns.
    pub async fn proxy(&self) -> Proxy {
        if self.kind != Kind::Kafka {
            return Proxy::to(self.stack.port(self.kind.name()));
        }
        let (port, target) = (self.stack.port("kafka-proxy"), self.stack.port("kafka-proxied"));
        eventually_within(PATIENCE * 4, "Kafka's proxy port is free", async || Proxy::between(port, target).ok()).await
    }

    /// Creates a topic that no other test has.
    pub async fn topic(&self) -> Topic {
        let topic = Topic::unique();
        self.create(&topic).await;
        topic
    }

    /// Creates a topic of three partitions, or a durable queue bound to `amq.topic`. A stream needs no creating.
    pub async fn create(&self, topic: &Topic) {
        match self.kind {
            Kind::Kafka => self.create_kafka_topic(topic, 3, &[]).await,
            Kind::RabbitMq => self.create_queue(topic, "amq.topic", &[]).await,
            Kind::Redis => drop(self.remember(topic, Vec::new())),
        }
    }

    /// Everything that has arrived so far, in order of arrival (on Kafka, within each partition).
    pub async fn read(&self, topic: &Topic) -> Vec<Message> {
        let reading = async {
            match self.kind {
                Kind::Kafka => Self::read_kafka_at(&self.address(), topic).await,
                Kind::RabbitMq => self.remember(topic, self.drain_queue(topic).await),
                Kind::Redis => self.read_stream(topic).await,
            }
        };
        let messages = timeout(PATIENCE, reading).await.expect("the broker did not answer a read");
        self.topics.lock().unwrap().entry(topic.name.clone()).or_default();
        messages
    }

    /// Waits until at least `count` distinct events have arrived, and returns everything, repeats too.
    pub async fn wait_for(&self, topic: &Topic, count: usize) -> Vec<Message> {
        eventually(&format!("{count} events are in {} on {:?}", topic.name, self.kind), async || {
            let messages = self.read(topic).await;
            let distinct: HashSet<_> = messages.iter().map(Message::id).collect();
            (distinct.len() >= count).then_some(messages)
        })
        .await
    }

    fn remember(&self, topic: &Topic, drained: Vec<Message>) -> Vec<Message> {
        let mut topics = self.topics.lock().unwrap();
        let messages = topics.entry(topic.name.clone()).or_default();
        messages.extend(drained);
        messages.clone()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let names: Vec<String> =
            self.topics.get_mut().map(|topics| topics.keys().cloned().collect()).unwrap_or_default();
        if self.stack.is_private() || names.is_empty() {
            return;
        }
        clean_up(async {
            match self.kind {
                Kind::Kafka => self.delete_kafka_topics(&names).await,
                Kind::RabbitMq => self.delete_queues(&names).await,
                Kind::Redis => self.delete_streams(&names).await,
            }
        });
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).expect("a key or header is not UTF-8")
}
