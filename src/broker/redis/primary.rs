//! Writing to one primary, and waiting until the writes are as durable as it can make them.
//!
//! A wait covers all that its own connection has written, and blocks that connection. So two connections take turns:
//! appends gather on one while the other waits, and one wait then serves them all.

use std::{
    sync::{Arc, Mutex as SyncMutex, MutexGuard},
    time::{Duration, Instant},
};

use redis::{Pipeline, RedisResult, Value, aio::MultiplexedConnection};
use tokio::sync::{Mutex, OnceCell, RwLock};

use super::{
    connect::{Server, cause},
    durability::{Abilities, Copies, Wish, ask, setting},
};
use crate::{Error, Result};

/// Redis's default `repl-timeout`.
const SILENT_REPLICA_COUNTS_FOR: Duration = Duration::from_mins(1);

pub(super) struct Primary {
    pub server: Server,
    /// The server answers a longer value by closing the connection, which would look like an outage.
    pub longest_value: usize,
    wish: Wish,
    abilities: Abilities,
    census: SyncMutex<Census>,
    /// Read-locked while an append is under way.
    gathering: RwLock<Arc<Round>>,
    /// The connection that is not gathering. Locked during a wait.
    resting: Mutex<MultiplexedConnection>,
}

struct Census {
    available: Copies,
    /// How many replicas the Sentinels count. A primary that is being replaced has lost its own, and does not know.
    watched: usize,
    /// The most replicas that have lately answered, and when. Without INFO, a silent one looks as if it had gone.
    peak: (usize, Instant),
}

/// The appends that share one wait.
pub(super) struct Round {
    connection: MultiplexedConnection,
    shortfall: OnceCell<Result<Option<String>>>,
}

impl Round {
    fn on(connection: MultiplexedConnection) -> Arc<Self> {
        Arc::new(Self { connection, shortfall: OnceCell::new() })
    }
}

impl Primary {
    /// `resting` is a connection to `server`.
    pub async fn open(server: Server, mut resting: MultiplexedConnection, wish: Wish) -> Result<Self> {
        let abilities = Abilities::probe(&mut resting, wish).await?;
        let available = abilities.copies(&mut resting).await?;
        // Were MULTI refused, each XADD would be applied by itself and then reported as failed.
        redis::pipe().cmd("MULTI").cmd("EXEC").exec_async(&mut resting).await.map_err(|error| {
            Error::failed(format!("Redis refuses transactions: {}", cause(&error)))
                .with_remedy("allow the user +multi and +exec")
        })?;
        Ok(Self {
            // Where it is not told, the limit is far above the outbox's own.
            longest_value: setting(&mut resting, "proto-max-bulk-len").await?.unwrap_or(usize::MAX),
            census: Census { available, watched: 0, peak: (available.replicas, Instant::now()) }.into(),
            gathering: Round::on(server.open().await?).into(),
            resting: resting.into(),
            server,
            wish,
            abilities,
        })
    }

    pub fn expect_replicas(&self, count: usize) {
        self.census().watched = if self.abilities.wait { count } else { 0 };
    }

    /// Whether acknowledgements wait for a sync that comes once a second.
    pub fn awaits_periodic_sync(&self) -> bool {
        self.available().fsync && !self.abilities.syncs_at_once
    }

    fn census(&self) -> MutexGuard<'_, Census> {
        self.census.lock().expect("nothing panics under this lock")
    }

    fn available(&self) -> Copies {
        self.census().available
    }

    fn needed(&self) -> Copies {
        let census = self.census();
        Copies { replicas: census.peak.0.max(census.watched).max(self.wish.min_replicas), ..census.available }
    }

    /// Why a write made now could not be acknowledged, and so would only become a duplicate.
    pub fn obstacle(&self) -> Option<String> {
        self.available().shortfall(self.needed())
    }

    /// Runs the pipeline. What it wrote does not count until its round has been through [`Self::secure`].
    pub async fn write(&self, pipeline: &Pipeline) -> (RedisResult<Vec<Value>>, Arc<Round>) {
        let round = self.gathering.read().await;
        (pipeline.query_async(&mut round.connection.clone()).await, round.clone())
    }

    /// Waits until the round's writes are durable, or says what they lack.
    pub async fn secure(&self, round: &Arc<Round>) -> Result<Option<String>> {
        if self.needed() == Copies::default() {
            return Ok(None);
        }
        round.shortfall.get_or_init(|| self.close(round)).await.clone()
    }

    async fn close(&self, round: &Arc<Round>) -> Result<Option<String>> {
        let mut resting = self.resting.lock().await;
        let mut gathering = self.gathering.write().await;
        // It is already closed if an earlier call was cancelled.
        if Arc::ptr_eq(&gathering, round) {
            *gathering = Round::on(std::mem::replace(&mut *resting, round.connection.clone()));
        }
        drop(gathering);
        let made = self.needed().wait(&mut round.connection.clone()).await?;
        if made.shortfall(self.needed()).is_some() {
            // If the missing replica has gone for good, these writes need not be made again.
            self.look_again(&mut resting).await?;
        }
        Ok(made.shortfall(self.needed()))
    }

    /// Checks both connections, and notes replicas that have come or gone.
    pub async fn check(&self) -> Result<()> {
        let mut resting = self.resting.lock().await;
        let gathering = self.gathering.read().await.connection.clone();
        for mut connection in [gathering, resting.clone()] {
            // A user who may only write streams has been answered all the same.
            ask::<()>(&mut connection, &["PING"]).await.map(drop)?;
        }
        self.look_again(&mut resting).await
    }

    async fn look_again(&self, connection: &mut MultiplexedConnection) -> Result<()> {
        let now = self.abilities.copies(connection).await?;
        let mut census = self.census();
        let before = std::mem::replace(&mut census.available, now);
        let (peak, seen) = census.peak;
        if self.abilities.info || now.replicas >= peak || seen.elapsed() > SILENT_REPLICA_COUNTS_FOR {
            census.peak = (now.replicas, Instant::now());
        }
        if now.replicas < before.replicas {
            tracing::warn!(primary = %self.server, replicas = now.replicas, "Redis has lost a replica");
        } else if now.replicas > before.replicas {
            tracing::info!(primary = %self.server, replicas = now.replicas, "Redis has gained a replica");
        }
        Ok(())
    }
}
