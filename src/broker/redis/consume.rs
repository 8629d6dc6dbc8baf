//! A Redis consumer group. The active worker of a stream holds a lock with an expiry, and on taking it reads all
//! pending entries before any new one.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use foldhash::HashSet;
use redis::{
    RedisError, Script, Value,
    cluster_routing::Slot,
    streams::{StreamId, StreamInfoGroupsReply},
};
use slab::Slab;

use super::{
    arrivals::Arrivals,
    connection::{Connection, cause},
    settings::Redis,
    topology::Primaries,
};
use crate::{
    Error, Event, Result,
    broker::{self, Receipt, Received, Standing, Subscription, text},
};

/// Every worker reads under one consumer name, so that dead ones leave nothing behind.
const CONSUMER: &str = "outboxd";
/// A worker renews its hold this many times in the time that another would take to replace it.
const RENEWALS: u32 = 5;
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
    read: Script,
    name: String,
    /// What this session writes in a lock. Empty if order does not matter.
    token: String,
    takeover: Duration,
    renewed_at: Instant,
    streams: Vec<Stream>,
    arrivals: Arrivals,
    /// The index of the stream and the ID of each unacknowledged entry, by receipt.
    open: Slab<(usize, String)>,
}

struct Stream {
    name: String,
    connection: Connection,
    lock: String,
    active: bool,
    /// Where to go on among the pending entries. Empty once they have all been read.
    cursor: String,
    /// The ID of the group's newest entry, if the last read found none after it.
    exhausted_at: Option<String>,
    /// The IDs of the entries that this worker has, and has not acknowledged.
    in_hand: HashSet<String>,
}

impl Group {
    pub async fn open(redis: &Redis, subscription: &Subscription) -> Result<Self> {
        let group = subscription.group.as_str();
        let mut primaries = Primaries::find(redis).await?;
        let mut streams = Vec::new();
        for name in &subscription.topics {
            let connection = primaries.connection_for(name).await?;
            match connection.run::<()>(&["XGROUP", "CREATE", name, group, "0", "MKSTREAM"]).await {
                // A full server refuses before it looks. If the group is missing, the first read will say so.
                Err(error) if !matches!(error.code(), Some("BUSYGROUP" | "OOM")) => return Err(failed(error)),
                _ => {}
            }
            streams.push(Stream {
                name: name.clone(),
                connection,
                lock: lock(name, group, primaries.is_cluster()),
                active: false,
                cursor: String::new(),
                exhausted_at: None,
                in_hand: HashSet::default(),
            });
        }
        Ok(Self {
            read: Script::new(include_str!("read.lua")),
            name: group.to_owned(),
            token: if subscription.ordered { uuid::Uuid::new_v4().to_string() } else { String::new() },
            takeover: subscription.takeover,
            renewed_at: Instant::now(),
            streams,
            arrivals: Arrivals::open(&primaries, &subscription.topics).await?,
            open: Slab::new(),
        })
    }

    /// Takes the stream's lock if it is free, and reads up to `count` entries.
    async fn read(&mut self, index: usize, count: usize, renews: bool) -> Result<Vec<Value>> {
        let stream = &mut self.streams[index];
        let mut call = self.read.key(&stream.name);
        call.key(&stream.lock).arg(&self.name).arg(CONSUMER).arg(&self.token);
        call.arg(self.takeover.as_millis().to_string()).arg(renews).arg(&stream.cursor).arg(count);
        let reply: Option<(String, Value, usize, Option<String>)> =
            call.invoke_async(&mut stream.connection).await.map_err(failed)?;
        stream.active = reply.is_some();
        let Some((cursor, entries, trimmed, exhausted_at)) = reply else { return Ok(Vec::new()) };
        if trimmed > 0 {
            tracing::error!(stream = stream.name, trimmed, "entries were trimmed before they were acknowledged");
        }
        (stream.cursor, stream.exhausted_at) = (cursor, exhausted_at);
        Ok(entries.into_sequence().unwrap_or_default())
    }

    /// Marks the entries in hand as just delivered. Unordered workers take over only those that have lain idle.
    async fn keep_entries(&mut self, index: usize) -> Result<()> {
        let stream = &mut self.streams[index];
        if stream.in_hand.is_empty() {
            return Ok(());
        }
        let mut claim = redis::cmd("XCLAIM");
        claim.arg(&stream.name).arg(&self.name).arg(CONSUMER).arg(0).arg(&stream.in_hand).arg("JUSTID");
        claim.exec_async(&mut stream.connection).await.map_err(failed)
    }
}

