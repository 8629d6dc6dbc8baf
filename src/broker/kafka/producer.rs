//! A librdkafka producer, with settings that keep the promises and calls that never block the caller.

use std::{sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig,
    error::RDKafkaErrorCode as Code,
    producer::{BaseProducer, BaseRecord, Producer as _},
};
use tokio::task::{JoinHandle, spawn_blocking};

use super::{
    client::Client,
    connect::{Login, client_config, creation_error, token},
    reports::{Receipt, Reports, Stalls},
    settings::Kafka,
};
use crate::{Error, Result, broker::CONNECT_DEADLINE};

/// What a destination's properties may change.
const DEFAULTS: &[(&str, &str)] = &[
    // The relay hands over whole batches, and each wait would be paid once per event of an aggregate.
    ("linger.ms", "0"),
    // Above the outbox's own limits, so that it is the topic that decides.
    ("message.max.bytes", "20000000"),
    ("topic.metadata.propagation.max.ms", "1000"),
    ("reconnect.backoff.max.ms", "1000"),
];

/// What they may not, each with its other name if it has one. An empty value means that it must stay unset.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], "an event could be lost after it was acknowledged"),
    ("request.required.acks", &["all", "-1"], "an event could be lost after it was acknowledged"),
    ("enable.idempotence", &["true"], "the client's own retries would duplicate events"),
    ("delivery.report.only.error", &["false"], "no event would ever be acknowledged"),
    ("message.timeout.ms", &["6000"], "a silent broker must be given up within the lease"),
    ("delivery.timeout.ms", &["6000"], "a silent broker must be given up within the lease"),
    ("transactional.id", &[], "a delivery report would no longer mean that consumers can read the event"),
    ("partitioner", &[], "the partition comes from the aggregate ID, which is what keeps order"),
];

/// On top of the rest, for a producer that puts each record in a batch of its own.
pub(super) const SOLO: &[(&str, &str)] = &[("batch.num.messages", "1")];

pub(super) struct Producer {
    client: Arc<Client>,
    serving: JoinHandle<()>,
}

pub(crate) fn validate(settings: &Kafka) -> Result<()> {
    let mut config = producer_config(settings)?;
    token(settings)?;
    config.remove("bootstrap.servers");
    config.create::<BaseProducer>().map(drop).map_err(creation_error)
}

fn producer_config(settings: &Kafka) -> Result<ClientConfig> {
    let mut config = client_config(settings, DEFAULTS)?;
    for (name, allowed, harm) in FIXED {
        if config.get(name).is_some_and(|value| !allowed.contains(&value)) {
            return Err(Error::config(format!("the Kafka property `{name}` is refused, because {harm}"))
                .with_remedy("remove it"));
        }
        if let Some(value) = allowed.first() {
            config.set(*name, *value);
        }
    }
    Ok(config)
}

impl Producer {
    pub fn new(settings: &Kafka, overrides: &[(&str, &str)], stalls: &Arc<Stalls>) -> Result<Self> {
        let reports = Reports::new(stalls.clone(), Login::new(settings)?);
        let mut config = producer_config(settings)?;
        for (name, value) in overrides {
            config.set(*name, *value);
        }
        let client = Client::new(config.create_with_context(reports).map_err(creation_error)?);
        Ok(Self { serving: tokio::spawn(client.clone().serve()), client })
    }

    /// Queues a record. Its receipt is answered now if that fails, and otherwise by its delivery report.
    pub fn send(&self, record: BaseRecord<'_, str, [u8], Box<Receipt>>) {
        if let Err((error, record)) = self.client.send(record) {
            self.client.context().failed(&record.delivery_opaque, &error);
        }
    }

    /// A fatal error is for good: only a new producer helps.
    pub fn fatal_error(&self) -> Result<()> {
        match self.client.client().fatal_error() {
            Some((_, cause)) => Err(Error::failed(format!("the Kafka producer failed and is made anew: {cause}"))),
            None => Ok(()),
        }
    }

    /// Fails when only a new producer can help.
    pub fn check_client(&self) -> Result<()> {
        self.fatal_error()?;
        self.client.context().login.check()
    }

    pub async fn check(&self) -> Result<()> {
        self.check_client()?;
        // No topic can have this name, so asking for it is a round trip that creates nothing and lists nothing.
        self.describe("..").await.map(drop)
    }

    /// The topic's number of partitions, or why it has none.
    pub async fn partition_count(&self, topic: &str) -> Result<Result<usize, Code>> {
        // A broker that creates topics on demand denies knowing one until it has.
        for _ in 0..10 {
            match self.describe(topic).await? {
                Err(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable) => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                known => return Ok(known),
            }
        }
        Ok(Err(Code::UnknownTopicOrPartition))
    }

    async fn describe(&self, topic: &str) -> Result<Result<usize, Code>> {
        let (client, topic) = (self.client.clone(), topic.to_owned());
        let described = spawn_blocking(move || {
            let metadata = client.client().fetch_metadata(Some(&topic), CONNECT_DEADLINE).ok()?;
            let topic = metadata.topics().first()?;
            Some(match (topic.error(), topic.partitions().len()) {
                (Some(error), _) => Err(error.into()),
                (None, 0) => Err(Code::LeaderNotAvailable),
                (None, count) => Ok(count),
            })
        });
        described.await.ok().flatten().ok_or_else(|| self.client.context().login.unreachable())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.serving.abort();
    }
}
