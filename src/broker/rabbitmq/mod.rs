//! RabbitMQ, over AMQP 0-9-1.

pub(super) mod check;
mod confirms;
mod connect;
pub(crate) mod consume;
mod encode;
mod overdue;
mod prefetch;
pub(super) mod publish;
mod runtime;
pub(super) mod settings;
#[cfg(feature = "cli")]
pub(super) mod tail;

pub(super) use publish::validate;
