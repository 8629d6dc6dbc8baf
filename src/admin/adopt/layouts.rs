//! The tables of well-known libraries, recognised by their whole set of columns.

use super::{
    Options, columns,
    mapping::{Mapping, Part},
    probe::Probe,
    table::{Table, among},
};
use crate::{Error, Result};

/// In its SQL, `{name}` stands for the column with that plain name.
pub(super) struct Layout {
    pub name: &'static str,
    columns: &'static str,
    /// Columns that only some versions have.
    optional: &'static str,
    /// Of two entries for a part, the later wins if the table has its columns.
    parts: &'static [(Part, &'static str)],
    headers: &'static [(&'static str, &'static str)],
    filter: Option<&'static str>,
    pub backlog: Backlog,
    pub zone: Zone,
    /// What consumers receive, and what else to know.
    pub note: &'static str,
    /// Why it cannot be relayed as it is, and what to do instead.
    obstacle: Option<(&'static str, &'static str)>,
}

/// Which rows are undelivered.
#[derive(Clone, Copy)]
pub(super) enum Backlog {
    /// The library deletes a row when it is done with it.
    All,
    Where(&'static str),
    /// The same, but only some set-ups ever mark a row. It is certain once one has been.
    WhereIfUsed(&'static str),
    /// The table does not say, for this reason.
    Unknown(&'static str),
}

/// The zone of its timestamps, should they have none.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zone {
    Utc,
    /// The application's, which the database does not know.
    Application,
    Unknown,
}

const PLAIN: Layout = Layout {
    name: "",
    columns: "",
    optional: "",
    parts: &[],
    headers: &[],
    filter: None,
    backlog: Backlog::All,
    zone: Zone::Unknown,
    note: "",
    obstacle: None,
};

const WATERMILL: Layout = Layout {
    parts: &[
        (Part::Id, "{uuid}"),
        (Part::EventType, "coalesce({metadata}::json ->> 'name', {TOPIC})"),
        (Part::AggregateType, "{TOPIC}"),
        (Part::Headers, "{metadata}"),
        (Part::DeliverAt, "({metadata}::json ->> '_watermill_delayed_until')::timestamptz"),
    ],
    note: "the payload as stored, with the metadata as headers; behind a Forwarder, the payload is its envelope",
    ..PLAIN
};

const LAYOUTS: &[Layout] = &[
    Layout {
        name: "Debezium",
        columns: "id aggregatetype aggregateid type payload",
        optional: "timestamp tracingspancontext",
        // The column holds Java properties, in which `=` has a backslash before it.
        headers: &[
            ("traceparent", r"substring({tracingspancontext} FROM '(?n)^traceparent=(\S+)')"),
            ("tracestate", r"replace(substring({tracingspancontext} FROM '(?n)^tracestate=(\S+)'), chr(92), '')"),
        ],
        backlog: Backlog::Unknown("Debezium does not mark the rows that it has sent"),
        note: "the payload as stored; a route with format = \"debezium\" keeps the topics, keys and headers",
        ..PLAIN
    },
    Layout {
        name: "Spring Modulith",
        columns: "id listenerid eventtype serializedevent publicationdate completiondate",
        optional: "status completionattempts lastresubmissiondate",
        parts: &[
            (Part::AggregateType, "{eventtype}"),
            (Part::Payload, "{serializedevent}"),
            (Part::CreatedAt, "{publicationdate}"),
        ],
        headers: &[("listener-id", "{listenerid}")],
        // Its status PUBLISHED means that the listener has yet to run.
        backlog: Backlog::Where("{completiondate} IS NULL"),
        zone: Zone::Utc,
        note: "one event per listener, each with its own ID, so pick one listener with --where; the listeners still run",
        ..PLAIN
    },
    Layout {
        name: "MassTransit",
        columns: "sequencenumber messageid messagetype contenttype body senttime enqueuetime headers destinationaddress",
        optional: "properties inboxmessageid inboxconsumerid outboxid conversationid correlationid initiatorid requestid \
                   sourceaddress responseaddress faultaddress expirationtime",
        parts: &[
            (Part::Id, "{messageid}"),
            (Part::EventType, "split_part({messagetype}, ';', 1)"),
            (Part::AggregateType, "translate(substring({destinationaddress} FROM '^[^?]*/([^/?]+)'), ':', '.')"),
            (Part::CreatedAt, "{senttime}"),
            (Part::DeliverAt, "{enqueuetime}"),
        ],
        zone: Zone::Utc,
        note: "MassTransit's envelope, with the message inside it; switch its delivery service off, or both send",
        ..PLAIN
    },
    Layout {
        name: "CAP's received messages",
        columns: "id name group content retries added expiresat statusname",
        optional: "version",
        obstacle: Some(("these are messages that the application has consumed", "adopt the table `published`")),
        ..PLAIN
    },
    Layout {
        name: "CAP",
        columns: "id name content retries added expiresat statusname",
        optional: "version",
        parts: &[
            (Part::AggregateType, "{name}"),
            (Part::Payload, "{content}::json -> 'Value'"),
            (Part::Headers, "{content}::json -> 'Headers'"),
            (Part::CreatedAt, "{added}"),
            // .NET writes a span of a day or more as `days.hours:minutes:seconds`.
            (
                Part::DeliverAt,
                "{added}::timestamptz + \
                 regexp_replace({content}::json -> 'Headers' ->> 'cap-delaytime', '^([0-9]+)[.]', '\\1 ')::interval",
            ),
        ],
        backlog: Backlog::Where("{statusname} <> 'Succeeded'"),
        zone: Zone::Application,
        note: "the message's value, with CAP's headers; CAP also sends from memory, so take it off the real broker",
        ..PLAIN
    },
    Layout {
        name: "Wolverine",
        columns: "id ownerid destination deliverby body messagetype",
        optional: "attempts",
        obstacle: Some((
            "its body is Wolverine's private binary envelope, which no consumer reads, and Wolverine sends each message \
             from memory anyway",
            "have the application call outbox.enqueue instead",
        )),
        ..PLAIN
    },
    Layout {
        name: "Eventuate Tram",
        columns: "id destination headers payload published creationtime",
        optional: "messagepartition dbid",
        parts: &[
            (Part::Id, "{id}"),
            (Part::Id, "{dbid}"),
            (
                Part::EventType,
                "coalesce({headers}::json ->> 'event-type', {headers}::json ->> 'command_type', {destination})",
            ),
            (Part::AggregateType, "{destination}"),
            (Part::AggregateId, "coalesce({headers}::json ->> 'PARTITION_ID', {id})"),
            (Part::CreatedAt, "to_timestamp({creationtime} / 1000.0)"),
        ],
        // The CDC service sets it when it polls, and not when it reads the log.
        backlog: Backlog::WhereIfUsed("{published} = 0"),
        note: "the bare payload with Eventuate's headers, and not the JSON envelope that Eventuate's consumers expect",
        ..PLAIN
    },
    Layout {
        name: "Watermill",
        columns: "offset uuid payload metadata createdat acked",
        backlog: Backlog::Where("{acked} IS NOT TRUE"),
        ..WATERMILL
    },
    Layout {
        name: "Watermill",
        columns: "offset uuid payload metadata createdat",
        optional: "transactionid",
        backlog: Backlog::Unknown("Watermill keeps each subscriber's position in its table of offsets"),
        ..WATERMILL
    },
    Layout {
        name: "Symfony Messenger",
        columns: "id body headers queuename createdat availableat deliveredat",
        parts: &[
            (Part::EventType, "coalesce({headers}::json ->> 'type', {queuename})"),
            (Part::AggregateType, "{queuename}"),
            (Part::DeliverAt, "{availableat}"),
        ],
        filter: Some("{queuename} <> 'failed'"),
        // `delivered_at` is a worker's claim. An acknowledged row is deleted.
        backlog: Backlog::All,
        zone: Zone::Application,
        note: "the body as stored, which only PHP can read unless the transport has Symfony's JSON serializer",
        ..PLAIN
    },
    Layout {
        name: "Entity Framework",
        columns: "id type content occurredonutc processedonutc",
        optional: "error",
        parts: &[(Part::AggregateType, "{type}"), (Part::CreatedAt, "{occurredonutc}")],
        backlog: Backlog::Where("{processedonutc} IS NULL"),
        zone: Zone::Utc,
        note: "the content as stored, with any `$type` that the serializer put in it",
        ..PLAIN
    },
];

impl Layout {
    pub fn of(table: &Table) -> Option<&'static Self> {
        LAYOUTS.iter().find(|layout| layout.columns.split(' ').all(|name| table.named(name).is_some()))
    }

    /// Whether the table has only the library's columns. One more could change what a row means.
    pub fn is_exactly(&self, table: &Table) -> bool {
        table.columns.iter().all(|column| column.is_named(self.columns) || among(self.optional, &column.plain()))
    }

    /// The mapping that the library's schema implies, for the parts that no flag gives.
    pub async fn mapping(&self, probe: Probe<'_>, options: &Options) -> Result<Mapping> {
        let table = probe.table;
        if let Some((cause, remedy)) = self.obstacle
            && !options.parts.contains_key(&Part::Payload)
        {
            let cause = format!("{} has the layout of {}: {cause}", table.name, self.name);
            return Err(Error::config(cause).with_remedy(format!("{remedy}, or pass --payload to relay it as it is")));
        }
        let mut mapping = Mapping { filter: self.filter.and_then(|sql| fill(table, sql)), ..Mapping::default() };
        for (part, sql) in self.parts.iter().filter(|(part, _)| !options.parts.contains_key(part)) {
            if let Some(sql) = fill(table, sql) {
                mapping.parts.extend(columns::parse(probe, &part.flag(), &sql).await?.map(|source| (*part, source)));
            }
        }
        for (name, sql) in self.headers {
            if let Some(sql) = fill(table, sql) {
                let source = columns::parse(probe, "--header", &sql).await?;
                mapping.headers.extend(source.map(|source| ((*name).to_owned(), source)));
            }
        }
        Ok(mapping)
    }
}

/// A layout's SQL for this table. `None` when it needs a column that the table lacks.
pub(super) fn fill(table: &Table, template: &str) -> Option<String> {
    let mut pieces = template.split('{');
    let mut sql = pieces.next()?.to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}')?;
        if name == "TOPIC" {
            let topic = table.bare_name.strip_prefix("watermill_").unwrap_or(&table.bare_name);
            sql += &format!("'{}'", topic.replace('\'', "''"));
        } else {
            sql += &table.named(name)?.sql;
        }
        sql += rest;
    }
    Some(sql)
}
