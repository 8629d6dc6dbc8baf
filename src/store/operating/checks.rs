//! What `doctor` asks about the outbox's tables.

use std::collections::HashMap;

use serde::Deserialize;

use super::Operations;
use crate::{
    Result,
    finding::{Finding, Severity},
};

/// Each table's primary key. A test checks this list and the next against a new schema.
const PRIMARY_KEYS: &[(&str, &str)] = &[
    ("events_pending", "id"),
    ("events_history", "id, seq"),
    ("deliveries", "line, destination, seq, event_id"),
    ("holds", "line, destination"),
    ("relays", "id"),
    ("lanes", "lane"),
    ("settings", "only_row"),
    ("turns", "aggregate_key"),
    ("actions", "id"),
    ("adoptions", "name"),
    ("adoption_queue", "name, place"),
    ("adoption_failures", "name, place"),
];

const INDEXES: &[(&str, &str)] = &[
    ("events_ready", "events_pending (seq, aggregate_key) WHERE stage = 'ready'"),
    ("events_aside", "events_pending (status, seq, aggregate_key) WHERE stage <> 'ready' OR status <> 'PENDING'"),
    (
        "events_due",
        "events_pending (stage, coalesce(reroute_at, deliver_at), seq) WHERE stage IN ('delayed', 'unrouted')",
    ),
    ("events_finished", "events_history ((coalesce(processed_at, created_at)), seq, aggregate_key)"),
    ("events_discarded", "events_history ((coalesce(processed_at, created_at)), seq) WHERE status = 'DISCARDED'"),
    ("deliveries_by_event", "deliveries (event_id)"),
    ("deliveries_acked", "deliveries (line) WHERE acked_at IS NOT NULL"),
    ("holds_due", "holds (destination, topic, next_try_at, line) WHERE next_try_at < 'infinity'"),
    ("adoption_queue_ids", "adoption_queue USING hash (((event).id))"),
    ("holds_dead", "holds (line) WHERE next_try_at = 'infinity'"),
];

const UNIQUE_COLUMNS: &[(&str, &str)] = &[("adoptions", "source")];

/// All that routing reads of an event.
#[derive(Clone, Deserialize)]
pub(crate) struct EventKind {
    pub event_type: String,
    pub aggregate_type: String,
    pub schema_version: i32,
    /// Whether such an event is undelivered.
    pub waits: bool,
}

#[derive(Deserialize)]
struct Blocker {
    pid: Option<u32>,
    role: Option<String>,
    application: Option<String>,
    prepared: Option<String>,
    events: u64,
    example: String,
}

impl Operations {
    /// Changes to the schema that would break a promise.
    pub async fn check_integrity(&self) -> Result<Vec<Finding>> {
        let sql = self.sql(include_str!("sql/integrity.sql"), &[("schema", &self.store.schema.to_string())]);
        let faults: Vec<(String, String)> = self.store.database.json(&sql).await?;
        Ok(faults.into_iter().map(|(problem, fix)| Severity::Error.finding(problem, fix)).collect())
    }

    pub async fn check_indexes(&self) -> Result<Vec<Finding>> {
        let schema = &self.store.schema;
        let sql = "SELECT coalesce(json_object_agg(relname, indisvalid), '{}') FROM pg_index
                   JOIN pg_class c ON c.oid = indexrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = '$schema'";
        let validity: HashMap<String, bool> =
            self.store.database.json(&self.sql(sql, &[("schema", &schema.to_string())])).await?;

        let keys = PRIMARY_KEYS.iter().map(|(table, key)| {
            (format!("{table}_pkey"), format!("ALTER TABLE outbox.{table} ADD PRIMARY KEY ({key});"))
        });
        let unique = UNIQUE_COLUMNS.iter().map(|(table, column)| {
            (format!("{table}_{column}_key"), format!("ALTER TABLE outbox.{table} ADD UNIQUE ({column});"))
        });
        let others = INDEXES
            .iter()
            .map(|(name, on)| ((*name).to_owned(), format!("CREATE INDEX CONCURRENTLY {name} ON outbox.{on};")));
        let fault = |(name, creation): (String, String)| {
            let (state, fix) = match validity.get(&name) {
                Some(true) => return None,
                Some(false) => ("invalid", format!(r#"REINDEX INDEX CONCURRENTLY "{schema}".{name};"#)),
                None => ("missing", schema.qualify(&creation)),
            };
            Some(Severity::Error.finding(format!("the index `{name}` is {state}"), fix))
        };
        Ok(keys.chain(unique).chain(others).filter_map(fault).collect())
    }

    /// The transactions that keep sent events from being marked.
    pub async fn check_row_locks(&self) -> Result<Vec<Finding>> {
        let blockers: Vec<Blocker> = self.call(&self.sql(include_str!("sql/blockers.sql"), &[])).await?;
        let describe = |Blocker { pid, role, application, prepared, events, example }| {
            let (role, application) = (role.unwrap_or_default(), application.unwrap_or_default());
            let (who, fix) = match pid {
                Some(pid) => (
                    format!("the transaction of process {pid} (role {role}, application \"{application}\")"),
                    format!("have its owner end it, or roll it back with: SELECT pg_terminate_backend({pid});"),
                ),
                None => (
                    format!("the prepared transaction `{}`", prepared.unwrap_or_default()),
                    "have its coordinator finish it".to_owned(),
                ),
            };
            let problem = format!(
                "{who} has locked the rows of sent events ({events}, such as {example}), so their aggregates wait"
            );
            Severity::Error.finding(problem, fix)
        };
        Ok(blockers.into_iter().map(describe).collect())
    }

    /// Why events that a destination was offered have lately been let go. Under `allow_unroutable` a returned message
    /// leaves no trace but its DISCARDED row, whose reason starts with the destination's name.
    pub async fn reasons_for_letting_go(&self) -> Result<Vec<String>> {
        let sql = "SELECT to_json(ARRAY(
            SELECT DISTINCT last_error FROM (
                SELECT last_error FROM outbox.events_history WHERE status = 'DISCARDED'
                ORDER BY coalesce(processed_at, created_at) DESC LIMIT 10000
            ) latest
            WHERE split_part(last_error, ': ', 1) IN (SELECT unnest(destinations) FROM outbox.settings) LIMIT 10))";
        self.read(&self.sql(sql, &[])).await
    }

    /// Up to `limit` kinds of event that are waiting or have lately finished.
    pub async fn recent_kinds(&self, limit: usize) -> Result<Vec<EventKind>> {
        self.read(&self.sql(include_str!("sql/kinds.sql"), &[("limit", &limit.to_string())])).await
    }
}
