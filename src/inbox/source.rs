//! Where a worker's messages come from.

use std::time::Duration;

use crate::{
    Result,
    broker::{Destination, Subscription},
};

/// A Kafka consumer group, a RabbitMQ queue or a Redis consumer group.
#[derive(Clone, Debug)]
pub struct Source {
    pub(super) destination: Destination,
    pub(super) topics: Vec<String>,
    pub(super) group: Option<String>,
    pub(super) ordered: bool,
    pub(super) takeover: Duration,
}

impl Source {
    /// Reads `topics` at a broker: Kafka topics, Redis streams, or RabbitMQ binding keys on the destination's
    /// exchange. The group or queue is created if it is missing; a new group starts at the oldest message.
    pub fn new(destination: Destination, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { destination, topics, group: None, ordered: true, takeover: Duration::from_secs(10) }
    }

    /// Like [`new`](Self::new), at a `kafka://`, `amqp://` or `redis://` URL. It may hold `${VAR}` references.
    ///
    /// # Errors
    /// When the URL is none of those.
    pub fn from_url(url: &str, topics: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Ok(Self::new(Destination::from_url(&url.into())?, topics))
    }

    /// The name of the consumer group or the queue. The default is the worker's name.
    #[must_use]
    pub fn group(mut self, name: &str) -> Self {
        self.group = Some(name.to_owned());
        self
    }

    /// Gives up order: workers compete for a queue's or a stream's messages, and a failed message holds no others.
    /// Two events of one aggregate still never run at once.
    #[must_use]
    pub fn unordered(mut self) -> Self {
        self.ordered = false;
        self
    }

    /// How long a worker may be silent, or without its database, before another takes over its messages. The default
    /// is 10 seconds, the least 2 and the most 5 minutes. For silence, Kafka waits at least 6 seconds, and RabbitMQ
    /// goes by the connection and its heartbeat.
    #[must_use]
    pub fn takeover_after(mut self, silence: Duration) -> Self {
        self.takeover = silence.clamp(Duration::from_secs(2), Duration::from_mins(5));
        self
    }

    /// What the worker of this name asks the broker for.
    pub(super) fn subscription(&self, worker: &str) -> Subscription {
        let group = self.group.as_deref().unwrap_or(worker).to_owned();
        Subscription { topics: self.topics.clone(), group, ordered: self.ordered, takeover: self.takeover }
    }
}
