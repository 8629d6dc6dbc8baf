//! Reading events: the ready ones in sequence order, and the parked ones by topic.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::Deserialize;

use super::{Lanes, Row, Store, array, bigint, lanes::key_bounds, multirange, row::malformed, text, text_array};
use crate::{Result, db};

/// How many rows are fetched at a time. The server holds them all before it sends any.
pub(crate) const FETCH: usize = 250;
/// How many rows one search for an overlooked event examines.
const SEARCHED_ROWS: usize = 20_000;

/// A number of events and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

    /// Whether it has come up to `limit` in rows or in bytes.
    pub fn reaches(self, limit: Self) -> bool {
        self.rows >= limit.rows || self.bytes >= limit.bytes
    }
}

/// How far the sequence has got, and who may still commit a number below that.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Horizon {
    pub last_seq: i64,
    /// Changes whenever the sequence may have gone back.
    pub epoch: String,
    /// The transactions that have drawn numbers, each with its transaction ID once it has one.
    pub writers: BTreeMap<String, Option<u64>>,
    /// Whether the sequence was behind the rows. It has been put right, which may have renumbered some.
    pub is_behind: bool,
}

/// A read of ready events. `read_ready.sql` explains the fields.
#[derive(Clone, Debug)]
pub(crate) struct ReadyQuery {
    pub lanes: Lanes,
    pub after: i64,
    /// Transaction IDs, each with where the read starts if it has ended.
    pub passed_writers: Vec<(u64, i64)>,
    pub destinations: Vec<String>,
    /// Rising sequence numbers.
    pub skip: Vec<i64>,
    pub drawn: i64,
    pub span: Option<i64>,
    /// The read stops at the row that reaches either bound.
    pub budget: Budget,
}

#[derive(Default, Deserialize)]
pub(crate) struct ReadyRows {
    #[serde(skip)]
    pub rows: Vec<Row>,
    /// Those of the passed writers whose events the read has seen.
    pub ended: Option<Vec<u64>>,
    /// The read saw every committed event up to this number. `None` when it came to the end.
    pub through: Option<i64>,
    /// If so, nothing else here counts.
    #[serde(default)]
    pub is_sequence_set_back: bool,
}

/// A search for a ready event that a cursor has left behind.
#[derive(Clone, Debug)]
pub(crate) struct OverlookedQuery {
    pub lanes: Lanes,
    pub after: i64,
    pub until: i64,
    pub destinations: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Overlooked {
    pub found: Option<i64>,
    /// Where the next search goes on. `None` at the end.
    pub next: Option<i64>,
}

/// A topic for which events are parked.
#[derive(Debug, Deserialize)]
pub(crate) struct ParkedTopic {
    pub destination: String,
    pub topic: Arc<str>,
    pub is_due: bool,
}

/// A read of the parked events that are due at one destination and topic.
#[derive(Clone, Debug)]
pub(crate) struct ParkedQuery {
    pub lanes: Lanes,
    pub destination: String,
    pub topic: Arc<str>,
    /// The lines that the relay has in memory.
    pub skip: Vec<i64>,
    pub budget: Budget,
}

impl Store {
    /// Also puts right a sequence that is behind the rows, or fails, so that nothing is read in the wrong order.
    pub(crate) async fn horizon(&self) -> Result<Horizon> {
        let horizon: Horizon = self.ask(format_args!("horizon()")).await?;
        if horizon.is_behind {
            let patient = Self { database: self.database.with_deadline(Duration::from_mins(1)), ..self.clone() };
            let renumbered: u64 = patient
                .ask(format_args!("advance_sequence()"))
                .await
                .map_err(|error| error.about("the outbox's sequence is behind its rows, and cannot be advanced"))?;
            tracing::warn!(renumbered, "the outbox's sequence was behind its rows, and has been advanced");
        }
        Ok(horizon)
    }

    pub(crate) async fn read_ready(&self, query: &ReadyQuery) -> Result<ReadyRows> {
        let ReadyQuery { lanes, after, passed_writers, destinations, skip, drawn, span, budget } = query;
        let opener = self.invocation(format_args!(
            "read_ready({}, {}, {}, {}, {}, {}, {}, {}, {}, {}::bigint)",
            key_bounds(lanes),
            bigint(Some(*after)),
            array(passed_writers.iter().map(|(writer, _)| writer), "xid8"),
            array(passed_writers.iter().map(|(_, floor)| floor), "bigint"),
            text_array(destinations),
            multirange(skip.iter().copied()),
            bigint(Some(*drawn)),
            bigint(*span),
            budget.rows,
            budget.bytes,
        ));
        // The function's own result comes before the cursor's rows.
        let extent = std::sync::OnceLock::new();
        let decode = |row: db::Row| match extent.get() {
            None => Ok(extent.set(row.text(0)?.unwrap_or_default().to_owned()).ok().and(None)),
            Some(_) => Row::decode_ready(&row).map(Some),
        };
        let rows = self.database.fetch(&fetch_all(&opener, budget.rows), decode).await?;
        let extent: ReadyRows = serde_json::from_str(extent.get().map_or("", |json| json)).map_err(|_| malformed())?;
        Ok(ReadyRows { rows: rows.into_iter().flatten().collect(), ..extent })
    }

    pub(crate) async fn find_overlooked(&self, query: &OverlookedQuery) -> Result<Overlooked> {
        let (keys, after, until) = (key_bounds(&query.lanes), bigint(Some(query.after)), bigint(Some(query.until)));
        let destinations = text_array(&query.destinations);
        let found =
            self.ask(format_args!("find_overlooked({keys}, {after}, {until}, {destinations}, {SEARCHED_ROWS})"));
        found.await
    }

    pub(crate) async fn parked_topics(&self, lanes: &Lanes) -> Result<Vec<ParkedTopic>> {
        let topics = self.ask(format_args!("parked_topics({})", key_bounds(lanes)));
        topics.await
    }

    pub(crate) async fn read_parked(&self, query: &ParkedQuery) -> Result<Vec<Row>> {
        let ParkedQuery { lanes, destination, topic, skip, budget } = query;
        let opener = self.invocation(format_args!(
            "read_parked({}, {}, {}, {}, {}, {}::bigint)",
            key_bounds(lanes),
            text(Some(destination)),
            text(Some(topic)),
            array(skip, "bigint"),
            budget.rows,
            budget.bytes,
        ));
        self.database.fetch(&fetch_all(&opener, budget.rows), |row| Row::decode_parked(&row)).await
    }
}

/// Statements for all the rows, of which there are at `most` so many, of the cursor that `opener` opens.
fn fetch_all(opener: &str, most: usize) -> String {
    let fetches = format!("FETCH {FETCH} FROM events;").repeat(most.saturating_sub(1) / FETCH);
    format!("SET LOCAL bytea_output = hex; SET LOCAL DateStyle = ISO; {opener} {fetches} FETCH ALL FROM events")
}
