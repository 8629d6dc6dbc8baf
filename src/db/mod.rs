//! Talking to PostgreSQL as a polite guest: few connections, no session state, a deadline on everything.
//!
//! Every call is one message of the simple query protocol, and so one transaction that needs nothing more from
//! the client. That is safe through any pooler, costs one round trip, and means that a frozen process holds no
//! lock. Values go in through [`literal`].

mod connect;
pub mod grants;
pub mod migrate;
mod schema;

use std::{sync::Arc, time::Duration};

pub use connect::connect_options;
use deadpool::managed::{self, Metrics, Object, Pool, PoolError, QueueMode, RecycleError, RecycleResult};
use futures_util::{StreamExt, TryStreamExt};
pub use schema::{Schema, json_literal, literal};
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection, Row, postgres::PgRow};
use tokio::time::timeout;

use crate::{Error, Result, config::Secret};

const MAX_CONNECTIONS: usize = 3;
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const STATEMENT_DEADLINE: Duration = Duration::from_secs(8);
/// How much longer than the server the client waits, so that the server's clearer error comes first.
const GRACE: Duration = Duration::from_secs(1);
/// A connection left unused for this long may have been dropped by a firewall without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);
/// Serialization failure, deadlock, and a lock not available in time: running the statement again is the cure.
const CONTENTION: [&str; 3] = ["40001", "40P01", "55P03"];

/// A handle on a database. Clones share at most three connections.
#[derive(Clone)]
pub struct Database {
    pool: Pool<Connector>,
    deadline: Duration,
}

impl Database {
    /// Checks the URL. The first call connects.
    ///
    /// # Errors
    /// When the URL is not valid.
    pub fn new(url: &Secret) -> Result<Self> {
        connect_options(url)?;
        // The last used first, so that polls keep finding one backend with warm caches.
        let pool = Pool::builder(Connector(url.clone())).max_size(MAX_CONNECTIONS).queue_mode(QueueMode::Lifo).build();
        Ok(Self { pool: pool.map_err(|error| Error::config(error.to_string()))?, deadline: STATEMENT_DEADLINE })
    }

    /// The same connections, with another deadline for each call.
    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { pool: self.pool.clone(), deadline }
    }

    /// Runs one or more statements as one READ COMMITTED transaction, and returns their rows.
    ///
    /// # Errors
    /// When the database refuses, or does not answer in time. In that second case the transaction may have committed.
    pub async fn call(&self, sql: &str) -> Result<Vec<PgRow>> {
        self.fetch(sql, Ok).await
    }

    /// Like [`call`](Self::call), with each row decoded as it arrives, so that the raw rows are never all in memory.
    pub(crate) async fn fetch<T: Send>(&self, sql: &str, decode: fn(PgRow) -> sqlx::Result<T>) -> Result<Vec<T>> {
        let millis = self.deadline.as_millis();
        let settings =
            format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {millis}; ");
        // sqlx would copy a borrowed text, and a mark's is long.
        let sql = Arc::new(settings + sql);
        let mut connection = Lent(Some(self.pool.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            other => Error::failed(other.to_string()),
        })?));
        let result = timeout(self.deadline + GRACE, connection.run(&sql, decode)).await.unwrap_or_else(|_| {
            Err(Error::failed(format!("the database did not answer within {} s", self.deadline.as_secs())))
        });
        if result.is_err() {
            // After a restart or a failover the other connections are as dead, or as read-only, as this one.
            self.pool.retain(|_, _| false);
        }
        result
    }

    /// Like [`call`](Self::call), for SQL whose last row is one JSON value.
    ///
    /// # Errors
    /// As for `call`, and when the value is not a `T`.
    pub async fn json<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        let rows = self.call(sql).await?;
        let text: Option<&str> = rows.last().map(|row| row.try_get_unchecked(0)).transpose()?.flatten();
        serde_json::from_str(text.unwrap_or("null")).map_err(|_| {
            Error::failed("the database gave an answer of an unknown shape").with_remedy("run `outboxd migrate`")
        })
    }
}

/// A connection that returns to the pool only after a call that succeeded. A failed, timed-out or cancelled call
/// closes it, because its state is unknown.
struct Lent(Option<Object<Connector>>);

impl Lent {
    async fn run<T: Send>(&mut self, sql: &Arc<String>, decode: fn(PgRow) -> sqlx::Result<T>) -> Result<Vec<T>> {
        while let Some(connection) = &mut self.0 {
            let rows = sqlx::raw_sql(AssertSqlSafe(sql.clone())).fetch(&mut **connection);
            match rows.map(|row| row.and_then(decode)).try_collect().await {
                Ok(rows) => {
                    self.0 = None;
                    return Ok(rows);
                }
                Err(sqlx::Error::Database(error)) if error.code().is_some_and(|code| CONTENTION.contains(&&*code)) => {
                    // Lets those who queued behind this statement through.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(sqlx::Error::PoolClosed.into())
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

struct Connector(Secret);

impl managed::Manager for Connector {
    type Type = PgConnection;
    type Error = Error;

    async fn create(&self) -> Result<PgConnection> {
        // A secret file that is missing now may be in the middle of a rotation.
        let options = connect_options(&self.0).map_err(|error| Error::failed(error.to_string()))?;
        let unreachable = |cause: &dyn std::fmt::Display| {
            let (host, port) = (options.get_host(), options.get_port());
            Error::failed(format!("cannot connect to the database at {host}:{port}: {cause}"))
                .with_remedy("check the database URL and the server")
        };
        match timeout(CONNECT_DEADLINE, options.connect()).await {
            Ok(Err(sqlx::Error::Io(cause))) => Err(unreachable(&cause)),
            Ok(connection) => Ok(connection?),
            Err(_) => Err(unreachable(&"no answer in time")),
        }
    }

    async fn recycle(&self, _: &mut PgConnection, metrics: &Metrics) -> RecycleResult<Error> {
        if metrics.last_used() > MAX_IDLE { Err(RecycleError::message("idle for too long")) } else { Ok(()) }
    }
}
