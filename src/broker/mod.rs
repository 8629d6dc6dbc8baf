//! The brokers. Each has one folder, and this file alone chooses between them.
#![cfg_attr(
    not(all(feature = "cli", feature = "kafka", feature = "rabbitmq", feature = "redis")),
    allow(dead_code, unused_imports, unused_variables, reason = "what only a missing feature would use")
)]

mod batch;
mod consumer;
pub(crate) mod handler;
mod late;
mod parameters;
mod publisher;
mod reconnect;
mod socket;
mod tls;

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
#[cfg(feature = "rabbitmq")]
pub(crate) mod rabbitmq;
#[cfg(feature = "redis")]
pub(crate) mod redis;

// A build without a broker still reads its settings, so that it can say which feature it lacks.
#[cfg(not(feature = "kafka"))]
mod kafka {
    pub mod settings;
}
#[cfg(not(feature = "rabbitmq"))]
mod rabbitmq {
    pub mod settings;
}
#[cfg(not(feature = "redis"))]
mod redis {
    pub mod settings;
}

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::Deserialize;

pub(crate) use self::{
    batch::{Batch, Message, Ticket},
    consumer::{Consumer, Headers, Receipt, Received, Show, Standing, Subscription, text},
    publisher::{Limits, PUBLISH_DEADLINE, Publisher},
    reconnect::Reconnect,
};
pub use self::{kafka::settings::Kafka, rabbitmq::settings::RabbitMq, redis::settings::Redis, tls::Tls};
pub(crate) use crate::outcome::Outcome;
use crate::{Error, Result, finding::Finding, secret::Secret};

/// How long a connect, or a check of a connection, may stay silent.
pub(crate) const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// A broker that events go to.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Destination {
    /// Apache Kafka.
    Kafka(Kafka),
    /// RabbitMQ, over AMQP 0-9-1.
    RabbitMq(RabbitMq),
    /// Redis Streams.
    Redis(Redis),
}

impl Destination {
    /// A destination with default settings, from a `kafka://`, `amqp://` or `redis://` URL.
    ///
    /// # Errors
    /// When the URL is none of those.
    pub fn from_url(url: &Secret) -> Result<Self> {
        let text = url.reveal()?;
        // A list of brokers is not a URL that a parser accepts.
        if text.trim().starts_with("kafka://") {
            return Kafka::from_url(&text).map(Self::Kafka);
        }
        let parsed =
            url.reveal_url("the destination URL", &["kafka", "amqp", "amqps", "redis", "rediss", "valkey", "valkeys"])?;
        Ok(if parsed.scheme().starts_with("amqp") {
            Self::RabbitMq(RabbitMq::from_url(url.clone()))
        } else {
            Self::Redis(Redis::from_url(url.clone()))
        })
    }

    /// Where its events end up, in a form that holds no login and is the same however the settings are spelled.
    pub(crate) fn address(&self) -> Result<String> {
        match self {
            Self::Kafka(settings) => Ok(settings.address()),
            Self::RabbitMq(settings) => settings.address(),
            Self::Redis(settings) => settings.address(),
        }
    }

    /// The `kind` that names this destination's broker in a configuration file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Kafka(_) => "kafka",
            Self::RabbitMq(_) => "rabbitmq",
            Self::Redis(_) => "redis",
        }
    }
}

/// Finds what is wrong with a destination's settings, without connecting.
pub(crate) fn validate(destination: &Destination) -> Result<()> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => kafka::validate(settings),
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(settings) => rabbitmq::validate(settings),
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => redis::validate(settings),
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

/// Connects, within a deadline.
pub(crate) async fn connect(destination: &Destination) -> Result<Arc<dyn Publisher>> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => Ok(Arc::new(kafka::publish::KafkaPublisher::connect(settings).await?)),
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(settings) => Ok(Arc::new(rabbitmq::publish::RabbitMqPublisher::connect(settings).await?)),
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => Ok(Arc::new(redis::publish::RedisPublisher::connect(settings).await?)),
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

/// Connects as a worker, and creates the group or queue if it is missing.
pub(crate) async fn subscribe(destination: &Destination, subscription: &Subscription) -> Result<Box<dyn Consumer>> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => Ok(Box::new(kafka::consume::Group::open(settings, subscription).await?)),
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(settings) => {
            Ok(Box::new(rabbitmq::consume::QueueConsumer::open(settings, subscription).await?))
        }
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => Ok(Box::new(redis::consume::Group::open(settings, subscription).await?)),
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

/// Shows the messages of a topic, and takes none away from its consumers.
#[cfg(feature = "cli")]
pub(crate) async fn tail(destination: &Destination, topic: &str, from_start: bool, show: impl Show) -> Result<()> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => kafka::tail::tail(settings, topic, from_start, show).await,
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(_) => Err(rabbitmq::tail::refusal()),
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => redis::tail::tail(settings, topic, from_start, show).await,
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

/// Connects as a relay would, then asks the broker about `topics`.
pub(crate) async fn check(destination: &Destination, topics: &BTreeSet<String>) -> Result<Vec<Finding>> {
    connect(destination).await?;
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => kafka::check::check(settings, topics).await,
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(settings) => rabbitmq::check::check(settings).await,
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => redis::check::check(settings, topics).await,
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

/// Asks the broker for the settings that let it forget what it has acknowledged.
async fn durability(destination: &Destination) -> Result<Vec<Finding>> {
    match destination {
        #[cfg(feature = "kafka")]
        Destination::Kafka(settings) => kafka::check::durability(settings).await,
        // That depends on the queues, which AMQP does not show to a publisher.
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(_) => Ok(Vec::new()),
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => redis::check::durability(settings).await,
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

fn not_built(destination: &Destination) -> Error {
    Error::config(format!("this build of outboxd lacks the `{}` feature", destination.kind()))
}
