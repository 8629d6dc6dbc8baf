//! Looking at the table's rows. Reading a table can run code that its owner wrote, so it is done as that role.

use serde::de::DeserializeOwned;

use super::table::{Kind, Table};
use crate::{Error, Result, store::Store};

#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub store: &'a Store,
    pub table: &'a Table,
    /// The zone of timestamps that have none.
    pub zone: &'a str,
}

impl Probe<'_> {
    /// The value of an SQL expression, or why it failed.
    pub async fn attempt<T: DeserializeOwned>(&self, sql: &str) -> Result<Result<T, String>> {
        self.store.as_owner(&self.table.name, self.zone, &format!("BEGIN RETURN to_json(({sql}\n)); END")).await
    }

    /// The value of an SQL expression that holds none of the user's text.
    pub async fn value<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        let Table { name, owner, .. } = self.table;
        self.attempt(sql).await?.map_err(|cause| Error::failed(format!("cannot read {name} as {owner}: {cause}")))
    }

    /// The table, for a `FROM`.
    pub fn source(&self) -> String {
        format!("{} {}", self.table.name, self.table.alias())
    }

    /// Whether any row meets a condition.
    pub async fn any(&self, condition: &str) -> Result<bool> {
        self.value(&format!("EXISTS (SELECT FROM {} WHERE {condition})", self.source())).await
    }

    /// The kind of the value that a flag's expression makes of one row. It reads no row.
    pub async fn kind_of(&self, flag: &str, sql: &str) -> Result<Kind> {
        // A trigger's row has no system columns, and a WHERE takes no aggregate or set.
        let (name, alias) = (&self.table.name, self.table.alias());
        let query =
            format!("pg_typeof((SELECT ({sql}\n) FROM (TABLE {name}) {alias} WHERE ({sql}\n) IS NULL LIMIT 0))");
        Ok(Kind::of(&self.attempt::<String>(&query).await?.map_err(|cause| invalid(flag, &cause))?))
    }
}

/// The error for a flag whose SQL does not run.
pub(super) fn invalid(flag: &str, cause: &str) -> Error {
    Error::config(format!("{flag}: {cause}"))
        .with_remedy("correct its SQL, and give the schema of any table, type or function that is not built in")
}
