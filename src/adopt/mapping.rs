//! Which column becomes which part of the event.

use super::table::{Column, Kind, Table, list};
use crate::{Error, Result, db::literal};

#[derive(clap::Args)]
#[command(next_help_heading = "Mapping (a column, a constant in SQL's single quotes, or `none`)")]
#[group(id = "mapping")]
pub(crate) struct Flags {
    /// The row's ID
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    /// What happened
    #[arg(long, value_name = "COLUMN")]
    event_type: Option<String>,
    /// The kind of thing that it happened to, which picks the topic
    #[arg(long, value_name = "COLUMN")]
    aggregate_type: Option<String>,
    /// Which one it happened to; events keep their order within one
    #[arg(long, value_name = "COLUMN")]
    aggregate_id: Option<String>,
    /// The message body
    #[arg(long, value_name = "COLUMN")]
    payload: Option<String>,
    /// The payload's media type
    #[arg(long, value_name = "COLUMN")]
    content_type: Option<String>,
    /// The version of the payload's schema, an integer
    #[arg(long, value_name = "COLUMN")]
    schema_version: Option<String>,
    /// A JSON object of headers
    #[arg(long, value_name = "COLUMN")]
    headers: Option<String>,
    /// One more header; may be repeated
    #[arg(long, value_name = "NAME=COLUMN", value_parser = super::pair)]
    header: Vec<(String, String)>,
    /// When the row was written
    #[arg(long, value_name = "COLUMN")]
    created_at: Option<String>,
    /// The earliest time to deliver it
    #[arg(long, value_name = "COLUMN")]
    deliver_at: Option<String>,
}

/// A part of the event, and how to recognise its column.
struct Field {
    name: &'static str,
    /// Groups of names, the likeliest first. Two columns from one group are ambiguous.
    names: &'static [&'static str],
    suits: fn(Kind) -> bool,
    required: bool,
}

impl Field {
    const fn required(name: &'static str, names: &'static [&'static str]) -> Self {
        Self { name, names, suits: |_| true, required: true }
    }

    const fn optional(name: &'static str, names: &'static [&'static str], suits: fn(Kind) -> bool) -> Self {
        Self { name, names, suits, required: false }
    }
}

const ID: Field = Field::optional("id", &["id eventid messageid uuid"], |_| true);
const EVENT_TYPE: Field =
    Field::required("event_type", &["eventtype type eventname messagetype", "event name", "topic routingkey"]);
const AGGREGATE_TYPE: Field =
    Field::required("aggregate_type", &["aggregatetype aggregatename entitytype", "aggregate entity", "topic"]);
const AGGREGATE_ID: Field = Field::required("aggregate_id", &["aggregateid entityid", "partitionkey messagekey key"]);
const PAYLOAD: Field = Field::required("payload", &["payload eventpayload data eventdata body", "message content"]);
const CONTENT_TYPE: Field = Field::optional("content_type", &["contenttype"], |_| true);
const SCHEMA_VERSION: Field =
    Field::optional("schema_version", &["schemaversion", "eventversion"], |kind| kind == Kind::Integer);
const HEADERS: Field = Field::optional("headers", &["headers"], |_| true);
const CREATED_AT: Field = Field::optional(
    "created_at",
    &["createdat", "created createdon insertedat", "occurredat occurredon timestamp"],
    Kind::is_time,
);
// Not `availableAt` or `nextAttemptAt`: those are a dispatcher's retry times, and a delayed event keeps no order.
const DELIVER_AT: Field =
    Field::optional("deliver_at", &["deliverat publishat sendat scheduledat scheduledfor"], Kind::is_time);

pub(crate) enum Source<'t> {
    Column(&'t Column),
    Constant(String),
}

pub(crate) struct Mapping<'t> {
    /// By the name of the column of `outbox.events`. A part that nothing fills is absent.
    pub fields: Vec<(&'static str, Source<'t>)>,
    pub headers: Vec<(String, Source<'t>)>,
}

impl<'t> Mapping<'t> {
    pub fn find(table: &'t Table, flags: &Flags) -> Result<Self> {
        let mut fields = Vec::new();
        for (field, given) in [
            (ID, &flags.id),
            (EVENT_TYPE, &flags.event_type),
            (AGGREGATE_TYPE, &flags.aggregate_type),
            (AGGREGATE_ID, &flags.aggregate_id),
            (PAYLOAD, &flags.payload),
            (CONTENT_TYPE, &flags.content_type),
            (SCHEMA_VERSION, &flags.schema_version),
            (HEADERS, &flags.headers),
            (CREATED_AT, &flags.created_at),
            (DELIVER_AT, &flags.deliver_at),
        ] {
            fields.extend(field.source(table, given.as_deref())?.map(|source| (field.name, source)));
        }
        let header = |(name, given): &(String, String)| Ok((name.clone(), Source::parse(table, "--header", given)?));
        Ok(Self { fields, headers: flags.header.iter().map(header).collect::<Result<_>>()? })
    }

    fn source(&self, field: &str) -> Option<&Source<'t>> {
        self.fields.iter().find(|(name, _)| *name == field).map(|(_, source)| source)
    }

    /// The column that fills `field`, if one does.
    pub fn column(&self, field: &str) -> Option<&'t Column> {
        self.source(field)?.column()
    }

