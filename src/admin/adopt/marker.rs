//! What tells an undelivered row from a delivered one.
//!
//! A column's name only suggests it. It is certain when the table's other columns, and its rows, bear it out.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    layouts::{self, Backlog, Layout},
    mapping::{Mapping, Part},
    probe::Probe,
    table::{Column, Kind, Table, among, quoted, words},
    tidy::Tidy,
};
use crate::{Result, db::literal};

const DELIVERED: &str = "sent published processed delivered dispatched done complete completed success succeeded acked";
const GIVEN_UP: &str = "dead dead_letter dead_lettered deadletter dlq discarded cancelled canceled skipped expired";
const WAITING: &str = "pending new created ready queued waiting scheduled unsent unpublished unprocessed retry \
                       retrying failed error processing in_progress in_flight sending publishing dispatching claimed locked";
const STATUS: &str = "status state deliverystatus publishstatus";
const FLAG: &str =
    "sent published processed delivered dispatched issent ispublished isprocessed isdelivered isdispatched";
const TIME: &str = "sentat publishedat processedat deliveredat dispatchedat senton publishedon processedon";
/// Parts of the names of a dispatcher's working columns, which may be set or not on any row.
pub(super) const BOOKKEEPING: &str = "updated modified attempt retr tries lock lease claim expir error";
/// Parts of the names of columns that a delivered row need not have set.
const ENDINGS: &str = "fail abandon dead cancel delet discard skip";
/// Parts of the names of columns that may say when a row is due.
pub(super) const SCHEDULE: &str = "available visible due notbefore after runat execut delay schedul enqueue";

/// A column, or a condition that undelivered rows meet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Marker {
    /// Undelivered unless it holds a word for delivered or dead, so that a new word is sent rather than lost.
    Status(String),
    /// Undelivered unless it is true.
    Flag(String),
    /// Undelivered while it is NULL.
    Unset(String),
    Condition(String),
}

pub(super) enum Finding {
    /// `None` when every row is undelivered.
    Certain(Option<Marker>),
    /// With the reason, and the likeliest condition.
    Unclear(String, Option<String>),
}

impl Marker {
    /// The condition that undelivered rows meet, with `prefix` before a column's name.
    pub fn sql(&self, prefix: &str) -> String {
        match self {
            Self::Status(name) => {
                format!(
                    "lower(concat({prefix}{})) <> ALL ({})",
                    quoted(name),
                    array(&format!("{DELIVERED} {GIVEN_UP}"))
                )
            }
            Self::Flag(name) => format!("concat({prefix}{}) <> 't'", quoted(name)),
            Self::Unset(name) => format!("{prefix}{} IS NULL", quoted(name)),
            Self::Condition(sql) => format!("({sql}\n)"),
        }
    }

    /// The condition that rows meet which were delivered, and not given up on.
    fn delivered(&self) -> String {
        match self {
            Self::Status(name) => format!("lower(concat({})) = ANY ({})", quoted(name), array(DELIVERED)),
            _ => format!("NOT {}", self.sql("")),
        }
    }

    /// The condition that rows meet which the old dispatcher gave up on.
    pub fn given_up(&self) -> Option<String> {
        let Self::Status(name) = self else { return None };
        Some(format!("lower(concat({})) = ANY ({})", quoted(name), array(GIVEN_UP)))
    }

