//! What becomes of a row once it has been forwarded.

use serde_json::Value;

use super::{
    mapping::Mapping,
    quoted,
    table::{Kind, Table},
};
use crate::{
    Error, Result,
    db::{Database, json_literal, literal},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Forwarded rows (by default they stay as they are)")]
#[group(id = "forwarded")]
pub(crate) struct Flags {
    /// Mark them as delivered, such as status=SENT or sent_at=now; may be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = super::pair)]
    mark: Vec<(String, String)>,
    /// Delete them, so that the table stops growing
    #[arg(long, conflicts_with = "mark")]
    delete: bool,
}

pub(crate) enum Tidy {
    Keep,
    /// Columns and their new values, both as SQL.
    Mark(Vec<(String, String)>),
    Delete,
}

impl Tidy {
    /// Refuses whatever would make the application's inserts fail.
    pub async fn plan(
        database: &Database,
        table: &Table,
        mapping: Option<&Mapping<'_>>,
        flags: &Flags,
        time_zone: &str,
    ) -> Result<Self> {
        if flags.delete {
            return match &table.undeletable {
                Some(cause) => Err(Error::config(format!("--delete is not safe on {}: {cause}", table.name))),
                None => Ok(Self::Delete),
            };
        }
        let (mut marks, mut sample, mut checks) = (Vec::new(), serde_json::Map::new(), Vec::new());
        for (name, value) in &flags.mark {
            let column = table.column("--mark", name)?;
            if column.fixed || mapping.is_some_and(|mapping| mapping.uses(column)) {
                let cause = "it is generated, in the partition key or part of the event";
                return Err(Error::config(format!("--mark cannot set {}: {cause}", column.sql)));
            }
            let now = ["now", "now()"].contains(&&*value.to_lowercase());
            let sql = match column.kind {
                Kind::Instant if now => "now()".to_owned(),
                Kind::LocalTime if now => format!("now() AT TIME ZONE {}", literal(time_zone)),
                _ => literal(value),
            };
            marks.push((quoted(&column.name), sql));
            sample.insert(column.name.clone(), value.as_str().into());
            checks.extend(&column.checks);
        }
        if marks.is_empty() {
            return Ok(Self::Keep);
        }
        // The other columns are NULL here, so a check passes only if the marks alone satisfy it.
        let failures: String =
            checks.iter().map(|(name, check)| format!(" WHEN ({check}) IS NOT TRUE THEN {}", literal(name))).collect();
        let trial = format!(
            "SELECT to_json(CASE WHEN false THEN ''{failures} END) FROM json_populate_record(NULL::{}, {})",
            table.name,
            json_literal(&Value::Object(sample))
        );
        match database.json::<Option<String>>(&trial).await {
            Ok(None) => Ok(Self::Mark(marks)),
            Ok(Some(check)) => Err(Error::config(format!("--mark could violate the constraint {check}"))
                .with_remedy("give every column that it reads a value that it accepts")),
            Err(error) => Err(Error::config(format!("--mark has a value that its column does not take: {error}"))),
        }
    }
}
