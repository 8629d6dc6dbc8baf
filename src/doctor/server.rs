//! The PostgreSQL server: its settings, and what holds its vacuum back.

use std::time::Duration;

use serde::Deserialize;

use super::{Finding, Severity};
use crate::{Result, store::Store};

/// Where a snapshot's age in time is hidden, it counts as old after this many transactions.
const OLD_IN_TRANSACTIONS: u32 = 1_000_000;

pub(super) async fn settings(store: &Store) -> Result<Vec<Finding>> {
    let turn_on = |name| format!("set `{name} = on`, and reload PostgreSQL");
    let rules = [
        (
            "current_setting('server_version_num')::integer < 140000",
            Severity::Error.finding("PostgreSQL is older than 14", "upgrade it"),
        ),
        (
            "current_setting('transaction_read_only')::boolean",
            Severity::Error.finding("the database is read-only", "point the database URL at the primary"),
        ),
        (
            "current_setting('fsync') = 'off'",
            Severity::Warning.finding("fsync is off, so a power cut can lose committed events", turn_on("fsync")),
        ),
        (
            "current_setting('synchronous_commit') = 'off'",
            Severity::Warning.finding(
                "synchronous_commit is off, so a crash can undo a transaction whose event is already published",
                "set `synchronous_commit = on`, at least for the roles that write events",
            ),
        ),
        (
            "current_setting('autovacuum') = 'off'",
            Severity::Warning.finding("autovacuum is off, so the outbox only grows", turn_on("autovacuum")),
        ),
    ];
    let conditions: Vec<_> = rules.iter().map(|(condition, _)| *condition).collect();
    let met: Vec<bool> = store.database().json(&format!("SELECT to_json(ARRAY[{}])", conditions.join(", "))).await?;
    Ok(rules.into_iter().zip(met).filter_map(|((_, finding), met)| met.then_some(finding)).collect())
}

pub(super) async fn transactions(store: &Store, long: Duration) -> Result<Vec<Finding>> {
    #[derive(Deserialize)]
    struct Holder {
        what: String,
        seconds: Option<u64>,
        transactions: i64,
        fix: String,
    }
    #[derive(Deserialize)]
    struct Answer {
        holders: Vec<Holder>,
        hidden: u64,
    }
    let (seconds, transactions) = (long.as_secs_f64().to_string(), OLD_IN_TRANSACTIONS.to_string());
    let sql =
        store.schema().render(include_str!("transactions.sql"), &[("seconds", &seconds), ("xids", &transactions)]);
    let Answer { holders, hidden } = store.database().json(&sql).await?;

    let describe = |Holder { what, seconds, transactions, fix }| {
        let time = seconds.map(|seconds| format!("{} and ", humantime::format_duration(Duration::from_secs(seconds))));
        let age = format!("{}{transactions} transactions", time.unwrap_or_default());
        Severity::Warning.finding(format!("{what} has held vacuum back for {age}, so the outbox bloats"), fix)
    };
    let unseen = (hidden > 0).then(|| {
        let problem = format!("this role cannot see when other roles' transactions began ({hidden} are open)");
        Severity::Unchecked.finding(problem, "grant it pg_read_all_stats, which also shows their queries")
    });
    Ok(holders.into_iter().map(describe).chain(unseen).collect())
}
