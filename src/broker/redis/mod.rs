//! Redis Streams, on Redis or Valkey.

mod arrivals;
pub(super) mod check;
mod cluster;
mod connection;
pub(crate) mod consume;
mod durability;
mod inspect;
mod primary;
pub(super) mod publish;
mod replicas;
mod sentinel;
mod server;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;
mod topology;

pub(super) use publish::validate;
