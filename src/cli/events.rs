//! `outboxd events`, and the filters that it shares with `replay` and `discard`.

use std::{str::FromStr, time::Duration};

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use uuid::Uuid;

use super::output::{self, or_dash};
use crate::{
    Error, Result,
    admin::{Admin, Delivery, DeliveryState, EventDetail, EventStatus, EventSummary, Filter},
    config::Config,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List undelivered events, newest first, then finished ones
    List {
        /// The most events to list
        #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        limit: u32,
        #[command(flatten)]
        filters: Box<Filters>,
    },
    /// Show where an event stands at each destination
    Show {
        /// The event ID
        id: Uuid,
        /// Also print its payload and headers
        #[arg(long)]
        payload: bool,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct Filters {
    /// PENDING, DEAD, PROCESSED or DISCARDED
    #[arg(long)]
    status: Option<EventStatus>,
    /// The event type, in which * stands for any text
    #[arg(long = "type", alias = "event-type", value_name = "TYPE")]
    event_type: Option<String>,
    /// The aggregate type
    #[arg(long, value_name = "TYPE")]
    aggregate_type: Option<String>,
    /// The aggregate ID
    #[arg(long, alias = "aggregate", value_name = "ID")]
    aggregate_id: Option<String>,
    /// Held or DEAD at this destination, or finished and delivered to it; an action touches no other
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
    /// Held or DEAD on the way to this topic
    #[arg(long)]
    topic: Option<String>,
    /// Held or DEAD on a route with this owner
    #[arg(long)]
    owner: Option<String>,
    /// With this text in the reason for a failure
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only one group of failures, as `status` shows it: the whole reason, and no destination, topic or owner but those given
    #[arg(long)]
    exact: bool,
    /// Finished (if undelivered, created) at or after this time: 2h, 2026-05-01 or 2026-05-01T09:30:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Finished (if undelivered, created) before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Moment {
    At(Timestamp),
    Ago(Duration),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let at = text.parse().ok().or_else(in_utc).map(Self::At);
        at.or_else(|| humantime::parse_duration(text).ok().map(Self::Ago))
            .ok_or("expected an age such as 2h, a date such as 2026-05-01, or a time such as 2026-05-01T09:30:00Z")
    }
}

impl Filters {
    /// Ages count back from the database's clock.
    pub(super) async fn resolve(self, ids: Vec<Uuid>, admin: &Admin) -> Result<Filter> {
        let resolve = async |moment| match moment {
            None => Ok(None),
            Some(Moment::At(time)) => Ok(Some(time)),
            Some(Moment::Ago(age)) => admin.ago(age).await.map(Some),
        };
        let (since, until) = (resolve(self.since).await?, resolve(self.until).await?);
        let Self { status, event_type, aggregate_type, aggregate_id, destination, topic, owner, reason, exact, .. } =
            self;
        let ids = (!ids.is_empty()).then_some(ids);
        Ok(Filter {
            ids,
            status,
            event_type,
            aggregate_type,
            aggregate_id,
            destination,
            topic,
            owner,
            reason,
            exact,
            since,
            until,
        })
    }
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let admin = Admin::new(config.database.store()?);
    match args.command {
        Command::List { limit, filters } => {
            list(&admin, &filters.resolve(Vec::new(), &admin).await?, limit as usize, args.json).await
        }
        Command::Show { id, payload } => show(&admin, id, payload, args.json).await,
    }
}

async fn list(admin: &Admin, filter: &Filter, limit: usize, json: bool) -> Result<()> {
    let (mut events, mut after) = (Vec::new(), None);
    let cut_short = loop {
        let page = admin.list(filter, after, limit - events.len()).await?;
        events.extend(page.events);
        after = page.next;
        if after.is_none() || events.len() == limit {
            break after.is_some();
        }
    };
    if json {
        output::json(&events)?;
    } else if events.is_empty() {
        output::line("No event matches.")?;
    } else {
        let heading = ["ID", "STATUS", "TYPE", "AGGREGATE", "CREATED", "ATTEMPTS", "REASON"];
        output::table(&heading, events.iter().map(list_row))?;
    }
    if cut_short {
        eprintln!("Stopped at {limit} events. There may be more: raise --limit or narrow the filters.");
    }
    Ok(())
}

fn list_row(event: &EventSummary) -> Vec<String> {
    vec![
        event.id.to_string(),
        event.status.to_string(),
        event.event_type.clone(),
        format!("{}/{}", event.aggregate_type, event.aggregate_id),
        event.created_at.clone(),
        event.attempts.to_string(),
        or_dash(event.last_error.as_ref()),
    ]
}

async fn show(admin: &Admin, id: Uuid, payload: bool, json: bool) -> Result<()> {
    let uses = admin.show(id, payload).await?;
    if uses.is_empty() {
        return Err(Error::failed(format!(
            "no event has the ID {id}: it was never committed, or retention removed it"
        )));
    }
    if json {
        return output::json(&uses);
    }
    for (number, event) in (1..).zip(&uses) {
        if uses.len() > 1 {
            let gap = if number > 1 { "\n" } else { "" };
            output::line(format!("{gap}Use {number} of {}, latest first", uses.len()))?;
        }
        let fields = fields(event).into_iter().chain(event.deliveries.iter().flat_map(delivery_fields));
        output::table(&[], fields.filter_map(|(name, value)| Some(vec![name.to_owned(), value?])))?;
        // Outside the table, which would pad every line to the payload's width.
        let Some(content) = &event.content else { continue };
        let parts =
            [("Headers", &content.headers), ("Payload", &content.payload), ("Payload, hex", &content.payload_hex)];
        for (name, text) in parts.into_iter().filter_map(|(name, text)| Some((name, text.as_ref()?))) {
            output::line(format!(" {name}: {}", output::inert(text)))?;
        }
    }
    Ok(())
}

type Fields = Vec<(&'static str, Option<String>)>;

fn fields(detail: &EventDetail) -> Fields {
    let event = &detail.summary;
    vec![
        ("ID", Some(event.id.to_string())),
        ("Status", Some(event.status.to_string())),
        ("Type", Some(format!("{}, version {}", event.event_type, detail.schema_version))),
        ("Aggregate", Some(format!("{}/{}", event.aggregate_type, event.aggregate_id))),
        ("Sequence", Some(event.sequence.to_string())),
        ("Content type", detail.content_type.clone()),
        ("Too large", detail.too_large.clone()),
        ("Created", Some(event.created_at.clone())),
        ("Due", event.deliver_at.clone()),
        ("Finished", event.finished_at.clone()),
        ("Attempts", Some(event.attempts.to_string())),
        ("Reason", event.last_error.clone().filter(|_| detail.deliveries.is_empty())),
        ("Delivered to", (!event.delivered_to.is_empty()).then(|| event.delivered_to.join(", "))),
    ]
}

fn delivery_fields(delivery: &Delivery) -> Fields {
    let state = match delivery.state {
        DeliveryState::Waiting => "waiting",
        DeliveryState::Retrying => "retrying",
        DeliveryState::Held => "held",
        DeliveryState::Dead => "DEAD",
    };
    vec![
        ("Destination", Some(delivery.destination.clone().unwrap_or_else(|| "none: no route matches".to_owned()))),
        ("  state", Some(state.to_owned())),
        ("  topic", delivery.destination.is_some().then(|| delivery.topic.clone())),
        ("  owner", delivery.owner.clone()),
        ("  attempts", Some(delivery.attempts.to_string())),
        ("  next try", delivery.next_try_at.clone()),
        ("  reason", delivery.reason.clone()),
        ("  held by", delivery.held_by.map(|id| id.to_string())),
        ("  holding", delivery.holding_next.first().map(|next| format!("{}, from {next} on", delivery.holding))),
    ]
}
