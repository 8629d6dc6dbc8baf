//! Filling a mapping's parts: from the flags, and for a new adoption from the names of the columns.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Options, Order, Question,
    mapping::{Mapping, Part, Source},
    probe::Probe,
    table::{Column, Kind, Table, list},
};
use crate::{Error, Result};

/// The names that a part's column goes by, in groups, the likeliest first. Two columns from one group are ambiguous.
/// The payload comes first, so that its column is taken for nothing else.
const NAMES: [(Part, &[&str]); 9] = [
    (Part::Payload, &["payload eventpayload data eventdata body messagebody", "message content"]),
    (Part::EventType, &["eventtype type eventname messagetype", "event name", "topic topicname routingkey"]),
    (Part::AggregateType, &["aggregatetype aggregatename entitytype", "aggregate entity", "topic topicname"]),
    (Part::AggregateId, &["aggregateid entityid", "partitionkey messagekey key"]),
    (Part::ContentType, &["contenttype"]),
    (Part::SchemaVersion, &["schemaversion", "eventversion"]),
    (Part::Headers, &["headers messageheaders"]),
    (Part::CreatedAt, &["createdat", "created createdon insertedat", "occurredat occurredon timestamp"]),
    (Part::DeliverAt, &["deliverat publishat sendat scheduledat scheduledfor"]),
];
const ID_NAMES: &str = "id eventid messageid uuid";

/// Applies what the flags say.
pub(super) async fn apply_flags(probe: Probe<'_>, mapping: &mut Mapping, options: &Options) -> Result<()> {
    for (&part, given) in &options.parts {
        match parse(probe, &part.flag(), given).await? {
            Some(source) => {
                check(probe.table, part, &source)?;
                mapping.parts.insert(part, source);
            }
            None if part.is_name() => {
                let remedy =
                    if part == Part::AggregateId { "pass --unordered or --in-order" } else { "give a constant" };
                return Err(Error::config(format!("every event has an {}", part.name())).with_remedy(remedy));
            }
            None => _ = mapping.parts.remove(&part),
        }
    }
    match options.order {
        Some(Order::Unordered) => mapping.parts.insert(Part::AggregateId, Source::Unordered),
        Some(Order::InOrder) => mapping.parts.insert(Part::AggregateId, Source::Constant("all".to_owned())),
        None => None,
    };
    for (name, given) in &options.headers {
        match parse(probe, "--header", given).await? {
            Some(source) => mapping.headers.insert(name.clone(), source),
            None => mapping.headers.remove(name),
        };
    }
    if let Some(filter) = &options.filter {
        mapping.filter = Some(filter.clone()).filter(|filter| filter != "none");
    }
    Ok(())
}

/// A flag's value: `none`, a column, a constant or an expression.
pub(super) async fn parse(probe: Probe<'_>, flag: &str, given: &str) -> Result<Option<Source>> {
    static CONSTANT: LazyLock<Regex> = LazyLock::new(|| Regex::new("^'((?:[^']|'')*)'$").expect("a valid pattern"));
    Ok(Some(if given == "none" {
        return Ok(None);
    } else if let Some(column) = probe.table.column(given) {
        Source::Column(column.name.clone())
    } else if let Some(constant) = CONSTANT.captures(given) {
        Source::Constant(constant[1].replace("''", "'"))
    } else if given.parse::<i32>().is_ok() {
        Source::Constant(given.to_owned())
    } else if given.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err(probe.table.no_column(flag, given));
    } else {
        Source::Expression { sql: given.to_owned(), kind: probe.kind_of(flag, given).await? }
    }))
}

fn check(table: &Table, part: Part, source: &Source) -> Result<()> {
    let (flag, name) = (part.flag(), part.name());
    let cause = match source {
        Source::Constant(_) if matches!(part, Part::Id | Part::CreatedAt | Part::DeliverAt) => "cannot be a constant",
        Source::Constant(text) if part == Part::SchemaVersion && text.parse::<i32>().is_err() => "must be an integer",
        Source::Constant(_) => return Ok(()),
        _ if part.takes(source.kind(table)) => return Ok(()),
        _ => &match source.column(table) {
            Some(column) => format!("{} is of type {}, which cannot be a {name}", column.sql, column.type_name),
            None => format!("gives a value that cannot be a {name}"),
        },
    };
    Err(Error::config(format!("{flag} {cause}")).with_remedy("name a column, or give an expression of the right type"))
}

/// Fills the parts that neither a flag nor a layout has, and asks about those that it cannot.
pub(super) fn recognise(table: &Table, mapping: &mut Mapping, options: &Options) -> Vec<Question> {
    let mut questions = Vec::new();
    let is_open = |mapping: &Mapping, part| !mapping.parts.contains_key(&part) && !options.parts.contains_key(&part);
    if is_open(mapping, Part::Id) {
        match id(table) {
            Ok(source) => mapping.parts.extend(source.map(|source| (Part::Id, source))),
            Err(question) => questions.push(question),
        }
    }
    for (part, groups) in NAMES {
        if !is_open(mapping, part) {
            continue;
        }
        let payload = mapping.column(table, Part::Payload).map(|column| &column.name);
        let suits = |column: &&Column| {
            let is_body = matches!(column.kind(), Kind::Json | Kind::LargeObject);
            part.takes(column.kind()) && payload != Some(&column.name) && !(part.is_name() && is_body)
        };
        let named = |names: &&str| -> Vec<&Column> {
            let is_json_event = |c: &Column| part == Part::Payload && c.is_named("event") && c.kind() == Kind::Json;
            table.columns.iter().filter(suits).filter(|c| c.is_named(names) || is_json_event(c)).collect()
        };
        match groups.iter().map(named).find(|columns| !columns.is_empty()).unwrap_or_default()[..] {
            [column] => _ = mapping.parts.insert(part, Source::Column(column.name.clone())),
            [] => questions.extend(missing(table, mapping, part)),
            ref several => questions.push(ambiguous(part, several)),
        }
    }
    questions
}

