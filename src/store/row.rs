//! An event as a read brings it.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{Error, ErrorKind, Event, Result, db};

/// The header that marks an event as sent again by an operator.
const RESENT: &str = "resent";

/// An event with what the relay needs to know about it.
#[derive(Default)]
pub(crate) struct Row {
    pub event: Arc<Event>,
    pub ctid: Ctid,
    pub id: Uuid,
    pub seq: i64,
    pub aggregate_key: i64,
    pub size: usize,
    /// How often its content has been edited.
    pub edits: i32,
    pub deliver_at: Option<Timestamp>,
    /// Why it cannot be sent anywhere. Such a row may lack parts of its event.
    pub defect: Option<Error>,
    pub only_to: Option<String>,
    /// Names of destinations, separated by commas, as in `held_at`.
    pub not_to: String,
    /// The destinations that have yet to come to it, each with the topic that it had then. `None` until a relay has
    /// recorded anything, and so the routes decide.
    pub waiting_for: Option<Vec<(String, Option<String>)>>,
    pub is_parked_elsewhere: bool,
    /// Where it, or an earlier event of its aggregate, is parked.
    pub held_at: String,
    /// The delivery that it was read for, if that is parked.
    pub parked: Option<ParkedDelivery>,
}

/// Where in its table a row was when it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ctid {
    page: u32,
    item: u16,
}

#[derive(Clone)]
pub(crate) struct ParkedDelivery {
    pub line: i64,
    pub attempts: u32,
    pub topic: String,
    /// Set when the destination has acknowledged it, and only its mark is missing: how often it had been edited then.
    pub acked_edits: Option<i32>,
}

impl Row {
    /// Whether it is meant for `destination`, should its route lead there.
    pub fn is_for(&self, destination: &str) -> bool {
        self.only_to.as_ref().is_none_or(|only| only == destination) && !lists(&self.not_to, destination)
    }

    pub fn is_held_at(&self, destination: &str) -> bool {
        lists(&self.held_at, destination)
    }

    pub(super) fn decode_ready(row: &db::Row) -> Result<Self> {
        let mut columns = Columns { row, next: 0 };
        let event = Self::decode(&mut columns)?;
        Ok(Self { is_parked_elsewhere: columns.text()? == "t", held_at: columns.text()?.into(), ..event })
    }

    pub(super) fn decode_parked(row: &db::Row) -> Result<Self> {
        let mut columns = Columns { row, next: 0 };
        let event = Self::decode(&mut columns)?;
        let parked = ParkedDelivery {
            line: columns.value()?,
            attempts: columns.value::<i32>()?.max(0).unsigned_abs(),
            topic: columns.text()?.into(),
            acked_edits: columns.optional_value()?,
        };
        Ok(Self { parked: Some(parked), ..event })
    }

