//! Asking Sentinels which server is the primary, and how many replicas it should have.

use std::collections::HashMap;

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::RedisResult;
use tokio::time::timeout;

use super::{
    server::{Address, Server},
    settings::Redis,
};
use crate::{Error, Result, broker::CONNECT_DEADLINE};

/// What a Sentinel says about one replica.
type Replica = HashMap<String, String>;

pub(super) struct Sentinels {
    /// The primary's login. Its host is the name that the Sentinels know it by.
    primary: Server,
    sentinels: Vec<Server>,
}

pub(super) struct Verdict {
    pub primary: Server,
    /// How many servers could take the primary's place, and so must have a write before it is safe.
    pub replicas: usize,
    has_quorum: bool,
}

impl Sentinels {
    pub fn read(redis: &Redis) -> Result<Self> {
        let sentinels = redis.sentinels.iter().map(|url| Server::read(url, "a Sentinel's URL", &redis.tls));
        Ok(Self { primary: Server::of(redis)?, sentinels: sentinels.collect::<Result<_>>()? })
    }

    /// The word of the first Sentinel that is in touch with a quorum, or failing that, of any.
    pub async fn ask(&self) -> Result<Verdict> {
        let mut answers: FuturesUnordered<_> = self.sentinels.iter().map(|sentinel| self.ask_one(sentinel)).collect();
        let mut best = Err(Error::config("`sentinels` is empty"));
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(verdict) if verdict.has_quorum => return Ok(verdict),
                other => best = best.or(other),
            }
        }
        best
    }

    async fn ask_one(&self, sentinel: &Server) -> Result<Verdict> {
        let name = &self.primary.address.0;
        let mut questions = redis::pipe();
        // The address comes last, so that a failover between the answers shows in it.
        for question in ["CKQUORUM", "REPLICAS", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(name);
        }
        let failed = |error: redis::RedisError| sentinel.unreachable(error);
        let asking = async { questions.ignore_errors().query_async(&mut sentinel.open().await?).await.map_err(failed) };
        let (quorum, replicas, address): (
            RedisResult<String>,
            RedisResult<Vec<Replica>>,
            RedisResult<Option<Address>>,
        ) = timeout(CONNECT_DEADLINE, asking).await.map_err(|_| sentinel.unreachable("no answer in time"))??;
        let address = address.map_err(failed)?.ok_or_else(|| {
            Error::failed(format!("the Sentinels watch no primary called `{name}`"))
                .with_remedy("put its name as the host of `url`")
        })?;
        // Without a quorum this Sentinel may be the one that is cut off, so those that it cannot see count too.
        let has_quorum = quorum.is_ok();
        let replicas = replicas.map_err(failed)?.iter().filter(|replica| !has_quorum || is_candidate(replica)).count();
        Ok(Verdict { primary: self.primary.at(address), replicas, has_quorum })
    }
}

/// Whether it is up, and either follows the primary or has just been promoted.
fn is_candidate(replica: &Replica) -> bool {
    let field = |name: &str| replica.get(name).map_or("", String::as_str);
    let is_down = field("flags").split(',').any(|flag| matches!(flag, "s_down" | "disconnected"));
    !is_down && (field("master-link-status") == "ok" || field("role-reported") == "master")
}
