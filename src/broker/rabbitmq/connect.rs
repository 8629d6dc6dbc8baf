//! Connecting to RabbitMQ, shared by everything that talks to it.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use lapin::{AsyncTcpStream, Connection, ConnectionProperties, ErrorKind, uri::AMQPUri};
use tokio::time::timeout;
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::{runtime, settings::RabbitMq};
use crate::{
    Error, Result,
    broker::{
        CONNECT_DEADLINE, locked,
        parameters::Parameters,
        socket::{Socket, Traffic},
        tls::{Connector, UrlTls},
    },
    secret::address,
};

pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const RESOURCE_LOCKED: u16 = 405;
pub(super) const PRECONDITION_FAILED: u16 = 406;

const READ_BY_LAPIN: [&str; 5] = ["auth_mechanism", "channel_max", "connection_timeout", "frame_max", "heartbeat"];
/// Parameters that tune pika or amqplib, and choose neither a server nor a level of security.
const TUNING: [&str; 8] = [
    "blocked_connection_timeout",
    "client_properties",
    "connection_attempts",
    "locale",
    "retry_delay",
    "socket_timeout",
    "stack_timeout",
    "tcp_options",
];
const UNSUPPORTED: [&str; 3] = ["depth", "fail_if_no_peer_cert", "ssl_options"];

/// A broker, with the login and the certificates as they were when it was read from the settings.
pub(super) struct Server {
    uri: AMQPUri,
    /// What messages call it.
    address: String,
    tls: Option<Connector>,
}

impl Server {
    /// Secrets are read anew on each call.
    pub fn of(rabbitmq: &RabbitMq) -> Result<Self> {
        let what = "the RabbitMQ URL";
        let url = rabbitmq.url.reveal_url(what, &["amqp", "amqps"])?;
        let mut parameters = Parameters::of(&url, what)?;
        let mut uri: AMQPUri =
            url.as_str().parse().map_err(|_| parameters.invalid("check its virtual host and its parameters"))?;
        // By the letter a trailing slash names the empty virtual host, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".to_owned();
        }
        // Without this the broker would keep a dead worker's place for minutes.
        uri.query.heartbeat.get_or_insert(10);

        let mut tls = UrlTls::default();
        tls.files.ca_file = parameters.take("cacertfile").map(Into::into);
        tls.files.cert_file = parameters.take("certfile").map(Into::into);
        tls.files.key_file = parameters.take("keyfile").map(Into::into);
        tls.key_password = parameters.take("password");
        tls.server_name = parameters.take("server_name_indication");
        tls.any_name = tls.server_name.take_if(|name| name == "disable").is_some();
        let verify = parameters.choice("verify", &[("verify_peer", true), ("verify_none", false)])?;
        tls.any_certificate = verify == Some(false);
        if verify == Some(true) && url.scheme() == "amqp" {
            return Err(parameters.invalid("`verify` needs amqps://"));
        }
        for name in READ_BY_LAPIN {
            parameters.take(name);
        }
        parameters.finish(&TUNING, &UNSUPPORTED)?;
        Ok(Self { uri, address: address(&url), tls: Connector::new(url.scheme() == "amqps", &rabbitmq.tls, tls)? })
    }

    /// Opens a connection, within a deadline. It does not recover by itself: open another.
    pub async fn connect(self) -> Result<(Connection, Arc<Traffic>)> {
        let Self { uri, address, tls } = self;
        let failed = |cause: &dyn std::fmt::Display| {
            Error::failed(format!("cannot connect to RabbitMQ at {address}: {cause}"))
                .with_remedy("check the URL, its login and the broker")
        };
        let deadline = uri.query.connection_timeout.map_or(CONNECT_DEADLINE, Duration::from_millis);
        let opening = async {
            let (socket, traffic) = Socket::connect(&uri.authority.host, uri.authority.port, tls.as_ref()).await?;
            let socket = Mutex::new(Some(AsyncTcpStream::Plain(socket.compat())));
            let hand_over = async move |_, _| {
                let socket = locked(&socket).take();
                socket.ok_or_else(|| io::Error::from(io::ErrorKind::NotConnected).into())
            };
            let properties = ConnectionProperties::default().with_connection_name("outboxd".into());
            let connection = Connection::connector(uri, runtime::current(), hand_over, properties).await;
            Ok::<_, io::Error>((connection.map_err(io::Error::other)?, traffic))
        };
        timeout(deadline, opening).await.map_err(|_| failed(&"no answer in time"))?.map_err(|error| failed(&error))
    }
}

/// The code with which the broker closed a channel or the connection.
pub(super) fn reply_code(error: &lapin::Error) -> Option<u16> {
    match error.kind() {
        ErrorKind::ProtocolError(error) => Some(error.get_id()),
        _ => None,
    }
}

/// `None` if the broker has refused with this code, which closes the channel.
pub(super) fn unless_refused<T>(code: u16, reply: lapin::Result<T>) -> lapin::Result<Option<T>> {
    match reply {
        Err(error) if reply_code(&error) == Some(code) => Ok(None),
        reply => reply.map(Some),
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("the connection to RabbitMQ failed: {cause}")).with_remedy("check the broker")
}
