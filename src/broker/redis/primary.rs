//! Writing to one primary, and waiting until the writes are as durable as it can make them.
//!
//! A wait covers all that its own connection has written, and blocks that connection. So two connections take turns:
//! appends gather on one while the other waits, and one wait then serves them all.

use std::{
    sync::{Arc, Mutex as SyncMutex},
    time::Duration,
};

use redis::{Pipeline, RedisResult, Value};
use tokio::sync::{Mutex, OnceCell, RwLock};

use super::{
    connection::{Connection, cause, lost},
    durability::{Abilities, Copies, DurabilitySettings, Survey},
    replicas::ExpectedReplicas,
    server::Server,
};
use crate::{
    Error, Result,
    broker::{
        Message,
        late::{Fingerprint, LateAcks},
        locked,
    },
    wire::Transport,
};

/// The server answers a value longer than either by closing the connection, which would look like an outage.
const SIZE_SETTINGS: [&str; 2] = ["proto-max-bulk-len", "client-query-buffer-limit"];

pub(super) struct Primary {
    pub server: Server,
    settings: DurabilitySettings,
    abilities: Abilities,
    expected: Arc<SyncMutex<ExpectedReplicas>>,
    state: SyncMutex<State>,
    /// Read-locked while an append is under way.
    gathering: RwLock<Arc<Round>>,
    /// The connection that is not gathering. Locked during a wait.
    resting: Mutex<Connection>,
}

struct State {
    survey: Survey,
    /// How many replicas the Sentinels count, if there are any. They also count one that has just been promoted.
    watched: Option<usize>,
    size_limit: SizeLimit,
    /// Entries that are written, but whose wait fell short, and why. Nothing more is written until they are durable.
    not_durable: Option<(Vec<Fingerprint>, Error)>,
    late: LateAcks,
}

#[derive(Clone, Copy)]
pub(super) struct SizeLimit {
    pub bytes: usize,
    pub setting: &'static str,
}

/// The appends that share one wait.
pub(super) struct Round {
    connection: Connection,
    shortfall: OnceCell<Result<Option<Error>>>,
}

impl Round {
    fn on(connection: Connection) -> Arc<Self> {
        Arc::new(Self { connection, shortfall: OnceCell::new() })
    }
}

impl Primary {
    /// `resting` is a connection to `server`, and `watched` the Sentinels' count of its replicas.
    pub async fn open(
        server: Server,
        mut resting: Connection,
        settings: DurabilitySettings,
        watched: Option<usize>,
    ) -> Result<Self> {
        let abilities = Abilities::probe(&resting, settings).await?;
        let survey = abilities.survey(&resting).await?;
        // Were MULTI refused, each XADD would be applied by itself and then reported as failed.
        redis::pipe().cmd("MULTI").cmd("EXEC").exec_async(&mut resting).await.map_err(|error| {
            if error.is_io_error() {
                return lost(error);
            }
            Error::failed(format!("Redis refuses transactions: {}", cause(error)))
                .with_remedy("allow the user +multi and +exec")
        })?;
        let size_limit = SizeLimit::read(&resting).await?;
        let primary = Self {
            state: State { survey, watched, size_limit, not_durable: None, late: LateAcks::default() }.into(),
            expected: ExpectedReplicas::at(&server.address),
            gathering: Round::on(server.open().await?).into(),
            resting: resting.into(),
            server,
            settings,
            abilities,
        };
        primary.count_replicas(&locked(&primary.state));
        Ok(primary)
    }

    pub fn set_watched(&self, replicas: usize) {
        locked(&self.state).watched = Some(replicas);
    }

    /// Whether acknowledgements wait for a sync that comes once a second.
    pub fn awaits_periodic_sync(&self) -> bool {
        locked(&self.state).survey.syncs_periodically
    }

    /// The limit on a value. It is read again before `longest` is refused, in case it has been raised.
    pub async fn size_limit(&self, longest: usize) -> Result<SizeLimit> {
        let known = locked(&self.state).size_limit;
        if longest <= known.bytes {
            return Ok(known);
        }
        let limit = SizeLimit::read(&self.gathering_connection().await).await?;
        locked(&self.state).size_limit = limit;
        Ok(limit)
    }

    /// Why a write made now could not be acknowledged, and so would only become a duplicate.
    pub fn obstacle(&self) -> Option<Error> {
        let state = locked(&self.state);
        let (available, needed) = (state.survey.available, self.needed(&state));
        if available.replicas < needed.replicas && available.replicas >= self.required_replicas(&state) {
            return Some(Error::failed("a Redis replica has left, and may have been made the primary").with_remedy(
                "bring it back, or point the URL at the primary; events go on by themselves after lost_replica_hold",
            ));
        }
        let not_durable = state.not_durable.as_ref().map(|(_, reason)| reason.clone());
        available.shortfall(needed).or_else(|| state.survey.deferred_sync()).or(not_durable)
    }

    /// Whether an earlier try of this message has become durable since.
    pub fn take_late_ack(&self, message: &Message) -> bool {
        locked(&self.state).late.take(message, Transport::Redis)
    }

