//! Publishing to Redis Streams. Acknowledged means an entry ID, and then the replicas' and the disk's word.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{TryFutureExt, future::join_all};
use redis::{Cmd, Pipeline, RedisError, ServerError, Value};

use super::{
    cluster::Cluster,
    connection::{cause, lost},
    durability::DurabilitySettings,
    primary::Primary,
    sentinel::Sentinels,
    settings::Redis,
    topology::{Found, Servers},
};
use crate::{
    Error, Result,
    broker::{Batch, Limits, Message, Outcome, Publisher},
    wire::Transport,
};

/// Under `appendfsync everysec`, a write waits out the round before its own, and then its own.
const PERIODIC_SYNC_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct RedisPublisher {
    topology: Topology,
    settings: Redis,
}

enum Topology {
    Single(Primary),
    /// A primary that Sentinels may replace.
    Watched(Primary, Box<Sentinels>),
    Cluster(Box<Cluster>),
}

/// Why the messages of a stream that have no answer yet will get none from the server.
enum Halt {
    /// The server takes nothing now, or cannot make it durable.
    Unavailable(Error),
    /// The same, and a new connection may find another primary.
    Refused(Error),
    Lost(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Lost(error)
    }
}

pub(crate) fn validate(settings: &Redis) -> Result<()> {
    DurabilitySettings::of(settings)?;
    Servers::read(settings).map(drop)
}

impl RedisPublisher {
    pub async fn connect(settings: &Redis) -> Result<Self> {
        let durability = DurabilitySettings::of(settings)?;
        let topology = match Servers::read(settings)?.find().await? {
            Found::Single(server, connection) => {
                Topology::Single(Primary::open(server, connection, durability, None).await?)
            }
            Found::Watched(verdict) => {
                let connection = verdict.primary.open().await?;
                let primary = Primary::open(verdict.primary, connection, durability, Some(verdict.replicas)).await?;
                Topology::Watched(primary, Box::new(Sentinels::read(settings)?))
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
        let answer_rest = |outcome: Outcome| indexes.iter().for_each(|&index| batch.answer(index, outcome.clone()));
        let append = async |primary: &Primary| append(primary, stream, &indexes, batch, self.settings.max_len).await;
        match &self.topology {
            Topology::Single(primary) | Topology::Watched(primary, _) => match append(primary).await {
                Ok(()) => {}
                Err(Halt::Unavailable(reason)) => answer_rest(Outcome::Unavailable(reason)),
                Err(Halt::Refused(reason)) => {
                    answer_rest(Outcome::Unavailable(reason.clone()));
                    return Err(reason);
                }
                Err(Halt::Lost(error)) => return Err(error),
            },
            // One node's trouble holds only the streams that it has.
            Topology::Cluster(cluster) => match cluster.primary_of(stream) {
                Err(reason) => answer_rest(Outcome::TopicUnavailable(reason)),
                Ok(primary) => match append(&primary).await {
                    Ok(()) => {}
                    Err(Halt::Unavailable(reason) | Halt::Refused(reason)) => {
                        answer_rest(Outcome::TopicUnavailable(reason))
                    }
                    Err(Halt::Lost(error)) => {
                        cluster.note_loss(&primary, &error);
                        answer_rest(Outcome::Disconnected(error));
                    }
                },
            },
        }
        Ok(())
    }

    /// Fails once the Sentinels name another primary, which the old one may learn only much later.
    async fn follow_sentinels(&self, primary: &Primary, sentinels: &Sentinels) -> Result<()> {
        // Loading certificates is slow, so the secrets are read again only when the old ones fail.
        let verdict = sentinels.ask().or_else(async |_| Sentinels::read(&self.settings)?.ask().await).await;
        // While they cannot be asked, their last word stands.
        let Ok(verdict) = verdict else { return Ok(()) };
        if verdict.primary.address != primary.server.address {
            return Err(Error::failed(format!("the Sentinels have made {} the primary", verdict.primary)));
        }
        primary.set_watched(verdict.replicas);
        Ok(())
    }
}

#[async_trait]
impl Publisher for RedisPublisher {
    fn limits(&self) -> Limits {
        let is_periodic = match &self.topology {
            Topology::Single(primary) | Topology::Watched(primary, _) => primary.awaits_periodic_sync(),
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
            Topology::Single(primary) => primary.check().await,
            Topology::Watched(primary, sentinels) => {
                tokio::try_join!(primary.check(), self.follow_sentinels(primary, sentinels)).map(drop)
            }
            Topology::Cluster(cluster) => cluster.check().await,
        }
    }
}

/// Appends to one stream. Where an aggregate has several entries it uses one MULTI, which costs the server a quarter
/// more. The server refuses all of that when it is full, and the key's type fails every entry alike, so no entry can
/// overtake one that failed.
async fn append(
    primary: &Primary,
    stream: &str,
    indexes: &[usize],
    batch: &Batch,
    max_len: Option<NonZeroU64>,
) -> Result<(), Halt> {
    if let Some(obstacle) = primary.obstacle() {
        return Err(Halt::Unavailable(obstacle));
    }
    let size = |index: usize| batch.messages[index].event.payload.as_deref().map_or(0, <[u8]>::len);
    let limit = primary.size_limit(indexes.iter().map(|&index| size(index)).max().unwrap_or(0)).await?;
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
        } else if primary.take_late_ack(&batch.messages[index]) {
            batch.answer(index, Outcome::Acked);
        } else if size(index) > limit.bytes {
            let cause = format!("its payload is longer than Redis's {}, which closes the connection", limit.setting);
            let reason = Error::failed(cause).with_remedy("raise that and replay it, or discard it");
            batch.answer(index, Outcome::Rejected(reason));
            cut_off.push(aggregate);
        } else {
            pipeline.add_command(xadd(&batch.messages[index], max_len));
            sent.push(index);
        }
    }
    if sent.is_empty() {
        return Ok(());
    }
    let (replies, round) = primary.write(&pipeline).await;
    let replies = match replies {
        Ok(replies) => replies,
        Err(error) => vec![Value::ServerError(refusal(error)?); sent.len()],
    };
    let written = sent.iter().zip(&replies).filter(|(_, reply)| matches!(reply, Value::BulkString(_)));
    let written: Vec<_> = written.map(|(&index, _)| &batch.messages[index]).collect();
    if let Some(shortfall) = primary.secure(&round, &written).await? {
        return Err(Halt::Unavailable(shortfall));
    }
    pass_on(replies, stream, |position, answer| batch.answer(sent[position], answer))
}

