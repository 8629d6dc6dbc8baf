//! `outboxd adopt`.

use std::time::Duration;

use super::output;
use crate::{
    Error, Result,
    adopt::{
        backfill::{self, Backfill},
        mapping::{self, Mapping, Source},
        script::Script,
        table::{self, Kind, Stage, Table},
        tidy::{self, Tidy},
    },
    config::Config,
    db::{Database, ROLE_SEARCH_PATH, literal},
    store::Store,
};

/// Some steps read the whole table, though none that does holds up its writers.
const DEADLINE: Duration = Duration::from_hours(1);
const BATCH: u64 = 2000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The table's name as written in SQL, such as app.outbox or '"OutboxEvent"'
    table: String,
    /// Print the SQL, for another migration tool, and change nothing
    #[arg(long)]
    print: bool,
    /// Remove the triggers; events that were forwarded stay in the outbox
    #[arg(long, conflicts_with_all = ["mapping", "existing"])]
    undo: bool,
    /// The zone of timestamps that have none
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    time_zone: String,
    /// How long writers may queue while this command waits for its lock
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = humantime::parse_duration)]
    max_pause: Duration,
    #[command(flatten)]
    mapping: mapping::Flags,
    #[command(flatten)]
    backfill: backfill::Flags,
    #[command(flatten)]
    tidy: tidy::Flags,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let schema = &config.database.schema;
    let database = Database::new(&config.database.url)?;
    Store::migrations_of(schema).check(&database).await?;
    let table = Table::inspect(&database, schema, &args.table).await?;
    let zone = literal(&args.time_zone);
    let known = format!("SELECT to_json(EXISTS (SELECT FROM pg_timezone_names WHERE lower(name) = lower({zone})))");
    if args.time_zone != "UTC" && !database.json::<bool>(&known).await? {
        return Err(Error::config("--time-zone is not a zone").with_remedy("use a name such as UTC or Europe/Paris"));
    }
    let script = Script::new(schema, &table, &args.time_zone, args.max_pause);
    let database = database.with_deadline(DEADLINE);
    if args.undo {
        undo(&args, &database, &table, &script).await
    } else {
        adopt(&args, &database, &table, &script).await
    }
}

async fn adopt(args: &Args, database: &Database, table: &Table, script: &Script<'_>) -> Result<()> {
    let mapping = Mapping::find(table, &args.mapping)?;
    let tidy = Tidy::plan(database, table, Some(&mapping), &args.tidy, &args.time_zone).await?;
    let backfill = Backfill::plan(database, table, &mapping, &args.backfill).await?;
    let rows = if let Backfill::Rows(rows) = &backfill { Some(rows) } else { None };
    let earlier = table.adoption.as_ref();
    let queues = rows.is_some() || earlier.is_some_and(|adoption| adoption.stage != Stage::Forwarding);
    let condition = rows.map(|rows| &rows.condition).or(earlier.and_then(|adoption| adoption.undelivered.as_ref()));

    let install = script.install(&mapping, rows, &tidy);
    let copy = rows.map(|rows| script.copy(&mapping, rows));
    let tidy_existing = condition.and_then(|condition| script.tidy_existing(&tidy, condition));
    let summary = summary(table, &mapping, &backfill, &tidy, &args.time_zone);
    if args.print {
        for (name, value) in summary {
            output::line(output::inert(&format!("-- {name}: {value}")))?;
        }
        return print([Some(install), copy, Some(script.finish()), tidy_existing]);
    }

    output::table(&[], summary.into_iter().map(|(name, value)| vec![name, value]))?;
    database.call(&install).await?;
    if queues {
        output::line("Backfilling. New rows wait behind the old ones; if this is interrupted, run it again.")?;
    }
    let copy = rows.zip(copy).map(|(rows, sql)| format!("{}{sql}", rows.search_path));
    work_off_queue(database, script, copy).await.map_err(|error| {
        Error::failed(format!("{error}"))
            .with_remedy("new rows are kept but not delivered until this command is run again")
    })?;
    if let Some(sql) = tidy_existing {
        database.call(&format!("{ROLE_SEARCH_PATH}{sql}")).await?;
    }
    output::line(output::inert(&format!("Adopted {}: each insert now becomes an event for `outboxd run`.", table.name)))
}

