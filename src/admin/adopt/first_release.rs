//! The mapping of an adoption that release 0.1.0 made. It stored none, so it is read back from the triggers' text.

use std::{collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::{
    mapping::{Mapping, Part, Source},
    tidy::Tidy,
};

/// The part of each value of the row. The one that is missing holds the headers of `--header`.
const VALUES: [Option<Part>; 12] = [
    Some(Part::Id),
    Some(Part::EventType),
    Some(Part::AggregateType),
    Some(Part::AggregateId),
    Some(Part::Payload),
    Some(Part::Payload),
    Some(Part::ContentType),
    Some(Part::SchemaVersion),
    Some(Part::Headers),
    None,
    Some(Part::CreatedAt),
    Some(Part::DeliverAt),
];

/// `functions` has the text of each by its job.
pub(super) fn mapping(functions: &HashMap<String, String>) -> Option<Mapping> {
    let (_, row) = functions.get("forward")?.split_once("ROW(\n        ")?;
    let values: Vec<_> = row.split_once("\n    )::")?.0.split(",\n        ").collect();
    if values.len() != VALUES.len() {
        return None;
    }
    let mut mapping = Mapping::default();
    for (part, value) in VALUES.into_iter().zip(values) {
        match (part, &sources(value)[..]) {
            (_, []) => {}
            (Some(part), [source, zone @ ..]) => {
                mapping.parts.insert(part, source.clone());
                if let [Source::Constant(zone)] = zone {
                    mapping.zone = Some(zone.clone());
                }
            }
            (None, pairs) => {
                for pair in pairs.chunks(2) {
                    let [Source::Constant(name), source] = pair else { return None };
                    mapping.headers.insert(name.clone(), source.clone());
                }
            }
        }
    }
    if functions.contains_key("delete") {
        mapping.tidy = Tidy::Delete;
    } else if let Some(body) = functions.get("mark") {
        let mut marks = Vec::new();
        for line in body.lines().filter(|line| line.contains(" := ")) {
            let sources = sources(line);
            let [Source::Column(name), value @ ..] = &sources[..] else { return None };
            let constant = if let [Source::Constant(text)] = value { Some(text.clone()) } else { None };
            if line.contains("\" := now()") {
                marks.push((name.clone(), "now".to_owned()));
                mapping.zone = constant.or(mapping.zone);
            } else {
                marks.push((name.clone(), constant?));
            }
        }
        mapping.tidy = Tidy::Mark(marks);
    }
    Some(mapping)
}

/// The columns and constants in a piece of a trigger.
fn sources(sql: &str) -> Vec<Source> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        // A column is tested for NULL before it is read, and only the read counts.
        Regex::new(r#"WHEN NEW\."(?:[^"]|"")*"|NEW\."((?:[^"]|"")*)"|E'((?:[^']|'')*)'"#).expect("a valid pattern")
    });
    let source = |token: regex::Captures<'_>| match (token.get(1), token.get(2)) {
        (Some(name), _) => Some(Source::Column(name.as_str().replace("\"\"", "\""))),
        (_, Some(text)) => Some(Source::Constant(text.as_str().replace("''", "'").replace(r"\\", r"\"))),
        _ => None,
    };
    TOKEN.captures_iter(sql).filter_map(source).collect()
}