    pub fn uses(&self, column: &Column) -> bool {
        let sources = self.fields.iter().map(|(_, source)| source).chain(self.headers.iter().map(|(_, source)| source));
        sources.filter_map(Source::column).any(|used| used.name == column.name)
    }

    /// An `outbox.adopted_row` made from the columns, each named with `prefix`.
    pub fn row(&self, outbox: &str, prefix: &str, time_zone: &str) -> String {
        let text = |field: &str| self.source(field).map_or("NULL".to_owned(), |source| source.text(prefix));
        let is = |field: &str, kind: Kind| self.column(field).is_some_and(|column| column.kind == kind);
        let time = |field: &str| match self.source(field) {
            None => "NULL".to_owned(),
            Some(source) => {
                let zone = if is(field, Kind::LocalTime) { literal(time_zone) } else { "NULL".to_owned() };
                format!("{outbox}.adopted_time({}, {zone})", source.text(prefix))
            }
        };
        let (payload, bytes) = if is("payload", Kind::Bytes) {
            ("NULL".to_owned(), format!("({})::bytea", text("payload")))
        } else {
            (text("payload"), "NULL".to_owned())
        };
        let pairs: Vec<_> =
            self.headers.iter().map(|(name, source)| format!("{}, {}", literal(name), source.text(prefix))).collect();
        let more_headers = if pairs.is_empty() {
            "NULL".to_owned()
        } else {
            format!("jsonb_strip_nulls(jsonb_object(ARRAY[{}]))", pairs.join(", "))
        };
        let values = [
            text("id"),
            text("event_type"),
            text("aggregate_type"),
            text("aggregate_id"),
            payload,
            bytes,
            text("content_type"),
            text("schema_version"),
            text("headers"),
            more_headers,
            time("created_at"),
            time("deliver_at"),
        ];
        format!("ROW(\n        {}\n    )::{outbox}.adopted_row", values.join(",\n        "))
    }
}

impl Field {
    fn source<'t>(&self, table: &'t Table, given: Option<&str>) -> Result<Option<Source<'t>>> {
        let (name, flag) = (self.name, format!("--{}", self.name.replace('_', "-")));
        let refuse = |cause: String| Err(Error::config(cause));
        match given {
            Some("none") if !self.required || name == PAYLOAD.name => Ok(None),
            Some(given) => match Source::parse(table, &flag, given)? {
                Source::Column(column) if !(self.suits)(column.kind) => {
                    refuse(format!("{flag}: {} is of type {}, which cannot be a {name}", column.sql, column.type_name))
                }
                Source::Constant(_) if [ID.name, CREATED_AT.name, DELIVER_AT.name].contains(&name) => {
                    refuse(format!("{flag} cannot be a constant; name a column"))
                }
                Source::Constant(text) if name == SCHEMA_VERSION.name && text.parse::<i32>().is_err() => {
                    refuse(format!("{flag} must be an integer"))
                }
                source => Ok(Some(source)),
            },
            None => match table.candidates(self.names, self.suits)[..] {
                // It may refer to something else, and events that share an ID are dropped as repeats.
                [column]
                    if name == ID.name
                        && !column.primary_key
                        && table.columns.iter().any(|other| other.primary_key) =>
                {
                    refuse(format!("the id is ambiguous: {} is not the primary key; choose with {flag}", column.sql))
                }
                [column] => Ok(Some(Source::Column(column))),
                [] if name == ID.name => Ok(table.columns.iter().find(|column| column.primary_key).map(Source::Column)),
                [] if self.required => refuse(format!(
                    "no column of {} looks like the {name}; pass {flag} with one of {}, or a constant: {flag} \"'text'\"",
                    table.name,
                    list(&table.columns)
                )),
                [] => Ok(None),
                ref several => refuse(format!(
                    "the {name} is ambiguous: it could be any of {}; choose with {flag}",
                    list(several.iter().copied())
                )),
            },
        }
    }
}

impl<'t> Source<'t> {
    fn parse(table: &'t Table, flag: &str, given: &str) -> Result<Self> {
        match given.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            Some(constant) => Ok(Self::Constant(constant.replace("''", "'"))),
            None => table.column(flag, given).map(Self::Column),
        }
    }

    fn column(&self) -> Option<&'t Column> {
        match self {
            Self::Column(column) => Some(column),
            Self::Constant(_) => None,
        }
    }

    /// `concat` rather than a cast: the table's owner can define casts, and the trigger would run them as the
    /// outbox's owner. It also lets a column change its type.
    fn text(&self, prefix: &str) -> String {
        match self {
            // Always quoted, because PL/pgSQL reserves words that SQL does not.
            Self::Column(column) => {
                let name = format!("{prefix}{}", super::quoted(&column.name));
                format!("CASE WHEN {name} IS NOT NULL THEN concat({name}) END")
            }
            Self::Constant(text) => literal(text),
        }
    }
}
