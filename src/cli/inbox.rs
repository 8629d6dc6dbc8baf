//! `outboxd inbox`: a consumer's stored messages and uncertain effects, whatever language it is written in.

use std::{collections::BTreeMap, time::Duration};

use clap::{ArgGroup, Subcommand, ValueEnum};
use serde_json::Value;
use uuid::Uuid;

use super::output;
use crate::{
    Error, Result,
    config::Config,
    db::{Database, literal},
    inbox::{DEFAULT_RETENTION, install},
};

/// Each message changed takes a row lock until the statement ends, so a large selection goes in steps.
const STEP: usize = 500;
const SUMMARY: &str = "consumer, event_id, status, aggregate_type, aggregate_id, attempts, owner, reason, stored_at, \
                       retry_at, octet_length(payload) AS payload_size";

#[derive(Subcommand)]
pub(super) enum Command {
    /// List failed messages and those held behind them, failed ones first
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        listing: Listing,
    },
    /// Print a stored message as JSON, with its headers and payload
    Show {
        /// The event ID
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: String,
        /// Only this consumer's copy
        #[arg(long)]
        consumer: Option<String>,
    },
    /// Give failed messages a fresh set of attempts, starting now
    Retry(Selection),
    /// Give up stored messages for good, and let the later events of their aggregates go
    Discard(Selection),
    /// Delete old claims, except within a consumer's stated retention. An event that arrives again after that has its
    /// effect again
    Purge {
        /// The age from which a claim goes [default: 90d]
        #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
        older_than: Option<Duration>,
        /// Only this consumer's claims
        #[arg(long)]
        consumer: Option<String>,
    },
    /// List external effects whose outcome is uncertain
    Effects {
        /// Only this consumer's
        #[arg(long)]
        consumer: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Say what became of an uncertain effect, and retry the message that waits for it
    #[command(group(ArgGroup::new("outcome").required(true)))]
    Resolve {
        /// The effect's idempotency key
        key: Uuid,
        /// The call acted. The handler gets RESULT in place of making it again
        #[arg(long, group = "outcome", value_name = "RESULT", num_args = 0..=1, default_missing_value = "")]
        done: Option<String>,
        /// The call did not act, and may be made again
        #[arg(long, group = "outcome")]
        not_done: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Listing {
    /// The most rows to print
    #[arg(long, default_value_t = 100)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args, Default)]
pub(super) struct Filter {
    /// Event IDs
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Only this consumer's messages; a Rust handler's is WORKER/HANDLER
    #[arg(long)]
    consumer: Option<String>,
    /// Only messages of this aggregate ID
    #[arg(long, value_name = "ID")]
    aggregate_id: Option<String>,
    /// Only messages with this owner
    #[arg(long)]
    owner: Option<String>,
    /// Only messages in this state
    #[arg(long, ignore_case = true)]
    status: Option<Status>,
}

#[derive(clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    filter: Filter,
    /// Take every failed message that matches, without naming IDs. Held ones need --status held
    #[arg(long, required_unless_present = "ids", conflicts_with = "ids")]
    all: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Status {
    Dead,
    Retrying,
    Held,
}

pub(super) async fn run(command: Command, config: Config) -> Result<()> {
    let database = Database::new(&config.database.url)?;
    install::migrations().check(&database).await?;
    match command {
        Command::List { filter, listing } => {
            let select = format!(
                "SELECT {SUMMARY} FROM inbox.failures WHERE {} ORDER BY status = 'HELD', position",
                filter.condition()
            );
            let columns =
                ["consumer", "event_id", "status", "aggregate_type", "aggregate_id", "attempts", "owner", "reason"];
            listing.print(&database, &select, &columns, "No stored messages.").await
        }
        Command::Show { id, consumer } => show(&database, Filter { ids: vec![id], consumer, ..<_>::default() }).await,
        Command::Retry(selection) => selection.apply(&database, "retry", "Queued for a retry").await,
        Command::Discard(selection) => {
            selection.refuse_several_consumers(&database).await?;
            selection.apply(&database, "discard", "Discarded").await
        }
        Command::Purge { older_than, consumer } => purge(&database, older_than, consumer).await,
        Command::Effects { consumer, listing } => {
            let condition = Filter { consumer, ..<_>::default() }.condition();
            let select = format!("SELECT * FROM inbox.uncertain_effects WHERE {condition} ORDER BY updated_at");
            let columns = ["idempotency_key", "consumer", "event_id", "name", "updated_at", "reason"];
            listing.print(&database, &select, &columns, "No uncertain effects.").await
        }
        Command::Resolve { key, done, not_done } => {
            let result = literal(&done.unwrap_or_default());
            if !database
                .json(&format!("SELECT to_json(inbox.resolve_effect('{key}', {}, {result}))", !not_done))
                .await?
            {
                return Err(
                    Error::failed("no uncertain effect has that key").with_remedy("see `outboxd inbox effects`")
                );
            }
            output::line("Resolved.")
        }
    }
}

async fn rows(database: &Database, select: &str) -> Result<Vec<Value>> {
    database.json(&format!("SELECT coalesce(json_agg(r), '[]') FROM ({select}) r")).await
}

async fn show(database: &Database, filter: Filter) -> Result<()> {
    let select = format!(
        "SELECT {SUMMARY}, headers, encode(payload, 'hex') AS payload FROM inbox.failures WHERE {}",
        filter.condition()
    );
    let copies = rows(database, &select).await?;
    if copies.is_empty() {
        return Err(Error::failed("no stored message has that ID").with_remedy("see `outboxd inbox list`"));
    }
    copies.into_iter().try_for_each(|mut copy| {
        let payload = copy["payload"].as_str().and_then(|digits| hex::decode(digits).ok());
        super::tail::put_payload(&mut copy, payload);
        output::json(&copy)
    })
}

async fn purge(database: &Database, older_than: Option<Duration>, consumer: Option<String>) -> Result<()> {
    let age = format!("make_interval(secs => {})", older_than.unwrap_or(DEFAULT_RETENTION).as_secs_f64());
    let name = consumer.as_deref().map_or("NULL".to_owned(), literal);
    let is_explicit = older_than.is_some() && consumer.is_some();
    let condition = Filter { consumer, ..<_>::default() }.condition();
    let longer = format!(
        "SELECT coalesce(json_object_agg(consumer, extract(epoch FROM retention)::bigint), '{{}}') \
         FROM inbox.retentions WHERE {condition} AND retention > {age}"
    );
    for (consumer, seconds) in database.json::<BTreeMap<String, u64>>(&longer).await? {
        let days = seconds as f64 / 86_400.0;
        let kept = format!("{consumer:?} keeps its claims for {} days", (days * 100.0).round() / 100.0);
        if is_explicit {
            let remedy = "lower the worker's retention, or withdraw it with SELECT inbox.keep_claims(CONSUMER, NULL)";
            return Err(Error::failed(kept).with_remedy(remedy));
        }
        output::line(format!("{kept}."))?;
    }
    let step = format!("SELECT inbox.purge({age}, consumer => {name})");
    let mut total = 0;
    while let deleted @ 1.. = database.json::<u64>(&step).await? {
        total += deleted;
    }
    output::line(format!("Rows purged: {total}"))
}

impl Listing {
    async fn print(&self, database: &Database, select: &str, columns: &[&str], nothing: &str) -> Result<()> {
        let rows = rows(database, &format!("{select} LIMIT {}", self.limit)).await?;
        if self.json {
            return output::json(&rows);
        }
        if rows.is_empty() {
            return output::line(nothing);
        }
        let cell = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        output::table(columns, rows.iter().map(|row| columns.iter().map(|column| cell(&row[column])).collect()))?;
        if rows.len() == self.limit as usize {
            output::line("There may be more: raise --limit.")?;
        }
        Ok(())
    }
}

impl Filter {
    fn condition(&self) -> String {
        let status = self.status.map(|status| format!("{status:?}").to_uppercase());
        let equal = [
            ("consumer", &self.consumer),
            ("aggregate_id", &self.aggregate_id),
            ("owner", &self.owner),
            ("status", &status),
        ];
        let mut terms = vec!["true".to_owned()];
        terms.extend(
            equal.iter().filter_map(|(column, value)| Some(format!("{column} = {}", literal(value.as_ref()?)))),
        );
        if !self.ids.is_empty() {
            let keys = self.ids.iter().map(|id| format!("inbox.event_key({})", literal(id)));
            terms.push(format!("event_id IN ({})", keys.collect::<Vec<_>>().join(", ")));
        }
        terms.join(" AND ")
    }
}

impl Selection {
    /// One consumer's copy may be DEAD while another's only waits, and discarding that one too would lose it.
    async fn refuse_several_consumers(&self, database: &Database) -> Result<()> {
        if self.all {
            return Ok(());
        }
        let condition = self.filter.condition();
        let shared = format!(
            "SELECT event_id FROM inbox.failures WHERE {condition} GROUP BY 1 \
             HAVING count(*) > 1 AND bool_or(status <> 'DEAD')"
        );
        match rows(database, &shared).await?.first() {
            None => Ok(()),
            Some(row) => Err(Error::failed(format!(
                "several consumers have stored the message {}, and not all as DEAD",
                row["event_id"]
            ))
            .with_remedy("choose one with --consumer")),
        }
    }

    /// Calls the inbox's `function` on each selected message.
    async fn apply(&self, database: &Database, function: &str, done: &str) -> Result<()> {
        let mut condition = self.filter.condition();
        if self.all && self.filter.status.is_none() {
            condition += " AND status <> 'HELD'";
        }
        // The selection is fixed first: discarding one message releases the next, which must not go with it.
        let select = format!("SELECT consumer, event_id FROM inbox.failures WHERE {condition} ORDER BY position");
        let selected = rows(database, &select).await?;
        let mut changed = 0;
        for step in selected.chunks(STEP) {
            let messages = literal(&Value::from(step).to_string());
            let sql = format!(
                "SELECT count(*) FROM json_to_recordset({messages}) AS m (consumer text, event_id text) \
                 WHERE inbox.{function}(consumer, event_id)"
            );
            changed += database.json::<u64>(&sql).await?;
        }
        if changed == 0 && !self.all {
            return Err(
                Error::failed(format!("no message with that ID to {function}")).with_remedy("see `outboxd inbox list`")
            );
        }
        output::line(format!("{done}: {changed}"))
    }
}
