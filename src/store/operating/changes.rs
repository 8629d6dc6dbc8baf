//! Changing events on an operator's word, and the record of who did that.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};
use uuid::Uuid;

use super::{Cursor, Filter, Operations, Scan};
use crate::{
    Result,
    db::json_literal,
    store::{array, text},
};

const UNDELIVERED_TARGET: &str = "json_build_array(found.seq, found.id, found.seq, found.size, false)";

/// An event that has been selected for a change. The database gives the fields in this order.
#[derive(Debug, Deserialize)]
pub(crate) struct Target {
    /// The sequence number under which the event was first written.
    pub first_seq: i64,
    pub id: Uuid,
    seq: i64,
    pub size: i32,
    pub is_finished: bool,
}

/// What to do to a batch of events, which are all finished or all undelivered.
#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    Replay,
    /// With the reason to store.
    Discard(&'a str),
}

impl Operations {
    /// A walk that gives a [`Target`] for each event that has failed or can be sent again.
    pub fn replayable<'a>(&'a self, filter: &'a Filter) -> Scan<'a> {
        let failed = filter.has_delivery(&self.store.schema, "d.attempts > 0");
        Scan {
            undelivered_item: UNDELIVERED_TARGET.to_owned(),
            // An event that was set to DEAD by hand has no failed delivery.
            undelivered_if: format!("(e.status = 'DEAD' AND {} OR {failed})", filter.destination.is_none()),
            ..Scan::new(self, filter, &self.sql(include_str!("sql/resendable.sql"), &[]))
        }
    }

    /// A walk that gives a [`Target`] for each undelivered event.
    pub fn discardable<'a>(&'a self, filter: &'a Filter) -> Scan<'a> {
        Scan { finished_item: None, ..Scan::new(self, filter, UNDELIVERED_TARGET) }
    }

    /// A walk that gives `true` for each finished event.
    pub fn finished<'a>(&'a self, filter: &'a Filter) -> Scan<'a> {
        Scan { next: Some(Cursor::history()), ..Scan::new(self, filter, "true") }
    }

    /// Changes those of `batch` that still match `filter`, and only at the destinations where they do. In the same
    /// transaction it adds their number to `record`. Returns that record's new total.
    pub async fn change(
        &self,
        change: Change<'_>,
        batch: &[Target],
        filter: &Filter,
        record: i64,
        is_last: bool,
    ) -> Result<u64> {
        let ids = |targets: &[Target]| array(targets.iter().map(|target| target.id), "uuid").to_string();
        let changed = if batch.iter().any(|target| target.is_finished) {
            // `resend` goes by the sequence numbers it is given, so an event that was resent before ends a call.
            let runs = batch.chunk_by(|earlier, later| earlier.seq < later.seq);
            let runs: Vec<_> = runs
                .map(|run| format!("({}, {})", ids(run), array(run.iter().map(|target| target.seq), "bigint")))
                .collect();
            self.sql(
                "sum(cardinality(outbox.resend(ids, seqs, $destination))) FROM (VALUES $runs) runs (ids, seqs)",
                &[("destination", &text(filter.destination.as_deref())), ("runs", &runs.join(", "))],
            )
        } else {
            let call = match change {
                Change::Replay => self.sql("outbox.revive(ids, destinations)", &[]),
                Change::Discard(why) => {
                    self.sql("outbox.discard(ids, destinations, $why)", &[("why", &text(Some(why)))])
                }
            };
            let values: [(&str, &str); _] = [
                ("call", &call),
                ("ids", &ids(batch)),
                ("event_matches", &filter.on_undelivered(&self.store.schema)),
                ("delivery_matches", &filter.picks_deliveries().unwrap_or("false".to_owned())),
            ];
            self.sql(include_str!("sql/change.sql"), &values)
        };
        self.add_to_record(record, &changed, is_last).await
    }

    /// Deletes the events that finished more than `age` ago, and notes how many in `record`.
    pub async fn purge(&self, age: Duration, record: i64, mut progress: impl FnMut(u64)) -> Result<u64> {
        let mut done = 0;
        let purged = {
            let _turn = self.turn.lock().await;
            let count = |batch| {
                done += batch;
                progress(done);
            };
            self.store.purge(age, count).await
        };
        let recorded = self.add_to_record(record, &done.to_string(), purged.is_ok()).await;
        purged.and(recorded)
    }

    /// The latest `limit` records, newest first.
    pub async fn records<T: DeserializeOwned>(&self, limit: usize) -> Result<T> {
        let sql =
            "SELECT coalesce(json_agg(a), '[]') FROM (SELECT * FROM outbox.actions ORDER BY id DESC LIMIT $limit) a";
        self.read(&self.sql(sql, &[("limit", &limit.to_string())])).await
    }

    /// Starts the record of an action, and returns its number.
    pub async fn open_record(&self, action: &str, filter: &Filter, actor: &str, note: Option<&str>) -> Result<i64> {
        let sql = "INSERT INTO outbox.actions (action, actor, note, filter) VALUES ($action, $actor, $note, $filter) RETURNING id";
        let values: [(&str, &str); _] = [
            ("action", &text(Some(action))),
            ("actor", &text(Some(actor))),
            ("note", &text(note)),
            ("filter", &json_literal(filter)),
        ];
        self.call(&self.sql(sql, &values)).await
    }

    /// Evaluates `changed`, SQL that may itself make the changes, and adds it to the record in the same transaction.
    async fn add_to_record(&self, record: i64, changed: &str, is_last: bool) -> Result<u64> {
        let sql = "UPDATE outbox.actions SET changed = changed + (SELECT $changed),
                       finished_at = CASE WHEN $last THEN clock_timestamp() END
                   WHERE id = $record RETURNING changed";
        let (last, record) = (is_last.to_string(), record.to_string());
        self.call(&self.sql(sql, &[("changed", changed), ("last", &last), ("record", &record)])).await
    }
}
