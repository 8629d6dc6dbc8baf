//! Work on the outbox that is no part of delivering an event.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::{Store, array, interval, text};
use crate::{Result, db::json_literal};

const PURGED_AT_ONCE: usize = 5000;
const RELEASED_AT_ONCE: usize = 2000;
const SWEPT_AT_ONCE: usize = 250;

/// An unrouted event whose next attempt is due.
#[derive(Deserialize)]
pub(crate) struct DueUnrouted {
    pub id: Uuid,
    pub event_type: String,
    pub attempts: i32,
}

impl Store {
    /// How long the outbox keeps finished events, unless no relay has ever run, and so nobody has decided that.
    pub(crate) async fn retention_in_force(&self) -> Result<Option<Duration>> {
        self.seconds("SELECT extract(epoch FROM outbox.retention()) FROM outbox.settings WHERE retention IS NOT NULL OR destinations <> '{}'").await
    }

    /// How long the outbox keeps finished events, be it by default.
    pub(crate) async fn retention(&self) -> Result<Duration> {
        Ok(self.seconds("SELECT extract(epoch FROM outbox.retention())").await?.unwrap_or(Duration::MAX))
    }

    async fn seconds(&self, query: &str) -> Result<Option<Duration>> {
        let seconds: Option<f64> = self.database.json(&self.schema.qualify(query)).await?;
        Ok(seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
    }

    /// Deletes the PROCESSED and DISCARDED events that finished more than `age` ago, in short batches, and returns
    /// how many. `progress` gets the size of each batch.
    pub(crate) async fn purge(&self, age: Duration, mut progress: impl FnMut(u64)) -> Result<u64> {
        #[derive(Deserialize)]
        struct Batch {
            deleted: u64,
            through: Option<String>,
        }
        let started = Instant::now();
        // Each batch starts where the last one ended, and so does not walk over what that deleted.
        let (mut since, mut total) = (text(Some("-infinity")), 0);
        loop {
            // The cut-off stands still, or a steady flow of events would keep the loop going for ever.
            let age = interval(Some(age.saturating_add(started.elapsed())));
            let batch = self.ask(format_args!("purge({age}, {since}::timestamptz, {PURGED_AT_ONCE})"));
            let Batch { deleted, through: Some(through) } = batch.await? else { return Ok(total) };
            progress(deleted);
            total += deleted;
            since = text(Some(&through));
        }
    }

    /// Makes the delayed events that are due ready.
    pub(crate) async fn release_delayed(&self) -> Result<()> {
        loop {
            let released = self.ask::<usize>(format_args!("release_delayed({RELEASED_AT_ONCE})"));
            if released.await? < RELEASED_AT_ONCE {
                return Ok(());
            }
        }
    }

    pub(crate) async fn due_unrouted(&self, at_most: usize) -> Result<Vec<DueUnrouted>> {
        let due = self.ask(format_args!("due_unrouted({at_most})"));
        due.await
    }

    /// Makes unrouted events ready again, in the order given.
    pub(crate) async fn requeue(&self, ids: &[Uuid]) -> Result<()> {
        let requeued = self.tell(format_args!("requeue({})", array(ids, "uuid")));
        requeued.await
    }

    /// Repairs the bookkeeping of some rows. Returns the `bookmark` for the next call, which is null for the first.
    pub(crate) async fn sweep(&self, bookmark: &Value) -> Result<Value> {
        let next = self.ask(format_args!("sweep({}::jsonb, {SWEPT_AT_ONCE})", json_literal(bookmark)));
        next.await
    }
}
