//! Connecting to Redis, shared by everything that talks to it. A server, Sentinels and a cluster all start here.

use std::num::NonZeroUsize;

use futures_util::future::select_ok;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Pipeline,
    ProtocolVersion, RedisError, RedisFuture, RedisResult, TlsCertificates, Value,
    aio::{ConnectionLike, MultiplexedConnection},
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    io::tcp::TcpSettings,
};
use tokio::time::timeout;

use super::sentinel::{Sentinels, Verdict};
use crate::{
    Error, Result,
    broker::{CONNECT_DEADLINE, PUBLISH_DEADLINE, tls::Pem},
    config::{self, Secret, Tls},
};

/// A host and a port.
pub(super) type Address = (String, u16);

/// One server, with the login and the certificates as they were when it was read from the settings.
#[derive(Clone)]
pub(super) struct Server {
    pub address: Address,
    info: ConnectionInfo,
    certificates: Option<TlsCertificates>,
}

impl Server {
    /// The server of a destination's `url`.
    pub fn of(redis: &config::Redis) -> Result<Self> {
        Self::read(&redis.url, "the Redis URL", &redis.tls)
    }

    /// Secrets are read anew on each call. `what` names the setting in messages.
    pub fn read(url: &Secret, what: &str, tls: &Tls) -> Result<Self> {
        let url = url.reveal_url(what, &["redis", "rediss"])?;
        let invalid = |cause: &dyn std::fmt::Display| Error::config(format!("{what} is not valid: {cause}"));
        let info = url.as_str().into_connection_info().map_err(|error| invalid(&error))?;
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) = info.addr().clone() else {
            return Err(invalid(&"it needs a host"));
        };
        // Replies have other shapes under RESP3, which a pasted URL may ask for.
        let login = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
        let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));

        let secure = url.scheme() == "rediss";
        let Pem { ca, client } = Pem::read(tls, secure)?;
        let client_tls = client.map(|(cert, key)| ClientTlsConfig { client_cert: cert.into(), client_key: key.into() });
        let certificates = secure.then(|| TlsCertificates { client_tls, root_cert: ca.map(Into::into) });
        Ok(Self { address: (host, port), info, certificates })
    }

    /// Another server, with the same login and certificates.
    pub fn at(&self, address: Address) -> Self {
        let (host, port) = address.clone();
        let target = match self.certificates {
            Some(_) => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            None => ConnectionAddr::Tcp(host, port),
        };
        Self { address, info: self.info.clone().set_addr(target), certificates: self.certificates.clone() }
    }

    /// Opens a connection on which every command has a deadline. It never reconnects behind the caller's back.
    pub async fn open(&self) -> Result<MultiplexedConnection> {
        let client = match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(self.info.clone(), certificates),
            None => Client::open(self.info.clone()),
        };
        let deadlines = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_DEADLINE))
            .set_response_timeout(Some(PUBLISH_DEADLINE));
        let opened = async { client?.get_multiplexed_async_connection_with_config(&deadlines).await };
        opened.await.map_err(|error| self.unreachable(&cause(&error)))
    }

    pub fn unreachable(&self, cause: &str) -> Error {
        Error::failed(format!("cannot connect to Redis at {self}: {cause}"))
            .with_remedy("check the URL, its login and the server")
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.address.0, self.address.1)
    }
}

/// The servers that a destination's settings name.
pub(super) enum Servers {
    /// One server, or some nodes of a cluster.
    Listed(Vec<Server>),
    Watched(Box<Sentinels>),
}

impl Servers {
    pub fn read(redis: &config::Redis) -> Result<Self> {
        match (&redis.sentinels[..], &redis.cluster_nodes[..]) {
            ([], nodes) => {
                let server = Server::of(redis)?;
                let others = nodes.iter().map(|node| Ok(server.at(parse_address(node)?)));
                [Ok(server.clone())].into_iter().chain(others).collect::<Result<_>>().map(Self::Listed)
            }
            (_, []) => Ok(Self::Watched(Box::new(Sentinels::read(redis)?))),
            _ => Err(Error::config("`sentinels` and `cluster_nodes` exclude each other: remove one")),
        }
    }

