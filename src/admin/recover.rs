//! Replay and discard.
//!
//! Each selects all its events before it changes any. So it never meets its own copies, and can go by sequence
//! number, which no index of the history offers: events do not finish in the order that they were written.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::{Action, Admin, EventStatus, Filter, Outcome, Progress, Request, actions::SELECTION_STEP};
use crate::{
    Error, Result,
    store::operating::{Change, Scan, Target},
};

/// A batch holds up the relays' parked events, so it is short.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: i64 = 32 << 20;
const EXAMPLES: usize = 10;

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
        self.apply(Action::Replay, self.operations.replayable(filter), filter, request, progress).await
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
        self.apply(Action::Discard, self.operations.discardable(filter), filter, request, progress).await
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
        if targets.is_empty() {
            self.check_destination(filter).await?;
        }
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
            let change = if action == Action::Discard { Change::Discard(&why) } else { Change::Replay };
            outcome.changed =
                self.operations.change(change, batch, filter, record, rest.is_empty()).await.map_err(|error| {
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
        targets.sort_unstable_by_key(|target| (target.first_seq, target.is_finished));
        targets.dedup_by_key(|target| target.first_seq);
        Ok(targets)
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
        resends: targets.iter().filter(|target| target.is_finished).count() as u64,
        examples: targets.iter().take(EXAMPLES).map(|target| target.id).collect(),
        unmatched: unmatched.into_iter().collect(),
        ..Outcome::default()
    }
}

/// How many of `targets` make the next batch: at least one, all finished or all not, bounded by rows and bytes.
fn batch_len(targets: &[Target]) -> usize {
    let mut bytes = 0;
    let fits = |target: &&Target| {
        let fits = bytes < BATCH_BYTES && target.is_finished == targets[0].is_finished;
        bytes += i64::from(target.size);
        fits
    };
    targets.iter().take(BATCH_ROWS).take_while(fits).count()
}
