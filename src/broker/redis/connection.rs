//! One connection to one server, on which every command has a deadline. It never reconnects behind the caller's back.

use std::{io, sync::Arc};

use futures_util::FutureExt;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, RedisFuture, RedisResult,
    Value,
    aio::{ConnectionLike, MultiplexedConnection},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Error, Result,
    broker::{
        socket::{Silent, Socket, Traffic},
        tls::Connector,
    },
};

#[derive(Clone)]
pub(super) struct Connection {
    commands: MultiplexedConnection,
    traffic: Arc<Traffic>,
    /// Closes the socket with the last clone, even while a reply is awaited.
    _driver: Arc<DropGuard>,
}

impl Connection {
    /// Connects, and does not log in.
    pub async fn open(host: &str, port: u16, tls: Option<&Connector>) -> RedisResult<Self> {
        let (socket, traffic) = Socket::connect(host, port, tls).await?;
        let no_setup = RedisConnectionInfo::default().set_skip_set_lib_name();
        let no_deadline = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) = MultiplexedConnection::new_with_config(&no_setup, socket, no_deadline).await?;
        let closed = CancellationToken::new();
        tokio::spawn(closed.clone().run_until_cancelled_owned(driver));
        Ok(Self { commands, traffic, _driver: Arc::new(closed.drop_guard()) })
    }

    pub async fn run<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query_async(&mut self.clone()).await
    }

    /// A command's reply, or the server's refusal to run it. Any other error is the connection's.
    pub async fn ask<T: FromRedisValue>(&self, command: &[&str]) -> Result<RedisResult<T>> {
        match self.run(command).await {
            Err(error) if !is_refusal(&error) => Err(lost(error)),
            reply => Ok(reply),
        }
    }

    /// One of the server's settings. Many hosted servers deny CONFIG.
    pub async fn setting<T: FromRedisValue>(&self, name: &str) -> Result<Option<T>> {
        let reply = self.ask::<Vec<(String, T)>>(&["CONFIG", "GET", name]).await?;
        Ok(reply.ok().and_then(|mut pairs| pairs.pop()).map(|(_, value)| value))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.traffic.watch(self.commands.send_packed_command(command)).map(or_timed_out).boxed()
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a Pipeline,
        skip: usize,
        keep: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.traffic.watch(self.commands.send_packed_commands(all, skip, keep)).map(or_timed_out).boxed()
    }

    fn get_db(&self) -> i64 {
        self.commands.get_db()
    }
}

fn or_timed_out<T>(reply: Result<RedisResult<T>, Silent>) -> RedisResult<T> {
    reply.map_err(|silent| io::Error::new(io::ErrorKind::TimedOut, silent.to_string()))?
}

/// Whether the server lacks the command or denies it to this user, as opposed to being out of order.
pub(super) fn is_refusal(error: &RedisError) -> bool {
    matches!(error.code(), Some("ERR" | "NOPERM"))
}

/// An error's text, less the arguments that the server quotes of a command that it does not know.
pub(super) fn cause(error: impl std::fmt::Display) -> String {
    error.to_string().split(", with args").next().unwrap_or_default().to_owned()
}

pub(super) fn lost(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("the connection to Redis failed: {}", cause(error)))
        .with_remedy("check the server and the URL's login")
}
