//! One connection to PostgreSQL, and the simple query protocol on it.

use std::{io, ops::Range};

use bytes::{Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::message::{
    backend::{DataRowBody, Message},
    frontend,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::errors::{Failure, ServerError, unknown_shape};
use crate::{Error, Result};

/// The room that is made for each read from the socket.
const READ_SIZE: usize = 16 * 1024;
/// A buffer that a large row has grown to this size is not kept.
const OVERGROWN: usize = 1024 * 1024;

/// A TCP, TLS or Unix socket.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    received: BytesMut,
    /// Whether the last call has been answered in full, and has left no transaction open.
    idle: bool,
    pub server: Server,
}

/// What was learnt about the server while connecting.
#[derive(Default)]
pub(super) struct Server {
    /// The settings that it announced, such as `server_version`.
    pub parameters: Vec<(String, String)>,
    pub is_linux: bool,
}

/// One row of an answer. Its columns are text, and go by position.
pub struct Row {
    bytes: Bytes,
    columns: Vec<Option<Range<usize>>>,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, received: BytesMut::new(), idle: true, server: Server::default() }
    }

    /// Sends the pieces of `sql` as one message, and decodes the rows of all its statements.
    pub async fn query<T>(&mut self, sql: &[&str], decode: impl Fn(Row) -> Result<T>) -> Result<Vec<T>, Failure> {
        self.idle = false;
        match self.send(|message| frontend::query(&sql.concat(), message)).await {
            // A server that has hung up may have said why, and that can still be read.
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {}
            sent => sent?,
        }
        let (mut rows, mut refusal) = (Vec::new(), None);
        loop {
            match self.receive().await? {
                Message::DataRow(body) => rows.push(decode(Row::new(&body)?)?),
                Message::ErrorResponse(body) => match ServerError::read(&body)? {
                    error if error.is_fatal => return Err(error.into()),
                    error => refusal = Some(error),
                },
                Message::ReadyForQuery(ready) => {
                    self.idle = ready.status() == b'I';
                    if self.received.is_empty() && self.received.try_reclaim(OVERGROWN) {
                        self.received = BytesMut::new();
                    }
                    return refusal.map_or(Ok(rows), |error| Err(error.into()));
                }
                _ => {}
            }
        }
    }

    pub async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.stream.write_all(&message).await?;
        self.stream.flush().await
    }

    pub async fn receive(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = Message::parse(&mut self.received)? {
                return Ok(message);
            }
            self.received.reserve(READ_SIZE);
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection"));
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.idle
    }

    /// Whether the server has spoken unasked. To an idle connection it says only that it is closing it.
    pub fn was_closed(&mut self) -> bool {
        !self.received.is_empty() || self.stream.read(&mut [0]).now_or_never().is_some()
    }

    /// The socket, and what has been read from it but not used.
    pub fn into_parts(self) -> (Box<dyn Stream>, BytesMut) {
        (self.stream, self.received)
    }
}

impl Row {
    fn new(body: &DataRowBody) -> io::Result<Self> {
        Ok(Self { bytes: body.buffer_bytes().clone(), columns: body.ranges().collect()? })
    }

    /// The text of a column, or `None` for NULL.
    ///
    /// # Errors
    /// When there is no such column, or it is not UTF-8.
    pub fn text(&self, index: usize) -> Result<Option<&str>> {
        let text = self.bytes(index)?.map(str::from_utf8).transpose();
        text.map_err(|_| Error::failed("the database sent text that is not UTF-8"))
    }

    /// Like [`text`](Self::text), without checking the encoding.
    ///
    /// # Errors
    /// When there is no such column.
    pub fn bytes(&self, index: usize) -> Result<Option<&[u8]>> {
        Ok(self.columns.get(index).ok_or_else(unknown_shape)?.clone().map(|range| &self.bytes[range]))
    }
}