#[async_trait]
impl broker::Consumer for Group {
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>> {
        self.arrivals.check()?;
        let (mut fetched, share) = (Vec::new(), max.div_ceil(self.streams.len()));
        for index in 0..self.streams.len() {
            if !self.streams[index].active {
                continue;
            }
            for (message, id) in self.read(index, share, false).await?.into_iter().filter_map(entry) {
                let stream = &mut self.streams[index];
                // A worker that has been stalled finds its own entries among those left pending.
                if stream.in_hand.insert(id.clone()) {
                    let message = Received { topic: stream.name.clone(), ..message };
                    fetched.push((message, self.open.insert((index, id)) as Receipt));
                }
            }
        }
        Ok(fetched)
    }

    async fn wait(&mut self) {
        let active = self.streams.iter().filter(|stream| stream.active);
        let positions: Option<Vec<_>> = active.map(|it| Some((&*it.name, it.exhausted_at.as_deref()?))).collect();
        if let Some(positions) = positions {
            self.arrivals.wait(&positions).await;
        }
    }

    async fn acknowledge(&mut self, receipts: Vec<Receipt>) -> Result<()> {
        let entries: Vec<_> = receipts.into_iter().filter_map(|it| self.open.try_remove(it as usize)).collect();
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let ids = entries.iter().filter(|(own, _)| *own == index).filter_map(|(_, id)| stream.in_hand.take(id));
            let ids: Vec<String> = ids.collect();
            if !ids.is_empty() {
                let mut ack = redis::cmd("XACK");
                ack.arg(&stream.name)
                    .arg(&self.name)
                    .arg(ids)
                    .exec_async(&mut stream.connection)
                    .await
                    .map_err(failed)?;
            }
        }
        Ok(())
    }

    async fn check(&mut self) -> Result<Standing> {
        let renews = self.renewed_at.elapsed() >= self.takeover / RENEWALS;
        if renews {
            self.renewed_at = Instant::now();
        }
        let mut lag = Some(0);
        for index in 0..self.streams.len() {
            self.read(index, 0, renews).await?;
            if self.token.is_empty() && renews {
                self.keep_entries(index).await?;
            }
            let stream = &mut self.streams[index];
            if self.token.is_empty() && stream.cursor.is_empty() {
                // Look again for what dead workers have left.
                stream.cursor = "0-0".to_owned();
            }
            let info: StreamInfoGroupsReply =
                stream.connection.run(&["XINFO", "GROUPS", &stream.name]).await.map_err(failed)?;
            let group = info.groups.iter().find(|group| group.name == self.name);
            lag = lag.and_then(|sum| Some(sum + (group?.lag? + group?.pending) as u64));
        }
        Ok(Standing { active: self.streams.iter().any(|stream| stream.active), lag })
    }

    async fn close(self: Box<Self>) {
        for stream in &self.streams {
            // If this fails, the lock expires.
            let _ = stream.connection.run::<()>(&["EVAL", UNLOCK, "1", &stream.lock, &self.token]).await;
        }
    }
}

/// The key of a stream's lock. In a cluster it must be in the stream's slot, because one script uses both.
fn lock(stream: &str, group: &str, in_cluster: bool) -> String {
    let has_hash_tag = stream.split_once('{').and_then(|(_, rest)| rest.find('}')).is_some_and(|length| length > 0);
    let usual = if has_hash_tag {
        format!("{stream}:active-worker:{group}")
    } else {
        format!("{stream}:active-worker:{group}:{{{stream}}}")
    };
    let slot = Slot::for_key(stream);
    if !in_cluster || Slot::for_key(&usual) == slot {
        return usual;
    }
    // Braces in a name have spoilt the hash tag. A key with no tag is hashed whole, so some number at its end fits.
    let group = group.replace('%', "%25").replace('}', "%7D");
    let mut keys = (0u64..).map(|number| format!("{stream}:active-worker:{group}:{number}"));
    keys.find(|key| Slot::for_key(key) == slot).unwrap_or(usual)
}

pub(super) fn failed(error: RedisError) -> Error {
    Error::failed(format!("Redis: {}", cause(error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_in_the_slot_of_its_stream() {
        for stream in ["orders", "{shop}.orders", "a}b", "a{b", "a{}b", "}{", "{}{a}"] {
            for group in ["billing", "{billing}", "a}", "{"] {
                assert_eq!(Slot::for_key(lock(stream, group, true)), Slot::for_key(stream), "{stream} {group}");
            }
        }
    }
}
