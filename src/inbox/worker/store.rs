//! The worker's calls on the inbox's functions for stored messages. `migrations/inbox/` has their logic.

use std::sync::Arc;

use sqlx::{FromRow, PgConnection, Postgres, Row, postgres::PgArguments, query::Query};

use super::{Context, Handler, delivery::Delivery};
use crate::{
    Result,
    broker::Received,
    inbox::{
        database::call,
        message::{headers_from_json, headers_to_json},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Run,
    Repeat,
    Held,
}

/// Locks the aggregates, claims what may run, and stores what must wait.
pub(super) async fn receive(
    transaction: &mut PgConnection,
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
) -> sqlx::Result<Vec<Verdict>> {
    let mut batch = sqlx::query_scalar("SELECT inbox.receive_batch($1, $2, $3, $4)").bind(&handler.consumer);
    for column in 0..3 {
        batch = batch.bind(deliveries.iter().map(|delivery| delivery.names[column].as_str()).collect::<Vec<_>>());
    }
    let answers: Vec<Option<String>> = batch.fetch_one(&mut *transaction).await?;

    let mut verdicts = Vec::with_capacity(deliveries.len());
    for (delivery, answer) in deliveries.iter().zip(answers) {
        let answer = match answer {
            Some(answer) => answer,
            None => {
                let query = about("SELECT inbox.receive($1, $2, $3, $4, $5, $6, $7)", handler, delivery);
                query.fetch_one(&mut *transaction).await?.try_get(0)?
            }
        };
        verdicts.push(match answer.as_str() {
            "run" => Verdict::Run,
            "repeat" => Verdict::Repeat,
            _ => Verdict::Held,
        });
    }
    Ok(verdicts)
}

/// Records a failed attempt, and returns the message's status. It has none if the event has had its effect.
pub(super) async fn fail(
    context: &Context,
    handler: &Handler,
    delivery: &Delivery,
    reason: &str,
) -> Result<Option<String>> {
    const FAIL: &str = "SELECT inbox.fail($1, $2, $3, $4, $5, $6, owner => $7, reason => $8, max_attempts => $9, \
                        initial_delay => make_interval(secs => $10), max_delay => make_interval(secs => $11), \
                        ordered => $12)";
    let retry = context.worker.retry;
    let query = about(FAIL, handler, delivery)
        .bind(reason)
        .bind(if delivery.undecodable.is_some() { 1 } else { i32::from(retry.max_attempts.get()) })
        .bind(seconds(retry.initial_delay))
        .bind(seconds(retry.max_delay))
        .bind(context.ordered);
    let rows = call(&context.worker.pool, query).await?;
    Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?)
}

/// For each handler, up to `room` stored messages whose turn has come.
pub(super) async fn due(context: Arc<Context>, room: Vec<usize>) -> Result<Vec<Vec<Delivery>>> {
    let mut due = Vec::new();
    for (handler, room) in context.worker.handlers.iter().zip(room) {
        let query = sqlx::query("SELECT * FROM inbox.due($1, $2::integer)").bind(&handler.consumer).bind(room as i64);
        let mut deliveries = Vec::new();
        for row in call(&context.worker.pool, query).await? {
            type Stored = (String, Option<String>, Option<String>, String, Option<Vec<u8>>);
            let (id, aggregate_type, aggregate_id, headers, payload) = Stored::from_row(&row)?;
            let message = Received {
                topic: String::new(),
                headers: headers_from_json(&headers),
                key: aggregate_id.clone(),
                payload,
            };
            let names = [id, aggregate_type.unwrap_or_default(), aggregate_id.unwrap_or_default()];
            deliveries.push(Delivery { names, ..Delivery::new(message, None) });
        }
        due.push(deliveries);
    }
    Ok(due)
}

/// Capped at a thousand years, which stands in for `Duration::MAX` and still fits a timestamp.
pub(super) fn seconds(duration: std::time::Duration) -> f64 {
    duration.as_secs_f64().min(1000.0 * 365.0 * 86_400.0)
}

/// `sql` with its first seven arguments: the consumer, the message and the owner.
fn about<'q>(sql: &'static str, handler: &Handler, delivery: &Delivery) -> Query<'q, Postgres, PgArguments> {
    let [id, aggregate_type, aggregate_id] = &delivery.names;
    sqlx::query(sql)
        .bind(&handler.consumer)
        .bind(id)
        .bind(aggregate_type)
        .bind(aggregate_id)
        .bind(headers_to_json(&delivery.headers))
        .bind(&delivery.event.payload)
        .bind(&handler.owner)
}