    /// Finds out what is there now.
    pub async fn find(self) -> Result<Found> {
        let servers = match self {
            Self::Listed(servers) => servers,
            Self::Watched(sentinels) => return sentinels.ask().await.map(Found::Watched),
        };
        let attempts = servers.iter().map(|server| {
            Box::pin(async {
                let found = timeout(CONNECT_DEADLINE, identify(server, servers.len() > 1)).await;
                found.map_err(|_| server.unreachable("no answer in time"))?
            })
        });
        Ok(select_ok(attempts).await?.0)
    }
}

pub(super) enum Found {
    Single(Server, MultiplexedConnection),
    Watched(Verdict),
    /// A node that answered, and its reply to CLUSTER SLOTS.
    Cluster(Server, MultiplexedConnection, Value),
}

async fn identify(server: &Server, must_be_cluster: bool) -> Result<Found> {
    let mut connection = server.open().await?;
    match redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await {
        Ok(slots) => Ok(Found::Cluster(server.clone(), connection, slots)),
        Err(error) if is_refusal(&error) && !must_be_cluster => Ok(Found::Single(server.clone(), connection)),
        Err(error) => Err(server.unreachable(&cause(&error))),
    }
}

fn parse_address(node: &str) -> Result<Address> {
    let parts = node.trim().rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(['@', '/']));
    parts.and_then(|(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))).ok_or_else(
        || Error::config("write each of `cluster_nodes` as HOST:PORT").with_remedy("the login comes from `url`"),
    )
}

/// Whether the server lacks the command or denies it to this user, as opposed to being out of order.
pub(super) fn is_refusal(error: &RedisError) -> bool {
    matches!(error.code(), Some("ERR" | "NOPERM"))
}

/// An error's text, less the arguments that the server quotes of a command that it does not know.
pub(super) fn cause(error: &dyn std::fmt::Display) -> String {
    error.to_string().split(", with args").next().unwrap_or_default().to_owned()
}

/// A connection for readers. Each command goes to the primary that has its key.
#[derive(Clone)]
pub(crate) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// Opens a connection on which every command has a deadline. After an error, open another.
pub(crate) async fn connect(redis: &config::Redis) -> Result<Connection> {
    Ok(match Servers::read(redis)?.find().await? {
        Found::Single(_, connection) => Connection::Single(connection),
        Found::Watched(verdict) => Connection::Single(verdict.primary.open().await?),
        Found::Cluster(node, ..) => {
            let opened = open_cluster(node.clone()).await;
            Connection::Cluster(opened.map_err(|error| node.unreachable(&cause(&error)))?)
        }
    })
}

async fn open_cluster(node: Server) -> RedisResult<ClusterConnection> {
    // A retry after a lost reply would read on past entries that the lost reply held. So the caller starts afresh.
    let mut client = ClusterClient::builder([node.info])
        .retries(0)
        .max_connection_attempts(NonZeroUsize::MIN)
        .connection_timeout(CONNECT_DEADLINE)
        .response_timeout(PUBLISH_DEADLINE);
    if let Some(certificates) = node.certificates {
        client = client.certs(certificates);
    }
    client.build()?.get_async_connection().await
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Single(connection) => connection.req_packed_command(command),
            Self::Cluster(connection) => connection.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a Pipeline,
        skip: usize,
        keep: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Single(connection) => connection.req_packed_commands(all, skip, keep),
            Self::Cluster(connection) => connection.req_packed_commands(all, skip, keep),
        }
    }

    fn get_db(&self) -> i64 {
        match self {
            Self::Single(connection) => connection.get_db(),
            Self::Cluster(connection) => connection.get_db(),
        }
    }
}
