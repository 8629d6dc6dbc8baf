//! What a relay says about itself, for `status`, `doctor` and the health endpoints.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

/// One relay's view. It is stored with each heartbeat, so every field has a default for other releases' sake.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    /// The host name and process ID.
    pub name: String,
    /// The release of `outboxd`.
    pub version: String,
    /// A fingerprint of its routes, to tell replicas that disagree.
    pub routes: String,
    /// How long it is set to keep finished events, rounded up. `None` when it goes by what the outbox remembers.
    pub retention_seconds: Option<u64>,
    /// The events that it has read and not yet recorded.
    pub in_flight: usize,
    /// Its destinations, by name.
    pub destinations: BTreeMap<String, DestinationReport>,
}

impl Report {
    /// How long it is set to keep finished events.
    pub fn retention(&self) -> Option<Duration> {
        self.retention_seconds.map(Duration::from_secs)
    }
}

/// How one destination looks from one relay.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DestinationReport {
    /// `kafka`, `rabbitmq`, `redis` or `handler`.
    pub kind: String,
    /// Why nothing can go there now. `None` when it is up.
    pub down: Option<String>,
    /// Topics that nothing can go to now, each with the reason. Only the first few are listed.
    pub unavailable_topics: BTreeMap<String, String>,
    /// Those same reasons, each with its cause and its remedy apart.
    pub errors: Vec<crate::Error>,
}
