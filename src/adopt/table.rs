//! The application's table, as the catalog describes it.

use serde::Deserialize;

use crate::{
    Error, Result,
    db::{Database, Schema, literal},
};

#[derive(Deserialize)]
pub(crate) struct Table {
    /// With its schema, and quoted as SQL needs.
    pub name: String,
    pub columns: Vec<Column>,
    pub adoption: Option<Adoption>,
    /// Why deleting a row could fail.
    pub undeletable: Option<String>,
    obstacle: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct Adoption {
    pub name: String,
    pub stage: Stage,
    /// The condition of its backfill.
    pub undelivered: Option<String>,
    /// Whether the trigger is still there, and enabled.
    pub attached: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Copying,
    Draining,
    Forwarding,
}

#[derive(Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// The name, quoted as SQL needs.
    pub sql: String,
    pub type_name: String,
    pub kind: Kind,
    /// Filled from a sequence.
    pub counter: bool,
    pub primary_key: bool,
    /// Generated, or part of the partition key, so a trigger cannot set it.
    pub fixed: bool,
    /// The name and expression of each check constraint that reads it.
    pub checks: Vec<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Integer,
    Boolean,
    Bytes,
    Instant,
    LocalTime,
    Other,
}

impl Kind {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Instant | Self::LocalTime)
    }
}

impl Table {
    /// Looks up a name as written in SQL.
    pub async fn inspect(database: &Database, schema: &Schema, name: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Found {
            table: Option<Table>,
            similar: Vec<String>,
        }

        let oid = database.find_table(name).await?.unwrap_or_default().to_string();
        let sql = schema.render(include_str!("table.sql"), &[("table", &literal(name)), ("oid", &oid)]);
        let Found { table, similar } = database.json(&sql).await?;
        match table {
            Some(Self { name, obstacle: Some(obstacle), .. }) => Err(Error::config(format!("{name} {obstacle}"))),
            Some(table) => Ok(table),
            None if similar.is_empty() => {
                Err(Error::config(format!("there is no table {name}"))
                    .with_remedy("check the name and the database URL"))
            }
            None => Err(Error::config(format!(
                "there is no table {name}; write the name as in SQL, quoted for the shell too: '{}'",
                similar.join("' or '")
            ))),
        }
    }

    /// The name that its adoption goes by.
    pub fn adoption_name(&self) -> &str {
        self.adoption.as_ref().map_or(&self.name, |adoption| &adoption.name)
    }

    /// The column that the value of `flag` names, with or without SQL's quotes.
    pub fn column(&self, flag: &str, name: &str) -> Result<&Column> {
        let found = self.columns.iter().find(|column| column.name == name || column.sql == name);
        found.ok_or_else(|| {
            let known = list(&self.columns);
            Error::config(format!("{flag}: {} has no column {name}", self.name)).with_remedy(format!("it has {known}"))
        })
    }

    /// The suitable columns that have a name from the first group with any. Case and underscores do not count.
    pub fn candidates(&self, groups: &[&str], suits: impl Fn(Kind) -> bool) -> Vec<&Column> {
        let named = |names: &&str| -> Vec<&Column> {
            let listed = |column: &Column| {
                let plain = column.name.to_lowercase().replace('_', "");
                names.split(' ').any(|name| name == plain)
            };
            self.columns.iter().filter(|column| suits(column.kind) && listed(column)).collect()
        };
        groups.iter().map(named).find(|columns| !columns.is_empty()).unwrap_or_default()
    }
}

/// The names of columns, for a message.
pub(crate) fn list<'t>(columns: impl IntoIterator<Item = &'t Column>) -> String {
    columns.into_iter().map(|column| column.sql.as_str()).collect::<Vec<_>>().join(", ")
}
