//! What becomes of a row once it has been forwarded.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    mapping::Mapping,
    probe::Probe,
    table::{Column, Table},
};
use crate::{Error, Result, db::literal};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tidy {
    #[default]
    Keep,
    /// Columns and their new values. For a time, `now` is that of the transaction.
    Mark(Vec<(String, String)>),
    Delete,
}

impl Tidy {
    /// The same, with each column under its exact name.
    pub(super) fn resolved(&self, table: &Table) -> Result<Self> {
        let Self::Mark(marks) = self else { return Ok(self.clone()) };
        let resolve = |(name, value): &(String, String)| {
            Ok((table.column(name).ok_or_else(|| table.no_column("--mark", name))?.name.clone(), value.clone()))
        };
        marks.iter().map(resolve).collect::<Result<_>>().map(Self::Mark)
    }

    /// Each marked column, with its new value as SQL.
    pub(super) fn marks<'t>(&self, table: &'t Table) -> Vec<(&'t Column, String)> {
        let Self::Mark(marks) = self else { return Vec::new() };
        let mark = |(name, value): &(String, String)| {
            let column = table.column(name)?;
            let now = column.kind().is_time() && ["now", "now()"].contains(&&*value.to_lowercase());
            Some((column, if now { "now()".to_owned() } else { literal(value) }))
        };
        marks.iter().filter_map(mark).collect()
    }
}

impl fmt::Display for Tidy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keep => f.write_str("stay as they are, so the table grows and a dispatcher sends them too"),
            Self::Mark(marks) => {
                let marks: Vec<_> = marks.iter().map(|(name, value)| format!("{name}={value}")).collect();
                write!(f, "are marked with {}", marks.join(", "))
            }
            Self::Delete => f.write_str("are deleted"),
        }
    }
}

/// Refuses whatever would not work on every row.
pub(super) async fn verify(probe: Probe<'_>, mapping: &Mapping) -> Result<()> {
    let table = probe.table;
    if let (Tidy::Delete, Some(cause)) = (&mapping.tidy, &table.undeletable) {
        let cause = format!("--delete is not safe on {}: {cause}", table.name);
        return Err(Error::config(cause).with_remedy("pass --mark or --keep"));
    }
    let marks = mapping.tidy.marks(table);
    if marks.is_empty() {
        return Ok(());
    }
    let filtered = mapping.filter.as_ref().map(|sql| table.mentioned(sql)).unwrap_or_default();
    for (column, _) in &marks {
        let is_read = mapping.sends(table, column) || filtered.iter().any(|read| read.name == column.name);
        if column.generated || column.partitions || is_read {
            let cause = "it is generated, in the partition key, part of the event or read by --where";
            return Err(Error::config(format!("--mark cannot set {}: {cause}", column.sql))
                .with_remedy("mark another column, or pass --delete"));
        }
    }
    // The other columns are NULL here, so a check passes only if the marks alone satisfy it.
    let checks = marks.iter().flat_map(|(column, _)| &column.checks);
    let failures: String =
        checks.map(|(name, sql)| format!(" WHEN ({sql}) IS NOT TRUE THEN {}", literal(name))).collect();
    let values: Vec<_> = marks.iter().map(|(column, value)| format!("{}, {value}", literal(&column.name))).collect();
    let trial = format!(
        "SELECT CASE WHEN false THEN ''{failures} END FROM json_populate_record(NULL::{}, json_build_object({}))",
        table.name,
        values.join(", ")
    );
    match probe.attempt::<Option<String>>(&trial).await? {
        Ok(None) => Ok(()),
        Ok(Some(check)) => Err(Error::config(format!("--mark could violate the constraint {check}"))
            .with_remedy("give every column that it reads a value that it accepts")),
        Err(cause) => Err(Error::config(format!("a value of --mark is one that its column does not take ({cause})"))
            .with_remedy("pass --mark with the values that a delivered row has now")),
    }
}
