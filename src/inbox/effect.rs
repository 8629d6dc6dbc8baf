//! Calls that no transaction can roll back, such as a payment or an email.

use std::time::Duration;

use sqlx::{FromRow, PgPool};
use tokio::time::timeout;
use uuid::Uuid;

use super::database::{DEADLINE, call, storable};
use crate::{Error, Result, scrub};

/// One external call on behalf of one event.
///
/// The intent is committed before the call and the outcome after it. If the outcome never gets recorded, or the call
/// fails or times out, the next run asks `reconcile` before it calls again.
///
/// This cannot promise that the call acts once. A request that timed out may still arrive after `reconcile` has
/// found nothing; only the other side can close that gap, by honouring the idempotency key.
#[derive(Clone, Debug)]
pub struct Effect {
    pool: PgPool,
    consumer: String,
    event_id: String,
    name: String,
    timeout: Duration,
}

/// A turn at an effect, from `inbox.begin_effect`.
struct Turn {
    action: String,
    key: Uuid,
    attempt: i32,
    result: Option<String>,
}

impl Effect {
    /// The effect called `name` of this event. The three texts make up its idempotency key, so keep them stable.
    /// In a worker, `consumer` is the handler's: `worker/handler`.
    pub fn new(pool: &PgPool, consumer: &str, event_id: &str, name: &str) -> Self {
        let [consumer, event_id, name] = [consumer, event_id, name].map(storable);
        Self { pool: pool.clone(), consumer, event_id, name, timeout: Duration::from_secs(20) }
    }

    /// How long the call may take, and `reconcile` too. The default is 20 seconds.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Makes the call unless it has been made, and returns its result, such as a payment's ID.
    ///
    /// Both functions get the idempotency key. `reconcile` asks the other side about that key, and returns the
    /// result if the call acted, `None` if it certainly did not, and an error if it cannot tell.
    ///
    /// # Errors
    /// When the outcome is uncertain, another caller is at it, or the database fails. Run it again later.
    pub async fn run<Called, Reconciled>(
        self,
        call: impl FnOnce(String) -> Called,
        reconcile: impl FnOnce(String) -> Reconciled,
    ) -> Result<String>
    where
        Called: Future<Output = anyhow::Result<String>>,
        Reconciled: Future<Output = anyhow::Result<Option<String>>>,
    {
        let mut turn = self.begin().await?;
        if turn.action == "reconcile" {
            if let Some(result) = self.ask(&turn, "reconciling", reconcile(turn.key.to_string())).await? {
                return self.finish(&turn, "DONE", &result).await;
            }
            self.finish(&turn, "NOT_DONE", "reconciled: the call did not act").await?;
            turn = self.begin().await?;
        }
        match turn.action.as_str() {
            "done" => Ok(turn.result.unwrap_or_default()),
            "call" => {
                let result = self.ask(&turn, "the call", call(turn.key.to_string())).await?;
                self.finish(&turn, "DONE", &result).await
            }
            _ => Err(Error::failed(format!("another attempt at the effect `{}` may still be running", self.name))),
        }
    }

    /// Waits for the other side. Anything but an answer leaves the effect uncertain.
    async fn ask<T>(&self, turn: &Turn, what: &str, question: impl Future<Output = anyhow::Result<T>>) -> Result<T> {
        let problem = match timeout(self.timeout, question).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => format!("{what} failed: {}", scrub::reason(&error)),
            Err(_) => format!("{what} took more than {}", humantime::format_duration(self.timeout)),
        };
        self.finish(turn, "UNCERTAIN", &problem).await?;
        Err(Error::failed(format!("the effect `{}` is uncertain: {problem}", self.name)))
    }

    async fn begin(&self) -> Result<Turn> {
        // The turn lasts long enough to record the outcome too.
        let query = sqlx::query("SELECT * FROM inbox.begin_effect($1, $2, $3, make_interval(secs => $4))")
            .bind(&self.consumer)
            .bind(&self.event_id)
            .bind(&self.name)
            .bind(self.timeout.saturating_add(DEADLINE).as_secs_f64());
        let rows = call(&self.pool, query).await?;
        let (action, key, attempt, result) = FromRow::from_row(rows.first().ok_or(sqlx::Error::RowNotFound)?)?;
        Ok(Turn { action, key, attempt, result })
    }

    async fn finish(&self, turn: &Turn, status: &str, note: &str) -> Result<String> {
        let note = storable(note);
        let query = sqlx::query("SELECT inbox.finish_effect($1, $2, $3, $4)");
        call(&self.pool, query.bind(turn.key).bind(turn.attempt).bind(status).bind(&note)).await?;
        Ok(note)
    }
}
