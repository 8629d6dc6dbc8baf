//! The application's table, as the catalog describes it.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    db::{Database, literal},
};

#[derive(Deserialize)]
pub(super) struct Table {
    pub oid: u32,
    /// With its schema, and quoted as SQL needs.
    pub name: String,
    pub bare_name: String,
    pub partitioned: bool,
    pub columns: Vec<Column>,
    pub owner: String,
    /// Whether the connection's role has the owner's rights.
    pub may_own: bool,
    /// The schema of the outbox that its trigger forwards to.
    pub adopted_in: Option<String>,
    /// Whether the statistics show that any row has been updated.
    pub updated: bool,
    /// Why it cannot be adopted, and what to do instead.
    pub obstacle: Option<(String, String)>,
    /// Why deleting a row could fail.
    pub undeletable: Option<String>,
    /// The OIDs of its check constraints, and its partitions'.
    pub checks: Vec<u32>,
}

#[derive(Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub number: i16,
    /// The name, quoted as SQL needs.
    pub sql: String,
    pub type_name: String,
    base_type: String,
    textual: bool,
    /// The values of an enum.
    pub labels: Vec<String>,
    pub nullable: bool,
    pub default: Option<String>,
    /// Filled from a sequence.
    pub counter: bool,
    /// Part of the primary key.
    pub in_key: bool,
    /// Unique by itself.
    pub unique: bool,
    pub generated: bool,
    /// Part of a partition key.
    pub partitions: bool,
    /// The name and expression of each check constraint that reads it.
    pub checks: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Integer,
    Boolean,
    Bytes,
    LargeObject,
    Json,
    /// Text or an enum.
    Text,
    Instant,
    /// A timestamp without a zone.
    LocalTime,
    Other,
}

impl Kind {
    pub fn of(type_name: &str) -> Self {
        match type_name {
            "smallint" | "integer" | "bigint" => Self::Integer,
            "boolean" => Self::Boolean,
            "bytea" => Self::Bytes,
            "oid" => Self::LargeObject,
            "json" | "jsonb" => Self::Json,
            "timestamp with time zone" => Self::Instant,
            "timestamp without time zone" => Self::LocalTime,
            _ => Self::Other,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Instant | Self::LocalTime)
    }
}

impl Column {
    pub fn kind(&self) -> Kind {
        if self.textual { Kind::Text } else { Kind::of(&self.base_type) }
    }

    /// The name without case or underscores, so that `event_type` and `eventType` are one.
    pub fn plain(&self) -> String {
        self.name.to_lowercase().replace('_', "")
    }

    /// Whether its plain name is one of these words.
    pub fn is_named(&self, words: &str) -> bool {
        among(words, &self.plain())
    }

    /// Whether its plain name contains one of these words.
    pub fn suggests(&self, words: &str) -> bool {
        let plain = self.plain();
        words.split(' ').any(|word| plain.contains(word))
    }
}

impl Table {
    /// Looks up a name as written in SQL.
    pub async fn find(database: &Database, name: &str) -> Result<Option<Self>> {
        let Some(oid) = database.find_table(name).await? else { return Ok(None) };
        database.json(&include_str!("table.sql").replace("$oid", &oid.to_string())).await
    }

    /// The error for a name that no table has, with those that come close.
    pub async fn not_found(database: &Database, name: &str) -> Result<Error> {
        let similar = format!(
            r#"SELECT to_json(ARRAY(SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p')
               AND lower(relname) = lower(btrim(regexp_replace({}, '^.*\.', ''), '"')) ORDER BY 1 LIMIT 5))"#,
            literal(name)
        );
        let similar: Vec<String> = database.json(&similar).await?;
        Ok(Error::config(format!("there is no table {name}")).with_remedy(if similar.is_empty() {
            "check the name and the database URL".to_owned()
        } else {
            format!("write the name as in SQL, quoted for the shell too: '{}'", similar.join("' or '"))
        }))
    }

    /// The column that has this name, with or without SQL's quotes.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.sql == name || quoted(&column.name) == name))
    }

    pub fn no_column(&self, flag: &str, name: &str) -> Error {
        Error::config(format!("{flag}: {} has no column {name}", self.name))
            .with_remedy(format!("it has {}", list(&self.columns)))
    }

    /// The column whose plain name this is.
    pub fn named(&self, plain: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.plain() == plain)
    }

    /// What an expression calls the table.
    pub fn alias(&self) -> String {
        quoted(&self.bare_name)
    }

    /// The columns whose names occur in `sql`, or all of them if it names the whole row.
    pub fn mentioned(&self, sql: &str) -> Vec<&Column> {
        let words = words(sql);
        let has = |name: &str| words.iter().any(|word| word == name);
        let whole_row = has(&self.bare_name) && self.column(&self.bare_name).is_none();
        self.columns.iter().filter(|column| whole_row || has(&column.name)).collect()
    }
}

/// The names and keywords in `sql`, folded as PostgreSQL folds them. One that qualifies another is left out.
pub(super) fn words(sql: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"--.*|'(?:[^']|'')*'|(?:"((?:[^"]|"")+)"|([\p{L}_][\w$]*))(\.)?"#).expect("a valid pattern")
    });
    let word = |token: regex::Captures<'_>| match (token.get(1), token.get(2), token.get(3)) {
        (Some(quoted), _, None) => Some(quoted.as_str().replace("\"\"", "\"")),
        (_, Some(bare), None) => Some(bare.as_str().to_ascii_lowercase()),
        _ => None,
    };
    TOKEN.captures_iter(sql).filter_map(word).collect()
}

/// Whether `word` is in a list that spaces separate.
pub(super) fn among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|listed| listed == word)
}

/// `name` as an SQL identifier.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The names of columns, for a message.
pub(super) fn list<'t>(columns: impl IntoIterator<Item = &'t Column>) -> String {
    columns.into_iter().map(|column| column.sql.as_str()).collect::<Vec<_>>().join(", ")
}
