//! What every change by an operator shares: the request, its progress and its record. Also the purge.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Admin, Filter};
use crate::Result;

/// How many matches one statement of a selection returns.
pub(super) const SELECTION_STEP: usize = 10_000;

/// A kind of change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// [`Admin::replay`].
    Replay,
    /// [`Admin::discard`].
    Discard,
    /// [`Admin::purge`].
    Purge,
}

/// Who asks for a change, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Who asks. It goes on record.
    pub actor: String,
    /// Why. It goes on record too.
    pub note: Option<String>,
    /// Count the events, and neither change nor record anything.
    pub dry_run: bool,
}

/// How far a change has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "phase", rename_all = "lowercase")]
pub enum Progress {
    /// Nothing has changed yet.
    Selecting {
        /// The events found so far.
        found: u64,
    },
    /// Batches are being committed.
    Changing {
        /// The events dealt with so far.
        done: u64,
        /// How many there are, if that is known.
        total: Option<u64>,
    },
}

/// What a change came to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Whether it only counted.
    pub dry_run: bool,
    /// The events selected.
    pub matched: u64,
    /// How many of those are finished events, which a replay sends again.
    pub resends: u64,
    /// The events changed. Fewer than `matched` when some moved on meanwhile.
    pub changed: u64,
    /// The first few events selected.
    pub examples: Vec<Uuid>,
    /// The filter's IDs that selected nothing.
    pub unmatched: Vec<Uuid>,
    /// The ID of its record. A dry run has none, and nor has a replay or discard that selected nothing.
    pub record: Option<i64>,
}

/// A row of `outbox.actions`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRecord {
    /// Rises with each action.
    pub id: i64,
    /// What was done.
    pub action: Action,
    /// Who did it, in their own words.
    pub actor: String,
    /// The database role that they used.
    pub role: String,
    /// Why.
    pub note: Option<String>,
    /// To which events, as a [`Filter`] of whichever release did it.
    pub filter: serde_json::Value,
    /// When it began.
    pub started_at: String,
    /// `None` while it runs, and for good if it was interrupted.
    pub finished_at: Option<String>,
    /// How many events it has changed.
    pub changed: u64,
}

impl Admin {
    /// The latest `limit` records, at most 10,000, newest first.
    ///
    /// # Errors
    /// When the database fails.
    pub async fn actions(&self, limit: usize) -> Result<Vec<ActionRecord>> {
        self.operations.records(limit.min(10_000)).await
    }

    /// Deletes the PROCESSED and DISCARDED events that finished more than `age` ago. Other operations wait for it.
    ///
    /// # Errors
    /// When the database fails. The batches before that stay deleted.
    pub async fn purge(&self, age: Duration, request: &Request, mut progress: impl FnMut(Progress)) -> Result<Outcome> {
        let filter = Filter { until: Some(self.ago(age).await?), ..Filter::default() };
        let mut outcome = Outcome { dry_run: request.dry_run, ..Outcome::default() };
        if request.dry_run {
            let mut scan = self.operations.finished(&filter);
            while scan.next.is_some() {
                outcome.matched += scan.step::<bool>(SELECTION_STEP).await?.len() as u64;
                progress(Progress::Selecting { found: outcome.matched });
            }
            return Ok(outcome);
        }

        let record = self.open_record(Action::Purge, &filter, request).await?;
        let done =
            self.operations.purge(age, record, |done| progress(Progress::Changing { done, total: None })).await?;
        Ok(Outcome { matched: done, changed: done, record: Some(record), ..outcome })
    }

    pub(super) async fn open_record(&self, action: Action, filter: &Filter, request: &Request) -> Result<i64> {
        self.operations.open_record(&action.to_string(), filter, &request.actor, request.note.as_deref()).await
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Replay => "replay",
            Self::Discard => "discard",
            Self::Purge => "purge",
        })
    }
}
