//! What a configuration says about a Kafka destination.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};

use crate::{
    Error, Result,
    secret::{Secret, expanded},
};

/// A Kafka cluster.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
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

impl Kafka {
    pub(in crate::broker) fn address(&self) -> String {
        let mut brokers: Vec<_> = self.brokers.split(',').map(|broker| broker.trim().to_lowercase()).collect();
        brokers.sort_unstable();
        format!("Kafka at {}", brokers.join(","))
    }

    pub(in crate::broker) fn from_url(url: &str) -> Result<Self> {
        let fix = "write kafka://HOST:PORT[,HOST:PORT], and put logins in a configuration file";
        let brokers =
            broker_list(url).ok_or_else(|| Error::config("the destination URL is not valid").with_remedy(fix))?;
        Ok(Self { brokers, properties: BTreeMap::new(), oauth_token: None })
    }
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
