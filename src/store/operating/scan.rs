//! Walking through the events that a filter matches: the undelivered ones, then the history, each newest first.
//!
//! Going backwards is what makes a walk end under live writes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{EventStatus, Filter, Operations, filter::FINISHED_AT};
use crate::{Error, Result, db::literal, store::array};

/// How many rows one statement examines.
const WINDOW: usize = 50_000;

/// Where a walk goes on. Its text form is for passing back, not for reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cursor {
    seq: i64,
    /// `None` among the undelivered events.
    finished_at: Option<String>,
}

/// A walk in progress.
pub(crate) struct Scan<'a> {
    pub(super) operations: &'a Operations,
    pub(super) filter: &'a Filter,
    /// A further condition on undelivered events.
    pub(super) undelivered_if: String,
    /// SQL that gives the JSON for an undelivered row named `found`, or NULL to pass it over.
    pub(super) undelivered_item: String,
    /// The same for a finished row. With `None`, the history is left out.
    pub(super) finished_item: Option<String>,
    /// `None` at the end.
    pub next: Option<Cursor>,
}

impl Cursor {
    const START: Self = Self { seq: i64::MAX, finished_at: None };

    pub(super) fn history() -> Self {
        Self { seq: i64::MAX, finished_at: Some("infinity".to_owned()) }
    }
}

impl<'a> Scan<'a> {
    /// A walk from the start that gives `item` for every match.
    pub(super) fn new(operations: &'a Operations, filter: &'a Filter, item: &str) -> Self {
        let only_history = filter.status.is_some_and(EventStatus::is_finished);
        let any_status = filter.status.is_none() && !filter.leaves_out_history();
        Self {
            operations,
            filter,
            undelivered_if: "true".to_owned(),
            undelivered_item: item.to_owned(),
            finished_item: (only_history || any_status).then(|| item.to_owned()),
            next: Some(if only_history { Cursor::history() } else { Cursor::START }),
        }
    }

    /// Up to `limit` further items, from one statement. It may find none and still not be at the end.
    pub async fn step<T: DeserializeOwned>(&mut self, limit: usize) -> Result<Vec<T>> {
        let Some(cursor) = self.next.take() else { return Ok(Vec::new()) };
        let (rows, item) = match (&cursor.finished_at, &self.finished_item) {
            (None, _) => (self.undelivered(cursor.seq), &self.undelivered_item),
            (Some(time), Some(item)) => (self.finished(time, cursor.seq), item),
            (Some(_), None) => return Ok(Vec::new()),
        };
        let sql = self.operations.sql(
            include_str!("sql/scan.sql"),
            &[("rows", &rows), ("item", item), ("window", &WINDOW.to_string()), ("limit", &limit.to_string())],
        );
        let found: Vec<(Option<String>, i64, bool, Option<T>)> = self.operations.read(&sql).await?;
        self.next = match found.last() {
            Some((finished_at, seq, ends_window, _)) if *ends_window || found.len() == limit => {
                Some(Cursor { seq: *seq, finished_at: finished_at.clone() })
            }
            _ => (cursor.finished_at.is_none() && self.finished_item.is_some()).then(Cursor::history),
        };
        Ok(found.into_iter().filter_map(|(.., item)| item).collect())
    }

    /// The undelivered rows before `seq`. Three index ranges hold them, and merge in one snapshot.
    fn undelivered(&self, seq: i64) -> String {
        const READY: &str = "e.stage = 'ready' AND e.status = 'PENDING'";
        const ASIDE: &str = "(e.stage <> 'ready' OR e.status <> 'PENDING') AND e.status = 'PENDING'";
        const DEAD: &str = "(e.stage <> 'ready' OR e.status <> 'PENDING') AND e.status = 'DEAD'";
        let (filter, schema) = (self.filter, self.operations.store.schema());
        let ranges = match filter.event_status() {
            Some(EventStatus::Dead) => vec![DEAD],
            Some(_) => vec![ASIDE, READY],
            None => vec![DEAD, ASIDE, READY],
        };
        let (table, key) = (self.table("events_pending"), filter.aggregate_key(schema));
        let matches = format!("{} AND {}", filter.on_undelivered(schema), self.undelivered_if);
        let select = |range: &&str| {
            format!(
                "(SELECT e.id, e.seq, e.size, e.status, NULL::timestamptz AS finished_at, {matches} AS matches
                  FROM {table} e WHERE {range} AND {key} AND e.seq < {seq} ORDER BY e.seq DESC LIMIT {WINDOW})"
            )
        };
        format!(
            "SELECT * FROM ({}) e ORDER BY seq DESC",
            ranges.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ")
        )
    }

    /// The rows of the history before `time` and `seq`.
    fn finished(&self, time: &str, seq: i64) -> String {
        let (filter, table) = (self.filter, self.table("events_history"));
        let status = if filter.status == Some(EventStatus::Discarded) { "e.status = 'DISCARDED'" } else { "true" };
        let (key, matches) = (filter.aggregate_key(self.operations.store.schema()), filter.on_finished());
        // One upper bound, the cursor's once there is one: given two, the index may start from the wrong one.
        let range = if seq == i64::MAX {
            filter.time_range(FINISHED_AT)
        } else {
            let since = Filter { since: filter.since, ..Filter::default() }.time_range(FINISHED_AT);
            format!("{since} AND ({FINISHED_AT}, e.seq) < ({}::timestamptz, {seq})", literal(time))
        };
        format!(
            "SELECT e.id, e.seq, e.created_at, e.status, {FINISHED_AT} AS finished_at, {matches} AS matches
             FROM {table} e WHERE {status} AND {key} AND {range} ORDER BY {FINISHED_AT} DESC, e.seq DESC"
        )
    }

    /// A partition, or its rows with the filter's IDs. `OFFSET 0` keeps the planner on the primary key.
    fn table(&self, name: &str) -> String {
        let table = format!(r#""{}".{name}"#, self.operations.store.schema());
        match &self.filter.ids {
            None => table,
            Some(ids) => format!("(SELECT * FROM {table} WHERE id = ANY ({}) OFFSET 0)", array(ids, "uuid")),
        }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.seq, hex::encode(self.finished_at.as_deref().unwrap_or_default()))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (seq, time) = text.split_once('.')?;
            let time = String::from_utf8(hex::decode(time).ok()?).ok()?;
            Some(Self { seq: seq.parse().ok()?, finished_at: (!time.is_empty()).then_some(time) })
        };
        parse().ok_or_else(|| Error::config("the cursor is not valid: pass back the one that a listing gave"))
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
