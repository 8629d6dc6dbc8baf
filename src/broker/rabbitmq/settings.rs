//! What a configuration says about a RabbitMQ destination.

use serde::Deserialize;

use crate::{
    broker::Tls,
    secret::{Secret, expanded},
};

/// A RabbitMQ exchange.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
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

impl RabbitMq {
    pub(in crate::broker) fn from_url(url: Secret) -> Self {
        Self { url, exchange: default_exchange(), allow_unroutable: false, tls: Tls::default() }
    }
}

fn default_exchange() -> String {
    "amq.topic".to_owned()
}
