//! The relay's calls on the outbox. The SQL behind each is a function in `sql/`, with its reasons.

pub(crate) mod adoption;
mod install;
mod lanes;
mod reading;
mod row;
mod settling;
mod upkeep;

use std::fmt::{self, Display};

pub(crate) use lanes::{Beat, LANE_COUNT, Lanes};
pub(crate) use reading::{Budget, FETCH, Horizon};
pub(crate) use row::{Place, Row};
pub(crate) use settling::{Kind, Mark, Outcome, Settlement};

use crate::{
    Result, config,
    db::{Database, Schema, migrate::Migrations},
};

/// One outbox in one database. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    database: Database,
    schema: Schema,
}

impl Store {
    /// Checks the URL. The first call connects.
    ///
    /// # Errors
    /// When the URL is not valid.
    pub fn new(config: &config::Database) -> Result<Self> {
        Ok(Self { database: Database::new(&config.url)?, schema: config.schema.clone() })
    }

    /// The database that holds the outbox.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The schema that holds the outbox.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The migrations that build this outbox.
    pub fn migrations(&self) -> Migrations {
        Self::migrations_of(&self.schema)
    }

    pub(crate) fn migrations_of(schema: &Schema) -> Migrations {
        Migrations::new(schema, &install::OUTBOX)
    }
}

/// Items as the inside of an array or multirange constant.
pub(crate) fn joined(items: impl IntoIterator<Item = impl Display> + Clone) -> impl Display {
    fmt::from_fn(move |f| {
        items.clone().into_iter().enumerate().try_for_each(|(at, item)| {
            f.write_str(if at == 0 { "" } else { "," })?;
            item.fmt(f)
        })
    })
}

/// Rising numbers as an `int8multirange` constant, which is short because they mostly come in runs.
fn multirange(rising: impl IntoIterator<Item = i64>) -> String {
    let mut runs: Vec<(i64, i64)> = Vec::new();
    for number in rising {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => runs.push((number, number)),
        }
    }
    format!("'{{{}}}'", joined(runs.iter().map(|(first, last)| format!("[{first},{last}]"))))
}
