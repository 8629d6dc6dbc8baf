//! The outbox's side of an adopted table.

use crate::db::migrate::sql_files;

pub(super) const FUNCTIONS: &[&str] = sql_files!("sql":
    "adopted_time", "json_or_null", "adopted_headers", "derived_id", "forward", "drain_adoption", "pause_writers",
    "lock_adopted", "adoption_function", "attach", "detach", "begin_adoption", "finish_adoption", "end_adoption",
);
