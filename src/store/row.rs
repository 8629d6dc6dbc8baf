//! A row of the cursor that a read opens, decoded.

use std::{collections::BTreeMap, fmt, sync::Arc};

use atoi::{FromRadix10SignedChecked, FromRadix16Checked, atoi};
use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::Event;

/// Where PostgreSQL counts its microseconds from: the start of the year 2000.
const DATABASE_EPOCH: Timestamp = Timestamp::constant(946_684_800, 0);
/// The start of the year 1. RFC 3339 has no way to write BC.
const EARLIEST_TIME: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// An event with what the relay needs to know about it.
#[derive(Default)]
pub(crate) struct Row {
    pub event: Arc<Event>,
    pub place: Place,
    pub id: Uuid,
    pub seq: i64,
    pub aggregate_key: i64,
    pub size: usize,
    pub deliver_at: Option<Timestamp>,
    /// Why it cannot be sent anywhere. Such a row may lack parts of its event.
    pub defect: Option<String>,
    pub only_to: Option<String>,
    /// Names of destinations, separated by commas, as in `held_at`.
    pub not_to: String,
    /// Where an earlier event of its aggregate is parked.
    pub held_at: String,
    /// Its delivery, when it comes from the slow path.
    pub parked: Option<Parked>,
}

/// Where in its table a row was when it was read: its `ctid`, which is a page and then 16 bits of item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

pub(crate) struct Parked {
    pub line: i64,
    pub attempts: u32,
    pub topic: String,
}

impl Row {
    /// Whether it is meant for `destination`, should its route lead there.
    pub fn is_for(&self, destination: &str) -> bool {
        self.only_to.as_ref().is_none_or(|only| only == destination) && !lists(&self.not_to, destination)
    }

    pub fn is_held_at(&self, destination: &str) -> bool {
        lists(&self.held_at, destination)
    }

    pub(super) fn decode_ready(row: crate::db::Row) -> crate::Result<Self> {
        let columns = Columns::<19>::of(&row)?;
        Ok(Self { held_at: columns.text(18)?.into(), ..Self::decode(&columns)? })
    }

    pub(super) fn decode_parked(row: crate::db::Row) -> crate::Result<Self> {
        let columns = Columns::<21>::of(&row)?;
        let (line, attempts, topic) = (columns.number(18)?, columns.number::<i32>(19)?, columns.text(20)?.into());
        Ok(Self { parked: Some(Parked { line, attempts: attempts.max(0) as u32, topic }), ..Self::decode(&columns)? })
    }

    fn decode<const N: usize>(columns: &Columns<'_, N>) -> crate::Result<Self> {
        let (optional, text) = (|column| columns.optional(column), |column| columns.text(column));
        let payload_hex = columns.hex(14)?;
        let payload = match payload_hex {
            Some(hex) => Some(hex::decode(hex).map_err(undecodable)?),
            None => columns.0[13].map(Into::into),
        };
        let default_type = if payload_hex.is_some() { "application/octet-stream" } else { "application/json" };
        let created_at = columns.time(10)?;
        let headers = optional(12)?.map_or(Some(Vec::new()), own_headers);
        let defect = match (optional(15)?, created_at, &headers) {
            (Some(excess), ..) => Some(format!("{excess}; shrink the event and replay it, or discard it")),
            (_, None, _) => {
                Some("its created_at is not a date that RFC 3339 can write; correct it and replay it".into())
            }
            (.., None) => Some("its headers are not a JSON object; correct them and replay it".into()),
            _ => None,
        };
        let (seq, id) = (columns.number(1)?, text(2)?);
        Ok(Self {
            event: Arc::new(Event {
                id: id.into(),
                event_type: text(5)?.into(),
                aggregate_type: text(6)?.into(),
                aggregate_id: text(7)?.into(),
                content_type: optional(9)?.unwrap_or(default_type).into(),
                schema_version: columns.number(8)?,
                sequence: Some(seq),
                created_at,
                headers: headers.unwrap_or_default(),
                payload,
            }),
            place: Place(columns.bits(0)?.unwrap_or_default()),
            id: id.parse().map_err(undecodable)?,
            seq,
            aggregate_key: columns.number(3)?,
            size: columns.number::<i32>(4)?.max(0) as usize,
            deliver_at: columns.time(11)?,
            defect,
            only_to: optional(16)?.map(Into::into),
            not_to: text(17)?.into(),
            held_at: String::new(),
            parked: None,
        })
    }
}

/// The first columns of a row. They go by position, which is much faster than by name.
struct Columns<'a, const N: usize>([Option<&'a [u8]>; N]);

impl<'a, const N: usize> Columns<'a, N> {
    fn of(row: &'a crate::db::Row) -> crate::Result<Self> {
        let mut columns = [None; N];
        for (index, column) in columns.iter_mut().enumerate() {
            *column = row.bytes(index)?;
        }
        Ok(Self(columns))
    }

    fn optional(&self, column: usize) -> crate::Result<Option<&'a str>> {
        self.0[column].map(str::from_utf8).transpose().map_err(undecodable)
    }

    fn text(&self, column: usize) -> crate::Result<&'a str> {
        self.optional(column).map(Option::unwrap_or_default)
    }

    fn number<T: FromRadix10SignedChecked>(&self, column: usize) -> crate::Result<T> {
        self.0[column].and_then(atoi).ok_or_else(|| undecodable("not a number"))
    }

    /// The digits of a `bytea`, without the `\x` before them.
    fn hex(&self, column: usize) -> crate::Result<Option<&'a [u8]>> {
        let unexpected =
            || undecodable("not a bytea; the outbox's functions are not the ones that this build installs");
        self.0[column].map(|text| text.strip_prefix(br"\x").ok_or_else(unexpected)).transpose()
    }

    /// A `bytea` of up to eight bytes.
    fn bits(&self, column: usize) -> crate::Result<Option<u64>> {
        let parse = |hex| u64::from_radix_16_checked(hex).0.ok_or_else(|| undecodable("more than 64 bits"));
        self.hex(column)?.map(parse).transpose()
    }

    /// `None` for one that RFC 3339 cannot write, too.
    fn time(&self, column: usize) -> crate::Result<Option<Timestamp>> {
        let since_epoch = self.bits(column)?.map(|bits| SignedDuration::from_micros(bits.cast_signed()));
        Ok(since_epoch.and_then(|since| DATABASE_EPOCH.checked_add(since).ok()).filter(|time| *time >= EARLIEST_TIME))
    }
}

/// As an element of a `tid[]` constant.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut page, mut item) = (itoa::Buffer::new(), itoa::Buffer::new());
        let parts = ["\"(", page.format(self.0 >> 16), ",", item.format(self.0 as u16), ")\""];
        parts.into_iter().try_for_each(|part| f.write_str(part))
    }
}

fn undecodable(cause: impl fmt::Display) -> crate::Error {
    crate::Error::failed(cause).about("a row cannot be decoded")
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