/// Gives the answer in each reply. One that ends the connection is returned only after the rest, because the server
/// may have recovered and taken the entries that follow it.
fn pass_on(replies: Vec<Value>, stream: &str, mut answer: impl FnMut(usize, Outcome)) -> Result<(), Halt> {
    let mut outcome = Ok(());
    for (position, reply) in replies.into_iter().enumerate() {
        let classified = match reply {
            Value::BulkString(_) => Ok(Outcome::Acked),
            Value::ServerError(error) => classify(&error, stream),
            _ => Err(lost("XADD gave no entry ID").into()),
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
    let failure = lost(error.category());
    let is_io = error.is_io_error().then(|| lost(&error));
    let errors = error.into_server_errors().unwrap_or_default();
    errors.first().map(|(_, error)| error.clone()).ok_or(is_io.unwrap_or(failure))
}

fn classify(error: &ServerError, stream: &str) -> Result<Outcome, Halt> {
    let details = cause(error.details().unwrap_or_default());
    Ok(Outcome::TopicUnavailable(match error.code() {
        "WRONGTYPE" => {
            Error::failed(format!("the Redis key `{stream}` is not a stream")).with_remedy("delete or rename it")
        }
        "NOPERM" => Error::failed(format!("this Redis user may not append to `{stream}`: {details}"))
            .with_remedy("extend its ACL"),
        "ERR" => Error::failed(format!("Redis refused to append to `{stream}`: {details}")),
        "MOVED" | "ASK" | "TRYAGAIN" => Error::failed(format!("`{stream}` is on another node of a Redis cluster"))
            .with_remedy("if this lasts, finish the slot's migration, and let this user run CLUSTER SLOTS"),
        "OOM" => {
            let reason = Error::failed("Redis is out of memory").with_remedy("raise maxmemory, or trim its streams");
            return Ok(Outcome::Unavailable(reason));
        }
        // READONLY and LOADING among them.
        code => return Err(Halt::Refused(Error::failed(format!("Redis refuses writes: {code} {details}")))),
    }))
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
        assert!(matches!(outcome, Err(Halt::Refused(reason)) if reason.cause().contains("BUSY")));
        assert_eq!(answers, [(1, Outcome::Acked)]);
    }
}
