//! The only code that knows the outbox's tables. Each function of the schema is one file in `sql/`, with its reasons.
//!
//! The relay's calls are functions so that the server caches their plans, with no prepared statement for a pooler to
//! lose. A plan must then be good whether a table is empty, huge or never analysed. So the functions reach every table by
//! `ctid` or through one index, and switch the other plans off.
//!
//! An application may add columns to the events, so in the functions that read those a variable wins over a column.
//!
//! Every argument is cast to its exact type, so that no function of the same name that somebody else has put in the
//! schema can be a better match.

pub(crate) mod adoption;
mod grants;
mod install;
mod lanes;
pub(crate) mod operating;
mod reading;
mod recording;
mod row;
mod upkeep;

use std::{
    fmt::{self, Display},
    sync::LazyLock,
    time::Duration,
};

pub(crate) use grants::{Duty, Grant};
pub(crate) use lanes::{Heartbeat, HeartbeatReply, LANE_COUNT, Lanes, Targets};
pub(crate) use reading::{
    Budget, FETCH, Horizon, Overlooked, OverlookedQuery, ParkedQuery, ParkedTopic, ReadyQuery, ReadyRows,
};
pub(crate) use recording::{DeliveryRecord, Mark, MarkedEvent, Record, Unrouted, Waiting};
#[cfg(test)]
pub(crate) use row::ParkedDelivery;
pub(crate) use row::{Ctid, Row};
use serde::de::DeserializeOwned;

use crate::{
    Result,
    db::{Database, Schema, literal, migrate::Migrations},
    secret::Secret,
};

/// One outbox in one database. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    database: Database,
    schema: Schema,
}

impl Store {
    /// Checks the URL. The first call connects.
    pub(crate) fn new(url: &Secret, schema: &Schema) -> Result<Self> {
        Ok(Self { database: Database::new(url)?, schema: schema.clone() })
    }

    /// The database that holds the outbox.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The migrations that build this outbox.
    pub fn migrations(&self) -> Migrations {
        Self::migrations_of(&self.schema)
    }

    pub(crate) fn migrations_of(schema: &Schema) -> Migrations {
        Migrations::new(schema, &install::OUTBOX)
    }

    pub(crate) fn schema(&self) -> &Schema {
        &self.schema
    }

    /// A statement that fails unless the schema's functions are this build's.
    fn requirement(&self) -> String {
        static DIGEST: LazyLock<String> = LazyLock::new(|| install::OUTBOX.digest());
        format!(r#"SELECT "{}".require_functions('{}'::text);"#, self.schema, *DIGEST)
    }

    /// Statements that call one of the schema's functions.
    fn invocation(&self, call: fmt::Arguments<'_>) -> String {
        format!(r#"{} SELECT "{}".{call};"#, self.requirement(), self.schema)
    }

    /// Calls one of the schema's functions that returns JSON or a number.
    fn ask<T: DeserializeOwned>(&self, call: fmt::Arguments<'_>) -> impl Future<Output = Result<T>> + use<'_, T> {
        let sql = self.invocation(call);
        async move { self.database.json(&sql).await }
    }

    /// Calls one of the schema's functions that returns nothing.
    fn tell(&self, call: fmt::Arguments<'_>) -> impl Future<Output = Result<()>> + use<'_> {
        let sql = self.invocation(call);
        async move { self.database.call(&sql).await.map(drop) }
    }
}

/// Items with commas between them.
fn joined(items: impl IntoIterator<Item = impl Display> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        items.clone().into_iter().enumerate().try_for_each(|(at, item)| {
            f.write_str(if at == 0 { "" } else { "," })?;
            item.fmt(f)
        })
    })
}

/// An array constant of numbers, UUIDs or other values that need no quoting.
fn array(items: impl IntoIterator<Item = impl Display> + Clone, of_type: &'static str) -> impl Display {
    let items = joined(items);
    fmt::from_fn(move |f| write!(f, "'{{{items}}}'::{of_type}[]"))
}

fn text_array(items: &[String]) -> String {
    format!("ARRAY[{}]::text[]", joined(items.iter().map(|item| literal(item))))
}

fn text(text: Option<&str>) -> String {
    format!("{}::text", text.map_or_else(|| "NULL".to_owned(), literal))
}

fn bigint(number: Option<i64>) -> String {
    number.map_or_else(|| "NULL::bigint".to_owned(), |number| format!("'{number}'::bigint"))
}

fn interval(duration: Option<Duration>) -> String {
    duration
        .map_or_else(|| "NULL::interval".to_owned(), |span| format!("make_interval(secs => {})", span.as_secs_f64()))
}

/// Rising numbers as an `int8multirange` constant, which is short because they mostly come in runs.
fn multirange(rising: impl IntoIterator<Item = i64>) -> String {
    let mut runs: Vec<(i64, i64)> = Vec::new();
    for number in rising {
        match runs.last_mut() {
            Some((_, last)) if number.abs_diff(*last) <= 1 => *last = number,
            _ => runs.push((number, number)),
        }
    }
    format!("'{{{}}}'::int8multirange", joined(runs.iter().map(|(first, last)| format!("[{first},{last}]"))))
}
