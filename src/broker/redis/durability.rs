//! What a primary can do to make a write last, and waiting until it has.

use std::time::Duration;

use redis::InfoDict;

use super::{
    connection::{Connection, lost},
    settings::Redis,
};
use crate::{Error, Result};

/// For WAIT, and again for WAITAOF. Both answer a timeout with a low count, and not with an error.
const WAIT_MILLIS: &str = "2500";

#[derive(Clone, Copy)]
pub(super) struct DurabilitySettings {
    replicas: bool,
    pub min_replicas: usize,
    pub lost_replica_hold: Duration,
    fsync: bool,
}

impl DurabilitySettings {
    pub fn of(settings: &Redis) -> Result<Self> {
        if settings.min_replicas > 0 && !settings.wait_for_replicas {
            return Err(Error::config("`min_replicas` needs `wait_for_replicas = true`").with_remedy("change one"));
        }
        Ok(Self {
            replicas: settings.wait_for_replicas,
            min_replicas: settings.min_replicas.into(),
            lost_replica_hold: settings.lost_replica_hold,
            fsync: settings.wait_for_fsync,
        })
    }
}

/// What a primary lets this login see and wait for. Asked once, because each refusal shows in its error counts.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    pub info: bool,
    config: bool,
    wait: Wait,
    waitaof: Wait,
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Offered,
    Denied,
    /// The server lacks the command, or the settings do not ask for it.
    Unused,
}

/// The copies of a write, besides the one in the primary's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Copies {
    pub replicas: usize,
    pub fsync: bool,
}

/// What a primary is like at one moment.
pub(super) struct Survey {
    /// What there is to wait for.
    pub available: Copies,
    /// Whether a write is synced up to a second later, and not as it is made.
    pub syncs_periodically: bool,
    /// Whether it stops syncing for as long as it writes a snapshot.
    pub may_defer_sync: bool,
    is_saving: bool,
    pub info: Option<InfoDict>,
}

impl Abilities {
    pub async fn probe(connection: &Connection, settings: DurabilitySettings) -> Result<Self> {
        let info = connection.ask::<InfoDict>(&["INFO"]).await?.ok();
        let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
        // The second name is Valkey's.
        if field("redis_mode").or_else(|| field("server_mode")).is_some_and(|mode| mode == "sentinel") {
            return Err(Error::failed("the Redis URL is a Sentinel's").with_remedy("list it under `sentinels`"));
        }
        let wait = Wait::probe(connection, &["WAIT", "0", "1"], settings.replicas).await?;
        // Asking for one local copy is an error without an append-only file, which stands in for INFO.
        let local = if info.is_some() { "0" } else { "1" };
        let waitaof = Wait::probe(connection, &["WAITAOF", local, "0", "1"], settings.fsync).await?;
        if settings.replicas && wait != Wait::Offered {
            tracing::warn!("Redis does not offer WAIT to this user, so events do not wait for any replicas");
        }
        let config = connection.setting::<String>("appendfsync").await?.is_some();
        Ok(Self { info: info.is_some(), config, wait, waitaof })
    }

    pub fn waits_for_replicas(self) -> bool {
        self.wait == Wait::Offered
    }