    /// Takes the `ctid`, and then the columns of `loaded.sql`.
    fn decode(columns: &mut Columns<'_>) -> Result<Self> {
        let (ctid, seq, id) = (columns.value()?, columns.value()?, columns.text()?);
        let (aggregate_key, size) = (columns.value()?, columns.value::<i32>()?);
        let (event_type, aggregate_type, aggregate_id) = (columns.text()?, columns.text()?, columns.text()?);
        let (schema_version, content_type) = (columns.value()?, columns.optional()?);
        // Infinity, years BC and years after 9999 do not parse, and RFC 3339 could not write them.
        let created_at = columns.text()?.parse().ok();
        let deliver_at = columns.optional()?.and_then(|time| time.parse().ok());
        let headers = columns.optional()?.map_or(Some(Vec::new()), own_headers);
        let (json, hex) = (columns.optional()?, columns.optional()?);
        let (too_large, only_to, not_to) = (columns.optional()?, columns.optional()?, columns.text()?);
        let (original_seq, edits) = (columns.optional_value::<i64>()?, columns.optional_value()?);
        let waiting_for = columns.optional()?.map(waiting_destinations);

        let defect = match (too_large, created_at, &headers) {
            (Some(excess), ..) => {
                Some(Error::failed(excess).with_remedy("shrink the event and replay it, or discard it"))
            }
            (_, None, _) => Some(
                Error::failed("its created_at is not a date that RFC 3339 can write")
                    .with_remedy("correct it and replay it"),
            ),
            (.., None) => {
                Some(Error::failed("its headers are not a JSON object").with_remedy("correct them and replay it"))
            }
            _ => None,
        };
        let mut headers = headers.unwrap_or_default();
        if original_seq.is_some() {
            headers.retain(|(name, _)| name != RESENT);
            headers.push((RESENT.into(), "true".into()));
        }
        let (payload, default_type) = match hex {
            Some(hex) => {
                (Some(hex::decode(hex.trim_start_matches(r"\x")).map_err(|_| malformed())?), "application/octet-stream")
            }
            None => (json.map(Into::into), "application/json"),
        };
        let event = Event {
            id: id.into(),
            event_type: event_type.into(),
            aggregate_type: aggregate_type.into(),
            aggregate_id: aggregate_id.into(),
            schema_version,
            sequence: Some(original_seq.unwrap_or(seq)),
            content_type: content_type.unwrap_or(default_type).into(),
            created_at,
            headers,
            payload,
        };
        Ok(Self {
            event: Arc::new(event),
            ctid,
            id: id.parse().map_err(|_| malformed())?,
            seq,
            aggregate_key,
            size: size.max(0).unsigned_abs() as usize,
            edits: edits.unwrap_or(0),
            deliver_at,
            defect,
            only_to: only_to.map(Into::into),
            not_to: not_to.into(),
            waiting_for,
            is_parked_elsewhere: false,
            held_at: String::new(),
            parked: None,
        })
    }
}

/// A row's columns, one after the other.
struct Columns<'a> {
    row: &'a db::Row,
    next: usize,
}

impl<'a> Columns<'a> {
    fn optional(&mut self) -> Result<Option<&'a str>> {
        self.next += 1;
        self.row.text(self.next - 1)
    }

    fn text(&mut self) -> Result<&'a str> {
        self.optional().map(Option::unwrap_or_default)
    }

    fn optional_value<T: FromStr>(&mut self) -> Result<Option<T>> {
        self.optional()?.map(|text| text.parse().map_err(|_| malformed())).transpose()
    }

    fn value<T: FromStr>(&mut self) -> Result<T> {
        self.optional_value()?.ok_or_else(malformed)
    }
}

impl FromStr for Ctid {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (page, item) = text.trim_matches(['(', ')']).split_once(',').ok_or(())?;
        Ok(Self { page: page.parse().map_err(drop)?, item: item.parse().map_err(drop)? })
    }
}

/// As an element of an array constant.
impl fmt::Display for Ctid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"({},{})\"", self.page, self.item)
    }
}

pub(super) fn malformed() -> Error {
    Error::new(ErrorKind::Schema, "the database gave an event of an unknown shape")
        .with_remedy("undo the changes that were made to the outbox's tables or functions")
}

fn lists(names: &str, name: &str) -> bool {
    !names.is_empty() && names.split(',').any(|listed| listed == name)
}

/// Strings go as they are, `null` not at all, and other values as their JSON text, digit for digit.
fn own_headers(json: &str) -> Option<Vec<(String, String)>> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
    let text = |value: &RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| Some(value.get().to_owned()));
    Some(object.into_iter().filter_map(|(name, value)| Some((name, text(value)?))).collect())
}

/// What a hand edit has made unreadable names nobody, until `sweep.sql` repairs it.
fn waiting_destinations(json: &str) -> Vec<(String, Option<String>)> {
    #[derive(serde::Deserialize)]
    struct Stored {
        topic: Option<String>,
    }
    let object: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
    let topic = |value: &RawValue| serde_json::from_str::<Stored>(value.get()).ok()?.topic;
    object.into_iter().map(|(name, value)| (name, topic(value))).collect()
}
