//! The few ways in which this module uses the consumer's database.

use std::time::Duration;

use sqlx::{
    PgPool, PgTransaction, Postgres,
    postgres::{PgArguments, PgRow},
    query::Query,
};

pub(super) use crate::db::sqlx_pool::sqlstate;
use crate::{Error, ErrorKind, Result, db::sqlx_pool};

pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// Runs one bookkeeping statement in a transaction of its own.
pub(super) async fn call(pool: &PgPool, query: Query<'_, Postgres, PgArguments>) -> Result<Vec<PgRow>> {
    sqlx_pool::call(pool, query).await.map_err(explain)
}

/// Commits a transaction that a handler has used.
///
/// If the handler ignored a failed statement, COMMIT would roll back and report success, and the message would be
/// acknowledged without its effect. A savepoint is refused in that state, and outside a transaction.
pub(super) async fn commit(mut transaction: PgTransaction<'_>) -> sqlx::Result<()> {
    sqlx::Executor::execute(&mut *transaction, "SAVEPOINT still_sound").await?;
    transaction.commit().await
}

/// An error from one of the inbox's own statements, with the fix that applies to a consumer's database.
pub(super) fn explain(error: sqlx::Error) -> Error {
    let is_denied = sqlstate(&error).as_deref() == Some("42501");
    match Error::from(error) {
        error if error.kind() == ErrorKind::Schema => {
            Error::new(ErrorKind::Schema, "the inbox is missing or out of date")
                .with_remedy("run `outboxd migrate --inbox`")
        }
        _ if is_denied => Error::failed("the role may not use the inbox")
            .with_remedy("grant it USAGE on the schema and all rights on its tables"),
        error => error,
    }
}

/// `text` without the one character that PostgreSQL cannot store.
pub(super) fn storable(text: &str) -> String {
    text.replace('\0', "\u{2400}")
}
