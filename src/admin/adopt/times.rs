//! Questions about a table's times: which zone they are in, and whether one says when a row is due.

use super::{
    Question,
    layouts::{Layout, Zone},
    mapping::{Mapping, Part},
    marker::SCHEDULE,
    probe::Probe,
    table::{Column, Kind, Table, list},
    tidy::Tidy,
};
use crate::{
    Error, Result,
    db::{Database, literal},
};

pub(super) async fn check_zone(database: &Database, zone: &str) -> Result<()> {
    let known = "SELECT to_json(EXISTS (SELECT FROM pg_timezone_names WHERE lower(name) = lower($zone)))";
    if zone == "UTC" || database.json(&known.replace("$zone", &literal(zone))).await? {
        return Ok(());
    }
    Err(Error::config("--time-zone is not a zone").with_remedy("use a name such as UTC or Europe/Paris"))
}

/// The timestamps without a zone that the event is made from, or that `--mark` sets.
pub(super) fn local_times<'t>(table: &'t Table, mapping: &Mapping) -> Vec<&'t Column> {
    let timed = [Part::CreatedAt, Part::DeliverAt].into_iter().filter_map(|part| mapping.parts.get(&part));
    let mut columns: Vec<_> = timed.flat_map(|source| source.reads(table)).collect();
    if let Tidy::Mark(marks) = &mapping.tidy {
        columns.extend(marks.iter().filter_map(|(name, _)| table.column(name)));
    }
    columns.retain(|column| column.kind() == Kind::LocalTime);
    columns.dedup_by_key(|column| column.number);
    columns
}

/// Asks for the zone, unless everything points to UTC.
pub(super) async fn ask_zone(probe: Probe<'_>, mapping: &Mapping, layout: Option<&Layout>) -> Result<Option<Question>> {
    let columns = local_times(probe.table, mapping);
    let says_utc =
        |c: &&Column| c.suggests("utc") || c.default.as_ref().is_some_and(|d| d.to_lowercase().contains("'utc'"));
    let by_layout = layout.map_or(Zone::Unknown, |layout| layout.zone);
    if columns.iter().all(says_utc) || by_layout == Zone::Utc {
        return Ok(None);
    }
    let (zones, server_is_known) = zones_in_use(probe.store.database()).await?;
    let created = mapping.column(probe.table, Part::CreatedAt).filter(|column| column.kind() == Kind::LocalTime);
    let delays = mapping.parts.get(&Part::DeliverAt).is_some_and(|source| source.kind(probe.table) == Kind::LocalTime);
    let reason = if !zones.is_empty() {
        format!("this database works in {}", zones.join(" and "))
    } else if let Some(column) = created
        && probe.any(&format!("{} BETWEEN now() + interval '10 min' AND now() + interval '15 h'", column.sql)).await?
    {
        "read as UTC, some rows were written in the future".to_owned()
    } else if by_layout == Zone::Application {
        "this library may write them in the application's".to_owned()
    } else if delays && !server_is_known {
        "this role cannot see the server's".to_owned()
    } else {
        return Ok(None);
    };
    let text = format!("the times in {} have no zone, and {reason}: say which with --time-zone", list(columns));
    Ok(Some(Question::new(text, ["--time-zone", zones.first().map_or("UTC", String::as_str)])))
}

/// The zones other than UTC that a session may start in, and whether the server's own is among those seen. Our own
/// session says nothing, because the driver sets its zone.
async fn zones_in_use(database: &Database) -> Result<(Vec<String>, bool)> {
    let may_read = "SELECT to_json(has_table_privilege('pg_catalog.pg_file_settings', 'SELECT') \
                    AND has_function_privilege('pg_catalog.pg_show_all_file_settings()', 'EXECUTE'))";
    let in_file = if database.json(may_read).await? {
        "(SELECT setting FROM pg_file_settings WHERE lower(name) = 'timezone' ORDER BY seqno DESC LIMIT 1)"
    } else {
        "NULL"
    };
    database.json(&include_str!("zones.sql").replace("$in_file", in_file)).await
}

/// Asks about a time that may hold a row back: by its name, or because an undelivered row has it in the future.
pub(super) async fn ask_schedule(probe: Probe<'_>, mapping: &Mapping) -> Result<Option<Question>> {
    let waiting = mapping.marker.as_ref().map_or("true".to_owned(), |marker| marker.sql(""));
    for column in mapping.unsent(probe.table) {
        if !column.kind().is_time() || column.suggests("expir lock lease claim deadline ttl") {
            continue;
        }
        let name = &column.sql;
        if column.suggests(SCHEDULE) || probe.any(&format!("{waiting} AND {name} > now() + interval '1 min'")).await? {
            let text = format!(
                "{name} may say when a row is due: pass --deliver-at {name} to wait for it, though a delayed event \
                 keeps no order, or --deliver-at none to send every row at once"
            );
            return Ok(Some(Question::new(text, ["--deliver-at", name])));
        }
    }
    Ok(None)
}