async fn work_off_queue(database: &Database, script: &Script<'_>, copy: Option<String>) -> Result<()> {
    if let Some(sql) = copy {
        database.call(&sql).await?;
    }
    let mut waiting = false;
    loop {
        while database.json::<u64>(&script.drain(BATCH)).await? == BATCH {}
        if database.json(&format!("SELECT to_json({})", script.try_finish())).await? {
            return Ok(());
        }
        if !std::mem::replace(&mut waiting, true) {
            output::line("Waiting for open transactions on the table to end. Events flow meanwhile.")?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn undo(args: &Args, database: &Database, table: &Table, script: &Script<'_>) -> Result<()> {
    let name = &table.name;
    let Some(adoption) = &table.adoption else {
        return output::line(output::inert(&format!("-- {name} is not adopted, so there is nothing to undo.")));
    };
    if adoption.stage != Stage::Forwarding {
        let fix = "run `outboxd adopt` on it again, then undo";
        return Err(Error::failed(format!("the backfill of {name} has not finished")).with_remedy(fix));
    }
    let tidy = Tidy::plan(database, table, None, &args.tidy, &args.time_zone).await?;
    let tidy_existing = match (&tidy, &adoption.undelivered) {
        (Tidy::Keep, _) => None,
        (_, Some(condition)) if adoption.attached => script.tidy_existing(&tidy, condition),
        _ => {
            let cause = "it had no backfill, or its trigger is off, so some rows may not have been forwarded";
            return Err(Error::config(format!("cannot mark or delete rows of {name}: {cause}"))
                .with_remedy("undo without that"));
        }
    };
    // The trigger tidies the rows that are written while the existing ones are tidied.
    let steps = [tidy_existing.is_some().then(|| script.retidy(&tidy)), tidy_existing, Some(script.undo())];
    if args.print {
        return print(steps);
    }
    for sql in steps.into_iter().flatten() {
        database.call(&sql).await?;
    }
    output::line(output::inert(&format!("Inserts into {name} are no longer forwarded.")))?;
    if matches!(tidy, Tidy::Keep) {
        output::line("A dispatcher will send again any forwarded row that is not marked as delivered.")?;
    }
    output::line("Keep the relay running until `outboxd status` shows nothing undelivered, then start its successor.")
}

fn print(steps: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    steps.into_iter().flatten().try_for_each(|sql| output::line(format_args!("\n{sql}")))
}

fn summary(
    table: &Table,
    mapping: &Mapping<'_>,
    backfill: &Backfill,
    tidy: &Tidy,
    zone: &str,
) -> Vec<(String, String)> {
    let describe = |source: &Source<'_>| match source {
        Source::Column(column) if column.kind == Kind::LocalTime => {
            format!("{} ({}, read as {zone})", column.sql, column.type_name)
        }
        Source::Column(column) => format!("{} ({})", column.sql, column.type_name),
        Source::Constant(text) => format!("always '{text}'"),
    };
    let mut lines = vec![("table".to_owned(), table.name.clone())];
    lines.extend(mapping.fields.iter().map(|(name, source)| ((*name).to_owned(), describe(source))));
    lines.extend(mapping.headers.iter().map(|(name, source)| (format!("header {name}"), describe(source))));
    let mut add = |name: &str, value: String| lines.push((name.to_owned(), value));
    let unused = table::list(table.columns.iter().filter(|column| !mapping.uses(column)));
    if !unused.is_empty() {
        add("not sent", unused);
    }
    match backfill {
        Backfill::None(reason) => add("backfill", format!("none: {reason}")),
        Backfill::Rows(rows) => {
            add("backfill", format!("{} rows where {}", rows.count, rows.description));
            add("in order of", rows.order.clone());
            if rows.given_up > 0 {
                add("left behind", format!("{} dead or cancelled rows; --undelivered can include them", rows.given_up));
            }
        }
    }
    let fate = match tidy {
        Tidy::Keep => "stay as they are, so the table grows and a dispatcher sends them too; see --mark and --delete",
        Tidy::Mark(_) => "are marked as delivered",
        Tidy::Delete => "are deleted",
    };
    add("forwarded rows", fate.to_owned());
    lines
}
