//! Publishing to Redis Streams. Acknowledged means an entry ID, and then the replicas' and the disk's word.

pub(super) mod check;
mod cluster;
pub(crate) mod connect;
pub(crate) mod consume;
mod durability;
pub(crate) mod inspect;
mod primary;
mod sentinel;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use async_trait::async_trait;
use cluster::Cluster;
use connect::{Found, Servers, cause};
use durability::Wish;
use futures_util::future::join_all;
use primary::Primary;
use redis::{Cmd, Pipeline, RedisError, ServerError, Value};
use sentinel::Sentinels;
use tokio::time::timeout;

use super::{Batch, CONNECT_DEADLINE, Limits, Message, Outcome, PUBLISH_DEADLINE, Publisher};
use crate::{Error, Result, config, wire::Transport};

/// Under `appendfsync everysec`, a write waits out the round before its own, and then its own.
const PERIODIC_SYNC_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Redis {
    topology: Topology,
    settings: config::Redis,
}

enum Topology {
    Single(Primary),
    /// A primary that Sentinels may replace.
    Watched(Primary),
    Cluster(Box<Cluster>),
}

pub(super) fn validate(settings: &config::Redis) -> Result<()> {
    Wish::of(settings)?;
    Servers::read(settings).map(drop)
}

impl Redis {
    pub async fn connect(settings: &config::Redis) -> Result<Self> {
        let wish = Wish::of(settings)?;
        let topology = match Servers::read(settings)?.find().await? {
            Found::Single(server, connection) => {
                Topology::Single(within(CONNECT_DEADLINE, Primary::open(server, connection, wish)).await?)
            }
            Found::Watched(verdict) => {
                let connection = verdict.primary.open().await?;
                let primary = within(CONNECT_DEADLINE, Primary::open(verdict.primary, connection, wish)).await?;
                primary.expect_replicas(verdict.replicas);
                Topology::Watched(primary)
            }
            Found::Cluster(node, connection, slots) => {
                let cluster = Cluster::open(settings, (node, connection), slots).await?;
                cluster.check().await?;
                Topology::Cluster(Box::new(cluster))
            }
        };
        Ok(Self { topology, settings: settings.clone() })
    }

    async fn publish_to(&self, stream: &str, indexes: Vec<usize>, batch: &Batch) -> Result<()> {
        let (max_len, in_cluster) = (self.settings.max_len, matches!(self.topology, Topology::Cluster(_)));
        let shortfall = match &self.topology {
            Topology::Single(primary) | Topology::Watched(primary) => {
                append(primary, stream, &indexes, batch, max_len).await?
            }
            Topology::Cluster(cluster) => {
                let appending = async { append(&*cluster.primary_of(stream)?, stream, &indexes, batch, max_len).await };
                within(PUBLISH_DEADLINE, appending).await.unwrap_or_else(|error| Some(error.to_string()))
            }
        };
        if let Some(reason) = shortfall {
            // One node's trouble holds only the streams that it has.
            let answer =
                if in_cluster { Outcome::TopicUnavailable } else { Outcome::Unavailable }(Error::failed(reason));
            indexes.into_iter().for_each(|index| batch.answer(index, answer.clone()));
        }
        Ok(())
    }

    /// Fails once the Sentinels name another primary, which the old one may learn only much later.
    async fn follow_sentinels(&self, primary: &Primary) -> Result<()> {
        // While they cannot be asked, their last word stands.
        let Ok(verdict) = async { Sentinels::read(&self.settings)?.ask().await }.await else { return Ok(()) };
        if verdict.primary.address != primary.server.address {
            return Err(Error::failed(format!("the Sentinels have made {} the primary", verdict.primary)));
        }
        primary.expect_replicas(verdict.replicas);
        Ok(())
    }
}

