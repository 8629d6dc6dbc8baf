//! Finding the primaries. A single server, Sentinels and a cluster all start here.

use std::{collections::HashMap, ops::RangeInclusive};

use futures_util::future::select_ok;
use redis::{Value, cluster_routing::Slot};

use super::{
    connection::{Connection, is_refusal, lost},
    sentinel::{Sentinels, Verdict},
    server::{Address, Server},
    settings::Redis,
};
use crate::{Error, Result};

/// The servers that a destination's settings name.
pub(super) enum Servers {
    /// One server, or some nodes of a cluster.
    Listed(Vec<Server>),
    Watched(Box<Sentinels>),
}

pub(super) enum Found {
    Single(Server, Connection),
    Watched(Verdict),
    /// A node that answered, and the slots as it knows them.
    Cluster(Server, Connection, Vec<SlotRange>),
}

/// Some of a cluster's slots, and their primary.
pub(super) struct SlotRange {
    numbers: RangeInclusive<u16>,
    pub primary: Address,
}

impl Servers {
    pub fn read(redis: &Redis) -> Result<Self> {
        match (&redis.sentinels[..], &redis.cluster_nodes[..]) {
            ([], nodes) => {
                let server = Server::of(redis)?;
                let others = nodes.iter().map(|node| Ok(server.at(parse_address(node)?)));
                [Ok(server.clone())].into_iter().chain(others).collect::<Result<_>>().map(Self::Listed)
            }
            (_, []) => Ok(Self::Watched(Box::new(Sentinels::read(redis)?))),
            _ => Err(Error::config("`sentinels` and `cluster_nodes` exclude each other").with_remedy("remove one")),
        }
    }

    /// Finds out what is there now.
    pub async fn find(self) -> Result<Found> {
        let servers = match self {
            Self::Listed(servers) => servers,
            Self::Watched(sentinels) => return sentinels.ask().await.map(Found::Watched),
        };
        Ok(select_ok(servers.iter().map(|server| Box::pin(identify(server, servers.len() > 1)))).await?.0)
    }
}

async fn identify(server: &Server, must_be_cluster: bool) -> Result<Found> {
    let connection = server.open().await?;
    match connection.run(&["CLUSTER", "SLOTS"]).await {
        Ok(slots) => Ok(Found::Cluster(server.clone(), connection, SlotRange::all(slots, server)?)),
        Err(error) if is_refusal(&error) && !must_be_cluster => Ok(Found::Single(server.clone(), connection)),
        Err(error) => Err(server.unreachable(error)),
    }
}

fn parse_address(node: &str) -> Result<Address> {
    let parts = node.trim().rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains(['@', '/']));
    parts.and_then(|(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))).ok_or_else(
        || Error::config("write each of `cluster_nodes` as HOST:PORT").with_remedy("the login comes from `url`"),
    )
}

impl SlotRange {
    /// Reads the reply that `asked` gave to CLUSTER SLOTS.
    pub fn all(reply: Value, asked: &Server) -> Result<Vec<Self>> {
        let ranges =
            reply.into_sequence().ok().and_then(|all| all.into_iter().map(|it| Self::one(it, asked)).collect());
        ranges.ok_or_else(|| lost("CLUSTER SLOTS gave an answer of an unknown shape"))
    }

    fn one(reply: Value, asked: &Server) -> Option<Self> {
        fn next<T: redis::FromRedisValue>(items: &mut impl Iterator<Item = Value>) -> Option<T> {
            redis::from_redis_value(items.next()?).ok()
        }
        let mut range = reply.into_sequence().ok()?.into_iter();
        let numbers = next(&mut range)?..=next(&mut range)?;
        let mut primary = range.next()?.into_sequence().ok()?.into_iter();
        // A node that names no host is reached as the one that was asked.
        let host = next::<Option<String>>(&mut primary)?.filter(|host| !host.is_empty());
        Some(Self { numbers, primary: (host.unwrap_or_else(|| asked.address.0.clone()), next(&mut primary)?) })
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.numbers.clone().filter_map(Slot::new)
    }
}

pub(super) fn unserved_slot() -> Error {
    Error::failed("no node of the Redis cluster serves the stream's slot").with_remedy("check the cluster")
}

/// The primaries as they are now, for readers. After an error, find them again.
pub(super) struct Primaries {
    /// The one primary, or any node of a cluster.
    server: Server,
    cluster: Option<Vec<SlotRange>>,
    connections: HashMap<Address, Connection>,
}

impl Primaries {
    pub async fn find(redis: &Redis) -> Result<Self> {
        let (server, connection, cluster) = match Servers::read(redis)?.find().await? {
            Found::Single(server, connection) => (server, Some(connection), None),
            Found::Watched(verdict) => (verdict.primary, None, None),
            Found::Cluster(node, connection, ranges) => (node, Some(connection), Some(ranges)),
        };
        let connections = connection.map(|connection| (server.address.clone(), connection)).into_iter().collect();
        Ok(Self { server, cluster, connections })
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn all(&self) -> Vec<Server> {
        let Some(ranges) = &self.cluster else { return vec![self.server.clone()] };
        let addresses: std::collections::BTreeSet<_> = ranges.iter().map(|range| range.primary.clone()).collect();
        addresses.into_iter().map(|address| self.server.at(address)).collect()
    }

    pub fn server_of(&self, stream: &str) -> Result<Server> {
        let Some(ranges) = &self.cluster else { return Ok(self.server.clone()) };
        let slot = Slot::for_key(stream);
        let range = ranges.iter().find(|range| range.slots().any(|own| own == slot)).ok_or_else(unserved_slot)?;
        Ok(self.server.at(range.primary.clone()))
    }

    /// A connection to the primary that has this stream, shared with its other streams.
    pub async fn connection_for(&mut self, stream: &str) -> Result<Connection> {
        let server = self.server_of(stream)?;
        if !self.connections.contains_key(&server.address) {
            self.connections.insert(server.address.clone(), server.open().await?);
        }
        Ok(self.connections[&server.address].clone())
    }
}
