//! One transaction: claim, run the handler, commit. And whose fault it is when that fails.

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    Context, Handler,
    crashes::Permit,
    delivery::Delivery,
    store::{self, Precedent, Verdict},
};
use crate::{
    Error, Event, Unavailable,
    inbox::database::{DEADLINE, call, commit, explain, sqlstate},
    scrub,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The handler was not reached, because the database is away or refuses.
    #[error("{0}")]
    Database(Error),
    /// The handler said that something it needs is away.
    #[error("{0}")]
    Outage(String),
    /// The handler was not reached, because one of the messages may have ended a process.
    #[error("a process ended while it handled one of these messages")]
    Suspect,
    /// The message was running alone when a process ended.
    #[error("the process ended while the handler ran")]
    Crashed,
    /// The handler was not reached, because another transaction got to the aggregate first.
    #[error("a conflict with another transaction")]
    Conflict,
    /// The handler or its commit met a conflict, or lost the connection.
    #[error("{0}")]
    Interrupted(String),
    #[error("the handler took more than {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("{0}")]
    Handler(String),
}

/// With `alone`, no other handler of this process runs meanwhile.
pub(super) async fn attempt(
    context: &Context,
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
    alone: bool,
) -> Result<Vec<Verdict>, Failure> {
    let _permit = Permit::acquire(alone).await;
    let log = &context.attempt_log;
    let is_retry = deliveries.iter().any(|delivery| delivery.ticket.is_none());
    if !(alone || is_retry || log.is_recording()) {
        return on_a_connection(context, handler, deliveries, None).await;
    }

    match store::begin_attempt(context, handler, deliveries, alone).await.map_err(Failure::Database)? {
        Precedent::Clear => {}
        Precedent::Suspect => return Err(Failure::Suspect),
        Precedent::Crashed => return Err(Failure::Crashed),
        Precedent::Undecided => return Err(Failure::Conflict),
    }
    let outcome = on_a_connection(context, handler, deliveries, Some(log.worker)).await;
    match &outcome {
        Ok(verdicts) if !alone => log.spend(verdicts.iter().filter(|&&verdict| verdict == Verdict::Run).count()),
        Ok(_) | Err(Failure::Database(_)) => {}
        Err(failure) => {
            // The rollback has brought the record back. Unless the handler was cut short, the message has also shown
            // that it does not end the process.
            let worker = matches!(failure, Failure::Conflict | Failure::Interrupted(_)).then_some(log.worker);
            if let Err(error) = call(&context.worker.pool, store::end_attempt(handler, deliveries, worker)).await {
                tracing::debug!(consumer = handler.consumer, %error, "cannot delete the record of an attempt");
            }
        }
    }
    outcome
}

/// `recorded_by` is the worker's ID if the attempt has been recorded.
async fn on_a_connection(
    context: &Context,
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
    recorded_by: Option<Uuid>,
) -> Result<Vec<Verdict>, Failure> {
    let mut connection = context.worker.pool.acquire().await.map_err(before_handler)?;
    let outcome = transact(&mut connection, context.worker.timeout, handler, deliveries, recorded_by).await;
    if !matches!(outcome, Ok(_) | Err(Failure::Handler(_) | Failure::Outage(_) | Failure::Conflict)) {
        // It may be dead, or still busy with the handler's statement.
        drop(connection.detach());
    }
    outcome
}

async fn transact(
    connection: &mut PgConnection,
    limit: Duration,
    handler: &Handler,
    deliveries: &[Arc<Delivery>],
    recorded_by: Option<Uuid>,
) -> Result<Vec<Verdict>, Failure> {
    // The server enforces the limit too, so that a frozen worker cannot keep its aggregates locked.
    let begin = format!(
        "BEGIN; SET LOCAL statement_timeout = {}; SET LOCAL idle_in_transaction_session_timeout = {}",
        (limit + Duration::from_secs(1)).as_millis(),
        (limit + DEADLINE).as_millis()
    );
    let receive = async {
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
        if recorded_by.is_some() {
            store::end_attempt(handler, deliveries, recorded_by).execute(&mut *transaction).await?;
        }
        let verdicts = store::receive(&mut transaction, handler, deliveries).await?;
        Ok((transaction, verdicts))
    };
    // A claim may have to wait for another worker's handler.
    let received = timeout(limit + DEADLINE, receive).await.map_err(|_| Failure::Database(silence()))?;
    let (mut transaction, verdicts) = received.map_err(before_handler)?;

    let claimed = deliveries.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == Verdict::Run);
    let events: Vec<&Event> = claimed.map(|(delivery, _)| &delivery.event).collect();
    if events.is_empty() {
        let committed = timeout(DEADLINE, transaction.commit()).await.map_err(|_| Failure::Database(silence()))?;
        return committed.map(|()| verdicts).map_err(before_handler);
    }
    let handled =
        timeout(limit, handler.call(&mut transaction, &events)).await.map_err(|_| Failure::TimedOut(limit))?;
    if let Err(error) = handled {
        let connected = matches!(timeout(DEADLINE, transaction.rollback()).await, Ok(Ok(())));
        return Err(in_handler(&error, connected));
    }
    match timeout(limit + DEADLINE, commit(transaction)).await {
        Ok(Ok(())) => Ok(verdicts),
        Ok(Err(error)) => {
            let connected = matches!(timeout(DEADLINE, connection.ping()).await, Ok(Ok(())));
            Err(in_handler(&error.into(), connected))
        }
        Err(_) => Err(Failure::Interrupted(silence().to_string())),
    }
}

fn silence() -> Error {
    Error::failed("the database did not answer in time")
}

fn before_handler(error: sqlx::Error) -> Failure {
    if is_conflict(&error) { Failure::Conflict } else { Failure::Database(explain(error)) }
}

fn in_handler(error: &anyhow::Error, connected: bool) -> Failure {
    if Unavailable::is_in(error) && connected {
        Failure::Outage(scrub::reason(error))
    } else if connected && !error.chain().filter_map(|cause| cause.downcast_ref()).any(is_conflict) {
        Failure::Handler(scrub::reason(error))
    } else {
        Failure::Interrupted(scrub::reason(error))
    }
}

/// A serialization failure or a deadlock.
fn is_conflict(error: &sqlx::Error) -> bool {
    matches!(sqlstate(error).as_deref(), Some("40001" | "40P01"))
}
