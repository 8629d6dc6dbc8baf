//! Replay and discard.
//!
//! Each selects all its events before it changes any. So it never meets its own copies, and can go by sequence
//! number, which no index of the history offers: events do not finish in the order that they were written.

use std::collections::BTreeSet;

use serde::Deserialize;
use uuid::Uuid;

use super::{
    Action, Admin, EventStatus, Filter, Outcome, Progress, Request, actions::SELECTION_STEP, array, nullable,
    scan::Scan,
};
use crate::{Error, Result, db::literal};

/// A batch holds up the relays' slow path, so it is short.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: i64 = 32 << 20;
const EXAMPLES: usize = 10;
const UNDELIVERED_TARGET: &str = "json_build_array(found.seq, found.id, found.seq, found.size, false)";

/// A selected event. The database gives the fields in this order.
#[derive(Debug, Deserialize)]
struct Target {
    /// The sequence number under which the event was first written.
    place: i64,
    id: Uuid,
    seq: i64,
    size: i32,
    finished: bool,
}

impl Admin {
    /// Gives failed events a fresh start in their old place in line, and sends finished ones again, with the same
    /// ID. A filter with neither a status nor IDs means DEAD events.
    ///
    /// # Errors
    /// When the filter is empty or not valid, or the database fails. The batches before that stay done and on record.
    pub async fn replay(&self, filter: &Filter, request: &Request, progress: impl FnMut(Progress)) -> Result<Outcome> {
        check_selective(filter, Action::Replay)?;
        let status = filter.status.or(filter.ids.is_none().then_some(EventStatus::Dead));
        let filter = &Filter { status, ..filter.clone() };

        let mut scan = Scan::new(self, filter, &self.sql(include_str!("sql/resendable.sql"), &[]));
        scan.undelivered_item = UNDELIVERED_TARGET.to_owned();
        let failed = filter.has_delivery(self.store.schema(), "d.attempts > 0");
        // An event that was set to DEAD by hand has no failed delivery.
        scan.undelivered_if = format!("(e.status = 'DEAD' AND {} OR {failed})", filter.destination.is_none());
        self.apply(Action::Replay, scan, filter, request, progress).await
    }

    /// Gives up on PENDING and DEAD events, delayed ones included, which lets the events behind them go.
    ///
    /// # Errors
    /// As for [`replay`](Self::replay).
    pub async fn discard(&self, filter: &Filter, request: &Request, progress: impl FnMut(Progress)) -> Result<Outcome> {
        check_selective(filter, Action::Discard)?;
        if filter.status.is_some_and(EventStatus::is_finished) {
            let fix = "only PENDING and DEAD events can be discarded; `outboxd purge` deletes finished ones";
            return Err(Error::config(fix));
        }
        let mut scan = Scan::new(self, filter, UNDELIVERED_TARGET);
        scan.finished_item = None;
        self.apply(Action::Discard, scan, filter, request, progress).await
    }

    async fn apply(
        &self,
        action: Action,
        scan: Scan<'_>,
        filter: &Filter,
        request: &Request,
        mut progress: impl FnMut(Progress),
    ) -> Result<Outcome> {
        let mut targets = self.select(scan, &mut progress).await?;
        let mut outcome = preview(&targets, filter, request.dry_run);
        if request.dry_run || targets.is_empty() {
            return Ok(outcome);
        }
        // The head of a line goes last. Otherwise a relay would send those behind it before their batch came.
        if action == Action::Discard {
            targets.reverse();
        }

        let record = self.open_record(action, filter, request).await?;
        let note = request.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let why = format!("discarded by {} in action {record}{note}", request.actor);
        let mut rest = targets.as_slice();
        while !rest.is_empty() {
            let batch;
            (batch, rest) = rest.split_at(batch_len(rest));
            let change = self.change(action, batch, filter, &why);
            outcome.changed = self.add_to_record(record, &change, rest.is_empty()).await.map_err(|error| {
                Error::failed(format!("{error}"))
                    .with_remedy(format!("the {action} stopped, and `outboxd actions` shows how far it got"))
            })?;
            progress(Progress::Changing { done: outcome.matched - rest.len() as u64, total: Some(outcome.matched) });
        }
        Ok(Outcome { record: Some(record), ..outcome })
    }

