//! The brokers, behind one small trait. Each encodes, sends and classifies; none retries or counts.

mod batch;
pub(crate) mod handler;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
#[cfg(feature = "rabbitmq")]
pub(crate) mod rabbitmq;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(any(feature = "rabbitmq", feature = "redis"))]
mod tls;

use std::{sync::Arc, time::Duration};

pub(crate) use crate::outcome::Outcome;
use async_trait::async_trait;
pub(crate) use batch::{Batch, Message, Ticket};

use crate::{Error, Result, config::Destination};

/// How long a connect, or a check of a connection, may stay silent.
#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "redis"))]
pub(crate) const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// How long a publish may stay silent.
pub(crate) const PUBLISH_DEADLINE: Duration = Duration::from_secs(7);

/// A connection to a destination.
#[async_trait]
pub(crate) trait Publisher: Send + Sync {
    fn limits(&self) -> Limits;

    /// Sends the messages and answers for each, as early as it can.
    ///
    /// An error says that the connection is of no more use, and stands for every answer not given.
    async fn publish(&self, batch: &Arc<Batch>) -> Result<()>;

    /// Checks, within a deadline and without publishing, that the connection is still of use.
    async fn check(&self) -> Result<()>;
}

/// How a publisher wants to be fed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Messages in one batch.
    pub batch: usize,
    /// Batches under way at once.
    pub batches: usize,
    /// Whether a batch may hold several messages of one aggregate and topic. That is safe only where a failure
    /// provably takes the later ones with it.
    pub chains: bool,
    /// After this long, a batch and its connection are given up.
    pub deadline: Duration,
    /// How long an acknowledgement may take even when the broker is idle. It is no sign of overload.
    pub delay: Duration,
}

impl Limits {
    pub const ONE_AT_A_TIME: Self = Self {
        batch: 1,
        batches: 1,
        chains: false,
        deadline: PUBLISH_DEADLINE.saturating_add(Duration::from_secs(1)),
        delay: Duration::ZERO,
    };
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
        Destination::Kafka(settings) => Ok(Arc::new(kafka::Kafka::connect(settings).await?)),
        #[cfg(feature = "rabbitmq")]
        Destination::RabbitMq(settings) => Ok(Arc::new(rabbitmq::RabbitMq::connect(settings).await?)),
        #[cfg(feature = "redis")]
        Destination::Redis(settings) => Ok(Arc::new(redis::Redis::connect(settings).await?)),
        #[allow(unreachable_patterns, reason = "reachable in builds without every broker")]
        other => Err(not_built(other)),
    }
}

fn not_built(destination: &Destination) -> Error {
    Error::config(format!("this build of outboxd lacks the `{}` feature", destination.kind()))
}
