//! The consumer's side: events arrive at least once, and their effect should happen once.
//!
//! The logic is SQL, which `outboxd migrate --inbox` installs in the consumer's database. This module is a thin
//! layer on it:
//!
//! - [`once`] and [`claim`] drop repeats, for code that reads from the broker itself.
//! - `Worker` also does the reading, ordering, retrying and acknowledging. It needs a broker's feature.
//! - [`Effect`] is for calls that no transaction can roll back.

mod claim;
mod database;
mod effect;
pub(crate) mod install;

#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "redis"))]
mod message;
#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "redis"))]
mod source;
#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "redis"))]
mod worker;

#[cfg(feature = "kafka")]
pub use crate::broker::kafka::consume::decode as from_kafka;
#[cfg(feature = "rabbitmq")]
pub use crate::broker::rabbitmq::consume::decode as from_rabbitmq;
#[cfg(feature = "redis")]
pub use crate::broker::redis::consume::decode as from_redis;
pub use claim::{Outcome, claim, claim_batch, claim_locked, once};
pub use effect::Effect;
#[cfg(any(feature = "kafka", feature = "rabbitmq", feature = "redis"))]
pub use {
    source::Source,
    worker::{Handler, HandlerFn, HandlerFuture, Worker},
};

/// How long claims are kept where nobody has said otherwise. The SQL function `inbox.purge` has the same default.
#[cfg(any(feature = "cli", feature = "kafka", feature = "rabbitmq", feature = "redis"))]
pub(crate) const DEFAULT_RETENTION: std::time::Duration = std::time::Duration::from_hours(90 * 24);
