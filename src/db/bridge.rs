//! Lets a sqlx pool connect exactly as outboxd does.
//!
//! sqlx has no channel binding, revocation lists or choice among hosts, and takes no socket from its caller. So it is
//! pointed at a Unix socket that only this process may use. For each connection to it, the bridge logs in to the real
//! server, and from then on copies bytes both ways.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use super::{
    connect::{ConnectError, Settings, connect},
    errors::Failure,
};
use crate::{Error, Result, secret::Secret};

/// A part of the socket's name, by PostgreSQL's convention.
const PORT: u16 = 5432;
/// PostgreSQL's own limit on a start-up message.
const MAX_STARTUP: u32 = 10_000;
const ASK_FOR_PASSWORD: [u8; 4] = 3_u32.to_be_bytes();
const LOGGED_IN: [u8; 4] = 0_u32.to_be_bytes();

/// Options for a sqlx pool that treats the URL as the relay does: its hosts, TLS settings and login. Secrets and
/// certificates are read anew for each connection.
///
/// The options lead to a thread of this process, so the server and TLS can be chosen only in the URL.
///
/// # Errors
/// When the URL is not valid.
pub fn connect_options(url: &Secret) -> Result<PgConnectOptions> {
    let settings = Settings::read(url)?;
    let folder = socket_folder(url).map_err(|error| Error::failed(error).about("cannot open a local socket"))?;
    // An empty user or password stands for the URL's own.
    let options = PgConnectOptions::new_without_pgpass().socket(folder).port(PORT).username("").password("");
    let options = options.ssl_mode(PgSslMode::Disable).database(&settings.database);
    // PgBouncer refuses `extra_float_digits`, and statements are not logged because they can hold users' text.
    Ok(options.application_name(&settings.application_name).extra_float_digits(None).disable_statement_logging())
}

/// Where the bridge for this URL listens. The first call starts it, and it lasts as long as the process.
fn socket_folder(url: &Secret) -> io::Result<PathBuf> {
    static BRIDGES: Mutex<Vec<(Secret, PathBuf)>> = Mutex::new(Vec::new());
    let mut bridges = BRIDGES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, folder)) = bridges.iter().find(|(known, _)| known == url) {
        return Ok(folder.clone());
    }
    let name = format!("outboxd-{}", uuid::Uuid::new_v4().simple());
    // Linux has sockets with no file, which work in a container whose file system is read-only.
    let folder = if cfg!(target_os = "linux") {
        PathBuf::from(format!("\0{name}"))
    } else {
        let folder = Path::new("/tmp").join(name);
        std::fs::create_dir(&folder).map(|()| folder)?
    };
    start(url.clone(), folder.join(format!(".s.PGSQL.{PORT}")))?;
    bridges.push((url.clone(), folder.clone()));
    Ok(folder)
}

/// The bridge has a thread of its own, because the caller may have no runtime yet, or may outlive its present one.
fn start(url: Secret, path: PathBuf) -> io::Result<()> {
    let (report, listening) = std::sync::mpsc::channel();
    std::thread::Builder::new().name("outboxd-bridge".to_owned()).spawn(move || {
        let served = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
            runtime.block_on(async {
                let listener = UnixListener::bind(path)?;
                let _ = report.send(Ok(()));
                serve(listener, url).await
            })
        });
        let _ = report.send(served);
    })?;
    listening.recv().map_err(io::Error::other)?
}

async fn serve(listener: UnixListener, url: Secret) -> io::Result<()> {
    loop {
        match listener.accept().await {
            Ok((client, _)) if is_this_process(&client) => drop(tokio::spawn(forward(client, url.clone()))),
            Ok(_) => {}
            // The process has run out of file descriptors, which passes.
            Err(_) => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
        }
    }
}

/// Whoever gets through is logged in with the URL's credentials.
fn is_this_process(client: &UnixStream) -> bool {
    client.peer_cred().is_ok_and(|peer| peer.pid() == Some(std::process::id().cast_signed()))
}

async fn forward(mut client: UnixStream, url: Secret) -> io::Result<()> {
    // The start-up message has the protocol's version, then names and values that each end in a NUL.
    let startup = read_body(&mut client).await?;
    let startup = String::from_utf8_lossy(startup.get(4..).unwrap_or_default());
    client.write_all(&message(b'R', &[&ASK_FOR_PASSWORD])).await?;
    let _tag = client.read_u8().await?;
    let password = read_body(&mut client).await?;

    let connected = async {
        let mut settings = Settings::read_again(&url).map_err(ConnectError::from)?;
        let words: Vec<_> = startup.split('\0').collect();
        for pair in words.chunks_exact(2).filter(|pair| !pair[1].is_empty()) {
            settings.set_startup_parameter(pair[0], pair[1]);
        }
        if let [password @ .., 0] = &password[..]
            && !password.is_empty()
        {
            settings.password = Some(String::from_utf8_lossy(password).into_owned());
        }
        connect(&settings).await
    };
    let connection = match connected.await {
        Ok(connection) => connection,
        Err(error) => return client.write_all(&error_message(error)).await,
    };

    let mut greeting = message(b'R', &[&LOGGED_IN]);
    for (name, value) in &connection.server.parameters {
        greeting.extend(message(b'S', &[name.as_bytes(), b"\0", value.as_bytes(), b"\0"]));
    }
    greeting.extend(message(b'Z', &[b"I"]));
    let (server, unread) = connection.into_parts();
    greeting.extend(unread);
    client.write_all(&greeting).await?;

    // When either side ends, both are closed. Waiting for the other could take for ever on a dead link.
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), tokio::io::split(server));
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        copied = tokio::io::copy(&mut from_server, &mut to_client) => copied.map(drop),
    }
}

async fn read_body(client: &mut UnixStream) -> io::Result<Vec<u8>> {
    let length = client.read_u32().await?.checked_sub(4).filter(|length| *length <= MAX_STARTUP);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    client.read_exact(&mut body).await?;
    Ok(body)
}

fn message(tag: u8, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

/// The failure as the server would report it.
fn error_message(error: ConnectError) -> Vec<u8> {
    let (code, text) = match error {
        ConnectError { last: Failure::Server(refusal), .. } => (refusal.code, refusal.message),
        // A sqlx pool keeps trying after "cannot connect now", as it does when a port is closed.
        ConnectError { last: Failure::Io(_), summary } => ("57P03".to_owned(), summary.to_string()),
        ConnectError { last: Failure::Other(_), summary } => ("08001".to_owned(), summary.to_string()),
    };
    message(b'E', &[b"SFATAL\0VFATAL\0C", code.as_bytes(), b"\0M", text.replace('\0', "").as_bytes(), b"\0\0"])
}
