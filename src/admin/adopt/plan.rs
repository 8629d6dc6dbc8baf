//! From the flags, the table and what is stored, to the statements that adopt it.

use super::{
    Options, Plan, Question, Steps,
    backfill::{Backfill, Evidence},
    columns, first_release,
    functions::Functions,
    layouts::Layout,
    mapping::{Mapping, Part},
    marker::{self, Finding, Marker},
    probe::{Probe, invalid},
    summary,
    table::{Column, Table, quoted, words},
    tidy::{self, Tidy},
    times,
};
use crate::{
    Error, Result,
    store::{
        Store,
        adoption::{Adoption, Installation, Record},
    },
};

/// Refuses a table that cannot be adopted, or not from here.
pub(super) async fn check_table(store: &Store, table: &Table) -> Result<()> {
    let (name, schema) = (&table.name, store.schema().to_string());
    if let Some(other) = table.adopted_in.as_ref().filter(|other| **other != schema && **other != quoted(&schema)) {
        let cause = format!("{name} is adopted by the outbox in another schema");
        return Err(Error::config(cause).with_remedy(format!("pass --schema {other}")));
    }
    let (outbox_owner, may_own) = store.owner().await?;
    if !may_own || !table.may_own {
        let cause = format!("{name} belongs to {} and the outbox to {outbox_owner}", table.owner);
        return Err(Error::config(cause).with_remedy("connect as a role that is a member of both"));
    }
    Ok(())
}

pub(super) async fn plan(
    store: &Store,
    table: &Table,
    mut earlier: Option<Adoption>,
    options: &Options,
) -> Result<Plan> {
    if let Some((cause, remedy)) = &table.obstacle {
        return Err(Error::config(format!("{} {cause}", table.name)).with_remedy(remedy));
    }
    if let Some(zone) = &options.zone {
        times::check_zone(store.database(), zone).await?;
    }
    for (flag, condition) in [("--undelivered", &options.undelivered), ("--where", &options.filter)] {
        condition.iter().try_for_each(|condition| check_case(table, flag, condition))?;
    }
    let utc = Probe { store, table, zone: "UTC" };
    let stored = match &mut earlier {
        Some(earlier) => stored_mapping(utc, earlier).await?,
        None => None,
    };
    let zone = options.zone.as_deref().or(stored.as_ref().map(Mapping::zone)).unwrap_or("UTC");
    let (probe, layout) = (Probe { zone, ..utc }, Layout::of(table));

    let mut questions = Vec::new();
    let (mapping, evidence) = decide(probe, layout, stored.as_ref(), options, &mut questions).await?;
    if let (Some(earlier), Some(stored)) = (&mut earlier, &stored)
        && stored.filter != mapping.filter
    {
        // Rows that the old condition left out may meet the new one.
        (earlier.complete, earlier.undelivered) = (false, None);
    }
    let backfill = Backfill::plan(probe, &mapping, options, earlier.as_ref(), evidence, &mut questions).await?;
    let samples = match summary::preview(probe, &mapping, &backfill, &mut questions).await? {
        // A repair must go ahead whatever the rows hold. Those that fail are kept and reported.
        Err(_) if earlier.is_some() => Vec::new(),
        samples => samples?,
    };
    let mut lines = summary::lines(table, layout, &mapping, &backfill);
    lines.extend(earlier.as_ref().and_then(|earlier| earlier.gap.clone()).map(|gap| ("to repair".to_owned(), gap)));
    let kept = earlier.as_ref().map_or(0, |earlier| earlier.kept);
    lines.extend((kept > 0).then(|| ("kept rows".to_owned(), format!("{kept} are read again"))));
    let changes = stored.as_ref().map(|stored| summary::changes(stored, &mapping));

    let tidies = mapping.tidy != Tidy::Keep && backfill.tidy_condition(&mapping).is_some();
    let steps = if questions.is_empty() {
        let name = earlier.map_or_else(|| table.name.clone(), |earlier| earlier.name);
        let copies = backfill.rows.is_some() || kept > 0 || tidies;
        Ok(steps(probe, name, &mapping, &backfill, copies, options).await?)
    } else {
        Err(questions)
    };
    Ok(Plan { lines, changes, samples, tidies, steps })
}

/// Conditions run with only PostgreSQL's own operators. Those would compare a `citext` column with regard to case,
/// and so silently leave out rows that the same condition finds in `psql`.
fn check_case(table: &Table, flag: &str, condition: &str) -> Result<()> {
    let words = [vec![String::new()], words(condition), vec![String::new()]].concat();
    let is_bare = |name: &str| {
        words.windows(3).any(|around| {
            let is_explicit =
                matches!(&*around[0], "lower" | "upper" | "concat") || matches!(&*around[2], "text" | "is");
            around[1] == name && !is_explicit
        })
    };
    match table.columns.iter().find(|column| column.type_name.ends_with(".citext") && is_bare(&column.name)) {
        Some(Column { sql, .. }) => Err(Error::config(format!("{flag}: {sql} is a citext, but case would count here"))
            .with_remedy(format!("compare lower({sql}), or {sql}::text"))),
        None => Ok(()),
    }
}

