//! lapin takes the type of its socket from its runtime. This is Tokio, with [`Socket`] as that type.

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures_util::{AsyncRead, AsyncWrite, Stream};
use tokio_util::compat::Compat;

use crate::broker::socket::Socket;

#[derive(Clone, Debug)]
pub(super) struct SocketReactor(Tokio);

pub(super) fn current() -> Runtime<RuntimeParts<Tokio, SocketReactor>> {
    Runtime::new(RuntimeParts::new(Tokio::current(), SocketReactor(Tokio::current())))
}

/// lapin is handed a socket that is already connected, so it uses only the timers.
impl Reactor for SocketReactor {
    type TcpStream = Compat<Socket>;
    type Sleep = tokio::time::Sleep;

    fn register<H: Send + 'static>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Self::TcpStream, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, duration: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(duration)
    }

    fn tcp_connect_addr(&self, _: SocketAddr) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        std::future::ready(Err(io::ErrorKind::Unsupported.into()))
    }
}
