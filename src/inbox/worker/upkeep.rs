//! What a worker does on the side: purging old claims, and counting stored messages.

use std::{convert::Infallible, time::Duration};

use sqlx::{FromRow, Row};
use tokio::time::sleep;

use super::{Context, Handler, store::seconds};
use crate::{
    Result,
    inbox::{DEFAULT_RETENTION, database::call},
};

const STATE_AGAIN_AFTER: Duration = Duration::from_secs(5);
const PURGE_EVERY: Duration = Duration::from_mins(10);
const COUNT_EVERY: Duration = Duration::from_secs(10);

pub(super) async fn run(context: &Context) -> Infallible {
    tokio::select! {
        never = keep_retention(context) => never,
        never = repeat(context, COUNT_EVERY, "cannot count stored messages", count) => never,
    }
}

/// States the retention just once, so that a worker which is being replaced cannot overrule its successor.
async fn keep_retention(context: &Context) -> Infallible {
    while let Err(error) = state_retention(context).await {
        tracing::warn!(worker = context.worker.name, %error, "cannot record the retention; trying again");
        sleep(STATE_AGAIN_AFTER).await;
    }
    repeat(context, PURGE_EVERY, "cannot purge the inbox", purge).await
}

async fn state_retention(context: &Context) -> Result<()> {
    let Some(retention) = context.worker.retention else { return Ok(()) };
    for handler in &context.worker.handlers {
        let query = sqlx::query("SELECT inbox.keep_claims($1, make_interval(secs => $2))");
        call(&context.worker.pool, query.bind(&handler.consumer).bind(seconds(retention))).await?;
    }
    Ok(())
}

async fn repeat<'a, Done: Future<Output = Result<()>>>(
    context: &'a Context,
    period: Duration,
    complaint: &str,
    job: impl Fn(&'a Context, &'a Handler) -> Done,
) -> Infallible {
    loop {
        for handler in &context.worker.handlers {
            if let Err(error) = job(context, handler).await {
                tracing::warn!(consumer = handler.consumer, %error, "{complaint}");
            }
        }
        sleep(period).await;
    }
}

/// Only this handler's claims: another consumer of the same inbox may keep its own for longer.
async fn purge(context: &Context, handler: &Handler) -> Result<()> {
    loop {
        let query = sqlx::query("SELECT inbox.purge(make_interval(secs => $1), consumer => $2) > 0")
            .bind(seconds(context.worker.retention.unwrap_or(DEFAULT_RETENTION)))
            .bind(&handler.consumer);
        let rows = call(&context.worker.pool, query).await?;
        if !rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)? {
            return Ok(());
        }
        // Leaves the database some air during a large purge.
        sleep(Duration::from_millis(100)).await;
    }
}

async fn count(context: &Context, handler: &Handler) -> Result<()> {
    const COUNT: &str = "SELECT s.status, count(f.status) FROM unnest(ARRAY['HELD', 'RETRYING', 'DEAD']) AS s (status) \
                         LEFT JOIN inbox.failures f ON f.consumer = $1 AND f.status = s.status GROUP BY s.status";
    for row in call(&context.worker.pool, sqlx::query(COUNT).bind(&handler.consumer)).await? {
        let (status, messages) = <(String, i64)>::from_row(&row)?;
        let owner = handler.owner.clone().unwrap_or_default();
        let labels = [("consumer", handler.consumer.clone()), ("owner", owner), ("status", status)];
        metrics::gauge!("outboxd_inbox_stored_messages", &labels).set(messages as f64);
    }
    Ok(())
}
