//! The primaries of a cluster, by slot.
//!
//! The library's cluster client is not used for writing, because it replaces a broken connection unseen, and a wait
//! on the new one would vouch for writes that it knows nothing of.

use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use redis::cluster_routing::Slot;
use tokio::task::JoinHandle;

use super::{
    connection::{Connection, lost},
    durability::DurabilitySettings,
    primary::Primary,
    server::{Address, Server},
    settings::Redis,
    topology::{SlotRange, unserved_slot},
};
use crate::{Error, Result, broker::locked};

pub(super) struct Cluster {
    settings: Redis,
    /// The node that is asked for the slots. When it fails, the relay connects anew through any other.
    guide: (Server, Connection),
    durability: DurabilitySettings,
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
    pub async fn open(settings: &Redis, guide: (Server, Connection), slots: Vec<SlotRange>) -> Result<Self> {
        let cluster = Self {
            settings: settings.clone(),
            guide,
            durability: DurabilitySettings::of(settings)?,
            map: Mutex::default(),
        };
        let shards = cluster.learn(slots);
        futures_util::future::join_all(
            shards.into_iter().map(|shard| shard.tend(settings.clone(), cluster.durability)),
        )
        .await;
        Ok(cluster)
    }

    pub fn primary_of(&self, stream: &str) -> Result<Arc<Primary>> {
        let shard = locked(&self.map).owners.get(&Slot::for_key(stream)).cloned();
        shard.ok_or_else(unserved_slot)?.primary()
    }

    /// Keeps a primary's streams waiting until the next check has connected to it again.
    pub fn note_loss(&self, primary: &Arc<Primary>, error: &Error) {
        if let Some(shard) = locked(&self.map).shards.get(&primary.server.address) {
            let mut current = locked(&shard.primary);
            if current.as_ref().is_ok_and(|current| Arc::ptr_eq(current, primary)) {
                *current = Err(error.clone());
            }
        }
    }

    pub fn awaits_periodic_sync(&self) -> bool {
        locked(&self.map).shards.values().any(|shard| shard.primary().is_ok_and(|one| one.awaits_periodic_sync()))
    }

    /// Follows failovers and moved slots. It fails only when nothing can go to the cluster.
    pub async fn check(&self) -> Result<()> {
        let (node, connection) = &self.guide;
        let shards = self.learn(SlotRange::all(connection.run(&["CLUSTER", "SLOTS"]).await.map_err(lost)?, node)?);
        for shard in &shards {
            // In the background, so that a silent node delays nobody.
            let mut upkeep = locked(&shard.upkeep);
            if upkeep.as_ref().is_none_or(JoinHandle::is_finished) {
                *upkeep = Some(tokio::spawn(shard.clone().tend(self.settings.clone(), self.durability)));
            }
        }
        let none = Err(Error::failed("the Redis cluster has no slots assigned").with_remedy("finish creating it"));
        shards.iter().fold(none, |best, shard| best.or(shard.primary().map(drop)))
    }

    /// Takes in the slots, and keeps the connections of the primaries that stay.
    fn learn(&self, ranges: Vec<SlotRange>) -> Vec<Arc<Shard>> {
        let (mut old, mut new) = (locked(&self.map), Map::default());
        for range in ranges {
            let address = range.primary.clone();
            let shard = new.shards.entry(address.clone()).or_insert_with(|| {
                let primary = Mutex::new(Err(Error::failed("connecting to its new primary")));
                old.shards.remove(&address).unwrap_or(Arc::new(Shard { address, primary, upkeep: Mutex::default() }))
            });
            new.owners.extend(range.slots().map(|slot| (slot, shard.clone())));
        }
        *old = new;
        old.shards.values().cloned().collect()
    }
}

impl Shard {
    fn primary(&self) -> Result<Arc<Primary>> {
        locked(&self.primary).clone()
    }

    /// Checks the connection, or makes a new one with the secrets as they are now.
    async fn tend(self: Arc<Self>, settings: Redis, durability: DurabilitySettings) {
        let tended = async {
            if let Ok(primary) = self.primary() {
                return primary.check().await.map(|()| primary);
            }
            let server = Server::of(&settings)?.at(self.address.clone());
            let connection = server.open().await?;
            Primary::open(server, connection, durability, None).await.map(Arc::new)
        };
        let primary = tended.await;
        *locked(&self.primary) = primary;
    }
}
