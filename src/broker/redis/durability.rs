//! What a primary can do to make a write last, and waiting until it has.

use redis::{FromRedisValue, InfoDict, RedisError, aio::MultiplexedConnection};

use super::{connect::is_refusal, lost};
use crate::{Error, Result, config};

/// For WAIT, and again for WAITAOF. Both answer a timeout with a low count, and not with an error.
const WAIT_MILLIS: &str = "2500";

/// What the settings ask for.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    replicas: bool,
    pub min_replicas: usize,
    fsync: bool,
}

impl Wish {
    pub fn of(settings: &config::Redis) -> Result<Self> {
        if settings.min_replicas > 0 && !settings.wait_for_replicas {
            return Err(Error::config("`min_replicas` needs `wait_for_replicas = true`: change one"));
        }
        let min_replicas = settings.min_replicas.into();
        Ok(Self { replicas: settings.wait_for_replicas, min_replicas, fsync: settings.wait_for_fsync })
    }
}

/// What a primary lets this login see and wait for. Asked once, because each refusal shows in its error counts.
#[derive(Clone, Copy)]
pub(super) struct Abilities {
    pub info: bool,
    pub wait: bool,
    waitaof: bool,
    /// Whether a write is synced as it is made, and not up to a second later.
    pub syncs_at_once: bool,
}

/// What is there to wait for now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Copies {
    pub replicas: usize,
    pub fsync: bool,
}

impl Abilities {
    /// # Errors
    /// Also when the server has replicas or an append-only file, and the user may not wait for them.
    pub async fn probe(connection: &mut MultiplexedConnection, wish: Wish) -> Result<Self> {
        let info = ask::<InfoDict>(connection, &["INFO"]).await?.ok();
        let field = |name| info.as_ref().and_then(|info| info.get::<String>(name));
        if field("redis_mode").is_some_and(|mode| mode == "sentinel") {
            return Err(Error::failed("the Redis URL is a Sentinel's").with_remedy("list it under `sentinels`"));
        }
        let seen = info.as_ref().map(Copies::in_info).unwrap_or_default();
        let wait = wish.replicas && offers(connection, &["WAIT", "0", "1"], seen.replicas > 0, "replicas").await?;
        // Asking for one local copy is an error without an append-only file, which stands in for INFO.
        let local = if info.is_some() { "0" } else { "1" };
        let waitaof = wish.fsync && offers(connection, &["WAITAOF", local, "0", "1"], seen.fsync, "fsync").await?;
        if wish.replicas && !wait {
            tracing::warn!("Redis does not offer WAIT to this user, so events do not wait for any replicas");
        }
        // Under `appendfsync no` the sync that WAITAOF waits for never comes.
        let policy: Option<String> = setting(connection, "appendfsync").await?;
        let (never, syncs_at_once) = (policy.as_deref() == Some("no"), policy.as_deref() == Some("always"));
        Ok(Self { info: info.is_some(), wait, waitaof: waitaof && !never, syncs_at_once })
    }

    pub async fn copies(self, connection: &mut MultiplexedConnection) -> Result<Copies> {
        let refused = |error| lost(&error);
        let seen = if self.info {
            Copies::in_info(&ask(connection, &["INFO"]).await?.map_err(refused)?)
        } else if self.wait {
            // Asked for more than there can be, WAIT tells how many replicas have answered in time.
            Copies { replicas: ask(connection, &["WAIT", "1000", "200"]).await?.map_err(refused)?, fsync: true }
        } else {
            Copies { replicas: 0, fsync: true }
        };
        Ok(Copies { replicas: if self.wait { seen.replicas } else { 0 }, fsync: self.waitaof && seen.fsync })
    }
}

impl Copies {
    fn in_info(info: &InfoDict) -> Self {
        // One that is still loading its first copy cannot answer, and cannot be promoted.
        let replicas = (0..).map_while(|index| info.get::<String>(&format!("slave{index}")));
        Self {
            replicas: replicas.filter(|replica| replica.contains("state=online")).count(),
            fsync: info.get("aof_enabled") == Some(1),
        }
    }

    /// Waits for these copies of all that this connection has written, and returns those that were made in time.
    pub async fn wait(self, connection: &mut MultiplexedConnection) -> Result<Self> {
        let refused = |error| lost(&error);
        let mut made = Self::default();
        if self.replicas > 0 {
            let wait = ["WAIT", &self.replicas.to_string(), WAIT_MILLIS];
            made.replicas = ask(connection, &wait).await?.map_err(refused)?;
        }
        if self.fsync {
            let wait = ["WAITAOF", "1", "0", WAIT_MILLIS];
            let (local, _): (usize, usize) = ask(connection, &wait).await?.map_err(refused)?;
            made.fsync = local > 0;
        }
        Ok(made)
    }

    /// What these copies lack of those that are `needed`.
    pub fn shortfall(self, needed: Self) -> Option<String> {
        if self.replicas < needed.replicas {
            let (have, need) = (self.replicas, needed.replicas);
            return Some(format!("only {have} of the {need} Redis replicas needed are keeping up; check the replicas"));
        }
        let unsynced = "Redis does not sync its append-only file in time; check its disk, or under `appendfsync no` \
                        set wait_for_fsync = false";
        (needed.fsync && !self.fsync).then(|| unsynced.to_owned())
    }
}

/// Whether a wait works. It is an error to be denied one that is `needed`.
async fn offers(connection: &mut MultiplexedConnection, wait: &[&str], needed: bool, what: &str) -> Result<bool> {
    match ask::<()>(connection, wait).await? {
        Err(error) if needed && error.code() == Some("NOPERM") => {
            Err(Error::failed(format!("this Redis user may not run {}", wait[0]))
                .with_remedy(format!("extend its ACL, or set wait_for_{what} = false")))
        }
        // It may be promoted later, and its refusal now must not pass for lacking the command.
        Err(error) if error.to_string().contains("replica instances") => {
            Err(Error::failed("the Redis server is a read-only replica").with_remedy("point the URL at the primary"))
        }
        reply => Ok(reply.is_ok()),
    }
}

/// One of the server's settings. Many hosted servers deny CONFIG.
pub(super) async fn setting<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    name: &str,
) -> Result<Option<T>> {
    let reply = ask::<Vec<(String, T)>>(connection, &["CONFIG", "GET", name]).await?;
    Ok(reply.ok().and_then(|mut pairs| pairs.pop()).map(|(_, value)| value))
}

/// A command's reply, or the server's refusal to run it. Any other error is the connection's.
pub(super) async fn ask<T: FromRedisValue>(
    connection: &mut MultiplexedConnection,
    command: &[&str],
) -> Result<Result<T, RedisError>> {
    match redis::cmd(command[0]).arg(&command[1..]).query_async(connection).await {
        Err(error) if !is_refusal(&error) => Err(lost(&error)),
        reply => Ok(reply),
    }
}