    pub fn name_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Status(name) | Self::Flag(name) | Self::Unset(name) => Some(name),
            Self::Condition(_) => None,
        }
    }

    pub fn reads<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        table.mentioned(&self.sql(""))
    }

    /// A condition as a marker. A plain test of one column becomes that column, which the trigger reads faster.
    pub fn parse(table: &Table, sql: &str) -> Self {
        let column = |suffix| table.column(sql.trim().strip_suffix(suffix)?);
        let status = sql.strip_prefix("lower(concat(").and_then(|rest| rest.split_once(")) <> ALL (E'{sent,"));
        if let Some(column) = column(" IS NULL") {
            Self::Unset(column.name.clone())
        } else if let Some(column) = column(" IS NOT TRUE").filter(|column| column.kind() == Kind::Boolean) {
            Self::Flag(column.name.clone())
        } else if let Some(column) = status.and_then(|(name, _)| table.column(name)) {
            Self::Status(column.name.clone())
        } else {
            Self::Condition(sql.to_owned())
        }
    }

    /// Whether it can judge a new row. One that picks rows by their ID, their time or another table only describes
    /// the backlog, and so does one that a row of defaults fails.
    pub async fn judges_new_rows(&self, probe: Probe<'_>, mapping: &Mapping) -> Result<bool> {
        const OUTSIDE: &str = "select now current_timestamp current_date localtimestamp clock_timestamp \
                               statement_timestamp transaction_timestamp xmin ctid tableoid";
        let (table, sql) = (probe.table, self.sql(""));
        let read = self.reads(table);
        let describes = |column: &&Column| column.counter || column.unique || mapping.sends(table, column);
        if read.is_empty() || read.iter().any(describes) || words(&sql).iter().any(|word| among(OUTSIDE, word)) {
            return Ok(false);
        }
        // The application fills a column that has no default, unless it may leave it out.
        let default = |column: &&Column| {
            let value = column.default.as_deref().or(column.nullable.then_some("NULL"))?;
            Some(format!("({value})::{} AS {}", column.type_name, column.sql))
        };
        let Some(defaults) = read.iter().map(default).collect::<Option<Vec<_>>>() else {
            return Ok(!matches!(self, Self::Unset(_)));
        };
        let trial = format!("SELECT ({sql}) IS NOT FALSE FROM (SELECT {}) {}", defaults.join(", "), table.alias());
        Ok(probe.attempt(&trial).await?.unwrap_or(false))
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(name) => write!(f, "{name} is not one of the words for delivered or dead"),
            Self::Flag(name) => write!(f, "{name} IS NOT TRUE"),
            Self::Unset(name) => write!(f, "{name} IS NULL"),
            Self::Condition(sql) => f.write_str(sql),
        }
    }
}

fn array(words: &str) -> String {
    literal(&format!("{{{}}}", words.replace(' ', ",")))
}

/// Finds the marker of a table that no flag describes.
pub(super) async fn recognise(probe: Probe<'_>, mapping: &Mapping, layout: Option<&Layout>) -> Result<Finding> {
    let table = probe.table;
    let Some(layout) = layout.filter(|layout| layout.is_exactly(table)) else {
        return by_names(probe, mapping).await;
    };
    let marker = |sql| layouts::fill(table, sql).map(|sql| Marker::parse(table, &sql));
    Ok(match layout.backlog {
        Backlog::All => Finding::Certain(None),
        Backlog::Where(sql) => Finding::Certain(marker(sql)),
        Backlog::WhereIfUsed(sql) => match marker(sql) {
            Some(marker) if probe.any("true").await? && !probe.any(&marker.delivered()).await? => {
                Finding::Unclear(format!("every row has {marker}, and {} may never set it", layout.name), None)
            }
            marker => Finding::Certain(marker),
        },
        Backlog::Unknown(reason) => Finding::Unclear(reason.to_owned(), None),
    })
}

/// The marker that a column would be, going by its name and type.
fn named_marker(column: &Column) -> Option<Marker> {
    let name = column.name.clone();
    match column.kind() {
        Kind::Text if column.is_named(STATUS) => Some(Marker::Status(name)),
        Kind::Boolean if column.is_named(FLAG) => Some(Marker::Flag(name)),
        _ if is_set_later(column) && (column.is_named(TIME) || column.is_named(FLAG)) => Some(Marker::Unset(name)),
        _ => None,
    }
}

fn is_set_later(column: &Column) -> bool {
    column.kind().is_time() && column.nullable && column.default.is_none()
}

