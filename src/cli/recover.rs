//! `outboxd replay`, `discard` and `actions`, and what every command that changes events shares.

use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use uuid::Uuid;

use super::{events::Filters, output};
use crate::{
    Error, Result,
    admin::{ActionRecord, Admin, Outcome, Progress, Request},
    config::Config,
};

/// 800 MB of memory at most.
const MAX_EVENTS: usize = 20_000_000;
/// How often progress is written where there is no terminal.
const LINE_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Event IDs
    #[arg(value_name = "ID")]
    ids: Vec<Uuid>,
    #[command(flatten)]
    change: Change,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
pub(super) struct Change {
    /// Count the events and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Who you are, for the record [default: USER@HOST]
    #[arg(long, env = "OUTBOXD_ACTOR", value_name = "NAME")]
    actor: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct ActionsArgs {
    /// The most records to list
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn replay(Args { ids, change, filters }: Args, config: Config) -> Result<()> {
    let admin = Admin::new(config.database.store()?).with_max_events(MAX_EVENTS);
    let outcome = admin.replay(&filters.resolve(ids, &admin).await?, &change.request(), progress()).await?;
    let detail = format!(": {} failed, {} already finished", outcome.matched - outcome.resends, outcome.resends);
    change.report(&outcome, ["replay", "Replayed"], if outcome.resends > 0 { &detail } else { "" })?;
    all_matched(&outcome, "unknown, outside the filters, or waiting with no failure to replay")
}

pub(super) async fn discard(Args { ids, change, filters }: Args, config: Config) -> Result<()> {
    let admin = Admin::new(config.database.store()?).with_max_events(MAX_EVENTS);
    let outcome = admin.discard(&filters.resolve(ids, &admin).await?, &change.request(), progress()).await?;
    change.report(&outcome, ["discard", "Discarded"], "")?;
    all_matched(&outcome, "unknown, outside the filters, or already finished")
}

pub(super) async fn actions(args: ActionsArgs, config: Config) -> Result<()> {
    let records = Admin::new(config.database.store()?).actions(args.limit.into()).await?;
    if args.json {
        return output::json(&records);
    }
    let row = |record: ActionRecord| {
        let unfinished = if record.finished_at.is_some() { "" } else { " (not finished)" };
        let filter = record.filter.to_string();
        vec![
            record.id.to_string(),
            record.started_at,
            record.action.to_string(),
            format!("{}{unfinished}", record.changed),
            format!("{} as {}", record.actor, record.role),
            output::or_dash(record.note.as_ref()),
            filter.char_indices().nth(200).map_or(filter.clone(), |(end, _)| format!("{}...", &filter[..end])),
        ]
    };
    output::table(&["ID", "STARTED", "ACTION", "EVENTS", "BY", "NOTE", "FILTER"], records.into_iter().map(row))
}

impl Change {
    pub(super) fn request(&self) -> Request {
        let actor = self.actor.clone().unwrap_or_else(|| {
            let user = std::env::var("USER").unwrap_or_else(|_| "unknown".to_owned());
            format!("{user}@{}", gethostname::gethostname().to_string_lossy())
        });
        Request { actor, note: self.note.clone(), dry_run: self.dry_run }
    }

    pub(super) fn report(&self, outcome: &Outcome, [verb, done]: [&str; 2], detail: &str) -> Result<()> {
        let events = |count: u64| format!("{count} event{}", if count == 1 { "" } else { "s" });
        if self.json {
            return output::json(outcome);
        }
        if outcome.dry_run {
            output::line(format!("Would {verb} {}{detail}. Nothing was changed.", events(outcome.matched)))?;
            return outcome.examples.iter().try_for_each(|id| output::line(format!("  {id}")));
        }
        let moved_on = match outcome.matched.saturating_sub(outcome.changed) {
            0 => String::new(),
            count => format!(" Left alone, because they changed meanwhile: {count}."),
        };
        let record = outcome.record.map(|id| format!(" Recorded as action {id}.")).unwrap_or_default();
        output::line(format!("{done} {}{detail}.{moved_on}{record}", events(outcome.changed)))
    }
}

/// Shows progress on standard error: in place on a terminal, otherwise as an occasional line.
pub(super) fn progress() -> impl FnMut(Progress) {
    let (spinner, mut last_line) = (ProgressBar::new_spinner(), Instant::now());
    move |progress| {
        let text = match progress {
            Progress::Selecting { found } => format!("{found} events found"),
            Progress::Changing { done, total: Some(total) } => format!("{done} of {total} events done"),
            Progress::Changing { done, total: None } => format!("{done} events done"),
        };
        if !spinner.is_hidden() {
            spinner.set_message(text);
            spinner.tick();
        } else if last_line.elapsed() >= LINE_EVERY {
            eprintln!("{text}");
            last_line = Instant::now();
        }
    }
}

/// An ID that was asked for by name and left alone is a failure, though the others were dealt with.
fn all_matched(outcome: &Outcome, causes: &str) -> Result<()> {
    let Some((first, others)) = outcome.unmatched.split_first() else { return Ok(()) };
    let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Err(Error::failed(format!("skipped {first}{others}: {causes}")).with_remedy("see `outboxd events show`"))
}
