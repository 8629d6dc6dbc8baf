//! `outboxd adopt`.

use std::time::Duration;

use super::output;
use crate::{
    Error, Result,
    admin::adopt::{self, Options, Order, Part, Plan, Question, Sample, Steps, Tidy},
    config::Config,
    store::{Store, adoption::shell_word},
};

#[derive(clap::Args)]
// The suggested command repeats the user's flags, and then overrides those that were wrong.
#[command(args_override_self = true)]
pub(super) struct Args {
    /// The table's name as written in SQL, such as app.outbox or '"OutboxEvent"'
    #[arg(required_unless_present = "list")]
    table: Option<String>,
    /// Show each adopted table and its health
    #[arg(long, conflicts_with_all = ["table", "print", "undo", "time_zone", "max_pause", "mapping", "existing", "forwarded"])]
    list: bool,
    /// With --list: print JSON
    #[arg(long, conflicts_with = "table")]
    json: bool,
    /// Print the SQL, for another migration tool, and change nothing
    #[arg(long)]
    print: bool,
    /// Remove the triggers; events that were forwarded stay in the outbox
    #[arg(long, conflicts_with_all = ["mapping", "existing", "keep"])]
    undo: bool,
    /// The zone of timestamps that have none [default: UTC, unless anything points to another]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// How long writers may queue while this command waits for its lock
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = humantime::parse_duration)]
    max_pause: Duration,
    #[command(flatten)]
    mapping: MappingArgs,
    #[command(flatten)]
    existing: ExistingArgs,
    #[command(flatten)]
    forwarded: ForwardedArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Mapping (a column, an SQL expression, a constant in single quotes, or `none`)")]