async fn stored_mapping(probe: Probe<'_>, earlier: &mut Adoption) -> Result<Option<Mapping>> {
    if let Some(mapping) = earlier.mapping.take() {
        let unreadable =
            |_| Error::failed("its stored mapping cannot be read").with_remedy("adopt it with --undo first");
        return serde_json::from_value(mapping).map(Some).map_err(unreadable);
    }
    let Some(mut mapping) = earlier.first_release.as_ref().and_then(first_release::mapping) else { return Ok(None) };
    mapping.zone.get_or_insert_with(|| "UTC".to_owned());
    // That release stored only the condition of its backfill.
    if let Some(condition) = &earlier.undelivered {
        let marker = Marker::parse(probe.table, condition);
        mapping.marker = marker.judges_new_rows(probe, &mapping).await?.then_some(marker);
        if mapping.marker.is_some() || condition == "true" {
            (earlier.complete, earlier.undelivered) = (true, None);
        }
    } else if let Finding::Certain(marker) = marker::recognise(probe, &mapping, None).await? {
        mapping.marker = marker;
    }
    Ok(Some(mapping))
}

/// The mapping: the stored one or else what the table suggests, with the flags on top.
async fn decide(
    probe: Probe<'_>,
    layout: Option<&Layout>,
    stored: Option<&Mapping>,
    options: &Options,
    questions: &mut Vec<Question>,
) -> Result<(Mapping, Evidence)> {
    let table = probe.table;
    let mut mapping = match (stored, layout) {
        (Some(stored), _) => stored.clone(),
        (None, Some(layout)) => layout.mapping(probe, options).await?,
        (None, None) => Mapping::default(),
    };
    mapping.follow(table);
    columns::apply_flags(probe, &mut mapping, options).await?;
    mapping.zone = options.zone.clone().or(mapping.zone);
    if let Some(order) = &options.order_by {
        mapping.order_by = Some(order.clone()).filter(|order| order != "none");
    }
    if let Some(tidy) = &options.tidy {
        mapping.tidy = tidy.resolved(table)?;
    }
    if stored.is_none() {
        questions.extend(columns::recognise(table, &mut mapping, options));
        columns::find_large_objects(probe, &mut mapping).await?;
    }

    let mut evidence = Evidence::default();
    match options.undelivered.as_deref() {
        Some("none") => mapping.marker = None,
        Some(condition) => {
            let valid = format!("EXISTS (SELECT FROM {} WHERE ({condition}\n) LIMIT 0)", probe.source());
            probe.attempt::<bool>(&valid).await?.map_err(|cause| invalid("--undelivered", &cause))?;
            let marker = Marker::parse(table, condition);
            if marker.judges_new_rows(probe, &mapping).await? {
                evidence.new_marker = mapping.marker.replace(marker.clone()) != Some(marker);
            } else if options.backfill == Some(false) {
                let cause =
                    "with --no-backfill, --undelivered is only for new rows, and this condition cannot judge them";
                return Err(Error::config(cause).with_remedy("leave one of the two out, or use --where"));
            } else {
                evidence.backlog = Some(condition.to_owned());
            }
        }
        None => {}
    }
    if stored.is_none() && mapping.marker.is_none() && options.undelivered.as_deref() != Some("none") {
        match marker::recognise(probe, &mapping, layout).await? {
            Finding::Certain(marker) => mapping.marker = marker,
            Finding::Unclear(reason, likely) => evidence.unclear = Some((reason, likely)),
        }
    }

    columns::verify(probe, &mut mapping).await?;
    if let Some(Marker::Condition(condition)) = &mapping.marker {
        probe.kind_of("--undelivered", condition).await?;
    }
    tidy::verify(probe, &mapping).await?;
    if stored.is_none()
        && !mapping.parts.contains_key(&Part::DeliverAt)
        && !options.parts.contains_key(&Part::DeliverAt)
    {
        questions.extend(times::ask_schedule(probe, &mapping).await?);
    }
    if mapping.zone.is_none() && !times::local_times(table, &mapping).is_empty() {
        match times::ask_zone(probe, &mapping, layout).await? {
            Some(question) => questions.push(question),
            None => mapping.zone = Some("UTC".to_owned()),
        }
    }
    Ok((mapping, evidence))
}

async fn steps(
    Probe { store, table, .. }: Probe<'_>,
    name: String,
    mapping: &Mapping,
    backfill: &Backfill,
    copies: bool,
    options: &Options,
) -> Result<Steps> {
    let functions = Functions { table, mapping };
    let mut jobs = functions.triggers();
    if copies {
        jobs.extend(functions.copying(backfill));
    }
    let installation = Installation {
        name: &name,
        table: &table.name,
        max_pause: options.max_pause,
        record: Record {
            mapping: serde_json::to_value(mapping).map_err(Error::failed)?,
            needs: functions.needs(),
            backfill: copies.then(|| backfill.rows.clone().unwrap_or_else(|| "false".to_owned())),
            undelivered: backfill.forwarded.clone(),
            complete: backfill.complete,
        },
        jobs,
        reading: functions.forwarding(),
        settings: functions.settings(),
        screened: functions.marks(),
    };
    let mut install = store.install_statement(installation).await?;
    if backfill.rows.is_some() && !mapping.parts.contains_key(&Part::Id) {
        // With no ID to tell old rows from queued ones, the old ones are copied before any writer gets in.
        install = format!("{install}\n{}", store.advance_statement(&name, options.max_pause));
    }
    Ok(Steps { name, install, max_pause: options.max_pause, backfills: backfill.rows.is_some() })
}
