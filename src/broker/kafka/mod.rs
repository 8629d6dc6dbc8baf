//! Apache Kafka, through librdkafka.

pub(super) mod check;
mod classify;
mod connect;
pub(crate) mod consume;
mod exchange;
mod inspect;
mod pipelining;
mod producer;
mod progress;
mod properties;
pub(super) mod publish;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;
mod topics;

pub(super) use producer::validate;