    /// Runs the pipeline. What it wrote does not count until its round has been through [`Self::secure`].
    pub async fn write(&self, pipeline: &Pipeline) -> (RedisResult<Vec<Value>>, Arc<Round>) {
        let round = self.gathering.read().await;
        (pipeline.query_async(&mut round.connection.clone()).await, round.clone())
    }

    /// Waits until the round's writes are durable, or says what they lack. `written` are the caller's own.
    pub async fn secure(&self, round: &Arc<Round>, written: &[&Message]) -> Result<Option<Error>> {
        if written.is_empty() || self.needed_now() == Copies::default() {
            return Ok(None);
        }
        let shortfall = round.shortfall.get_or_init(|| self.close(round)).await.clone()?;
        if let Some(reason) = &shortfall {
            let mut state = locked(&self.state);
            let (entries, _) = state.not_durable.get_or_insert_with(|| (Vec::new(), reason.clone()));
            entries.extend(written.iter().map(|message| Fingerprint::of(message, Transport::Redis)));
        }
        Ok(shortfall)
    }

    async fn close(&self, round: &Arc<Round>) -> Result<Option<Error>> {
        let mut resting = self.resting.lock().await;
        let mut gathering = self.gathering.write().await;
        // It is already closed if an earlier call was cancelled.
        if Arc::ptr_eq(&gathering, round) {
            *gathering = Round::on(std::mem::replace(&mut *resting, round.connection.clone()));
        }
        drop(gathering);
        self.wait_on(&round.connection).await
    }

    async fn wait_on(&self, connection: &Connection) -> Result<Option<Error>> {
        let needed = self.needed_now();
        let shortfall = needed.wait(connection).await?.shortfall(needed);
        if !locked(&self.state).survey.may_defer_sync {
            return Ok(shortfall);
        }
        // Valkey's WAITAOF reports success even while the sync is deferred.
        Ok(self.abilities.survey(connection).await?.deferred_sync().or(shortfall))
    }

    /// Checks both connections, notes replicas that have come or gone, and waits again for what is not yet durable.
    pub async fn check(&self) -> Result<()> {
        let resting = self.resting.lock().await;
        let gathering = self.gathering_connection().await;
        // A user who may only write streams has been answered all the same.
        let _ = tokio::try_join!(gathering.ask::<()>(&["PING"]), resting.ask::<()>(&["PING"]))?;
        self.take_survey(self.abilities.survey(&resting).await?);

        let Some(count) = locked(&self.state).not_durable.as_ref().map(|(entries, _)| entries.len()) else {
            return Ok(());
        };
        if let (None, None) = tokio::try_join!(self.wait_on(&gathering), self.wait_on(&resting))? {
            let state = &mut *locked(&self.state);
            // Entries that were added meanwhile may have been written after these waits began.
            if let Some((entries, _)) = state.not_durable.take_if(|(entries, _)| entries.len() == count) {
                entries.into_iter().for_each(|entry| state.late.insert(entry));
            }
        }
        Ok(())
    }

    async fn gathering_connection(&self) -> Connection {
        self.gathering.read().await.connection.clone()
    }

    fn take_survey(&self, survey: Survey) {
        let mut state = locked(&self.state);
        let (before, replicas) = (state.survey.available.replicas, survey.available.replicas);
        if replicas < before {
            tracing::warn!(primary = %self.server, replicas, "Redis has lost a replica");
        } else if replicas > before {
            tracing::info!(primary = %self.server, replicas, "Redis has gained a replica");
        }
        state.survey = survey;
        state.late.expire();
        self.count_replicas(&state);
    }

    fn count_replicas(&self, State { survey, watched, .. }: &State) {
        if self.abilities.waits_for_replicas() {
            // Sentinels know whether a replica that has left is down or promoted, so there is nothing to wait out.
            let hold =
                if watched.is_some() && self.abilities.info { Duration::ZERO } else { self.settings.lost_replica_hold };
            locked(&self.expected).observe(survey.available.replicas, survey.info.as_ref(), hold);
        }
    }

    /// The replicas that are needed however long they stay away.
    fn required_replicas(&self, state: &State) -> usize {
        state.watched.filter(|_| self.abilities.waits_for_replicas()).unwrap_or(0).max(self.settings.min_replicas)
    }

    fn needed(&self, state: &State) -> Copies {
        let expected = if self.abilities.waits_for_replicas() { locked(&self.expected).count() } else { 0 };
        Copies { replicas: expected.max(self.required_replicas(state)), ..state.survey.available }
    }

    fn needed_now(&self) -> Copies {
        self.needed(&locked(&self.state))
    }
}

impl SizeLimit {
    async fn read(connection: &Connection) -> Result<Self> {
        // Where it is not told, the limit is by default far above the outbox's own.
        let mut lowest = Self { bytes: usize::MAX, setting: SIZE_SETTINGS[0] };
        for setting in SIZE_SETTINGS {
            if let Some(bytes) = connection.setting(setting).await?.filter(|&bytes| bytes < lowest.bytes) {
                lowest = Self { bytes, setting };
            }
        }
        Ok(lowest)
    }
}