    /// # Errors
    /// Also when the server is not a primary, or has copies that the user may not wait for.
    pub async fn survey(self, connection: &Connection) -> Result<Survey> {
        let info: Option<InfoDict> =
            if self.info { Some(connection.run(&["INFO"]).await.map_err(lost)?) } else { None };
        let says =
            |name, value: &str| info.as_ref().and_then(|info| info.get::<String>(name)).is_some_and(|it| it == value);
        if says("role", "slave") {
            return Err(is_replica());
        }
        let replicas = match &info {
            // One that is still loading its first copy cannot answer, and cannot be promoted.
            Some(info) => {
                let replicas = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
                replicas.filter(|replica| replica.contains("state=online")).count()
            }
            // Asked for more than there can be, WAIT tells how many replicas have answered in time.
            None if self.waits_for_replicas() => connection.run(&["WAIT", "1000", "200"]).await.map_err(lost)?,
            None => 0,
        };
        let has_file = says("aof_enabled", "1");
        self.wait.require(replicas > 0, "WAIT", "wait_for_replicas")?;
        self.waitaof.require(has_file, "WAITAOF", "wait_for_fsync")?;

        let may_sync = self.waitaof == Wait::Offered && (has_file || info.is_none());
        let policy: Option<String> =
            if may_sync && self.config { connection.setting("appendfsync").await? } else { None };
        // Under `appendfsync no` the sync that WAITAOF waits for never comes.
        let fsync = may_sync && policy.as_deref() != Some("no");
        let may_defer_sync = fsync
            && self.config
            && connection.setting::<String>("no-appendfsync-on-rewrite").await?.is_some_and(|it| it == "yes");
        let is_saving = says("rdb_bgsave_in_progress", "1") || says("aof_rewrite_in_progress", "1");
        Ok(Survey {
            available: Copies { replicas: if self.waits_for_replicas() { replicas } else { 0 }, fsync },
            syncs_periodically: fsync && policy.as_deref() != Some("always"),
            may_defer_sync,
            is_saving,
            info,
        })
    }
}

impl Survey {
    /// Why nothing is being synced, if that is on purpose.
    pub fn deferred_sync(&self) -> Option<Error> {
        (self.may_defer_sync && self.is_saving).then(|| {
            Error::failed("Redis does not sync its append-only file while it writes a snapshot")
                .with_remedy("wait, or set its no-appendfsync-on-rewrite to no, or set wait_for_fsync = false")
        })
    }
}

impl Wait {
    async fn probe(connection: &Connection, command: &[&str], is_wanted: bool) -> Result<Self> {
        if !is_wanted {
            return Ok(Self::Unused);
        }
        match connection.ask::<()>(command).await? {
            Ok(()) => Ok(Self::Offered),
            Err(error) if error.code() == Some("NOPERM") => Ok(Self::Denied),
            // It may be promoted later, and its refusal now must not pass for lacking the command.
            Err(error) if error.to_string().contains("replica instances") => Err(is_replica()),
            Err(_) => Ok(Self::Unused),
        }
    }

    /// It is an error to be denied a wait that is needed.
    fn require(self, is_needed: bool, command: &str, setting: &str) -> Result<()> {
        if is_needed && self == Self::Denied {
            return Err(Error::failed(format!("this Redis user may not run {command}"))
                .with_remedy(format!("extend its ACL, or set {setting} = false")));
        }
        Ok(())
    }
}

impl Copies {
    /// Waits for these copies of all that this connection has written, and returns those that were made in time.
    pub async fn wait(self, connection: &Connection) -> Result<Self> {
        let mut made = Self::default();
        if self.replicas > 0 {
            made.replicas = connection.run(&["WAIT", &self.replicas.to_string(), WAIT_MILLIS]).await.map_err(lost)?;
        }
        if self.fsync {
            let (local, _): (usize, usize) = connection.run(&["WAITAOF", "1", "0", WAIT_MILLIS]).await.map_err(lost)?;
            made.fsync = local > 0;
        }
        Ok(made)
    }

    /// What these copies lack of those that are `needed`.
    pub fn shortfall(self, needed: Self) -> Option<Error> {
        if self.replicas < needed.replicas {
            return Some(Error::failed("too few Redis replicas are keeping up").with_remedy("check the replicas"));
        }
        (needed.fsync && !self.fsync).then(|| {
            Error::failed("Redis does not sync its append-only file in time").with_remedy(
                "check its disk and no-appendfsync-on-rewrite, or under `appendfsync no` set wait_for_fsync = false",
            )
        })
    }
}

fn is_replica() -> Error {
    Error::failed("the Redis server is a read-only replica").with_remedy("point the URL at the primary")
}
