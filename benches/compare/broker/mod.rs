//! What the benchmark needs of a broker: a new topic, its length, its messages, and a plain publisher.

mod kafka;
mod rabbitmq;
mod redis;

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use clap::{ValueEnum, builder::PossibleValue};
use outboxd::Event;
use tokio::{
    sync::mpsc::{self, UnboundedReceiver, UnboundedSender},
    task::JoinSet,
    time::{timeout, timeout_at},
};

use crate::{
    support::{self, Kind, PATIENCE, unique},
    workload::Arrival,
};

impl ValueEnum for Kind {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}

impl Kind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Kafka => "Kafka",
            Self::RabbitMq => "RabbitMQ",
            Self::Redis => "Redis",
        }
    }

    pub async fn new_topic(self) -> Result<Topic> {
        self.create_topic(&unique("bench"), &[]).await
    }

    /// A topic that is deleted when it is dropped. Only Kafka has `settings`.
    pub async fn create_topic(self, name: &str, settings: &[(&str, &str)]) -> Result<Topic> {
        let (topic, named) = (self.open_topic(name).await?, support::Topic::unique().renamed(name));
        match self {
            Self::Kafka => topic.server.create_kafka_topic(&named, kafka::PARTITIONS, settings).await,
            _ => topic.server.create(&named).await,
        }
        Ok(topic)
    }

    /// A topic that another process has created, and will delete.
    pub async fn open_topic(self, name: &str) -> Result<Topic> {
        let server = support::Broker::new(self);
        let client: Arc<dyn Client> = match self {
            Self::Kafka => Arc::new(kafka::Kafka::connect(server.kafka_client(), name)?),
            Self::RabbitMq => Arc::new(rabbitmq::RabbitMq::connect(&server, name).await?),
            Self::Redis => Arc::new(redis::Redis::connect(&server.address(), name).await?),
        };
        Ok(Topic { broker: self, name: name.into(), client, server })
    }
}

/// A connection, for one topic.
#[async_trait]
pub trait Client: Send + Sync {
    /// How many messages it holds, in one cheap request.
    async fn count(&self) -> Result<u64>;
    /// Sends the events as `outboxd` would, all at once, and waits for their acknowledgements.
    async fn publish(&self, events: &[Event]) -> Result<()>;
    /// Passes on every message from the first, and returns only on an error.
    async fn consume(&self, arrivals: UnboundedSender<Arrival>) -> Result<()>;
}

pub struct Topic {
    pub broker: Kind,
    pub name: String,
    pub client: Arc<dyn Client>,
    pub server: support::Broker,
}

impl Topic {
    pub fn consumer(&self) -> Consumer {
        let (sender, arrivals) = mpsc::unbounded_channel();
        let (client, mut task) = (self.client.clone(), JoinSet::new());
        task.spawn(async move { client.consume(sender).await });
        Consumer { arrivals, task }
    }

    /// Every message that it holds now.
    pub async fn read(&self) -> Result<Vec<Arrival>> {
        let count = self.client.count().await?;
        self.consumer().take(count).await
    }
}

/// Notes each message as it arrives, until this is dropped.
pub struct Consumer {
    arrivals: UnboundedReceiver<Arrival>,
    task: JoinSet<Result<()>>,
}

impl Consumer {
    /// The next message, unless none comes by `deadline`.
    pub async fn next_by(&mut self, deadline: Instant) -> Result<Option<Arrival>> {
        timeout_at(deadline.into(), self.take(1)).await.map_or(Ok(None), |taken| Ok(taken?.pop()))
    }

    /// Waits for the next `count` messages.
    pub async fn take(&mut self, count: u64) -> Result<Vec<Arrival>> {
        let mut taken = Vec::new();
        while let missing @ 1.. = count as usize - taken.len() {
            let received = timeout(PATIENCE, self.arrivals.recv_many(&mut taken, missing)).await;
            if received.with_context(|| format!("{missing} of {count} messages never arrived"))? == 0 {
                self.task.join_next().await.context("the consumer has ended")???;
            }
        }
        Ok(taken)
    }
}
