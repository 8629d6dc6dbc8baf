//! Recording what became of events.

use std::fmt::{self, Write};

use serde::Serialize;
use smallvec::SmallVec;
use uuid::Uuid;

use super::{Place, Store, joined, multirange};
use crate::{
    Result,
    db::{json_literal, literal},
};

/// About how long an event's place and ID are as text.
const TEXT_PER_EVENT: usize = 48;

/// Events that a relay is done with, all in the same way.
#[derive(Debug)]
pub(crate) struct Mark {
    /// Whether they come from the slow path, where other destinations may still lack them.
    pub parked: bool,
    /// The positions of the destinations that acknowledged them. With none, they are DISCARDED.
    pub acked: SmallVec<[usize; 2]>,
    /// Why a destination, or all, did not take them.
    pub reason: Option<crate::Error>,
    /// Their places, sequence numbers and IDs.
    pub events: Vec<(Place, i64, Uuid)>,
}

/// What became of one event at one destination. `outbox.outcome` explains the fields.
#[derive(Debug, Serialize)]
pub(crate) struct Outcome<'a> {
    pub id: Uuid,
    pub seq: i64,
    pub line: i64,
    pub destination: &'a str,
    pub kind: Kind,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub opens: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// As the relay read it, before this outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u128>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Acked,
    Dropped,
    Void,
    Rejected,
    Waiting,
}

/// Statements that are safe to run again when it is not known whether they committed.
pub(crate) struct Settlement(String);

impl Store {
    /// Prepares the recording of marks and outcomes. Unless `keep`, finished events are deleted.
    pub(crate) fn settlement(
        &self,
        relay: Uuid,
        (marks, names): (&mut [Mark], &[String]),
        outcomes: &[Outcome<'_>],
        keep: bool,
    ) -> Settlement {
        let schema = &self.schema;
        let mut sql = String::new();
        // The slow path first, so that the lock on deliveries is taken before any lock on a row.
        marks.sort_by_key(|mark| !mark.parked);
        if !outcomes.is_empty() {
            let report = json_literal(&outcomes);
            sql += &format!(r#"SELECT "{schema}".settle('{relay}', {report}, {keep});"#);
        }
        for Mark { parked, acked, reason, events } in marks {
            events.sort_unstable_by_key(|&(_, seq, _)| seq);
            let seqs = multirange(events.iter().map(|&(_, seq, _)| seq));
            events.sort_unstable_by_key(|&(place, ..)| place);
            let places = joined(events.iter().map(|(place, ..)| place));
            let ids = fmt::from_fn(|f| events.iter().try_for_each(|(.., id)| write!(f, "{}", id.simple())));
            let acked = match acked.as_slice() {
                [] => "NULL".to_owned(),
                takers => format!("ARRAY[{}]", joined(takers.iter().map(|&taker| literal(&names[taker])))),
            };
            let reason = reason.as_ref().map_or("NULL".to_owned(), |reason| literal(&reason.to_string()));
            // Written in place: with thousands of events, each copy would show in the relay's peak memory.
            sql.reserve(seqs.len() + events.len() * TEXT_PER_EVENT);
            let _ = write!(
                sql,
                r#"SELECT "{schema}".mark('{{{places}}}', decode('{ids}', 'hex'), {seqs}, {parked}, {acked}, {reason}, {keep});"#
            );
        }
        Settlement(sql)
    }

    pub(crate) async fn record(&self, settlement: &Settlement) -> Result<()> {
        if !settlement.0.is_empty() {
            self.database.call(&settlement.0).await?;
        }
        Ok(())
    }
}
