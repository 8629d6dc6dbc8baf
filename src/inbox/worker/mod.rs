//! The worker: reads a source, runs handlers once per event, and acknowledges after the commit.
//!
//! ```text
//! feed ──deliveries──▶ dispatch ──batches──▶ settle ──▶ attempt (one transaction)
//!   ▲                   │    ▲                 │
//!   └─────tickets───────┘    └──── store ◀─────┘ failed and held messages
//! ```
//!
//! A message is acknowledged once each handler has either committed it or stored it in `inbox.failures`. Retries and
//! holds live in that table alone, so they survive the worker and never block a partition.

mod attempt;
mod crashes;
mod delivery;
mod dispatch;
mod feed;
mod handler;
mod queue;
mod reach;
mod settle;
mod store;
mod upkeep;

use std::{collections::HashSet, sync::Arc, time::Duration};

pub use handler::{Handler, HandlerFn, HandlerFuture};
use sqlx::PgPool;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::{crashes::AttemptLog, reach::DatabaseReach};
use super::Source;
use crate::{Error, Result, config::Retry};

/// Consumes a [`Source`] with one or more [`Handler`]s.
///
/// ```no_run
/// # use outboxd::inbox::{Handler, Source, Worker};
/// # async fn example(pool: sqlx::PgPool) -> outboxd::Result<()> {
/// let invoice = Handler::from_fn("invoice", async |tx, event| {
///     sqlx::query("INSERT INTO invoices (order_id) VALUES ($1)").bind(&event.aggregate_id).execute(tx).await?;
///     Ok(())
/// });
/// let source = Source::from_url("kafka://localhost:9092", ["outbox.order"])?;
/// Worker::new("billing", &pool).handler(invoice).run(source, tokio::signal::ctrl_c()).await
/// # }
/// ```
pub struct Worker {
    name: String,
    pool: PgPool,
    handlers: Vec<Handler>,
    concurrency: u16,
    retry: Retry,
    timeout: Duration,
    /// None unless it was stated.
    retention: Option<Duration>,
}

/// What the parts of a running worker share.
struct Context {
    worker: Worker,
    ordered: bool,
    attempt_log: AttemptLog,
    database: DatabaseReach,
    /// Set when no more work should start.
    stopping: CancellationToken,
}

impl Worker {
    /// A worker on the database that `pool` connects to. It opens connections of its own with the pool's settings,
    /// up to its concurrency plus one, so a handler that uses `pool` cannot starve it.
    ///
    /// A handler's claims are recorded under `name/handler`. Under another name, it would see old events as new.
    pub fn new(name: &str, pool: &PgPool) -> Self {
        Self {
            name: name.to_owned(),
            pool: pool.clone(),
            handlers: Vec::new(),
            concurrency: 10,
            retry: Retry::default(),
            timeout: Duration::from_mins(1),
            retention: None,
        }
    }

    /// Adds a handler. Each has its own transactions, claims and failures.
    #[must_use]
    pub fn handler(mut self, mut handler: Handler) -> Self {
        handler.consumer = format!("{}/{}", self.name, handler.consumer);
        self.handlers.push(handler);
        self
    }

    /// How many transactions run at once, each on different aggregates. The default is 10.
    #[must_use]
    pub fn concurrency(mut self, transactions: u16) -> Self {
        self.concurrency = transactions;
        self
    }

    /// How often and how soon a failed message is tried again. The default is 10 attempts, 2 to 60 seconds apart.
    #[must_use]
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = retry;
        self
    }

    /// How long one call of a handler may take before it counts as failed. The default is a minute.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long claims are kept, and so how late a repeat is still recognised. The inbox remembers it, and no
    /// purge goes below it. The default is 90 days, or what the inbox remembers if that is longer.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Works until `stop` completes, then lets running handlers finish, acknowledges them and hands over.
    /// While the broker or the database is away, it logs why and keeps trying.
    ///
    /// # Errors
    /// When the settings are not valid.
    pub async fn run(mut self, source: Source, stop: impl Future) -> Result<()> {
        self.validate(&source)?;
        let options = self.pool.options().clone().min_connections(0).acquire_timeout(Duration::from_secs(5));
        let options = options.max_connections(u32::from(self.concurrency) + 1);
        self.pool = options.connect_lazy_with((*self.pool.connect_options()).clone());
        let context = Arc::new(Context {
            worker: self,
            ordered: source.ordered,
            attempt_log: AttemptLog::new(),
            database: DatabaseReach::default(),
            stopping: CancellationToken::new(),
        });
        let _stop_if_dropped = context.stopping.clone().drop_guard();

        // The feed bounds both channels, by reading only while it has room.
        let (deliver, deliveries) = mpsc::unbounded_channel();
        let (acknowledge, tickets) = mpsc::unbounded_channel();
        let feed = tokio::spawn(feed::run(context.clone(), source, deliver, tickets));
        let dispatched = tokio::select! {
            dispatched = dispatch::run(&context, deliveries, acknowledge, stop) => dispatched,
            never = upkeep::run(&context) => match never {},
        };
        context.stopping.cancel();
        feed.await.map_err(crashed)?.and(dispatched)
    }

    fn validate(&self, source: &Source) -> Result<()> {
        let consumers: HashSet<&str> = self.handlers.iter().map(|handler| handler.consumer.as_str()).collect();
        let group = source.group.as_ref().unwrap_or(&self.name);
        if consumers.is_empty() {
            return Err(Error::config("the worker has no handler").with_remedy("add one with `Worker::handler`"));
        }
        let rules = [
            (
                self.handlers.iter().all(Handler::is_complete),
                "a typed handler needs at least one event type, and just one function for each",
            ),
            (consumers.len() == self.handlers.len(), "two handlers have one name, so only one would see each event"),
            (!self.name.is_empty() && !group.is_empty(), "the worker and its group need names"),
            (
                consumers.iter().copied().chain([&**group]).all(|name| name.len() <= 512 && !name.contains('\0')),
                "the names of a worker and a handler may have 511 bytes together, and no NUL",
            ),
            (self.concurrency > 0, "the concurrency must be at least 1"),
            (self.handlers.iter().all(|handler| handler.batch_size > 0), "a batch size must be at least 1"),
            (
                (Duration::from_millis(1)..=Duration::from_hours(24)).contains(&self.timeout),
                "the timeout must be between a millisecond and a day",
            ),
            (!source.topics.is_empty() || source.destination.kind() == "rabbitmq", "the source needs a topic"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, problem)| Err(Error::config(problem)))
    }
}

fn crashed(error: tokio::task::JoinError) -> Error {
    Error::failed(format!("the worker stopped on a fault of its own: {error}"))
}

/// Waits between tries at a server that is away: briefly at first, since the cause is often a passing conflict.
fn backoff() -> impl Iterator<Item = Duration> + Send {
    use backon::BackoffBuilder;
    let delays = backon::ExponentialBuilder::new().with_min_delay(Duration::from_millis(20));
    delays.with_max_delay(Duration::from_secs(2)).with_jitter().without_max_times().build()
}
