//! A row of the cursor that a read opens, decoded.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use serde_json::value::RawValue;
use sqlx::{Row as _, error::BoxDynError, postgres::PgRow};
use uuid::Uuid;

use crate::packed::{Names, PackedEvent};

/// An event with what the relay needs to know about it.
#[derive(Default)]
pub(crate) struct Row {
    pub event: Arc<PackedEvent>,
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

/// Where in its table a row was when it was read: its `ctid`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    page: u32,
    item: u16,
}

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

    pub(super) fn decode_ready(row: PgRow) -> sqlx::Result<Self> {
        let columns = Columns::<19>::of(&row)?;
        Ok(Self { held_at: columns.text(18)?.into(), ..Self::decode(&columns)? })
    }

    pub(super) fn decode_parked(row: PgRow) -> sqlx::Result<Self> {
        let columns = Columns::<21>::of(&row)?;
        let (line, attempts, topic) = (columns.parse(18)?, columns.parse::<i32>(19)?, columns.text(20)?.into());
        Ok(Self { parked: Some(Parked { line, attempts: attempts.max(0) as u32, topic }), ..Self::decode(&columns)? })
    }

    fn decode<const N: usize>(columns: &Columns<'_, N>) -> sqlx::Result<Self> {
        let (optional, text) = (|column| columns.optional(column), |column| columns.text(column));
        let payload_hex = columns.0[14];
        let payload = match payload_hex {
            Some(hex) => Some(hex::decode(hex).map_err(undecodable)?),
            None => columns.0[13].map(Into::into),
        };
        let default_type = if payload_hex.is_some() { "application/octet-stream" } else { "application/json" };
        let created_at = text(10)?.parse().ok();
        let headers = optional(12)?.map_or(Some(Vec::new()), own_headers);
        let defect = match (optional(15)?, created_at, &headers) {
            (Some(excess), ..) => Some(format!("{excess}; shrink the event and replay it, or discard it")),
            (_, None, _) => {
                Some("its created_at is not a date that RFC 3339 can write; correct it and replay it".into())
            }
            (.., None) => Some("its headers are not a JSON object; correct them and replay it".into()),
            _ => None,
        };
        let (seq, id) = (columns.parse(1)?, text(2)?);
        Ok(Self {
            event: Arc::new(PackedEvent {
                names: Names::new(id, text(5)?, text(6)?, text(7)?, optional(9)?.unwrap_or(default_type)),
                schema_version: columns.parse(8)?,
                sequence: seq,
                created_at,
                headers: headers.unwrap_or_default(),
                payload,
            }),
            place: Place::parse(text(0)?).ok_or_else(|| undecodable("not a ctid"))?,
            id: id.parse().map_err(undecodable)?,
            seq,
            aggregate_key: columns.parse(3)?,
            size: columns.parse::<i32>(4)?.max(0) as usize,
            deliver_at: optional(11)?.and_then(|text| text.parse().ok()),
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
    fn of(row: &'a PgRow) -> sqlx::Result<Self> {
        let mut columns = [None; N];
        for (index, column) in columns.iter_mut().enumerate() {
            // By reference: moving the value out costs more than all else here.
            match row.try_get_raw(index) {
                Ok(ref value) => *column = value.as_bytes().ok(),
                Err(error) => return Err(error),
            }
        }
        Ok(Self(columns))
    }

    fn optional(&self, column: usize) -> sqlx::Result<Option<&'a str>> {
        self.0[column].map(str::from_utf8).transpose().map_err(undecodable)
    }

    fn text(&self, column: usize) -> sqlx::Result<&'a str> {
        self.optional(column).map(Option::unwrap_or_default)
    }

    fn parse<T: FromStr<Err: Into<BoxDynError>>>(&self, column: usize) -> sqlx::Result<T> {
        self.text(column)?.parse().map_err(undecodable)
    }
}

impl Place {
    fn parse(ctid: &str) -> Option<Self> {
        let (page, item) = ctid.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
        Some(Self { page: page.parse().ok()?, item: item.parse().ok()? })
    }
}

/// As an element of a `tid[]` constant.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#""({},{})""#, self.page, self.item)
    }
}

fn undecodable(cause: impl Into<BoxDynError>) -> sqlx::Error {
    sqlx::Error::Decode(cause.into())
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
