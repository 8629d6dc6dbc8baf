//! From a database URL to a connection that is logged in, by the rules of PostgreSQL's own client, libpq.

mod files;
mod login;
mod parameters;
mod settings;
mod tls;
mod url;

use std::{io, net::SocketAddr, time::Duration};

pub(super) use settings::Settings;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, UnixStream, lookup_host},
    time::timeout,
};

use self::settings::{Host, ServerKind};
use super::{
    connection::{Connection, Row},
    errors::Failure,
};
use crate::Error;

const KEEPALIVE: Duration = Duration::from_secs(30);
/// The server's `pg_hba.conf` has no line that lets this connection in.
const NOT_ALLOWED: &str = "28000";

/// Why no server could be used.
pub(super) struct ConnectError {
    /// What went wrong with the last one that was tried.
    pub last: Failure,
    /// What went wrong with each.
    pub summary: Error,
}

/// Connects to the first of the URL's servers that is of the kind that it asks for.
pub(super) async fn connect(settings: &Settings) -> Result<Connection, ConnectError> {
    let mut failures = Vec::new();
    for &kind in settings.server_kinds {
        failures.clear();
        for host in &settings.hosts {
            match connect_to_host(settings, host, kind).await {
                Ok(connection) => return Ok(connection),
                Err(failure) => failures.push((host, failure)),
            }
        }
    }
    Err(ConnectError::of(failures))
}

/// A name may stand for several servers, and each gets its turn.
async fn connect_to_host(settings: &Settings, host: &Host, kind: ServerKind) -> Result<Connection, Failure> {
    if let Some(path) = host.socket_path() {
        return in_time(settings, async {
            let mut connection = Connection::new(Box::new(UnixStream::connect(path).await?));
            login::log_in(&mut connection, settings, host, None).await?;
            examine(connection, kind).await
        })
        .await;
    }
    let addresses: Vec<_> = match host.address {
        Some(address) => vec![SocketAddr::new(address, host.port)],
        None => in_time(settings, async { Ok(lookup_host((&*host.name, host.port)).await?.collect()) }).await?,
    };
    let mut failure = Failure::Io(io::Error::other("its name has no address"));
    for address in addresses {
        match in_time(settings, async { examine(connect_to_address(settings, host, address).await?, kind).await }).await
        {
            Ok(connection) => return Ok(connection),
            // What a server said is worth more than that another address of its name is closed.
            Err(Failure::Io(_)) if !matches!(failure, Failure::Io(_)) => {}
            Err(other) => failure = other,
        }
    }
    Err(failure)
}

/// `sslmode=prefer` and `allow` try the other way when the first is turned down.
async fn connect_to_address(settings: &Settings, host: &Host, address: SocketAddr) -> Result<Connection, Failure> {
    let mut first_failure = None;
    for &encrypted in settings.tls.attempts() {
        let mut socket = open_socket(address).await?;
        let (stream, binding) = if !encrypted {
            (Box::new(socket) as _, None)
        } else if settings.tls.ask_server(&mut socket).await? {
            match settings.tls.handshake(socket, &host.name).await {
                Ok((stream, binding)) => (Box::new(stream) as _, binding),
                Err(error) => {
                    first_failure.get_or_insert(error.into());
                    continue;
                }
            }
        } else if settings.tls.is_optional() && first_failure.is_none() {
            (Box::new(socket) as _, None)
        } else {
            break;
        };
        let mut connection = Connection::new(stream);
        match login::log_in(&mut connection, settings, host, binding).await {
            Err(failure) if failure.code() == Some(NOT_ALLOWED) => drop(first_failure.get_or_insert(failure)),
            outcome => return outcome.map(|()| connection),
        }
    }
    let no_tls = || Error::failed("the server does not support TLS").with_remedy("check sslmode and the server").into();
    Err(first_failure.unwrap_or_else(no_tls))
}

async fn open_socket(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    // The kernel would otherwise take megabytes at once, and sending them on a slow link would look like silence.
    // Some sandboxes lack the option.
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(&socket).set_tcp_notsent_lowat(64 * 1024);
    Ok(socket)
}

/// Finds out what the server is, and turns it down if the URL asks for another kind.
async fn examine(mut connection: Connection, wanted: ServerKind) -> Result<Connection, Failure> {
    const SQL: &str = "SET LOCAL search_path = pg_catalog, pg_temp; \
        SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean, version() LIKE '%linux%'";
    let flags = |row: Row| Ok([0, 1, 2].map(|column| row.text(column) == Ok(Some("t"))));
    let [is_standby, is_read_only, is_linux] = connection.query(&[SQL], flags).await?.pop().unwrap_or_default();
    connection.server.is_linux = is_linux;
    let objection = match wanted {
        ServerKind::ReadWrite if is_read_only => "it is read-only",
        ServerKind::ReadOnly if !is_read_only => "it is not read-only",
        ServerKind::Primary if is_standby => "it is a standby",
        ServerKind::Standby if !is_standby => "it is not a standby",
        _ => return Ok(connection),
    };
    // This counts as a server that cannot be reached, since it passes when a failover is done.
    Err(io::Error::other(format!("{objection}, which target_session_attrs rules out")).into())
}

async fn in_time<T>(settings: &Settings, step: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "no answer in time");
    timeout(settings.connect_timeout, step).await.map_err(late)?
}

impl ConnectError {
    fn of(mut failures: Vec<(&Host, Failure)>) -> Self {
        let errors = failures.iter().map(|(host, failure)| match failure {
            Failure::Io(cause) => Error::failed(cause).with_remedy("check the database URL and the server").about(host),
            Failure::Server(refusal) => {
                let remedy = Error::from(refusal.clone()).remedy().map(str::to_owned);
                remedy.into_iter().fold(Error::failed(&refusal.message), Error::with_remedy).about(host)
            }
            Failure::Other(error) => error.clone().about(host),
        });
        let errors: Vec<_> = errors.collect();
        let causes: Vec<_> = errors.iter().map(Error::cause).collect();
        let summary = Error::failed(format!("cannot connect to the database at {}", causes.join(", or at ")));
        let summary = errors.iter().filter_map(Error::remedy).fold(summary, Error::with_remedy);
        Self { last: failures.pop().expect("a URL has at least one host").1, summary }
    }
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self { last: error.clone().into(), summary: error }
    }
}

fn invalid_url(cause: impl std::fmt::Display) -> Error {
    Error::config(format!("the database URL (--database-url or DATABASE_URL) is not valid: {cause}"))
}
