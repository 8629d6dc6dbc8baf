//! The settings of each kind of destination.

use std::{collections::BTreeMap, num::NonZeroU64, path::PathBuf};

use serde::{Deserialize, Deserializer, de};

use super::{Secret, secret::expanded, yes};
use crate::{Error, Result};

/// A broker that events go to.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    /// Apache Kafka.
    Kafka(Kafka),
    /// RabbitMQ, over AMQP 0-9-1.
    RabbitMq(RabbitMq),
    /// Redis Streams.
    Redis(Redis),
}

/// A Kafka cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// `host:port` pairs, separated by commas.
    #[serde(deserialize_with = "brokers")]
    pub brokers: String,
    /// librdkafka properties. Those that would weaken a promise are refused.
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
    /// The bearer token for SASL OAUTHBEARER. It is read again every few seconds.
    pub oauth_token: Option<Secret>,
}

/// A RabbitMQ exchange.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RabbitMq {
    /// An `amqp://` or `amqps://` URL.
    pub url: Secret,
    /// The exchange to publish to. It must exist.
    #[serde(default = "default_exchange", deserialize_with = "expanded")]
    pub exchange: String,
    /// Lets a message that no queue is bound for go, in place of holding it until one is.
    #[serde(default)]
    pub allow_unroutable: bool,
    /// Certificates for an `amqps://` URL.
    #[serde(default)]
    pub tls: Tls,
}

/// A Redis server, a primary that Sentinels watch, or a cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redis {
    /// A `redis://` or `rediss://` URL. With `sentinels`, its host is the name that they know the primary by.
    pub url: Secret,
    /// The URLs of the Sentinels that watch the primary.
    #[serde(default)]
    pub sentinels: Vec<Secret>,
    /// More nodes of the cluster that `url` belongs to, as `host:port`, for when that one is down.
    #[serde(default, deserialize_with = "each_expanded")]
    pub cluster_nodes: Vec<String>,
    /// Whether an acknowledgement waits for the replicas that the primary has.
    #[serde(default = "yes")]
    pub wait_for_replicas: bool,
    /// Events are held while the primary has fewer replicas than this.
    #[serde(default)]
    pub min_replicas: u8,
    /// Whether an acknowledgement waits for the append-only file to be synced, where the server can tell.
    #[serde(default = "yes")]
    pub wait_for_fsync: bool,
    /// Trims each stream to about this many entries, read or not.
    pub max_len: Option<NonZeroU64>,
    /// Certificates for a `rediss://` URL.
    #[serde(default)]
    pub tls: Tls,
}

/// PEM files for a TLS connection, read again at each reconnect.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The authority that signed the server's certificate, where the system's own do not include it.
    #[serde(default, deserialize_with = "path")]
    pub ca_file: Option<PathBuf>,
    /// The client's certificate.
    #[serde(default, deserialize_with = "path")]
    pub cert_file: Option<PathBuf>,
    /// The client's private key.
    #[serde(default, deserialize_with = "path")]
    pub key_file: Option<PathBuf>,
}

fn default_exchange() -> String {
    "amq.topic".to_owned()
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    expanded(deserializer).map(Some)
}

fn each_expanded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Vec::<Secret>::deserialize(deserializer)?.iter().map(|item| item.reveal().map_err(de::Error::custom)).collect()
}

fn brokers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text: String = expanded(deserializer)?;
    broker_list(&text).ok_or_else(|| de::Error::custom("expected HOST:PORT[,HOST:PORT]; a login goes in `properties`"))
}

/// The list without any `kafka://`. Messages show it, so it may hold no login.
fn broker_list(text: &str) -> Option<String> {
    let list = text.trim().replace("kafka://", "");
    let list = list.trim_end_matches('/');
    // librdkafka itself reads `SASL_SSL://host:9092`.
    let is_address = |entry: &str| !entry.replacen("://", "", 1).contains(['@', '/', '?']);
    (!list.is_empty() && list.split(',').all(is_address)).then(|| list.to_owned())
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
            let fix = "write kafka://HOST:PORT[,HOST:PORT], and put logins in a configuration file";
            let brokers =
                broker_list(&text).ok_or_else(|| Error::config("the destination URL is not valid").with_remedy(fix))?;
            return Ok(Self::Kafka(Kafka { brokers, properties: BTreeMap::new(), oauth_token: None }));
        }
        let parsed = url.reveal_url("the destination URL", &["kafka", "amqp", "amqps", "redis", "rediss"])?;
        let (url, tls) = (url.clone(), Tls::default());
        Ok(if parsed.scheme().starts_with("amqp") {
            Self::RabbitMq(RabbitMq { url, exchange: default_exchange(), allow_unroutable: false, tls })
        } else {
            Self::Redis(Redis {
                url,
                tls,
                sentinels: Vec::new(),
                cluster_nodes: Vec::new(),
                wait_for_replicas: true,
                min_replicas: 0,
                wait_for_fsync: true,
                max_len: None,
            })
        })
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