#[async_trait]
impl Publisher for Redis {
    fn limits(&self) -> Limits {
        let is_periodic = match &self.topology {
            Topology::Single(primary) | Topology::Watched(primary) => primary.awaits_periodic_sync(),
            Topology::Cluster(cluster) => cluster.awaits_periodic_sync(),
        };
        // Batches that wait for a sync, or for one silent node, must leave room for others.
        let batches = if is_periodic || matches!(self.topology, Topology::Cluster(_)) { 4096 } else { 4 };
        let delay = if is_periodic { PERIODIC_SYNC_DELAY } else { Duration::ZERO };
        // A MULTI keeps the server from its other clients, so it stays at a few milliseconds.
        Limits { batch: 1000, batches, chains: true, delay, ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        let appends = batch.by_topic().into_iter().map(|(stream, indexes)| self.publish_to(stream, indexes, batch));
        join_all(appends).await.into_iter().collect()
    }

    async fn check(&self) -> Result<()> {
        match &self.topology {
            Topology::Single(primary) => within(PUBLISH_DEADLINE, primary.check()).await,
            Topology::Watched(primary) => {
                tokio::try_join!(within(PUBLISH_DEADLINE, primary.check()), self.follow_sentinels(primary)).map(drop)
            }
            Topology::Cluster(cluster) => within(CONNECT_DEADLINE, cluster.check()).await,
        }
    }
}

/// Appends to one stream. Where an aggregate has several entries it uses one MULTI, which costs the server a quarter
/// more. The server refuses all of that when it is full, and the key's type fails every entry alike, so no entry can
/// overtake one that failed.
///
/// Answers for the messages, unless it returns why they cannot be made durable.
async fn append(
    primary: &Primary,
    stream: &str,
    indexes: &[usize],
    batch: &Batch,
    max_len: Option<NonZeroU64>,
) -> Result<Option<String>> {
    if let Some(obstacle) = primary.obstacle() {
        return Ok(Some(obstacle));
    }
    let mut pipeline = Pipeline::with_capacity(indexes.len());
    pipeline.ignore_errors();
    if indexes.iter().any(|&index| batch.messages[index].follows) {
        pipeline.atomic();
    }
    let (mut sent, mut cut_off) = (Vec::with_capacity(indexes.len()), Vec::new());
    for &index in indexes {
        let event = &*batch.messages[index].event;
        let aggregate = (&event.aggregate_type, &event.aggregate_id);
        if cut_off.contains(&aggregate) {
            batch.answer(index, Outcome::Later(Error::failed("an earlier event of its aggregate was refused")));
        } else if event.payload.as_ref().is_some_and(|payload| payload.len() > primary.longest_value) {
            let reason =
                "its payload is longer than Redis's proto-max-bulk-len; raise that and replay it, or discard it";
            batch.answer(index, Outcome::Rejected(Error::failed(reason)));
            cut_off.push(aggregate);
        } else {
            pipeline.add_command(xadd(&batch.messages[index], max_len));
            sent.push(index);
        }
    }
    if sent.is_empty() {
        return Ok(None);
    }
    let (replies, round) = primary.write(&pipeline).await;
    let replies = match replies {
        Ok(replies) => replies,
        Err(error) => vec![Value::ServerError(refusal(error)?); sent.len()],
    };
    if replies.iter().any(|reply| matches!(reply, Value::BulkString(_)))
        && let Some(shortfall) = primary.secure(&round).await?
    {
        return Ok(Some(shortfall));
    }
    pass_on(replies, stream, |position, answer| batch.answer(sent[position], answer)).map(|()| None)
}

/// Gives the answer in each reply. One that ends the connection is returned only after the rest, because the server
/// may have recovered and taken the entries that follow it.
fn pass_on(replies: Vec<Value>, stream: &str, mut answer: impl FnMut(usize, Outcome)) -> Result<()> {
    let mut outcome = Ok(());
    for (position, reply) in replies.into_iter().enumerate() {
        let classified = match reply {
            Value::BulkString(_) => Ok(Outcome::Acked),
            Value::ServerError(error) => classify(&error, stream),
            _ => Err(lost(&"XADD gave no entry ID")),
        };
        outcome = outcome.and(classified.map(|classified| answer(position, classified)));
    }
    outcome
}

fn xadd(Message { event, envelope, topic, .. }: &Message, max_len: Option<NonZeroU64>) -> Cmd {
    let payload = event.payload.as_deref();
    let mut command = Cmd::with_capacity(24 + 2 * event.headers.len(), 512 + payload.map_or(0, <[u8]>::len));
    command.arg("XADD").arg(&**topic);
    if let Some(max_len) = max_len {
        command.arg("MAXLEN").arg("~").arg(max_len);
    }
    command.arg("*").arg("key").arg(envelope.key(event));
    envelope.headers(event, Transport::Redis, |name, value| {
        command.arg(name).arg(value);
    });
    if let Some(payload) = payload {
        command.arg("payload").arg(payload);
    }
    command
}

/// Why the server refused a whole MULTI.
fn refusal(error: RedisError) -> Result<ServerError> {
    let failure = lost(&error.category());
    let is_io = error.is_io_error().then(|| lost(&error));
    let errors = error.into_server_errors().unwrap_or_default();
    errors.first().map(|(_, error)| error.clone()).ok_or(is_io.unwrap_or(failure))
}

fn classify(error: &ServerError, stream: &str) -> Result<Outcome> {
    let details = cause(&error.details().unwrap_or_default());
    let topic_unavailable = |reason: String| Ok(Outcome::TopicUnavailable(Error::failed(reason)));
    match error.code() {
        "WRONGTYPE" => topic_unavailable(format!("the Redis key `{stream}` is not a stream; delete or rename it")),
        "NOPERM" => {
            topic_unavailable(format!("this Redis user may not append to `{stream}`: {details}; extend its ACL"))
        }
        "ERR" => topic_unavailable(format!("Redis refused to append to `{stream}`: {details}")),
        "OOM" => Ok(Outcome::Unavailable(
            Error::failed("Redis is out of memory").with_remedy("raise maxmemory, or trim its streams"),
        )),
        "MOVED" | "ASK" | "TRYAGAIN" => topic_unavailable(format!(
            "`{stream}` is on another node of a Redis cluster; if this lasts, finish the slot's migration, and let \
             this user run CLUSTER SLOTS"
        )),
        // READONLY among them: a new connection may find the new primary.
        code => Err(Error::failed(format!("Redis refuses writes: {code} {details}"))),
    }
}

fn lost(error: &dyn std::fmt::Display) -> Error {
    Error::failed(format!("the connection to Redis failed: {}", cause(error)))
        .with_remedy("check the server and the URL's login")
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(deadline, call).await.map_err(|_| lost(&"no answer in time"))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_taken_after_a_passing_refusal_are_acknowledged() {
        let replies = ["-BUSY running a script\r\n", "$3\r\n1-0\r\n"];
        let replies = replies.map(|reply| redis::parse_redis_value(reply.as_bytes()).unwrap());
        let mut answers = Vec::new();
        let outcome = pass_on(replies.into(), "stream", |position, answer| answers.push((position, answer)));
        assert!(outcome.unwrap_err().to_string().contains("BUSY"));
        assert_eq!(answers, [(1, Outcome::Acked)]);
    }
}
