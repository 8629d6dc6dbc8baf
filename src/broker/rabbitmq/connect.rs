//! Connecting to RabbitMQ, shared by everything that talks to it.

use lapin::{
    Connection, ConnectionProperties,
    tcp::{OwnedIdentity, OwnedTLSConfig},
    uri::AMQPUri,
};
use tokio::time::timeout;

use crate::{
    Error, Result,
    broker::{CONNECT_DEADLINE, tls::Pem},
    config,
    secret::address,
};

/// The destination's URI, its address for messages, and its certificates. Secrets are read anew on each call.
pub(crate) fn settings(rabbitmq: &config::RabbitMq) -> Result<(AMQPUri, String, OwnedTLSConfig)> {
    let url = rabbitmq.url.reveal_url("the RabbitMQ URL", &["amqp", "amqps"])?;
    let mut uri: AMQPUri = url
        .as_str()
        .parse()
        .map_err(|_| Error::config("the RabbitMQ URL is not valid: check its virtual host and its parameters"))?;
    // By the letter a trailing slash names the empty virtual host, which nobody means.
    if uri.vhost.is_empty() {
        uri.vhost = "/".to_owned();
    }
    // Without these a silent peer would keep the client's thread and socket for minutes.
    uri.query.heartbeat.get_or_insert(10);
    uri.query.connection_timeout.get_or_insert(CONNECT_DEADLINE.as_secs() * 1000);

    let pem = Pem::read(&rabbitmq.tls, url.scheme() == "amqps")?;
    let identity = pem.client.map(|(cert, key)| OwnedIdentity::PKCS8 { pem: cert.into(), key: key.into() });
    Ok((uri, address(&url), OwnedTLSConfig { identity, cert_chain: pem.ca }))
}

/// Opens a connection, within a deadline. It does not recover by itself: open another.
pub(crate) async fn connect(rabbitmq: &config::RabbitMq) -> Result<Connection> {
    let (uri, address, tls) = settings(rabbitmq)?;
    let failed = |cause: &dyn std::fmt::Display| {
        Error::failed(format!("cannot connect to RabbitMQ at {address}: {cause}"))
            .with_remedy("check the URL, its login and the broker")
    };
    let runtime = lapin::runtime::default_runtime().map_err(|error| failed(&error))?;
    let properties = ConnectionProperties::default().with_connection_name("outboxd".into());
    timeout(CONNECT_DEADLINE, Connection::connect_uri_with_config(uri, properties, tls, runtime))
        .await
        .map_err(|_| failed(&"no answer in time"))?
        .map_err(|error| failed(&error))
}
