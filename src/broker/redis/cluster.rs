//! The primaries of a cluster, by slot.
//!
//! The library's cluster client is not used for writing, because it replaces a broken connection unseen, and a wait
//! on the new one would vouch for writes that it knows nothing of.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use redis::{Value, aio::MultiplexedConnection, cluster_routing::Slot};
use tokio::{task::JoinHandle, time::timeout};

use super::{
    connect::{Address, Server},
    durability::{Wish, ask},
    lost,
    primary::Primary,
};
use crate::{Error, Result, broker::CONNECT_DEADLINE, config};

pub(super) struct Cluster {
    settings: config::Redis,
    /// The node that is asked for the slots. When it fails, the relay connects anew through any other.
    guide: (Server, MultiplexedConnection),
    wish: Wish,
    map: Mutex<Map>,
}

#[derive(Default)]
struct Map {
    owners: HashMap<Slot, Arc<Shard>>,
    shards: HashMap<Address, Arc<Shard>>,
}

/// One primary, which fails and recovers apart from the others.
struct Shard {
    address: Address,
    primary: Mutex<Result<Arc<Primary>>>,
    upkeep: Mutex<Option<JoinHandle<()>>>,
}

impl Cluster {
    pub async fn open(settings: &config::Redis, guide: (Server, MultiplexedConnection), slots: Value) -> Result<Self> {
        let cluster = Self { settings: settings.clone(), guide, wish: Wish::of(settings)?, map: Mutex::default() };
        let shards = cluster.learn(slots)?;
        futures_util::future::join_all(shards.into_iter().map(|shard| shard.tend(settings.clone(), cluster.wish)))
            .await;
        Ok(cluster)
    }

    pub fn primary_of(&self, stream: &str) -> Result<Arc<Primary>> {
        let shard = locked(&self.map).owners.get(&Slot::for_key(stream)).cloned();
        shard
            .ok_or_else(|| {
                Error::failed("no node of the Redis cluster serves its slot").with_remedy("check the cluster")
            })?
            .primary()
    }

    pub fn awaits_periodic_sync(&self) -> bool {
        locked(&self.map).shards.values().any(|shard| shard.primary().is_ok_and(|one| one.awaits_periodic_sync()))
    }

    /// Follows failovers and moved slots. It fails only when nothing can go to the cluster.
    pub async fn check(&self) -> Result<()> {
        let slots = ask(&mut self.guide.1.clone(), &["CLUSTER", "SLOTS"]).await?.map_err(|error| lost(&error))?;
        let shards = self.learn(slots)?;
        for shard in &shards {
            // In the background, so that a silent node delays nobody.
            let mut upkeep = locked(&shard.upkeep);
            if upkeep.as_ref().is_none_or(JoinHandle::is_finished) {
                *upkeep = Some(tokio::spawn(shard.clone().tend(self.settings.clone(), self.wish)));
            }
        }
        let none = Err(Error::failed("the Redis cluster has no slots assigned").with_remedy("finish creating it"));
        shards.iter().fold(none, |best, shard| best.or(shard.primary().map(drop)))
    }

    /// Takes in a reply to CLUSTER SLOTS, and keeps the connections of the primaries that stay.
    fn learn(&self, slots: Value) -> Result<Vec<Arc<Shard>>> {
        let ranges = slots.into_sequence().ok().and_then(|ranges| ranges.into_iter().map(range).collect());
        let ranges: Vec<_> = ranges.ok_or_else(|| lost(&"CLUSTER SLOTS gave an answer of an unknown shape"))?;
        let (mut old, mut new) = (locked(&self.map), Map::default());
        for (first, last, host, port) in ranges {
            // A node that names no host is reached as the one that was asked.
            let address =
                (host.filter(|host| !host.is_empty()).unwrap_or_else(|| self.guide.0.address.0.clone()), port);
            let shard = new.shards.entry(address.clone()).or_insert_with(|| {
                let primary = Mutex::new(Err(Error::failed("connecting to its new primary")));
                old.shards.remove(&address).unwrap_or(Arc::new(Shard { address, primary, upkeep: Mutex::default() }))
            });
            new.owners.extend((first..=last).filter_map(Slot::new).map(|slot| (slot, shard.clone())));
        }
        *old = new;
        Ok(old.shards.values().cloned().collect())
    }
}

impl Shard {
    fn primary(&self) -> Result<Arc<Primary>> {
        locked(&self.primary).clone()
    }

    /// Checks the connection, or makes a new one with the secrets as they are now.
    async fn tend(self: Arc<Self>, settings: config::Redis, wish: Wish) {
        let tended = async {
            if let Ok(primary) = self.primary() {
                return primary.check().await.map(|()| primary);
            }
            let server = Server::of(&settings)?.at(self.address.clone());
            let opening = async { Primary::open(server.clone(), server.open().await?, wish).await };
            timeout(CONNECT_DEADLINE, opening).await.map_err(|_| server.unreachable("no answer in time"))?.map(Arc::new)
        };
        let primary = tended.await;
        *locked(&self.primary) = primary;
    }
}

/// The first and last slot of a range, and its primary's host and port.
pub(super) fn range(reply: Value) -> Option<(u16, u16, Option<String>, u16)> {
    fn next<T: redis::FromRedisValue>(items: &mut impl Iterator<Item = Value>) -> Option<T> {
        redis::from_redis_value(items.next()?).ok()
    }
    let mut range = reply.into_sequence().ok()?.into_iter();
    let (first, last) = (next(&mut range)?, next(&mut range)?);
    let mut primary = range.next()?.into_sequence().ok()?.into_iter();
    Some((first, last, next(&mut primary)?, next(&mut primary)?))
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}
