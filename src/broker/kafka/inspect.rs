//! Asking a cluster about its topics, in ways that create none.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::{
    admin::{AdminClient, AdminOptions, OwnedResourceSpecifier, ResourceSpecifier},
    client::DefaultClientContext,
    metadata::{MetadataPartition, MetadataTopic},
};

use super::{connect::creation_error, properties::client_config, settings::Kafka, topics::Topics};
use crate::{Result, broker::CONNECT_DEADLINE};

pub(crate) struct Cluster {
    /// Those of the wanted topics that exist, as far as this login may know.
    pub topics: BTreeMap<String, Topic>,
    /// Whether it is known that a first publish creates a topic.
    pub creates_topics: bool,
    pub brokers: usize,
    /// The default for topics. `None` when this login may not describe it.
    pub min_in_sync: Option<usize>,
}

/// Each figure is that of the worst partition.
pub(crate) struct Topic {
    pub has_leaders: bool,
    pub replicas: usize,
    pub in_sync: usize,
    /// `None` when this login may not describe it.
    pub min_in_sync: Option<usize>,
}

pub(crate) async fn inspect(kafka: &Kafka, wanted: &BTreeSet<String>) -> Result<Cluster> {
    let client = client_config(kafka, &[])?;
    let may_create = client.get("allow.auto.create.topics") != Some("false");
    // Asking for a topic by name could create it.
    let metadata = Topics::new(kafka, CONNECT_DEADLINE).all().await?;
    let found = metadata.topics().iter().filter(|topic| wanted.contains(topic.name()));
    let mut topics: BTreeMap<_, _> = found.map(|topic| (topic.name().to_owned(), Topic::of(topic))).collect();

    let admin: AdminClient<DefaultClientContext> = client.create().map_err(creation_error)?;
    let mut resources: Vec<_> = topics.keys().map(|name| ResourceSpecifier::Topic(name)).collect();
    resources.extend(metadata.brokers().first().map(|broker| ResourceSpecifier::Broker(broker.id())));
    let options = AdminOptions::new().request_timeout(Some(CONNECT_DEADLINE));
    let described = admin.describe_configs(&resources, &options).await.unwrap_or_default();
    // Dropping the client waits for its threads.
    tokio::task::spawn_blocking(move || drop(admin));

    let (mut creates_topics, mut min_in_sync) = (false, None);
    for resource in described.into_iter().flatten() {
        let value = |name| resource.get(name).and_then(|entry| entry.value.as_deref());
        let minimum = value("min.insync.replicas").and_then(|text| text.parse().ok());
        match &resource.specifier {
            OwnedResourceSpecifier::Topic(name) => {
                topics.entry(name.clone()).and_modify(|topic| topic.min_in_sync = minimum);
            }
            _ => {
                creates_topics = may_create && value("auto.create.topics.enable") == Some("true");
                min_in_sync = minimum;
            }
        }
    }
    Ok(Cluster { topics, creates_topics, brokers: metadata.brokers().len(), min_in_sync })
}

impl Topic {
    fn of(topic: &MetadataTopic) -> Self {
        let fewest = |count: fn(&MetadataPartition) -> usize| topic.partitions().iter().map(count).min().unwrap_or(0);
        Self {
            has_leaders: topic.partitions().iter().all(|partition| partition.leader() >= 0),
            replicas: fewest(|partition| partition.replicas().len()),
            in_sync: fewest(|partition| partition.isr().len()),
            min_in_sync: None,
        }
    }
}
