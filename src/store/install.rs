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
        (10, include_str!("../../migrations/0010_adoption_health.sql")),
        (11, include_str!("../../migrations/0011_turns.sql")),
    ],
    functions: &[WRITING, RELAYING, OPERATING, super::adoption::FUNCTIONS],
    first_release: ("leave(uuid)", 8),
    afterwards: |_| String::new(),
};

const WRITING: &[&str] =
    sql_files!("sql": "new_id", "aggregate_key", "examine_event", "prepare_event", "take_turn", "enqueue");

const RELAYING: &[&str] = sql_files!("sql":
    "lane_of", "lanes_of", "heartbeat", "leave", "lock_deliveries", "update_holds", "finish", "conclude", "settle",
    "repair", "job", "read_ready", "close_last_deliveries", "mark", "horizon", "due_topics", "read_parked",
    "first_ready", "release_delayed", "sweep", "purge",
);

const OPERATING: &[&str] = sql_files!("sql": "revive", "discard", "resend", "sample_pages");
