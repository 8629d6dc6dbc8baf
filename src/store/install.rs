//! What `migrate` installs for an outbox.

use crate::db::migrate::{Definition, sql_files};

pub(super) static OUTBOX: Definition = Definition {
    name: "outbox",
    main_table: "events",
    // The numbers that are missing made only functions.
    migrations: &[
        (1, include_str!("../../migrations/0001_events.sql")),
        (2, include_str!("../../migrations/0002_lanes.sql")),
        (3, include_str!("../../migrations/0003_deliveries.sql")),
        (7, include_str!("../../migrations/0007_operating.sql")),
        (8, include_str!("../../migrations/0008_adoption.sql")),
        (9, include_str!("../../migrations/0009_pipelines.sql")),
        (10, include_str!("../../migrations/0010_adoption_health.sql")),
        (11, include_str!("../../migrations/0011_turns.sql")),
    ],
    functions: &[WRITING, RELAYING, OPERATING, super::adoption::FUNCTIONS],
    first_release: ("leave(uuid)", 8),
    afterwards: super::grants::renewal,
};

const WRITING: &[&str] = sql_files!("sql": "new_id", "aggregate_key", "examine_event", "prepare_event", "count_edit", "follow_sequence", "take_turn", "enqueue");

const RELAYING: &[&str] = sql_files!("sql":
    "require_functions", "lane_of", "lanes_of", "heartbeat",
    "horizon", "advance_sequence", "loaded", "is_for", "read_ready", "find_overlooked",
    "is_sound", "parked_topics", "read_parked",
    "retention", "copied_columns", "waiting_reason", "archive", "mark", "lock_deliveries", "update_holds", "update_events", "apply_outcomes",
    "record", "reject_unrouted", "drop_events",
    "requeue", "release_delayed", "due_unrouted", "is_stranded", "restage", "repair", "sweep", "purge",
);

const OPERATING: &[&str] = sql_files!("sql": "outstanding", "revive", "discard", "resend", "sample_pages");
