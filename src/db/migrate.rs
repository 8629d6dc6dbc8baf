//! Installing and upgrading a schema.
//!
//! Tables, types and indexes come from numbered migrations, each of which runs once. Functions have one current text,
//! and the whole set is installed again whenever it has changed. A migration drops a function that has gone, or whose
//! arguments or result have changed.
//!
//! What is installed is recorded in the body of a function, and not in a row. So a database that was made from a
//! schema-only dump, or emptied by a test suite, still knows it.

use std::{fmt::Write, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Database, Schema, json_literal, literal};
use crate::{Error, ErrorKind, Result};

/// The text of each of these `.sql` files, in a folder given relative to the calling file.
macro_rules! sql_files {
    ($folder:literal: $($name:literal),* $(,)?) => { &[$(include_str!(concat!($folder, "/", $name, ".sql"))),*] };
}
pub(crate) use sql_files;

/// Everything that makes up an outbox or an inbox.
#[derive(Debug)]
pub(crate) struct Definition {
    /// `outbox` or `inbox`.
    pub name: &'static str,
    /// A table that every version has. Its owner owns the rest.
    pub main_table: &'static str,
    /// Each migration with its number, rising.
    pub migrations: &'static [(u32, &'static str)],
    /// A function that is written in SQL, not PL/pgSQL, comes after those that it calls.
    pub functions: &'static [&'static [&'static str]],
    /// Release 0.1.0 has no record of this kind. It is known by this function, and has the migrations up to this number.
    pub first_release: (&'static str, u32),
    /// Statements that run after the functions are installed.
    pub afterwards: fn(&Schema) -> String,
}

/// The record of what is installed.
#[derive(Debug, Serialize, Deserialize)]
struct Installed {
    migration: u32,
    /// A digest of the migrations' last number and the text of every function.
    digest: String,
    release: [u32; 3],
}

/// A schema and what builds it.
#[derive(Clone, Debug)]
pub struct Migrations {
    schema: Schema,
    definition: &'static Definition,
}

impl Definition {
    fn functions(&self) -> impl Iterator<Item = &'static str> {
        self.functions.iter().copied().flatten().copied()
    }

    fn last_migration(&self) -> u32 {
        self.migrations.last().map_or(0, |(number, _)| *number)
    }

    /// The same for two builds only if they install the same functions on the same tables.
    pub fn digest(&self) -> String {
        let tables = Sha256::new_with_prefix(self.last_migration().to_be_bytes());
        hex::encode(&self.functions().fold(tables, Digest::chain_update).finalize()[..8])
    }

    fn record(&self) -> Installed {
        let parts = [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
        let release = parts.map(|part| part.parse().expect("Cargo checks the version"));
        Installed { migration: self.last_migration(), digest: self.digest(), release }
    }
}

impl Migrations {
    pub(crate) fn new(schema: &Schema, definition: &'static Definition) -> Self {
        Self { schema: schema.clone(), definition }
    }

    /// One statement that applies whatever is missing. It is safe to run again, and from several places at once.
    pub(crate) fn script(&self) -> String {
        let Self { schema, definition } = self;
        let mut steps = String::new();
        for (number, sql) in definition.migrations {
            let sql = schema.qualify(sql);
            let _ = write!(steps, "IF applied < {number} THEN EXECUTE $migration$\n{sql}$migration$;\nEND IF;\n\n");
        }
        let functions: Vec<_> = definition.functions().map(|sql| schema.qualify(sql)).collect();
        let (first_function, first_migration) = definition.first_release;
        schema.render(
            include_str!("migrate.sql"),
            &[
                ("schema", &schema.to_string()),
                ("name", definition.name),
                ("main_table", definition.main_table),
                ("first_function", first_function),
                ("first_migration", &first_migration.to_string()),
                ("read_record", &self.read_record()),
                ("record", &json_literal(&definition.record())),
                ("steps", &steps),
                ("functions", &functions.join("\n")),
                ("afterwards", &(definition.afterwards)(schema)),
            ],
        )
    }

    /// A query for the record. It reads the function's text, so it needs no grant and runs nobody's code.
    fn read_record(&self) -> String {
        let (schema, function) = (literal(&self.schema.to_string()), format!("{}_installed", self.definition.name));
        format!(
            "SELECT substring(prosrc FROM '{{.*}}')::jsonb FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
             WHERE nspname = {schema} AND proname = '{function}' AND pronargs = 0"
        )
    }

    /// Applies whatever is missing.
    ///
    /// # Errors
    /// When the database is unreachable or refuses, or a later release has been installed.
    pub async fn apply(&self, database: &Database) -> Result<()> {
        database.call("SELECT").await?;
        database.with_deadline(Duration::from_mins(5)).call(&self.script()).await.map(drop)
    }

    /// Checks that the installed tables and functions are exactly those of this build.
    ///
    /// # Errors
    /// When they are not, or the database is unreachable.
    pub async fn check(&self, database: &Database) -> Result<()> {
        let (schema, name, wanted) = (&self.schema, self.definition.name, self.definition.record());
        let migrate = if name == "inbox" { "run `outboxd migrate --inbox`" } else { "run `outboxd migrate`" };
        let (cause, remedy) = match database.json::<Option<Installed>>(&self.read_record()).await? {
            Some(found) if found.digest == wanted.digest => return Ok(()),
            Some(found) if found.migration > wanted.migration || found.release > wanted.release => {
                (format!("has the {name} of a later release"), "use the release that installed it")
            }
            Some(_) => (format!("has an {name} whose functions are not those of this release"), migrate),
            None => (format!("has no {name}, or that of an earlier release"), migrate),
        };
        Err(Error::new(ErrorKind::Schema, format!("the schema `{schema}` {cause}")).with_remedy(remedy))
    }
}
