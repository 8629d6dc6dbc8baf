//! A transactional-outbox relay from PostgreSQL to Kafka, RabbitMQ and Redis Streams.

pub mod admin;
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
pub mod db;
pub mod doctor;
mod enqueue;
mod error;
mod event;
mod finding;
#[cfg(feature = "cli")]
mod http;
pub mod inbox;
mod outcome;
pub mod relay;
pub mod report;
pub mod routing;
mod scrub;
mod secret;
pub mod store;
mod unavailable;
// Public for the tests and benchmarks, which play other producers.
#[doc(hidden)]
pub mod wire;

pub use enqueue::{NewEvent, enqueue, enqueue_all, enqueue_in};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use relay::Relay;
pub use unavailable::Unavailable;
