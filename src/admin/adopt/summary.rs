//! What a plan comes to, for people: the mapping, what changes, and a few rows as events.

use serde::Deserialize;

use super::{
    Question,
    backfill::Backfill,
    functions::Functions,
    layouts::Layout,
    mapping::{Mapping, Part},
    probe::Probe,
    table::{Kind, Table, list},
};
use crate::{Error, Result};

/// A row as an event, without its payload or its headers' values.
#[derive(Deserialize)]
pub(crate) struct Sample {
    pub id: Option<String>,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub payload_bytes: Option<u64>,
    pub deliver_at: Option<String>,
}

/// Names and values.
pub(super) fn lines(
    table: &Table,
    layout: Option<&Layout>,
    mapping: &Mapping,
    backfill: &Backfill,
) -> Vec<(String, String)> {
    let mut lines = vec![("table".to_owned(), table.name.clone())];
    if let Some(layout) = layout.filter(|layout| layout.is_exactly(table) && !layout.note.is_empty()) {
        lines.push(("layout".to_owned(), layout.name.to_owned()));
        lines.push(("consumers get".to_owned(), layout.note.to_owned()));
    }
    for (name, value) in mapping.settings() {
        let column = mapping.parts.iter().find(|(part, _)| part.name() == name).and_then(|(_, s)| s.column(table));
        lines.push((
            name,
            match column {
                Some(c) if c.kind() == Kind::LocalTime => {
                    format!("{} ({}, read as {})", c.sql, c.type_name, mapping.zone())
                }
                Some(c) if c.kind() == Kind::LargeObject => format!("{} (the large object's content)", c.sql),
                Some(c) => format!("{} ({})", c.sql, c.type_name),
                None => value,
            },
        ));
    }
    let new_rows = match (&mapping.marker, &mapping.filter) {
        (None, None) => "are all forwarded",
        (None, Some(_)) => "are forwarded if they meet `where`, whatever else they say",
        (Some(_), _) => "are forwarded unless they arrive delivered",
    };
    let given_up = format!("{} dead or cancelled rows; --undelivered can include them", backfill.given_up);
    let more = [
        ("new rows", Some(new_rows.to_owned())),
        ("not sent", Some(list(mapping.unsent(table))).filter(|unsent| !unsent.is_empty())),
        ("backfill", Some(backfill.description.clone())),
        ("in order of", backfill.rows.as_ref().map(|_| backfill.order.replace('\n', ""))),
        ("left behind", (backfill.given_up > 0).then_some(given_up)),
    ];
    lines.extend(more.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    lines
}

/// Each setting that differs, with its old and its new value.
pub(super) fn changes(old: &Mapping, new: &Mapping) -> Vec<[String; 3]> {
    let (old, new) = (old.settings(), new.settings());
    let value = |settings: &[(String, String)], wanted: &str| {
        settings.iter().find(|(name, _)| name == wanted).map_or("none".to_owned(), |(_, value)| value.clone())
    };
    let dropped = old.iter().filter(|(name, _)| new.iter().all(|(kept, _)| kept != name));
    let all = new.iter().chain(dropped).map(|(name, _)| [name.clone(), value(&old, name), value(&new, name)]);
    all.filter(|[_, old, new]| old != new).collect()
}

/// A few of the rows to backfill, or else of any. It asks about a name that turns out to hold a body.
pub(super) async fn preview(
    probe: Probe<'_>,
    mapping: &Mapping,
    backfill: &Backfill,
    questions: &mut Vec<Question>,
) -> Result<Result<Vec<Sample>>> {
    let values = Functions { table: probe.table, mapping }.values("");
    let sample = |condition: &str| {
        format!(
            "ARRAY(SELECT json_build_object('id', left(id, 60), 'event_type', left(type, 60), 'aggregate_type', left(kind, 60),
                 'aggregate_id', left(key, 60), 'payload_bytes', coalesce(octet_length(payload), octet_length(bytes)),
                 'deliver_at', CASE WHEN due > now() THEN due END)
             FROM (SELECT {values} FROM {} WHERE {condition} LIMIT 3)
                 sample (id, type, kind, key, payload, bytes, media_type, version, headers, more_headers, created, due))",
            probe.source()
        )
    };
    let any = format!("({}\n)", mapping.filter.as_deref().unwrap_or("true"));
    let mut samples = match probe.attempt::<Vec<Sample>>(&sample(&backfill.condition(mapping))).await? {
        Ok(samples) if samples.is_empty() => probe.attempt(&sample(&any)).await?.unwrap_or_default(),
        Ok(samples) => samples,
        Err(cause) => {
            let remedy = format!(
                "correct the expressions, give a binary name as encode(COLUMN, 'hex'), and let {} read any large objects",
                probe.table.owner
            );
            return Ok(
                Err(Error::config(format!("the mapping fails on the first rows ({cause})")).with_remedy(remedy)),
            );
        }
    };
    for part in [Part::EventType, Part::AggregateType] {
        let mut is_body = false;
        for sample in &mut samples {
            let name = if part == Part::EventType { &mut sample.event_type } else { &mut sample.aggregate_type };
            is_body |= name.take_if(|name| name.trim_start().starts_with(['{', '[', '<'])).is_some();
        }
        if let Some(source) = mapping.parts.get(&part).filter(|_| is_body) {
            let text = format!("{source} holds a body, and not an {}: pass {} with a name", part.name(), part.flag());
            questions.push(Question::new(text, [&part.flag(), &format!("'{}'", probe.table.bare_name)]));
        }
    }
    Ok(Ok(samples))
}
