//! Claiming events in the caller's transaction.

use sqlx::{PgConnection, PgPool, PgTransaction};

use super::database::commit;
use crate::Event;

/// What [`once`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome<T> {
    /// The handler ran and returned this, and its work is committed.
    Ran(T),
    /// The event has had its effect before, so the handler did not run.
    Repeat,
}

/// Runs `handler` in a transaction of its own, unless `consumer` has handled this event before. Acknowledge the
/// message after either outcome.
///
/// ```no_run
/// # async fn example(pool: sqlx::PgPool, event: outboxd::Event) -> sqlx::Result<()> {
/// outboxd::inbox::once(&pool, "billing", &event.id, async |tx| {
///     sqlx::query("INSERT INTO invoices (order_id) VALUES ($1)").bind(&event.aggregate_id).execute(tx).await
/// })
/// .await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// The handler's error, or the database's. It is safe to call again after either.
pub async fn once<T, E: From<sqlx::Error>>(
    pool: &PgPool,
    consumer: &str,
    event_id: &str,
    handler: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
) -> Result<Outcome<T>, E> {
    let mut transaction = pool.begin().await?;
    if !claim(&mut transaction, consumer, event_id).await? {
        transaction.rollback().await?;
        return Ok(Outcome::Repeat);
    }
    let value = handler(&mut transaction).await?;
    commit(transaction).await?;
    Ok(Outcome::Ran(value))
}

/// True for the first claim of an event, false for a repeat. A concurrent repeat waits for the first one's outcome.
///
/// # Errors
/// When the database fails, or a name is empty.
pub async fn claim(transaction: &mut PgTransaction<'_>, consumer: &str, event_id: &str) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT inbox.claim($1, $2)").bind(consumer).bind(event_id).fetch_one(&mut **transaction).await
}

/// Like [`claim`], but first waits for `consumer`'s other transactions on the event's aggregate.
///
/// # Errors
/// As for `claim`. Above READ COMMITTED, having had to wait is a serialization failure: run the transaction again.
pub async fn claim_locked(transaction: &mut PgTransaction<'_>, consumer: &str, event: &Event) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT inbox.claim($1, $2, $3, $4)")
        .bind(consumer)
        .bind(&event.id)
        .bind(&event.aggregate_type)
        .bind(&event.aggregate_id)
        .fetch_one(&mut **transaction)
        .await
}

/// Like [`claim`], with one answer for each ID in the order given.
///
/// # Errors
/// As for `claim`. Above READ COMMITTED, a concurrent repeat is a serialization failure: run the transaction again.
pub async fn claim_batch(
    transaction: &mut PgTransaction<'_>,
    consumer: &str,
    event_ids: &[&str],
) -> sqlx::Result<Vec<bool>> {
    let query = sqlx::query_scalar("SELECT inbox.claim_batch($1, $2)").bind(consumer).bind(event_ids);
    query.fetch_one(&mut **transaction).await
}
