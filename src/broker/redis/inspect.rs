//! Asking Redis how it keeps its data, and who reads a stream.

use futures_util::future::{join_all, try_join_all};
use redis::{InfoDict, Value};

use super::{connection::lost, server::Server, settings::Redis, topology::Primaries};
use crate::Result;

pub(super) struct Primary {
    pub address: String,
    /// `None` when this user may not run INFO.
    pub info: Option<InfoDict>,
    /// `None` when it may not run CONFIG GET.
    pub appendfsync: Option<String>,
    /// Whether it has `no-appendfsync-on-rewrite`.
    pub defers_sync: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Read,
    /// It has no consumer group, or does not exist yet.
    Unread,
    /// The key holds something else.
    WrongType,
    /// This user may not ask.
    Hidden,
}

/// The one primary, or each of a cluster's.
pub(super) async fn primaries(settings: &Redis) -> Result<Vec<Primary>> {
    try_join_all(Primaries::find(settings).await?.all().iter().map(describe)).await
}

async fn describe(server: &Server) -> Result<Primary> {
    let connection = server.open().await?;
    Ok(Primary {
        address: server.to_string(),
        info: connection.ask(&["INFO"]).await?.ok(),
        appendfsync: connection.setting("appendfsync").await?,
        defers_sync: connection.setting::<String>("no-appendfsync-on-rewrite").await?.is_some_and(|it| it == "yes"),
    })
}

/// The state of each stream, in the order given.
pub(super) async fn streams(settings: &Redis, names: impl Iterator<Item = &String>) -> Result<Vec<Stream>> {
    let (mut primaries, mut replies) = (Primaries::find(settings).await?, Vec::new());
    for name in names {
        let connection = primaries.connection_for(name).await?;
        replies.push(async move { connection.run(&["XINFO", "GROUPS", name]).await });
    }
    let state = |reply: redis::RedisResult<Value>| match reply {
        Ok(Value::Array(groups)) if !groups.is_empty() => Ok(Stream::Read),
        Ok(_) => Ok(Stream::Unread),
        Err(error) => match error.code() {
            Some("WRONGTYPE") => Ok(Stream::WrongType),
            Some("ERR") if error.detail() == Some("no such key") => Ok(Stream::Unread),
            Some("ERR" | "NOPERM") => Ok(Stream::Hidden),
            _ => Err(lost(error)),
        },
    };
    join_all(replies).await.into_iter().map(state).collect()
}