    /// Every event that `scan` finds, once, in the order written.
    async fn select(&self, mut scan: Scan<'_>, progress: &mut impl FnMut(Progress)) -> Result<Vec<Target>> {
        let mut targets: Vec<Target> = Vec::new();
        while scan.next.is_some() {
            targets.extend(scan.step::<Target>(SELECTION_STEP).await?);
            if targets.len() > self.max_events {
                return Err(Error::config(format!(
                    "more than {} events match, so nothing was changed: narrow the filter",
                    self.max_events
                )));
            }
            progress(Progress::Selecting { found: targets.len() as u64 });
        }
        // An event that finished during the scan was met twice. It counts as undelivered, and so is not resent.
        targets.sort_unstable_by_key(|target| (target.place, target.finished));
        targets.dedup_by_key(|target| target.place);
        Ok(targets)
    }

    /// SQL that changes one batch and counts the events changed.
    fn change(&self, action: Action, batch: &[Target], filter: &Filter, why: &str) -> String {
        let (schema, destination) = (self.store.schema(), nullable(filter.destination.as_deref()));
        let ids = |targets: &[Target]| array(targets.iter().map(|target| target.id));
        if batch[0].finished {
            // `resend` goes by the sequence numbers it is given, so an event that was resent before ends a call.
            let calls: Vec<_> = batch
                .chunk_by(|earlier, later| earlier.seq < later.seq)
                .map(|run| format!("({}, {})", ids(run), array(run.iter().map(|target| target.seq))))
                .collect();
            return format!(
                r#"sum(cardinality("{schema}".resend(ids::uuid[], seqs::bigint[], {destination})))
                   FROM (VALUES {}) runs (ids, seqs)"#,
                calls.join(", ")
            );
        }
        // Only those that still match: one that was DEAD may be on its way again.
        let ids = format!(
            r#"ARRAY(SELECT id FROM (SELECT * FROM "{schema}".events_pending WHERE id = ANY ({}) OFFSET 0) e WHERE {})"#,
            ids(batch),
            filter.on_undelivered(schema)
        );
        match action {
            Action::Discard => format!(r#"cardinality("{schema}".discard({ids}, {destination}, {}))"#, literal(why)),
            _ => format!(r#"cardinality("{schema}".revive({ids}, {destination}))"#),
        }
    }
}

fn check_selective(filter: &Filter, action: Action) -> Result<()> {
    if *filter == Filter::default() {
        return Err(Error::config(format!("say what to {action}: give event IDs, or a filter such as --status dead")));
    }
    filter.check()
}

fn preview(targets: &[Target], filter: &Filter, dry_run: bool) -> Outcome {
    let mut unmatched: BTreeSet<Uuid> = filter.ids.iter().flatten().copied().collect();
    for target in targets {
        unmatched.remove(&target.id);
    }
    Outcome {
        dry_run,
        matched: targets.len() as u64,
        resends: targets.iter().filter(|target| target.finished).count() as u64,
        examples: targets.iter().take(EXAMPLES).map(|target| target.id).collect(),
        unmatched: unmatched.into_iter().collect(),
        ..Outcome::default()
    }
}

/// How many of `targets` make the next batch: at least one, all finished or all not, bounded by rows and bytes.
fn batch_len(targets: &[Target]) -> usize {
    let mut bytes = 0;
    let fits = |target: &&Target| {
        let fits = bytes < BATCH_BYTES && target.finished == targets[0].finished;
        bytes += i64::from(target.size);
        fits
    };
    targets.iter().take(BATCH_ROWS).take_while(fits).count()
}
