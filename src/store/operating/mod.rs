//! The statements behind what an operator can see and do.
//!
//! None reads more than a bounded part of a table, apart from a look-up by aggregate, which stays in an index.

mod changes;
mod checks;
mod filter;
mod scan;

use std::sync::Arc;

pub(crate) use changes::{Change, Target};
pub(crate) use checks::EventKind;
pub use filter::{EventStatus, Filter};
use jiff::Timestamp;
pub use scan::Cursor;
pub(crate) use scan::Scan;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::{Store, text};
use crate::Result;

/// Plans must be good whether a table is empty, huge or never analysed, so all but index scans are switched off.
const SETTINGS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC';";
const SUMMARY: &str = include_str!("sql/summary.sql");

/// An operator's way into one outbox. Clones take turns, so together they use one connection at a time and leave a
/// relay in the same process the other two.
#[derive(Clone)]
pub(crate) struct Operations {
    pub store: Store,
    turn: Arc<Mutex<()>>,
}

impl Operations {
    pub fn new(store: Store) -> Self {
        Self { store, turn: Arc::default() }
    }

    /// The time by the database's clock.
    pub async fn now(&self) -> Result<Timestamp> {
        self.read("SELECT to_json(now())").await
    }

    /// Counts are exact up to `exact`, and there is one more group of failures than `groups` if there are more.
    pub async fn status<T: DeserializeOwned>(&self, exact: u64, groups: usize) -> Result<T> {
        let (exact, groups) = (exact.to_string(), groups.to_string());
        self.read(&self.sql(include_str!("sql/status.sql"), &[("exact", &exact), ("groups", &groups)])).await
    }

    /// The latest `uses` of an ID.
    pub async fn show<T: DeserializeOwned>(&self, id: Uuid, with_content: bool, exact: u64, uses: usize) -> Result<T> {
        let values: [(&str, &str); _] = [
            ("summary", SUMMARY),
            ("id", &format!("'{id}'")),
            ("content", &with_content.to_string()),
            ("exact", &exact.to_string()),
            ("uses", &uses.to_string()),
        ];
        self.read(&self.sql(include_str!("sql/show.sql"), &values)).await
    }

    /// A walk that gives a summary of each event that `filter` matches.
    pub fn summaries<'a>(&'a self, filter: &'a Filter) -> Scan<'a> {
        let summary = |table: &str| {
            // `OFFSET 0` keeps the planner on the primary key.
            let rows = format!("(SELECT * FROM outbox.{table} WHERE id = found.id OFFSET 0)");
            self.sql(&format!("SELECT {SUMMARY} FROM {rows} e WHERE e.seq = found.seq"), &[])
        };
        Scan { undelivered_item: summary("events_pending"), ..Scan::new(self, filter, &summary("events_history")) }
    }

    /// The names of the destinations that relays have had, unless `name` is among them or an event is parked for it.
    pub async fn other_destinations(&self, name: &str) -> Result<Option<Vec<String>>> {
        let sql = "SELECT to_json(names) FROM coalesce((SELECT destinations FROM outbox.settings), '{}') names
                   WHERE $name <> ALL (names) AND NOT EXISTS (
                       SELECT FROM outbox.holds WHERE next_try_at < 'infinity' AND destination = $name)";
        self.read(&self.sql(sql, &[("name", &text(Some(name)))])).await
    }

    /// Runs a query. With sorting off, an `ORDER BY` picks the index.
    async fn read<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        self.call(&format!("SET LOCAL enable_sort = off; {sql}")).await
    }

    async fn call<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        let _turn = self.turn.lock().await;
        self.store.database.json(&format!("{} {SETTINGS} {sql}", self.store.requirement())).await
    }

    fn sql(&self, template: &str, values: &[(&str, &str)]) -> String {
        self.store.schema.render(template, values)
    }
}
