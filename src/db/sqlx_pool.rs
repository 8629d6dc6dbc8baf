//! Our own statements on an application's sqlx pool, under the rules that `Database` has for its calls.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, Connection, PgPool, Postgres,
    postgres::{PgArguments, PgRow},
    query::Query,
};

use super::{
    DEADLINE, errors,
    silence::{GRACE, unless_silent},
    transaction_settings,
};

/// The values of a statement travel while its transaction is idle, so this allows for large ones on a slow link.
const MAX_IDLE_IN_TRANSACTION: Duration = Duration::from_mins(1);

/// Runs one statement in a transaction of its own.
pub(crate) async fn call(pool: &PgPool, query: Query<'_, Postgres, PgArguments>) -> sqlx::Result<Vec<PgRow>> {
    let begin = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; {} SET LOCAL idle_in_transaction_session_timeout = {}",
        transaction_settings(DEADLINE),
        MAX_IDLE_IN_TRANSACTION.as_millis()
    );
    let mut connection = pool.acquire().await?;
    let work = async {
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await.map(|()| rows)
    };
    let answer = unless_silent(DEADLINE + GRACE, work).await;
    answer.unwrap_or_else(|| {
        // The pool would wait on the same dead link before it freed the slot.
        drop(connection.detach());
        Err(std::io::Error::new(std::io::ErrorKind::TimedOut, errors::silent(DEADLINE)).into())
    })
}

pub(crate) fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}
