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
    pub(in crate::broker) fn address(&self) -> crate::Result<String> {
        let url = self.url.reveal_url("the RabbitMQ URL", &["amqp", "amqps"])?;
        let port = url.port().unwrap_or(if url.scheme() == "amqps" { 5671 } else { 5672 });
        let path = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy();
        let (host, virtual_host) = (url.host_str().unwrap_or_default().to_lowercase(), path.trim_start_matches('/'));
        Ok(format!("the exchange `{}` of RabbitMQ at {host}:{port}/{virtual_host}", self.exchange))
    }

    pub(in crate::broker) fn from_url(url: Secret) -> Self {
        Self { url, exchange: default_exchange(), allow_unroutable: false, tls: Tls::default() }
    }
}

fn default_exchange() -> String {
    "amq.topic".to_owned()
}
