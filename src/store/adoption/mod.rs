//! The outbox's side of an adopted table: its record, its health, and the backfill's steps.
//!
//! A backfill has three stages. While it is `copying`, one transaction makes events of the old rows, and the trigger
//! queues new ones. While it is `draining`, the queue is emptied. Then it is `forwarding`, straight to the events.

#[cfg(feature = "cli")]
mod change;

use std::time::Duration;

#[cfg(feature = "cli")]
pub(crate) use change::{Adoption, Installation, Job, Reading, Record, Stage};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::{
    Result,
    db::{literal, migrate::sql_files},
};

pub(super) const FUNCTIONS: &[&str] = sql_files!("sql":
    "adopted_time", "json_or_null", "adopted_headers", "derived_id", "adopted_id", "adopted_event", "has_event",
    "is_queued", "is_restore", "forward", "column_names", "keep_row", "adoption_function", "adoption_lock",
    "pause_writers", "lock_adopted", "define_function", "as_owner", "attach", "detach", "detach_all", "set_stage",
    "begin_adoption", "drain_adoption", "end_adoption", "forward_kept", "copy_adopted", "require_reader",
    "advance_adoption", "adoption_gap", "adoption_health", "watch_adoptions",
);

/// Some steps read the whole table, though none that does holds up its writers.
const DEADLINE: Duration = Duration::from_hours(1);
/// How long a relay lets writers queue behind its lock, when it ends a backfill.
const RELAY_MAX_PAUSE: Duration = Duration::from_millis(200);

/// An adopted table and its health.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AdoptionStatus {
    /// The table's name when it was first adopted.
    pub name: String,
    /// The table that the application writes to now. `None` when it is gone.
    pub table: Option<String>,
    /// Whether a backfill has yet to finish.
    pub backfilling: bool,
    /// New rows that wait behind the backfill, counted up to 100,000.
    pub queued: u64,
    /// Rows that the mapping could not read, counted up to 100,000.
    pub kept: u64,
    /// The age of the oldest row that is queued or kept.
    pub oldest_age_seconds: f64,
    /// Why its rows do not all become events, if they do not.
    pub problem: Option<String>,
}

/// What a step of a backfill leaves to do.
#[derive(Deserialize)]
pub(crate) struct Progress {
    pub next: Next,
    /// How many forwarded rows could not be marked or deleted.
    #[serde(default)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub untidy: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Next {
    Step,
    /// For a writer's open transaction, or for somebody else's step.
    Wait,
    Done,
}

impl AdoptionStatus {
    /// Its problem, as a whole clause.
    pub fn warning(&self) -> Option<String> {
        self.problem.as_ref().map(|problem| format!("the adoption of {} needs repair: {problem}", self.name))
    }

    /// What puts its problem right.
    pub fn remedy(&self) -> String {
        match &self.table {
            Some(table) => format!("run `outboxd adopt {}`", shell_word(table)),
            None => format!("create it and adopt it again, or run `outboxd adopt {} --undo`", shell_word(&self.name)),
        }
    }
}

/// `text` as one word of a shell command.
pub(crate) fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./=:,".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else if text.contains('\'') && !text.contains(['"', '$', '`', '\\', '!']) {
        format!("\"{text}\"")
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

impl Store {
    /// Each adoption, with its health.
    #[cfg(feature = "cli")]
    pub(crate) async fn adoptions(&self) -> Result<Vec<AdoptionStatus>> {
        self.database().json(&self.schema().qualify("SELECT outbox.adoption_health()")).await
    }

    /// Notes which adoptions are in order, and takes each unfinished backfill as far as it will go now.
    pub(crate) async fn tend_adoptions(&self) -> Result<()> {
        let unfinished: Vec<String> =
            self.database().json(&self.schema().qualify("SELECT outbox.watch_adoptions()")).await?;
        // One that fails does not keep the others waiting.
        let mut outcome = Ok(());
        for name in unfinished {
            let finish = async {
                while self.advance_adoption(&name, RELAY_MAX_PAUSE).await?.next == Next::Step {}
                Result::<()>::Ok(())
            };
            outcome = outcome.and(finish.await.map_err(|error| error.about(format!("the backfill of {name}"))));
        }
        outcome
    }

    /// Takes the next step of a backfill.
    pub(crate) async fn advance_adoption(&self, name: &str, max_pause: Duration) -> Result<Progress> {
        self.database().with_deadline(DEADLINE).json(&format!("SELECT {}", self.advance(name, max_pause))).await
    }

    fn advance(&self, name: &str, max_pause: Duration) -> String {
        let values = [("name", &*literal(name)), ("pause", &milliseconds(max_pause))];
        self.schema().render("outbox.advance_adoption($name, $pause)", &values)
    }
}

fn milliseconds(pause: Duration) -> String {
    pause.as_millis().min(i32::MAX as u128).to_string()
}
