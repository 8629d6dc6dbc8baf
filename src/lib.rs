//! A transactional-outbox relay from PostgreSQL to Kafka, RabbitMQ and Redis Streams.
//!
//! | To | Use |
//! |---|---|
//! | Write an event in your transaction | [`enqueue`], [`enqueue_all`], [`NewEvent`] |
//! | Run a relay inside your service, with brokers or functions as destinations | [`Relay`], [`config`] |
//! | Consume events, and have each one's effect once | [`inbox`] |
//! | Connect to PostgreSQL as `outboxd` does | [`db::connect_options`] |
//!
//! Events flow one way through the source: `enqueue → PostgreSQL → store → relay → broker → inbox`. Only `store` knows the
//! outbox's tables, and only `broker` a broker's protocol. `admin` and `doctor` are what operators can do, and `cli` and
//! `http` are their arguments and output.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, reason = "what only the command uses"))]

#[cfg(feature = "cli")]
mod admin;
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod config;
pub mod db;
#[cfg(feature = "cli")]
mod doctor;
mod enqueue;
mod error;
mod event;
mod finding;
#[cfg(feature = "cli")]
mod http;
pub mod inbox;
mod outcome;
mod pem;
pub mod relay;
mod report;
mod routing;
mod scrub;
mod secret;
mod store;
mod unavailable;
// Public for the tests and benchmarks, which play other producers.
#[doc(hidden)]
pub mod wire;

pub use enqueue::{NewEvent, enqueue, enqueue_all, enqueue_in};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use relay::Relay;
pub use store::Store;
pub use unavailable::Unavailable;
