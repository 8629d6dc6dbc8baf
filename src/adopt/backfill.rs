//! Which of the existing rows are still to be delivered, and in what order.

use super::{
    mapping::Mapping,
    table::{Column, Kind, Stage, Table, list},
};
use crate::{
    Error, Result,
    db::{Database, ROLE_SEARCH_PATH, literal},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Existing rows")]
#[group(id = "existing")]
pub(crate) struct Flags {
    /// Forward existing rows even where no column says which were delivered: then all of them
    #[arg(long)]
    backfill: bool,
    /// Forward new rows only
    #[arg(long, conflicts_with_all = ["backfill", "undelivered", "order_by"])]
    no_backfill: bool,
    /// The condition that undelivered rows meet, such as "state = 0"
    #[arg(long, value_name = "SQL")]
    undelivered: Option<String>,
    /// The order in which they were written
    #[arg(long, value_name = "SQL")]
    order_by: Option<String>,
}

const DELIVERED: &str = "sent published processed delivered dispatched done complete completed success succeeded acked";
const GIVEN_UP: &str = "dead dead_letter dead_lettered deadletter dlq discarded cancelled canceled skipped expired";
const WAITING: &str = "pending new created ready queued waiting scheduled unsent unpublished unprocessed retry \
                       retrying failed error processing in_progress in_flight sending publishing dispatching claimed locked";
const STATUS: &str = "status state deliverystatus publishstatus";
const FLAG: &str =
    "sent published processed delivered dispatched issent ispublished isprocessed isdelivered isdispatched";
const TIME: &str = "sentat publishedat processedat deliveredat dispatchedat senton publishedon processedon";

pub(crate) enum Backfill {
    /// With the reason.
    None(&'static str),
    Rows(Rows),
}

pub(crate) struct Rows {
    pub condition: String,
    /// The condition, for people.
    pub description: String,
    pub order: String,
    /// What goes before a statement that holds the condition or the order. A user's SQL means what it would in `psql`.
    pub search_path: &'static str,
    pub count: u64,
    /// Rows that the old dispatcher gave up on. They stay where they are.
    pub given_up: u64,
}

impl Backfill {
    pub async fn plan(database: &Database, table: &Table, mapping: &Mapping<'_>, flags: &Flags) -> Result<Self> {
        let adoption = table.adoption.as_ref();
        let asked = flags.backfill || flags.undelivered.is_some();
        if flags.no_backfill {
            return Ok(Self::None("--no-backfill"));
        }
        if adoption.is_some_and(|adoption| adoption.stage == Stage::Draining) {
            return Ok(Self::None("the interrupted one has its rows, and goes on"));
        }
        let unfinished = adoption.filter(|adoption| adoption.stage == Stage::Copying);
        // Only a change of mind makes a second backfill: it would resend whatever retention has forgotten.
        let repeated = adoption.is_some_and(|adoption| {
            let same = flags.undelivered.is_none() || flags.undelivered == adoption.undelivered;
            adoption.attached && (!asked || same && adoption.undelivered.is_some())
        });
        if repeated && unfinished.is_none() {
            return Ok(Self::None("the table is adopted already"));
        }
        let (condition, given_up) = match flags.undelivered.as_ref().or(unfinished.and_then(|a| a.undelivered.as_ref()))
        {
            Some(condition) => (condition.clone(), 0),
            None => match recognise(database, table).await? {
                Some(found) => found,
                None if asked => ("true".to_owned(), 0),
                None => return Ok(Self::None("no column says what was delivered; --backfill sends every row")),
            },
        };
        if mapping.column("id").is_none() {
            let fix = "pass --id COLUMN, or --no-backfill";
            return Err(Error::config("a backfill needs an ID to tell old rows from new ones").with_remedy(fix));
        }
        let order = flags.order_by.clone().unwrap_or_else(|| order(table, mapping));
        let is_users = flags.undelivered.is_some() || flags.order_by.is_some() || unfinished.is_some();
        let search_path = if is_users { ROLE_SEARCH_PATH } else { "" };
        // Running both now finds a mistake in them before anything has changed.
        let count = format!(
            "{search_path} SET LOCAL row_security = off; \
             SELECT pg_catalog.count(n) FROM (SELECT row_number() OVER (ORDER BY {order}\n) n FROM {} WHERE ({condition}\n)) rows",
            table.name
        );
        let count = database.json(&count).await.map_err(|error| {
            Error::failed(format!("cannot count the undelivered rows (see --undelivered and --order-by): {error}"))
        })?;
        let description = condition
            .replace(&not_finished(), "is not one of the words for delivered or dead")
            .replace("pg_catalog.", "");
        Ok(Self::Rows(Rows { condition, description, order, search_path, count, given_up }))
    }
}

/// The condition that undelivered rows meet, and how many rows were given up on.
async fn recognise(database: &Database, table: &Table) -> Result<Option<(String, u64)>> {
    let groups = [
        table.candidates(&[STATUS], |kind| kind != Kind::Boolean),
        table.candidates(&[FLAG], |kind| kind == Kind::Boolean || kind.is_time()),
        table.candidates(&[TIME], Kind::is_time),
    ];
    match groups.into_iter().find(|columns| !columns.is_empty()).unwrap_or_default()[..] {
        [] => Ok(None),
        [column] if column.kind == Kind::Boolean => Ok(Some((format!("{} IS NOT TRUE", column.sql), 0))),
        [column] if column.kind.is_time() => Ok(Some((format!("{} IS NULL", column.sql), 0))),
        [column] => by_status(database, table, column).await.map(Some),
        ref several => Err(unclear(&format!("any of {} could say what was delivered", list(several.iter().copied())))),
    }
}

async fn by_status(database: &Database, table: &Table, column: &Column) -> Result<(String, u64)> {
    let status = format!("lower(pg_catalog.concat({}))", column.sql);
    let counts = format!(
        "SET LOCAL row_security = off; SELECT coalesce(json_agg(json_build_array(left(status, 40), n)), '[]') \
         FROM (SELECT {status} AS status, count(*) n FROM {} GROUP BY 1 ORDER BY 1 LIMIT 100) counts",
        table.name
    );
    let counts: Vec<(String, u64)> = database.json(&counts).await?;
    let among = |words: &str, status: &str| words.split(' ').any(|word| word == status);
    let known = |status: &str| status.is_empty() || [DELIVERED, GIVEN_UP, WAITING].iter().any(|w| among(w, status));
    if let Some((status, _)) = counts.iter().find(|(status, _)| !known(status)) {
        return Err(unclear(&format!(
            "it is ambiguous whether `{status}` in the column {} means delivered",
            column.sql
        )));
    }
    let given_up = counts.iter().filter(|(status, _)| among(GIVEN_UP, status)).map(|(_, count)| count).sum();
    Ok((format!("{status} {}", not_finished()), given_up))
}

/// Goes by what is finished, so that a status which first appears during the backfill is sent rather than lost.
fn not_finished() -> String {
    format!("<> ALL ({})", literal(&format!("{{{DELIVERED} {GIVEN_UP}}}").replace(' ', ",")))
}

fn unclear(cause: &str) -> Error {
    Error::config(format!("{cause}")).with_remedy("pass --undelivered with an SQL condition, or --no-backfill")
}

/// The best evidence of the order in which the rows were written.
fn order(table: &Table, mapping: &Mapping<'_>) -> String {
    let counter = table.columns.iter().find(|column| column.counter);
    if let Some(counter) = counter.or(mapping.column("id").filter(|id| id.kind == Kind::Integer)) {
        return counter.sql.clone();
    }
    // One transaction's rows share a time. Among them the transaction, the command and the place on disk tell, but
    // an update changes all three, so a row that the dispatcher has tried is taken to be ahead of the others.
    let attempts = table.candidates(&["attempts attemptcount retries retrycount"], |kind| kind == Kind::Integer);
    let time = mapping.column("created_at").map(|column| column.sql.clone());
    let tried = attempts.first().map(|column| format!("{} DESC NULLS LAST", column.sql));
    let physical = "age(xmin) DESC, cmin::text::bigint, ctid".to_owned();
    time.into_iter().chain(tried).chain([physical]).collect::<Vec<_>>().join(", ")
}