#[group(id = "mapping")]
struct MappingArgs {
    /// The row's ID
    #[arg(long, value_name = "SQL")]
    id: Option<String>,
    /// What happened
    #[arg(long, value_name = "SQL")]
    event_type: Option<String>,
    /// The kind of thing that it happened to, which picks the topic
    #[arg(long, value_name = "SQL")]
    aggregate_type: Option<String>,
    /// Which one it happened to; events keep their order within one
    #[arg(long, value_name = "SQL")]
    aggregate_id: Option<String>,
    /// With no aggregate ID: events keep no order, and go in parallel
    #[arg(long, conflicts_with_all = ["aggregate_id", "in_order"])]
    unordered: bool,
    /// With no aggregate ID: events of one aggregate type go in one line
    #[arg(long, conflicts_with = "aggregate_id")]
    in_order: bool,
    /// The message body
    #[arg(long, value_name = "SQL")]
    payload: Option<String>,
    /// The payload's media type
    #[arg(long, value_name = "SQL")]
    content_type: Option<String>,
    /// The version of the payload's schema, an integer
    #[arg(long, value_name = "SQL")]
    schema_version: Option<String>,
    /// A JSON object of headers
    #[arg(long, value_name = "SQL")]
    headers: Option<String>,
    /// One more header; may be repeated
    #[arg(long, value_name = "NAME=SQL", value_parser = pair)]
    header: Vec<(String, String)>,
    /// When the row was written
    #[arg(long, value_name = "SQL")]
    created_at: Option<String>,
    /// The earliest time to deliver it
    #[arg(long, value_name = "SQL")]
    deliver_at: Option<String>,
    /// Forward only the rows that meet this condition
    #[arg(long = "where", value_name = "SQL")]
    filter: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Existing rows")]
#[group(id = "existing")]
struct ExistingArgs {
    /// Forward existing rows even where no column says which were delivered: then all of them
    #[arg(long)]
    backfill: bool,
    /// Forward new rows only
    #[arg(long, conflicts_with_all = ["backfill", "order_by"])]
    no_backfill: bool,
    /// The condition that undelivered rows meet, such as "state = 0"
    #[arg(long, value_name = "SQL")]
    undelivered: Option<String>,
    /// The order in which they were written
    #[arg(long, value_name = "SQL")]
    order_by: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Forwarded rows")]
#[group(id = "forwarded", multiple = false)]
struct ForwardedArgs {
    /// Mark them as delivered, such as status=SENT or sent_at=now; may be repeated
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = pair)]
    mark: Vec<(String, String)>,
    /// Delete them, so that the table stops growing
    #[arg(long)]
    delete: bool,
    /// Leave them as they are, which is the default for a new adoption
    #[arg(long)]
    keep: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Args {
    fn into_options(self) -> Options {
        let Self { mapping, existing, forwarded, .. } = self;
        let parts = [
            (Part::Id, mapping.id),
            (Part::EventType, mapping.event_type),
            (Part::AggregateType, mapping.aggregate_type),
            (Part::AggregateId, mapping.aggregate_id),
            (Part::Payload, mapping.payload),
            (Part::ContentType, mapping.content_type),
            (Part::SchemaVersion, mapping.schema_version),
            (Part::Headers, mapping.headers),
            (Part::CreatedAt, mapping.created_at),
            (Part::DeliverAt, mapping.deliver_at),
        ];
        let marks = (!forwarded.mark.is_empty()).then_some(Tidy::Mark(forwarded.mark));
        Options {
            parts: parts.into_iter().filter_map(|(part, given)| Some((part, given?))).collect(),
            headers: mapping.header,
            order: mapping.unordered.then_some(Order::Unordered).or(mapping.in_order.then_some(Order::InOrder)),
            filter: mapping.filter,
            zone: self.time_zone,
            backfill: (existing.backfill || existing.no_backfill).then_some(existing.backfill),
            undelivered: existing.undelivered,
            order_by: existing.order_by,
            tidy: marks.or(forwarded.delete.then_some(Tidy::Delete)).or(forwarded.keep.then_some(Tidy::Keep)),
            max_pause: self.max_pause,
        }
    }
}

pub(super) async fn run(mut args: Args, config: Config) -> Result<()> {
    let store = config.database.store()?;
    store.migrations().check(store.database()).await?;
    let Some(table) = args.table.take() else { return list(&store, args.json).await };
    let (undo, print) = (args.undo, args.print);
    let options = args.into_options();
    if undo {
        return remove(&store, &table, &options, print).await;
    }
    let plan = adopt::plan(&store, &table, &options).await?;
    show(&plan, print)?;
    let steps = plan.steps.map_err(|questions| ask(&table, &questions))?;
    apply(&store, &steps, print).await?;
    if print {
        return Ok(());
    }
    output::line(output::inert(&format!("Adopted {table}: its inserts now become events for `outboxd run`.")))
}

async fn apply(store: &Store, steps: &Steps, print: bool) -> Result<()> {
    if print {
        return output::line(format_args!("\n{}", steps.script(store)));
    }
    if steps.backfills {
        output::line("Backfilling. New rows wait behind the old ones; if this is interrupted, a relay finishes it.")?;
    }
    steps.run(store, Some(|| output::line("Waiting for open transactions on the table, or for a relay's step."))).await
}

async fn remove(store: &Store, table: &str, options: &Options, print: bool) -> Result<()> {
    if options.zone.is_some() && options.tidy.is_none() {
        return Err(Error::config("with --undo, --time-zone is only for --mark").with_remedy("leave it out"));
    }
    let Some(mut undo) = adopt::plan_undo(store, table, options).await? else {
        return output::line(output::inert(&format!("-- {table} is not adopted, so there is nothing to undo.")));
    };
    if let Some(plan) = undo.tidying.take() {
        apply(store, &plan.steps.map_err(|questions| ask(table, &questions))?, print).await?;
    }
    if print {
        return output::line(format_args!("\n{}", undo.statement));
    }
    undo.run(store).await?;
    output::line(output::inert(&format!("Inserts into {} are no longer forwarded.", undo.name)))?;
    if options.tidy.is_none() {
        output::line("A dispatcher will send again any forwarded row that is not marked as delivered.")?;
    }
    output::line("Keep the relay running until `outboxd status` shows nothing undelivered, then start its successor.")
}

async fn list(store: &Store, json: bool) -> Result<()> {
    let adoptions = store.adoptions().await?;
    if json {
        return output::json(&adoptions);
    }
    if adoptions.is_empty() {
        return output::line("No table is adopted.");
    }
    let rows = adoptions.iter().map(|adoption| {
        let health = match &adoption.problem {
            Some(problem) => format!("{problem}; {}", adoption.remedy()),
            None if adoption.backfilling => "backfilling".to_owned(),
            None => "forwarding".to_owned(),
        };
        let table = adoption.table.as_ref().unwrap_or(&adoption.name).clone();
        vec![table, adoption.queued.to_string(), adoption.kept.to_string(), health]
    });
    output::table(&["TABLE", "QUEUED", "KEPT", "HEALTH"], rows)
}

/// Prints the mapping, what changes and the preview: in columns, or as SQL's comments.
fn show(plan: &Plan, as_comments: bool) -> Result<()> {
    let mut lines = plan.lines.clone();
    match plan.changes.as_deref() {
        Some([]) => lines.push(("changes".to_owned(), "none: this is the stored mapping".to_owned())),
        Some(changes) => {
            lines.extend(
                changes.iter().map(|[name, old, new]| ("changes".to_owned(), format!("{name}: {old} -> {new}"))),
            );
        }
        None => {}
    }
    lines.extend(plan.samples.iter().map(|sample| ("for example".to_owned(), describe(sample))));
    if as_comments {
        return lines.iter().try_for_each(|(name, value)| output::line(output::inert(&format!("-- {name}: {value}"))));
    }
    output::table(&[], lines.into_iter().map(|(name, value)| vec![name, value]))
}

fn describe(sample: &Sample) -> String {
    let [id, event_type, kind, key] = [&sample.id, &sample.event_type, &sample.aggregate_type, &sample.aggregate_id]
        .map(|text| output::or_dash(text.as_ref()));
    let payload = sample.payload_bytes.map_or("no payload".to_owned(), |bytes| format!("{bytes} bytes"));
    let due = sample.deliver_at.as_ref().map(|time| format!(", due at {time}")).unwrap_or_default();
    format!("row {id}: {event_type} of {kind} {key}, {payload}{due}")
}

/// Prints every open question, and the command with the likeliest answers.
fn ask(table: &str, questions: &[Question]) -> Error {
    let mut command = vec!["outboxd".to_owned()];
    let mut given = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = given.next() {
        // A URL may hold a password.
        if word.starts_with("--database-url") {
            command.push("--database-url \"$DATABASE_URL\"".to_owned());
            given.by_ref().take(usize::from(!word.contains('='))).for_each(drop);
        } else {
            command.push(shell_word(&word));
        }
    }
    for question in questions {
        eprintln!("\n- {}", output::inert(&question.text));
        question.details.iter().for_each(|detail| eprintln!("    {}", output::inert(detail)));
        command.extend(question.answer.iter().map(|word| shell_word(word)));
    }
    eprintln!("\n  {}\n", output::inert(&crate::secret::without_logins(&command.join(" "))));
    Error::config(format!("nothing was changed: {table} leaves choices open"))
        .with_remedy("check the answers in the command above, and run it")
}