async fn by_names(probe: Probe<'_>, mapping: &Mapping) -> Result<Finding> {
    let table = probe.table;
    let unsent = mapping.unsent(table);
    let is_marked = |c: &Column| matches!(&mapping.tidy, Tidy::Mark(marks) if marks.iter().any(|(n, _)| *n == c.name));
    let candidates = unsent.iter().filter_map(|&column| Some((column, named_marker(column)?)));
    let likeliest = |(column, _): &(&Column, Marker)| (!is_marked(column), column.kind() != Kind::Text);
    let Some((column, marker)) = candidates.min_by_key(likeliest) else {
        return Ok(Finding::Unclear("no column is known to say which were delivered".to_owned(), None));
    };
    let (name, waiting) = (&column.sql, marker.sql(""));
    let unclear = |reason: String, likely| Ok(Finding::Unclear(reason, likely));
    if !marker.judges_new_rows(probe, mapping).await? {
        return unclear(format!("by its default, {name} says that a new row is delivered"), None);
    }
    if let Marker::Status(_) = marker {
        let known = array(&format!("{DELIVERED} {GIVEN_UP} {WAITING}"));
        if probe.any(&format!("lower(nullif(concat({name}), '')) <> ALL ({known})")).await? {
            return unclear(format!("{name} has a value that may or may not mean delivered"), None);
        }
    }
    // With --mark, the user has said which column counts.
    if is_marked(column) {
        return Ok(Finding::Certain(Some(marker)));
    }
    let has_creation_time = mapping.parts.contains_key(&Part::CreatedAt);
    if matches!(marker, Marker::Unset(_)) && !has_creation_time && !probe.any(&waiting).await? {
        return unclear(format!("{name} may be the time at which a row is written"), None);
    }
    if column.is_named("deliveredat") && table.columns.iter().any(|other| other.suggests(SCHEDULE)) {
        return unclear(format!("in a job queue, {name} is a worker's claim and not a delivery"), None);
    }

    let is_empty = !probe.any("true").await?;
    let others = unsent.iter().filter(|other| other.name != column.name);
    for other in others.filter(|other| !other.suggests(BOOKKEEPING) && !other.suggests(SCHEDULE)) {
        let (other_name, second) = (&other.sql, named_marker(other));
        let (unset, shown) = match (&second, other.kind()) {
            (Some(status @ Marker::Status(_)), _) => (status.sql(""), None),
            (_, Kind::Boolean) => (format!("{other_name} IS NOT TRUE"), Some(format!("{other_name} IS NOT TRUE"))),
            _ if is_set_later(other) => (format!("{other_name} IS NULL"), Some(format!("{other_name} IS NULL"))),
            _ if [STATUS, FLAG].iter().any(|names| other.is_named(names)) => {
                return unclear(format!("either of {name} and {other_name} could say which were delivered"), None);
            }
            _ => continue,
        };
        let may_mark = second.is_some() || other.kind().is_time() && !other.suggests(ENDINGS);
        if is_empty && may_mark && second.is_none() {
            return unclear(format!("either of {name} and {other_name} could say which were delivered"), shown);
        }
        if probe.any(&format!("{waiting} AND NOT ({unset})")).await? {
            let own =
                (!matches!(marker, Marker::Status(_))).then(|| marker.to_string().replacen(&column.name, name, 1));
            let both = own.zip(shown).map(|(own, shown)| format!("{own} AND {shown}"));
            return unclear(format!("some rows are undelivered by {name}, but have {other_name} set"), both);
        }
        if may_mark && probe.any(&format!("{} AND {unset}", marker.delivered())).await? {
            return unclear(format!("some rows are delivered by {name}, but not by {other_name}"), shown);
        }
    }
    Ok(Finding::Certain(Some(marker)))
}

/// A line for each column that could be the marker, with its counts, and the likeliest condition.
pub(super) async fn likely_columns(probe: Probe<'_>, mapping: &Mapping) -> Result<(Vec<String>, Option<String>)> {
    let (mut lines, mut conditions) = (Vec::new(), Vec::new());
    for column in mapping.unsent(probe.table) {
        let (name, kind) = (&column.sql, column.kind());
        if column.counter || column.unique || column.suggests(BOOKKEEPING) {
            continue;
        }
        let value = match kind {
            Kind::Boolean | Kind::Integer => format!("{name}::text"),
            // Anything longer than a word could be part of a payload.
            Kind::Text => format!(
                "CASE WHEN concat({name}) ~ '^\\w{{1,24}}$' THEN concat({name}) WHEN {name} IS NOT NULL THEN 'other' END"
            ),
            _ if kind.is_time() && column.nullable => format!("CASE WHEN {name} IS NOT NULL THEN 'set' END"),
            _ => continue,
        };
        let counts = format!(
            "ARRAY(SELECT json_build_array(coalesce({value}, 'NULL'), count(*)) FROM {} GROUP BY {value} ORDER BY {value} LIMIT 11)",
            probe.source()
        );
        let counts: Vec<(String, u64)> = probe.value(&counts).await?;
        if counts.len() > 10 {
            continue;
        }
        let waiting: Vec<_> = counts.iter().filter(|(value, _)| among(WAITING, &value.to_lowercase())).collect();
        conditions.extend(match kind {
            _ if column.suggests(ENDINGS) || column.suggests(SCHEDULE) => None,
            Kind::Text if waiting.is_empty() => None,
            Kind::Text => {
                let values: Vec<_> = waiting.iter().map(|(value, _)| format!("'{value}'")).collect();
                Some(format!("{name} IN ({})", values.join(", ")))
            }
            Kind::Boolean => Some(format!("{name} IS NOT TRUE")),
            Kind::Integer => (column.is_named(STATUS) || column.is_named(FLAG)).then(|| format!("{name} = 0")),
            _ => Some(format!("{name} IS NULL")),
        });
        let counts: Vec<_> = counts.iter().map(|(value, count)| format!("{value} ({count})")).collect();
        lines.push(format!("{name}: {}", counts.join(", ")));
    }
    Ok((lines, conditions.into_iter().next()))
}
