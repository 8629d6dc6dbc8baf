//! The worker's calls on the inbox's functions, whose logic is in `../sql/`.

use std::sync::Arc;

use sqlx::{FromRow, PgConnection, Postgres, Row, postgres::PgArguments, query::Query};
use uuid::Uuid;

use super::{
    Context, Handler,
    delivery::{Delivery, Names},
};
use crate::{
    Result,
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
    let column = |name: fn(&Names) -> &str| deliveries.iter().map(|delivery| name(&delivery.names)).collect::<Vec<_>>();
    let batch = sqlx::query_scalar("SELECT inbox.receive_batch($1, $2, $3, $4)")
        .bind(&handler.consumer)
        .bind(event_ids(deliveries))
        .bind(column(|names| &names.aggregate_type))
        .bind(column(|names| &names.aggregate_id));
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

/// What earlier attempts at some messages say about the next one.
pub(super) enum Precedent {
    /// None ended with its process. The new attempt is recorded.
    Clear,
    /// One of the messages was running when a process ended.
    Suspect,
    /// The message was running alone when a process ended.
    Crashed,
    /// Another worker has only just begun the message, and may be alive.
    Undecided,
}

pub(super) async fn begin_attempt(
    context: &Context,
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
    alone: bool,
) -> Result<Precedent> {
    let query = sqlx::query("SELECT inbox.begin_attempt($1, $2, $3, $4)")
        .bind(&handler.consumer)
        .bind(event_ids(deliveries))
        .bind(context.attempt_log.worker)
        .bind(alone);
    let rows = call(&context.worker.pool, query).await?;
    Ok(match rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)? {
        "run" => Precedent::Clear,
        "suspect" => Precedent::Suspect,
        "crashed" => Precedent::Crashed,
        _ => Precedent::Undecided,
    })
}

/// The statement that deletes the records of one worker's attempts at these messages, or with `None` of every worker's.
pub(super) fn end_attempt<'q>(
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
    worker: Option<Uuid>,
) -> Query<'q, Postgres, PgArguments> {
    sqlx::query("SELECT inbox.end_attempt($1, $2, $3)").bind(&handler.consumer).bind(event_ids(deliveries)).bind(worker)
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
            let (event_id, aggregate_type, aggregate_id, headers, payload) = Stored::from_row(&row)?;
            let names = Names {
                event_id,
                aggregate_type: aggregate_type.unwrap_or_default(),
                aggregate_id: aggregate_id.unwrap_or_default(),
            };
            deliveries.push(Delivery::stored(names, headers_from_json(&headers), payload));
        }
        due.push(deliveries);
    }
    Ok(due)
}

/// Capped at a thousand years, which stands in for `Duration::MAX` and still fits a timestamp.
pub(super) fn seconds(duration: std::time::Duration) -> f64 {
    duration.as_secs_f64().min(1000.0 * 365.0 * 86_400.0)
}

fn event_ids(deliveries: &[Arc<Delivery>]) -> Vec<&str> {
    deliveries.iter().map(|delivery| delivery.names.event_id.as_str()).collect()
}

/// `sql` with its first seven arguments: the consumer, the message and the owner.
fn about<'q>(sql: &'static str, handler: &Handler, delivery: &Delivery) -> Query<'q, Postgres, PgArguments> {
    let Names { event_id, aggregate_type, aggregate_id } = &delivery.names;
    sqlx::query(sql)
        .bind(&handler.consumer)
        .bind(event_id)
        .bind(aggregate_type)
        .bind(aggregate_id)
        .bind(headers_to_json(&delivery.headers))
        .bind(&delivery.event.payload)
        .bind(&handler.owner)
}
