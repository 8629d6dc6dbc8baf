//! Putting names and values into SQL text safely.

use std::{fmt, str::FromStr, sync::LazyLock};

use regex::{Captures, Regex};
use serde::Deserialize;

use crate::{Error, Result};

/// The name of the PostgreSQL schema that holds an outbox.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Schema(String);

impl Schema {
    pub(crate) fn inbox() -> Self {
        Self("inbox".to_owned())
    }

    /// Points `sql`, written against the schema `outbox`, at this one. Apply it before adding any values.
    pub fn qualify(&self, sql: &str) -> String {
        if *self == Self::default() { sql.to_owned() } else { sql.replace("outbox.", &format!("\"{}\".", self.0)) }
    }

    /// Points `template` at this schema and replaces each `$name` with SQL. It makes one pass, so users' text inside a
    /// value is never taken for a name or for the schema.
    pub(crate) fn render(&self, template: &str, values: &[(&str, &str)]) -> String {
        static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$([a-z_]+)").expect("a valid pattern"));
        let value = |found: &Captures<'_>| {
            values.iter().find(|(name, _)| *name == &found[1]).expect("every name in a template has a value").1
        };
        NAME.replace_all(&self.qualify(template), value).into_owned()
    }
}

impl Default for Schema {
    fn default() -> Self {
        Self("outbox".to_owned())
    }
}

impl TryFrom<String> for Schema {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if plain && (1..=63).contains(&name.len()) {
            Ok(Self(name))
        } else {
            Err(Error::config("a schema name is 1 to 63 lower-case letters, digits and underscores"))
        }
    }
}

impl FromStr for Schema {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `text` as an SQL string constant. The `E` form means the same whatever `standard_conforming_strings` is.
/// PostgreSQL's text cannot hold a NUL, so one becomes U+FFFD.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''").replace('\0', "\u{fffd}"))
}

/// `value` as an SQL string constant that holds its JSON. A NUL in its text becomes U+FFFD here too.
///
/// # Panics
/// When `value` has no JSON form, such as a map with keys that are not text.
pub fn json_literal(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("it is plain data");
    if !json.contains(r"\u0000") {
        return literal(&json);
    }
    // The same six characters after an escaped backslash are ordinary text.
    let pieces: Vec<_> = json.split(r"\\").map(|piece| piece.replace(r"\u0000", r"\ufffd")).collect();
    literal(&pieces.join(r"\\"))
}
