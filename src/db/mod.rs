//! Talking to PostgreSQL as a polite guest: few connections, no session state, a deadline on everything.
//!
//! Every call is one message of the simple query protocol, and so one transaction that needs nothing more from
//! the client. That is safe through any pooler, costs one round trip, and means that a frozen process holds no
//! lock. Values go in through [`literal`].
//!
//! ```text
//! Database ── pool ───────┐
//!                         ├── connect/: URL → server → TLS → login ── PostgreSQL
//! a sqlx pool ── bridge ──┘
//! ```

mod bridge;
mod connect;
mod connection;
mod errors;
pub mod migrate;
mod pool;
mod schema;
pub(crate) mod silence;
pub(crate) mod sqlx_pool;

use std::time::Duration;

pub use bridge::connect_options;
pub use connection::Row;
pub use schema::{Schema, json_literal, literal};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use self::{
    errors::Failure,
    pool::Pool,
    silence::{GRACE, unless_silent},
};
use crate::{Result, secret::Secret};

/// How long the database may be silent in a call, unless the caller chooses otherwise.
const DEADLINE: Duration = Duration::from_secs(8);
/// The server's `statement_timeout` also counts the time spent sending, so it cannot be the deadline. It only ends a
/// statement whose client has vanished without a trace, this much later.
const BACKSTOP: Duration = Duration::from_mins(15);
/// Lets those who queued behind a statement through, before it runs again.
const CONTENTION_PAUSE: Duration = Duration::from_millis(100);

/// Makes the server end a statement soon after its client has hung up, or has stopped reading. Only a server on
/// Linux has both settings.
const WATCH_CLIENT: &str = "SET LOCAL client_connection_check_interval = 1000; SET LOCAL tcp_user_timeout = 60000;";

/// A handle on a database. Clones share at most three connections.
#[derive(Clone)]
pub struct Database {
    pool: Pool,
    deadline: Duration,
}

impl Database {
    /// Checks the URL. The first call connects.
    ///
    /// # Errors
    /// When the URL is not valid.
    pub fn new(url: &Secret) -> Result<Self> {
        Ok(Self { pool: Pool::new(url)?, deadline: DEADLINE })
    }

    /// The same connections, with another limit on how long the database may be silent in a call.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { pool: self.pool.clone(), deadline }
    }

    /// Runs one or more statements as one READ COMMITTED transaction, and returns their rows. It may take as long as
    /// bytes keep moving. Only PostgreSQL's own names can be used without a schema.
    ///
    /// # Errors
    /// When the database refuses, or falls silent. In that second case the transaction may have committed.
    pub async fn call(&self, sql: &str) -> Result<Vec<Row>> {
        self.fetch(sql, Ok).await
    }

    /// Like [`call`](Self::call), with each row decoded as it arrives, so that the raw rows are never all in memory.
    pub(crate) async fn fetch<T>(&self, sql: &str, decode: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
        let started = Instant::now();
        loop {
            let failure = match self.attempt(sql, &decode).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            if failure.is_contention() && started.elapsed() < self.deadline {
                sleep(CONTENTION_PAUSE).await;
            } else if !failure.is_idle_timeout() || started.elapsed() >= self.deadline {
                return Err(failure.into());
            }
        }
    }

    /// Like [`call`](Self::call), for SQL whose last row is one JSON value.
    ///
    /// # Errors
    /// As for `call`, and when the value is not a `T`.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        let rows = self.call(sql).await?;
        let text = rows.last().map(|row| row.text(0)).transpose()?.flatten();
        serde_json::from_str(text.unwrap_or("null")).map_err(|_| errors::unknown_shape())
    }

    /// The OID of the table that `name` means on the role's own `search_path`, as it would in `psql`.
    #[cfg(feature = "cli")]
    pub(crate) async fn find_table(&self, name: &str) -> Result<Option<u32>> {
        // The function and the type are named with their schema, so that nothing else on that path can run.
        let name = literal(name);
        let oid = format!("pg_catalog.to_regclass({name})::pg_catalog.oid");
        self.json(&format!("SET LOCAL search_path TO DEFAULT; SELECT {oid}")).await
    }

    async fn attempt<T>(&self, sql: &str, decode: impl Fn(Row) -> Result<T>) -> Result<Vec<T>, Failure> {
        let mut pooled = self.pool.get().await?;
        let settings = transaction_settings(self.deadline);
        let watch_client = if pooled.server_is_linux() { WATCH_CLIENT } else { "" };
        let message = ["SET TRANSACTION ISOLATION LEVEL READ COMMITTED;", &settings, watch_client, sql];
        let answer = unless_silent(self.deadline + GRACE, pooled.connection().query(&message, decode)).await;
        let rows = answer.unwrap_or_else(|| Err(errors::silent(self.deadline).into()));
        if rows.as_ref().is_err_and(Failure::condemns_the_server) {
            // After a restart or a failover the other connections are as dead, or as read-only, as this one.
            pooled.close();
            self.pool.close_idle();
        }
        rows
    }
}

/// The statements that each transaction of ours starts with.
///
/// With this `search_path`, no function or operator that another role has created can run in place of PostgreSQL's.
/// The server gives up on a lock before the client does, so that an abandoned statement never lingers in its queue.
fn transaction_settings(deadline: Duration) -> String {
    let millis = |duration: Duration| i32::try_from(duration.as_millis()).unwrap_or(i32::MAX);
    format!(
        "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL lock_timeout = {}; SET LOCAL statement_timeout = {};",
        millis(deadline),
        millis(deadline + BACKSTOP)
    )
}
