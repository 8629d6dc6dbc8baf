//! The sockets under the Redis and RabbitMQ clients, and the deadline of a call on one.
//!
//! The deadline measures silence and not size: it starts again whenever bytes move. Neither client tells when they
//! do, so they are given a socket that does.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, sleep_until},
};
use tokio_util::{either::Either, sync::CancellationToken};

use super::{PUBLISH_DEADLINE, locked, tls::Connector};

/// The length of an AMQP heartbeat. A broker that sends nothing longer is getting no work done.
const HEARTBEAT_BYTES: usize = 8;

pub(super) struct Socket {
    stream: Either<TcpStream, tokio_openssl::SslStream<TcpStream>>,
    traffic: Arc<Traffic>,
    /// Whether the last write found no room.
    was_full: bool,
}

/// When bytes last moved on a socket.
pub(super) struct Traffic {
    moved_at: Mutex<Instant>,
    given_up: CancellationToken,
    /// A second handle, to end the connection while a client is using the first.
    socket: socket2::Socket,
}

/// The broker has neither sent nor taken anything for too long, and the connection has been ended.
pub(super) struct Silent;

impl Socket {
    pub async fn connect(host: &str, port: u16, tls: Option<&Connector>) -> io::Result<(Self, Arc<Traffic>)> {
        let tcp = TcpStream::connect((host, port)).await?;
        tcp.set_nodelay(true)?;
        let socket = SockRef::from(&tcp).try_clone()?;
        // The kernel would otherwise take megabytes at once, and a slow link would seem silent while they drain.
        // Sandboxes that lack the option still get a working connection.
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_notsent_lowat(64 * 1024);
        let stream = match tls {
            Some(tls) => Either::Right(tls.handshake(host, tcp).await?),
            None => Either::Left(tcp),
        };
        let traffic = Arc::new(Traffic { moved_at: Instant::now().into(), given_up: CancellationToken::new(), socket });
        Ok((Self { stream, traffic: traffic.clone(), was_full: false }, traffic))
    }
}

impl Traffic {
    /// Runs a call for as long as bytes keep moving. Once one call has met silence, every other fails at once.
    pub async fn watch<T>(&self, call: impl Future<Output = T>) -> Result<T, Silent> {
        tokio::select! {
            biased;
            () = self.given_up.cancelled() => Err(Silent),
            outcome = call => Ok(outcome),
            () = self.silence() => {
                self.give_up();
                Err(Silent)
            }
        }
    }

    async fn silence(&self) {
        let mut since = Instant::now();
        loop {
            sleep_until(since + PUBLISH_DEADLINE).await;
            let moved_at = *locked(&self.moved_at);
            if moved_at <= since {
                return;
            }
            since = moved_at;
        }
    }

    /// Ends the connection and drops what is unsent, which could otherwise arrive after its own repeat.
    fn give_up(&self) {
        self.given_up.cancel();
        // These fail only on a connection that has already ended.
        let _ = self.socket.set_linger(Some(Duration::ZERO));
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if buffer.filled().len() - before > HEARTBEAT_BYTES {
            *locked(&self.traffic.moved_at) = Instant::now();
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        // A write says nothing by itself, because the kernel takes it whether or not the broker is there. But room
        // where there was none means that earlier bytes have been taken.
        if self.was_full && matches!(written, Poll::Ready(Ok(_))) {
            *locked(&self.traffic.moved_at) = Instant::now();
        }
        self.was_full = written.is_pending();
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The second handle would keep the connection open.
        let _ = self.traffic.socket.shutdown(std::net::Shutdown::Both);
    }
}

impl std::fmt::Display for Silent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no answer in time")
    }
}
