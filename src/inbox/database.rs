//! The few ways in which this module uses the consumer's database.

use std::time::Duration;

use sqlx::{
    Connection, PgPool, PgTransaction, Postgres,
    postgres::{PgArguments, PgRow},
    query::Query,
};
use tokio::time::timeout;

use crate::{Error, Result};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);
/// The server gives up before the client does, so that an abandoned statement does not linger in a lock's queue.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '8s'; \
                     SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// Runs one bookkeeping statement in a transaction of its own.
pub(super) async fn call(pool: &PgPool, query: Query<'_, Postgres, PgArguments>) -> Result<Vec<PgRow>> {
    let mut connection = pool.acquire().await.map_err(explain)?;
    let work = async {
        let mut transaction = connection.begin_with(BEGIN).await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await.map(|()| rows)
    };
    let Ok(rows) = timeout(DEADLINE, work).await else {
        // The pool would wait on the same dead link before it freed the slot.
        drop(connection.detach());
        return Err(silence());
    };
    rows.map_err(explain)
}

/// Commits a transaction that a handler has used.
///
/// If the handler ignored a failed statement, COMMIT would roll back and report success, and the message would be
/// acknowledged without its effect. A savepoint is refused in that state, and outside a transaction.
pub(super) async fn commit(mut transaction: PgTransaction<'_>) -> sqlx::Result<()> {
    sqlx::Executor::execute(&mut *transaction, "SAVEPOINT still_sound").await?;
    transaction.commit().await
}

pub(super) fn silence() -> Error {
    Error::failed("the database did not answer in time")
}

/// An error from one of the inbox's own statements, with the fix that applies to a consumer's database.
pub(super) fn explain(error: sqlx::Error) -> Error {
    let problem = match sqlstate(&error).as_deref() {
        Some("3F000" | "42P01" | "42883") => "the inbox is missing or out of date; run `outboxd migrate --inbox`",
        Some("42501") => "the role may not use the inbox; grant it USAGE on the schema and all rights on its tables",
        None if matches!(error, sqlx::Error::PoolTimedOut) => {
            "no database connection came free in time; check the server and the size of the pool"
        }
        _ => return error.into(),
    };
    Error::failed(problem)
}

pub(super) fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// `text` without the one character that PostgreSQL cannot store.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\u{2400}")
}
