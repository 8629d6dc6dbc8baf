//! What `migrate --inbox` installs.

use crate::db::{
    Schema,
    migrate::{Definition, Migrations, sql_files},
};

static INBOX: Definition = Definition {
    name: "inbox",
    main_table: "claims",
    // The number that is missing made only a function.
    migrations: &[
        (1, include_str!("../../migrations/inbox/0001_claims.sql")),
        (2, include_str!("../../migrations/inbox/0002_failures.sql")),
        (3, include_str!("../../migrations/inbox/0003_effects.sql")),
        (5, include_str!("../../migrations/inbox/0005_retentions_and_attempts.sql")),
    ],
    functions: &[sql_files!("sql":
        "digest", "normalize_id", "event_key", "unscoped", "check_consumer", "lock_key", "lock", "claim", "claim_batch",
        "release_next", "receive", "receive_batch", "fail", "due", "retry", "discard", "begin_attempt", "end_attempt",
        "effect_key", "begin_effect", "finish_effect", "resolve_effect", "keep_claims", "purge",
    )],
    first_release: ("check_consumer(text)", 4),
    afterwards: |_| String::new(),
};

#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command installs an inbox"))]
pub(crate) fn migrations() -> Migrations {
    Migrations::new(&Schema::inbox(), &INBOX)
}
