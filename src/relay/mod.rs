//! The relay: it claims committed events, publishes them, and marks each once it is acknowledged.
//!
//! `engine` is the only part that waits. It asks the others, which are plain state and functions: `lease` (which
//! lanes), `intake` and `backlog` (what to read), `board` (what to send), `finished` and `outcomes` (what to record).

mod backlog;
mod board;
mod chores;
mod cursor;
mod engine;
mod finished;
mod gates;
mod intake;
mod job;
mod lease;
mod lines;
mod link;
mod outcomes;
mod pace;
mod retry;
mod telemetry;

use std::{sync::Arc, time::Duration};

use engine::Engine;
use link::Source;
pub use telemetry::Health;
use telemetry::Telemetry;
use tokio::sync::watch;

use crate::{
    Error, Event, Result,
    broker::{self, handler::Handler},
    config::{Config, Retry, Route},
    routing::Router,
    store::Store,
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
    sources: Vec<Source>,
    health: watch::Sender<Health>,
}

/// Builds a [`Relay`].
#[must_use]
pub struct Builder {
    config: Config,
    handlers: Vec<(String, Handler)>,
    migrate: bool,
}

/// What does not change while a relay runs.
struct Plan {
    store: Store,
    names: Vec<String>,
    router: Router,
    retry: Retry,
    retention: Duration,
    migrate: bool,
}

impl Builder {
    /// Adds a destination that is a function. Routes name it like any other; with only handlers and no routes,
    /// each handler gets every event.
    ///
    /// It is called for up to 16 aggregates at once, and for the events of one in order. An error, a panic, or
    /// taking longer than 30 s costs the event an attempt at this handler alone. The error's text is stored, so
    /// keep payloads out of it. An event can come twice.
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
        let (mut names, mut sources) = (Vec::new(), Vec::new());
        for (name, destination) in destinations {
            broker::validate(&destination).map_err(|error| Error::config(format!("destination `{name}`: {error}")))?;
            names.push(name);
            sources.push(Source::Broker(Box::new(destination)));
        }
        for (name, handler) in self.handlers {
            if names.contains(&name) {
                return Err(Error::config(format!("two destinations are called `{name}`: rename one")));
            }
            names.push(name);
            sources.push(Source::Handler(Arc::new(handler)));
        }
        let router = Router::new(&routes, &names)?;
        let health = Health::starting(
            router.fingerprint(),
            retention.processed,
            names.iter().zip(sources.iter().map(Source::kind)),
        );
        let store = Store::new(&database)?;
        let plan = Plan { store, names, router, retry, retention: retention.processed, migrate: self.migrate };
        Ok(Relay { plan, sources, health: watch::Sender::new(health) })
    }
}

impl Relay {
    /// Starts from a configuration.
    pub fn builder(config: Config) -> Builder {
        Builder { config, handlers: Vec::new(), migrate: false }
    }

    /// The relay's outbox. Calls on it share the relay's three connections.
    pub fn store(&self) -> &Store {
        &self.plan.store
    }

    /// A view of the relay's health that stays current while it runs.
    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    /// Relays events until `shutdown` ends. It then awaits the acknowledgements under way, records them and hands
    /// its lanes over, within 11 s (34 with a handler). A server that is unreachable is tried for ever.
    pub async fn run(self, shutdown: impl Future<Output = ()>) {
        let telemetry = Telemetry::new(self.health, &self.plan.names);
        Engine::new(self.plan, telemetry).run(self.sources, shutdown).await;
    }
}

impl Plan {
    async fn prepare_schema(&self) -> Result<()> {
        let (migrations, database) = (self.store.migrations(), self.store.database());
        match migrations.check(database).await {
            Err(_) if self.migrate => migrations.apply(database).await,
            checked => checked,
        }
    }
}
