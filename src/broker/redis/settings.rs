//! What a configuration says about a Redis destination.

use std::{num::NonZeroU64, time::Duration};

use serde::{Deserialize, Deserializer, de};

use crate::{
    broker::Tls,
    secret::{Secret, expanded},
};

/// A Redis server, a primary that Sentinels watch, or a cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Redis {
    /// A `redis[s]://` or `valkey[s]://` URL. With `sentinels`, its host is the name that they know the primary by.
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
    /// How long events are held after a replica has left, in case it has been made the primary.
    #[serde(default = "a_minute", deserialize_with = "duration")]
    pub lost_replica_hold: Duration,
    /// Whether an acknowledgement waits for the append-only file to be synced, where the server can tell.
    #[serde(default = "yes")]
    pub wait_for_fsync: bool,
    /// Trims each stream to about this many entries, read or not.
    pub max_len: Option<NonZeroU64>,
    /// Certificates for a `rediss://` URL.
    #[serde(default)]
    pub tls: Tls,
}

impl Redis {
    pub(in crate::broker) fn address(&self) -> crate::Result<String> {
        let server = |url: &Secret| {
            let url = url.reveal_url("the Redis URL", &["redis", "rediss", "valkey", "valkeys"])?;
            let in_query = url.query_pairs().find(|(name, _)| name == "db").map(|(_, number)| number.into_owned());
            let database: u32 = in_query.as_deref().unwrap_or(url.path().trim_matches('/')).parse().unwrap_or(0);
            Ok(format!(
                "{}:{}/{database}",
                url.host_str().unwrap_or_default().to_lowercase(),
                url.port().unwrap_or(6379)
            ))
        };
        let mut sentinels = self.sentinels.iter().map(server).collect::<crate::Result<Vec<_>>>()?;
        sentinels.sort_unstable();
        let through = if sentinels.is_empty() { String::new() } else { format!(" through {}", sentinels.join(",")) };
        Ok(format!("Redis at {}{through}", server(&self.url)?))
    }

    pub(in crate::broker) fn from_url(url: Secret) -> Self {
        Self {
            url,
            sentinels: Vec::new(),
            cluster_nodes: Vec::new(),
            wait_for_replicas: true,
            min_replicas: 0,
            lost_replica_hold: a_minute(),
            wait_for_fsync: true,
            max_len: None,
            tls: Tls::default(),
        }
    }
}

fn each_expanded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Vec::<Secret>::deserialize(deserializer)?.iter().map(|item| item.reveal().map_err(de::Error::custom)).collect()
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text: String = expanded(deserializer)?;
    humantime::parse_duration(&text).map_err(|_| de::Error::custom(r#"expected a duration with a unit, such as "60s""#))
}

fn a_minute() -> Duration {
    Duration::from_mins(1)
}

fn yes() -> bool {
    true
}