/// Consumers drop events that share an ID, so only what is unique will do.
fn id(table: &Table) -> Result<Option<Source>, Question> {
    let whole = |column: &Column| Ok(Some(Source::Column(column.name.clone())));
    let key: Vec<_> = table.columns.iter().filter(|column| column.in_key).collect();
    // PostgreSQL makes a primary key include the partition key, which then tells no rows apart unless it counts them.
    let telling: Vec<_> = key.iter().filter(|column| !column.partitions || column.kind() == Kind::Integer).collect();
    let named: Vec<_> = table.columns.iter().filter(|column| column.is_named(ID_NAMES)).collect();
    match (&named[..], &key[..]) {
        ([column], _) if column.unique || key.is_empty() => whole(column),
        ([column], _) if matches!(telling[..], [only] if only.name == column.name) => whole(column),
        ([column], _) if !column.in_key => Err(Question::new(
            format!("the id is ambiguous: {} is not the primary key, and may refer to something else", column.sql),
            ["--id", &if let [only] = key[..] { only.sql.clone() } else { format!("({})", list(key)) }],
        )),
        ([_, _, ..], _) => {
            let mut named = named;
            named.sort_by_key(|column| !column.unique);
            Err(ambiguous(Part::Id, &named))
        }
        (_, []) => Ok(None),
        (_, [only]) => whole(only),
        _ => Ok(Some(Source::Key(key.iter().map(|column| column.name.clone()).collect()))),
    }
}

fn ambiguous(part: Part, columns: &[&Column]) -> Question {
    let text = format!("the {} is ambiguous: it could be any of {}", part.name(), list(columns.iter().copied()));
    Question::new(text, [&part.flag(), &columns[0].sql])
}

/// The question about a part for which no column is named, if every event needs one.
fn missing(table: &Table, mapping: &Mapping, part: Part) -> Option<Question> {
    let (flag, unsent) = (part.flag(), mapping.unsent(table));
    let lacks = format!("no column looks like the {}", part.name());
    match part {
        Part::AggregateId => Some(Question::new(
            format!(
                "{lacks}, within which events keep their order: pass {flag} with a column or an expression, --in-order \
                 for one line of events, or --unordered"
            ),
            ["--in-order"],
        )),
        Part::EventType | Part::AggregateType => Some(Question::new(
            format!("{lacks}: pass {flag} with a column, an expression or a constant"),
            [&flag, &format!("'{}'", table.bare_name.replace('\'', "''"))],
        )),
        Part::Payload => {
            let of_kind = |kind| unsent.iter().find(|column| column.kind() == kind);
            let named = unsent.iter().find(|column| column.suggests("payload body data content event message value"));
            let likely = of_kind(Kind::Json).or(of_kind(Kind::Bytes)).or(of_kind(Kind::LargeObject)).or(named);
            let text = format!("{lacks}: pass {flag} with one of {}, or none", list(unsent.iter().copied()));
            Some(Question::new(text, [&flag, likely.map_or("none", |column| &column.sql)]))
        }
        _ => None,
    }
}

/// Hibernate stores a `@Lob` in a text column as the number of a large object.
pub(super) async fn find_large_objects(probe: Probe<'_>, mapping: &mut Mapping) -> Result<()> {
    let Some(payload) = mapping.column(probe.table, Part::Payload).filter(|column| column.kind() == Kind::Text) else {
        return Ok(());
    };
    let (column, source) = (&payload.sql, probe.source());
    let all_are = format!(
        "SELECT bool_and(CASE WHEN number ~ '^[0-9]{{1,10}}$' THEN
             EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid::text = number) ELSE false END) IS TRUE
         FROM (SELECT left(concat({column}), 11) FROM {source} WHERE {column} IS NOT NULL LIMIT 3) sample (number)"
    );
    if probe.value(&all_are).await? {
        let source = Source::Expression { sql: format!("{column}::oid"), kind: Kind::LargeObject };
        mapping.parts.insert(Part::Payload, source);
    }
    Ok(())
}

/// Checks a mapping against the table as it is now, which a stored one may have outlived.
pub(super) async fn verify(probe: Probe<'_>, mapping: &mut Mapping) -> Result<()> {
    let table = probe.table;
    for (flag, name) in mapping.names_mut() {
        if table.column(name).is_none() {
            let remedy = format!("pass {flag} to say what takes its place; it has {}", list(&table.columns));
            return Err(Error::config(format!("{} no longer has the column {name}", table.name)).with_remedy(remedy));
        }
    }
    let parts = mapping.parts.iter_mut().map(|(part, source)| (part.flag(), source));
    for (flag, source) in parts.chain(mapping.headers.values_mut().map(|source| ("--header".to_owned(), source))) {
        if let Source::Expression { sql, kind } = source {
            *kind = probe.kind_of(&flag, sql).await?;
        }
    }
    if let Some(filter) = &mapping.filter {
        probe.kind_of("--where", &format!("({filter}\n) IS TRUE")).await?;
    }
    for (&part, source) in &mapping.parts {
        check(table, part, source)?;
        let is_payload = matches!(source, Source::Column(_)) && mapping.parts.get(&Part::Payload) == Some(source);
        if part.is_name() && is_payload {
            let cause = format!("{source} is the payload, and as the {} it would show in topics and logs", part.name());
            return Err(Error::config(cause).with_remedy(format!("pass {} with something else", part.flag())));
        }
    }
    Ok(())
}
