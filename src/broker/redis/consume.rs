//! A Redis consumer group. The active worker of a stream holds a lock with an expiry, and on taking it reads all
//! pending entries before any new one.

use std::time::Duration;

use async_trait::async_trait;
use redis::{
    RedisError, Script, Value,
    streams::{StreamId, StreamInfoGroupsReply},
};
use slab::Slab;

use super::{
    connect::{Connection, connect},
    settings::Redis,
};
use crate::{
    Error, Event, Result,
    broker::{self, Receipt, Received, Standing, Subscription, text},
};

/// A script cannot block, so an idle worker polls.
const POLL: Duration = Duration::from_millis(20);
const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

/// Decodes an entry of a Redis stream.
///
/// # Errors
/// When it has no event ID.
pub fn decode(entry: &StreamId) -> Result<Event> {
    message(entry.map.iter().map(|(name, value)| (name.clone(), bytes(value.clone())))).decode()
}

fn message(fields: impl Iterator<Item = (String, Vec<u8>)>) -> Received {
    let mut message = Received::default();
    for (name, value) in fields {
        match name.as_str() {
            "payload" => message.payload = Some(value),
            "key" => message.key = Some(text(value)),
            _ => message.headers.push((name, text(value))),
        }
    }
    message
}

/// An entry's message and ID. Redis 6 gives nil for a pending entry that was deleted.
pub(super) fn entry(value: Value) -> Option<(Received, String)> {
    let [id, fields] = <[Value; 2]>::try_from(value.into_sequence().ok()?).ok()?;
    let mut fields = fields.into_sequence().ok()?.into_iter().map(bytes);
    Some((message(std::iter::from_fn(|| Some((text(fields.next()?), fields.next()?)))), text(bytes(id))))
}

fn bytes(value: Value) -> Vec<u8> {
    if let Value::BulkString(bytes) = value { bytes } else { Vec::new() }
}

pub(crate) struct Group {
    connection: Connection,
    read: Script,
    name: String,
    /// What this session writes in a lock. Empty if order does not matter.
    token: String,
    takeover: Duration,
    streams: Vec<Stream>,
    /// The index of the stream and the ID of each unacknowledged entry, by receipt.
    open: Slab<(usize, String)>,
}

struct Stream {
    name: String,
    lock: String,
    active: bool,
    /// Where to go on among the pending entries. Empty once they have all been read.
    cursor: String,
}

impl Group {
    pub async fn open(redis: &Redis, subscription: &Subscription) -> Result<Self> {
        let group = subscription.group.as_str();
        let mut connection = connect(redis).await?;
        let mut streams = Vec::new();
        for name in &subscription.topics {
            let mut create = redis::cmd("XGROUP");
            create.arg("CREATE").arg(name).arg(group).arg(0).arg("MKSTREAM");
            match create.exec_async(&mut connection).await {
                // A full server refuses before it looks. If the group is missing, the first read will say so.
                Err(error) if !matches!(error.code(), Some("BUSYGROUP" | "OOM")) => return Err(failed(error)),
                _ => {}
            }
            streams.push(Stream { name: name.clone(), lock: lock(name, group), active: false, cursor: String::new() });
        }
        let token = if subscription.ordered { uuid::Uuid::new_v4().to_string() } else { String::new() };
        let read = Script::new(include_str!("read.lua"));
        Ok(Self {
            connection,
            read,
            name: group.to_owned(),
            token,
            takeover: subscription.takeover,
            streams,
            open: Slab::new(),
        })
    }
}

#[async_trait]
impl broker::Consumer for Group {
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>> {
        let (mut fetched, share) = (Vec::new(), max.div_ceil(self.streams.len()));
        for index in 0..self.streams.len() {
            if self.streams[index].active {
                let entries = self.read(index, share).await?.into_iter().filter_map(entry);
                for (message, id) in entries {
                    let message = Received { topic: self.streams[index].name.clone(), ..message };
                    fetched.push((message, self.open.insert((index, id)) as Receipt));
                }
            }
        }
        Ok(fetched)
    }

    async fn wait(&mut self) {
        tokio::time::sleep(POLL).await;
    }

    async fn acknowledge(&mut self, receipts: Vec<Receipt>) -> Result<()> {
        let entries: Vec<_> = receipts.into_iter().filter_map(|it| self.open.try_remove(it as usize)).collect();
        for (index, stream) in self.streams.iter().enumerate() {
            let ids: Vec<&String> = entries.iter().filter(|(own, _)| *own == index).map(|(_, id)| id).collect();
            if !ids.is_empty() {
                let mut ack = redis::cmd("XACK");
                ack.arg(&stream.name)
                    .arg(&self.name)
                    .arg(ids)
                    .exec_async(&mut self.connection)
                    .await
                    .map_err(failed)?;
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<Standing> {
        let mut lag = Some(0);
        for index in 0..self.streams.len() {
            self.read(index, 0).await?;
            let stream = &mut self.streams[index];
            if self.token.is_empty() && stream.cursor.is_empty() {
                // Look again for what dead workers have left.
                stream.cursor = "0-0".to_owned();
            }
            let mut info = redis::cmd("XINFO");
            let info: StreamInfoGroupsReply =
                info.arg("GROUPS").arg(&stream.name).query_async(&mut self.connection).await.map_err(failed)?;
            let group = info.groups.iter().find(|group| group.name == self.name);
            lag = lag.and_then(|sum| Some(sum + (group?.lag? + group?.pending) as u64));
        }
        Ok(Standing { active: self.streams.iter().any(|stream| stream.active), lag })
    }

    async fn close(mut self: Box<Self>) {
        for stream in &self.streams {
            // If this fails, the lock expires.
            let mut unlock = redis::cmd("EVAL");
            let _ = unlock.arg(UNLOCK).arg(1).arg(&stream.lock).arg(&self.token).exec_async(&mut self.connection).await;
        }
    }
}

impl Group {
    /// Takes or renews the stream's lock, and reads up to `count` entries.
    async fn read(&mut self, index: usize, count: usize) -> Result<Vec<Value>> {
        let stream = &mut self.streams[index];
        let mut call = self.read.key(&stream.name);
        call.key(&stream.lock).arg(&self.name).arg(&self.token).arg(self.takeover.as_millis().to_string());
        let reply: Option<(String, Value, usize)> =
            call.arg(&stream.cursor).arg(count).invoke_async(&mut self.connection).await.map_err(failed)?;
        stream.active = reply.is_some();
        let Some((cursor, entries, trimmed)) = reply else { return Ok(Vec::new()) };
        if trimmed > 0 {
            tracing::error!(stream = stream.name, trimmed, "entries were trimmed before they were acknowledged");
        }
        stream.cursor = cursor;
        Ok(entries.into_sequence().unwrap_or_default())
    }
}

/// The key of a stream's lock, in the same slot of a cluster as the stream.
fn lock(stream: &str, group: &str) -> String {
    let has_hash_tag = stream.split_once('{').and_then(|(_, rest)| rest.find('}')).is_some_and(|length| length > 0);
    if has_hash_tag {
        format!("{stream}:active-worker:{group}")
    } else {
        format!("{stream}:active-worker:{group}:{{{stream}}}")
    }
}

pub(super) fn failed(error: RedisError) -> Error {
    Error::failed(format!("Redis: {error}"))
}
