//! How a row becomes an event. This is what an adoption stores, so its serialised form must stay readable.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::{
    marker::Marker,
    table::{Column, Kind, Table},
    tidy::Tidy,
};

/// A part of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Id,
    EventType,
    AggregateType,
    AggregateId,
    Payload,
    ContentType,
    SchemaVersion,
    Headers,
    CreatedAt,
    DeliverAt,
}

/// Where a value comes from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Source {
    Column(String),
    /// The columns of a primary key, together.
    Key(Vec<String>),
    Constant(String),
    Expression {
        sql: String,
        kind: Kind,
    },
    /// As the aggregate ID: each event is an aggregate of its own.
    Unordered,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Mapping {
    /// A part that nothing fills is absent.
    pub parts: BTreeMap<Part, Source>,
    pub headers: BTreeMap<String, Source>,
    /// The condition of `--where`.
    pub filter: Option<String>,
    /// What tells an undelivered row from a delivered one.
    pub marker: Option<Marker>,
    pub order_by: Option<String>,
    /// The zone of timestamps that have none.
    pub zone: Option<String>,
    pub tidy: Tidy,
    /// The table's OID and each column's number, by which a renamed column is found again.
    pub table_oid: u32,
    pub numbers: BTreeMap<String, i16>,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::EventType => "event_type",
            Self::AggregateType => "aggregate_type",
            Self::AggregateId => "aggregate_id",
            Self::Payload => "payload",
            Self::ContentType => "content_type",
            Self::SchemaVersion => "schema_version",
            Self::Headers => "headers",
            Self::CreatedAt => "created_at",
            Self::DeliverAt => "deliver_at",
        }
    }

    pub fn flag(self) -> String {
        format!("--{}", self.name().replace('_', "-"))
    }

    /// Whether it names the event, so that it shows in topics and logs.
    pub(super) fn is_name(self) -> bool {
        matches!(self, Self::EventType | Self::AggregateType | Self::AggregateId)
    }

    pub(super) fn takes(self, kind: Kind) -> bool {
        match self {
            Self::SchemaVersion => kind == Kind::Integer,
            Self::CreatedAt | Self::DeliverAt => kind.is_time(),
            _ => true,
        }
    }
}

impl Source {
    pub fn column<'t>(&self, table: &'t Table) -> Option<&'t Column> {
        if let Self::Column(name) = self { table.column(name) } else { None }
    }

    pub fn kind(&self, table: &Table) -> Kind {
        match self {
            Self::Expression { kind, .. } => *kind,
            _ => self.column(table).map_or(Kind::Other, Column::kind),
        }
    }

    /// The columns that it reads.
    pub fn reads<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        match self {
            Self::Column(name) => table.column(name).into_iter().collect(),
            Self::Key(names) => names.iter().filter_map(|name| table.column(name)).collect(),
            Self::Expression { sql, .. } => table.mentioned(sql),
            Self::Constant(_) | Self::Unordered => Vec::new(),
        }
    }

    fn names_mut(&mut self) -> &mut [String] {
        match self {
            Self::Column(name) => std::slice::from_mut(name),
            Self::Key(names) => names,
            _ => &mut [],
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(text) | Self::Expression { sql: text, .. } => f.write_str(text),
            Self::Key(names) => write!(f, "({})", names.join(", ")),
            Self::Constant(text) => write!(f, "always '{text}'"),
            Self::Unordered => f.write_str("the row's ID, so events keep no order"),
        }
    }
}

impl Mapping {
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.parts.values().chain(self.headers.values())
    }

    /// The column that fills `part`, if one does.
    pub fn column<'t>(&self, table: &'t Table, part: Part) -> Option<&'t Column> {
        self.parts.get(&part)?.column(table)
    }

    /// Whether the event has anything of this column.
    pub fn sends(&self, table: &Table, column: &Column) -> bool {
        self.sources().flat_map(|source| source.reads(table)).any(|read| read.name == column.name)
    }

    /// The columns of which the event has nothing.
    pub fn unsent<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        table.columns.iter().filter(|column| !self.sends(table, column)).collect()
    }

    /// The columns that make the event, or decide whether there is one.
    pub fn reads<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        let mut conditions = self.marker.as_ref().map(|marker| marker.reads(table)).unwrap_or_default();
        conditions.extend(self.filter.iter().flat_map(|sql| table.mentioned(sql)));
        let read = |column: &&Column| self.sends(table, column) || conditions.iter().any(|c| c.name == column.name);
        table.columns.iter().filter(read).collect()
    }

    /// The name of each column that is used as such, with the flag that chooses it.
    pub fn names_mut(&mut self) -> Vec<(String, &mut String)> {
        let mut names = Vec::new();
        for (part, source) in &mut self.parts {
            names.extend(source.names_mut().iter_mut().map(|name| (part.flag(), name)));
        }
        for source in self.headers.values_mut() {
            names.extend(source.names_mut().iter_mut().map(|name| ("--header".to_owned(), name)));
        }
        names.extend(self.marker.as_mut().and_then(Marker::name_mut).map(|name| ("--undelivered".to_owned(), name)));
        if let Tidy::Mark(marks) = &mut self.tidy {
            names.extend(marks.iter_mut().map(|(name, _)| ("--mark".to_owned(), name)));
        }
        names
    }

    /// Follows the columns that have been renamed since this was stored, and notes the table as it is now.
    pub fn follow(&mut self, table: &Table) {
        let numbers = table.columns.iter().map(|column| (column.name.clone(), column.number)).collect();
        let former = std::mem::replace(&mut self.numbers, numbers);
        // Another table, or a restored one, may number its columns otherwise.
        if std::mem::replace(&mut self.table_oid, table.oid) != table.oid {
            return;
        }
        for (_, name) in self.names_mut() {
            let renamed = table.columns.iter().find(|column| former.get(name) == Some(&column.number));
            if let (None, Some(renamed)) = (table.column(name), renamed) {
                name.clone_from(&renamed.name);
            }
        }
    }

    pub fn zone(&self) -> &str {
        self.zone.as_deref().unwrap_or("UTC")
    }

    /// Each setting's name and value, for people.
    pub fn settings(&self) -> Vec<(String, String)> {
        let parts = self.parts.iter().map(|(part, source)| (part.name().to_owned(), source.to_string()));
        let headers = self.headers.iter().map(|(name, source)| (format!("header {name}"), source.to_string()));
        let rest = [
            ("time zone", self.zone.clone()),
            ("where", self.filter.clone()),
            ("undelivered", self.marker.as_ref().map(Marker::to_string)),
            ("order by", self.order_by.clone()),
            ("forwarded rows", Some(self.tidy.to_string())),
        ];
        parts
            .chain(headers)
            .chain(rest.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))))
            .collect()
    }
}
