//! Apache Kafka, through librdkafka.

pub(super) mod check;
mod client;
mod connect;
pub(crate) mod consume;
mod inspect;
mod producer;
pub(super) mod publish;
mod reports;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;

pub(super) use producer::validate;
