//! The relay: it claims committed events, publishes them, and marks each once it is acknowledged.
//!
//! ```text
//!                        ┌─ pipeline: queues → turns → breakers → send window → Kafka ─┐
//! lease → ready_reader ──┤                                                             ├─ in_flight → recorder
//!         parked_reader  └─ pipeline: queues → turns → breakers → send window → Redis ─┘
//! ```
//!
//! `state` joins those parts, which only decide. `run`, `connection` and `chores` do the waiting.

mod breaker;
mod chores;
mod connection;
mod cursor;
mod error_log;
mod in_flight;
mod lease;
mod parked_reader;
mod pipeline;
mod plan;
mod queues;
mod ready_reader;
mod recorder;
mod retry;
mod run;
mod send_window;
#[cfg(test)]
mod simulation;
mod state;
mod telemetry;
mod turns;

use std::{collections::BTreeMap, sync::Arc};

pub use crate::report::{DestinationReport, Report};
use connection::Connector;
use plan::Plan;
use run::{Membership, Runner};
pub use telemetry::Health;
use telemetry::Telemetry;
use tokio::sync::watch;

use crate::{
    Error, Event, Result,
    broker::{self, handler::Handler},
    config::{Config, Route},
    routing::Router,
    store::{Store, Targets},
};

/// A relay that is ready to run. The `outboxd run` command is one; a service can embed its own.
///
/// ```no_run
/// # async fn embed() -> outboxd::Result<()> {
/// let relay = outboxd::Relay::builder(outboxd::config::Config::default())
///     .handler("audit", |event| async move {
///         println!("{} happened to {}", event.event_type, event.aggregate_id);
///         Ok(())
///     })
///     .build()?;
/// relay.run(async { tokio::signal::ctrl_c().await.unwrap() }).await;
/// # Ok(()) }
/// ```
pub struct Relay {
    plan: Plan,
    membership: Membership,
    connectors: Vec<Connector>,
    health: watch::Sender<Health>,
}

/// Builds a [`Relay`].
#[must_use]
pub struct Builder {
    config: Config,
    handlers: Vec<(String, Handler)>,
    migrate: bool,
}

impl Builder {
    /// Adds a destination that is a function. Routes name it like any other; with only handlers and no routes,
    /// each handler gets every event.
    ///
    /// It is called for up to 16 aggregates at once, and for the events of one in order. An error, a panic, or
    /// taking longer than 30 s costs the event an attempt at this handler alone. An error with
    /// [`Unavailable`](crate::Unavailable) in it costs none. What you write in an error is stored, so keep payloads out
    /// of it; what `serde_json` and `sqlx` would quote is left out. An event can come twice.
    pub fn handler<F>(mut self, name: &str, handle: impl Fn(Arc<Event>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.handlers.push((name.to_owned(), Handler::new(handle)));
        self
    }

    /// Whether to install or upgrade the schema first.
    pub fn migrate(self, migrate: bool) -> Self {
        Self { migrate, ..self }
    }

    /// Checks the configuration, without connecting to anything.
    ///
    /// # Errors
    /// When it is not valid.
    pub fn build(self) -> Result<Relay> {
        let Config { database, destinations, mut routes, retry, retention, .. } = self.config;
        if routes.is_empty() && destinations.is_empty() {
            routes.push(Route::new("*", self.handlers.iter().map(|(name, _)| name)));
        }
        let (mut names, mut connectors) = (Vec::new(), Vec::new());
        for (name, destination) in destinations {
            broker::validate(&destination).map_err(|error| error.about(format!("destination `{name}`")))?;
            names.push(name);
            connectors.push(Connector::Broker(Box::new(destination)));
        }
        for (name, handler) in self.handlers {
            if names.contains(&name) {
                return Err(Error::config(format!("two destinations are called `{name}`")).with_remedy("rename one"));
            }
            names.push(name);
            connectors.push(Connector::Handler(Arc::new(handler)));
        }
        let router = Router::new(&routes, &names)?;
        let health = Health::starting(
            router.fingerprint(),
            retention.processed,
            names.iter().zip(connectors.iter().map(Connector::kind)),
        );
        let mut addresses = BTreeMap::new();
        for (name, connector) in names.iter().zip(&connectors) {
            addresses.insert(name.clone(), connector.address()?);
        }
        let membership = Membership {
            id: uuid::Uuid::now_v7(),
            store: database.store()?,
            targets: Targets { routes: router.effect().clone(), destinations: addresses },
            retention: retention.processed,
            migrate: self.migrate,
        };
        let plan = Plan { names: names.into_iter().map(Into::into).collect(), router, retry };
        Ok(Relay { plan, membership, connectors, health: watch::Sender::new(health) })
    }
}

impl Relay {
    /// Starts from a configuration.
    pub fn builder(config: Config) -> Builder {
        Builder { config, handlers: Vec::new(), migrate: false }
    }

    /// The relay's outbox. Calls on it share the relay's three connections.
    pub fn store(&self) -> &Store {
        &self.membership.store
    }

    /// A view of the relay's health that stays current while it runs.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    /// Relays events until `shutdown` ends. It then awaits the acknowledgements under way, records them and hands
    /// its lanes over, within 11 s (34 with a handler). A server that is unreachable is tried for ever.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let telemetry = Telemetry::new(self.health, &self.plan.names);
        Runner::new(self.plan, self.membership, telemetry).run(self.connectors, shutdown).await;
    }
}
