//! Reading events, from the fast path and from the slow one.

use std::collections::HashMap;

use serde::Deserialize;

use super::{Lanes, Row, Store, joined, lanes::key_bounds, multirange};
use crate::{Result, db::literal};

/// How many rows are fetched at a time. The server holds them all before it sends any.
pub(crate) const FETCH: usize = 250;

/// How much one read may bring. It stops at the row that reaches either bound.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Budget {
    pub rows: usize,
    pub bytes: usize,
}

impl Budget {
    pub fn add(&mut self, size: usize) {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + size);
    }

    pub fn remove(&mut self, size: usize) {
        (self.rows, self.bytes) = (self.rows - 1, self.bytes - size);
    }

    pub fn less(self, other: Self) -> Self {
        Self { rows: self.rows.saturating_sub(other.rows), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    /// Whether `rows` used it up, so that there may be more.
    pub fn is_spent_by(self, rows: &[Row]) -> bool {
        rows.len() >= self.rows || rows.iter().map(|row| row.size).sum::<usize>() >= self.bytes
    }
}

/// How far the sequence has got, and who may still commit a number below that.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Horizon {
    pub last_seq: i64,
    /// Changes whenever the sequence may have gone back.
    pub epoch: String,
    /// The transactions that are writing events, each with its transaction ID once it has one.
    pub writers: HashMap<String, Option<u64>>,
}

impl Store {
    pub(crate) async fn horizon(&self) -> Result<Horizon> {
        self.database.json(&format!(r#"SELECT "{}".horizon()"#, self.schema)).await
    }

    /// Which of these transactions have ended.
    pub(crate) async fn ended(&self, transactions: &[u64]) -> Result<Vec<u64>> {
        let sql = format!(
            "SELECT coalesce(json_agg(x::text::bigint), '[]') FROM unnest('{{{}}}'::xid8[]) x \
             WHERE pg_visible_in_snapshot(x, pg_current_snapshot())",
            joined(transactions)
        );
        self.database.json(&sql).await
    }

    /// The fast path's events after `after`, in order, less the rising sequence numbers in `skip`.
    pub(crate) async fn read_ready(&self, lanes: &Lanes, after: i64, skip: &[i64], budget: Budget) -> Result<Vec<Row>> {
        let (schema, keys, skip) = (&self.schema, key_bounds(lanes), multirange(skip.iter().copied()));
        let Budget { rows, bytes } = budget;
        let opener = format!(r#""{schema}".read_ready({keys}, '{after}', {skip}, {rows}, '{bytes}')"#);
        self.database.fetch(&fetch_all(&opener, rows), Row::decode_ready).await
    }

    /// The sequence number of the fast path's oldest event, or the highest there can be.
    pub(crate) async fn first_ready(&self, lanes: &Lanes) -> Result<i64> {
        self.database.json(&format!(r#"SELECT "{}".first_ready({}, 0)"#, self.schema, key_bounds(lanes))).await
    }

    /// The destinations and topics that have a parked event due.
    pub(crate) async fn due_topics(&self, lanes: &Lanes) -> Result<Vec<(String, String)>> {
        self.database.json(&format!(r#"SELECT "{}".due_topics({})"#, self.schema, key_bounds(lanes))).await
    }

    /// Parked events that are due at `destination`, in order, less the lines in `skip`. No event of the fast path
    /// is at or below `floor`.
    pub(crate) async fn read_parked(
        &self,
        lanes: &Lanes,
        floor: i64,
        (destination, topic): (&str, &str),
        skip: &[i64],
        Budget { rows, bytes }: Budget,
    ) -> Result<Vec<Row>> {
        let (schema, keys, skip) = (&self.schema, key_bounds(lanes), joined(skip));
        let (destination, topic) = (literal(destination), literal(topic));
        let arguments = format!("{keys}, {floor}, {destination}, {topic}, '{{{skip}}}', {rows}, {bytes}");
        self.database
            .fetch(&fetch_all(&format!(r#""{schema}".read_parked({arguments})"#), rows), Row::decode_parked)
            .await
    }
}

/// Statements for all the rows, of which there are at `most` so many, of the cursor that the call `opener` opens.
fn fetch_all(opener: &str, most: usize) -> String {
    let fetches = format!("FETCH {FETCH} FROM jobs;").repeat(most.saturating_sub(1) / FETCH);
    format!("SET LOCAL bytea_output = hex; SELECT {opener}; {fetches} FETCH ALL FROM jobs")
}
