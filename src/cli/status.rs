//! `outboxd status`.

use std::time::Duration;

use super::output;
use crate::{
    Result,
    admin::{Admin, DestinationStatus, Failure, RelayStatus, Status},
    config::Config,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, config: Config) -> Result<()> {
    let status = Admin::new(config.database.store()?).status().await?;
    if args.json {
        return output::json(&status);
    }
    output::table(&[], figures(&status))?;
    section(&["RELAY", "STATE", "LANES", "IN FLIGHT", "VERSION", "ROUTES"], status.relays.iter().map(relay))?;
    section(&["DESTINATION", "KIND", "STATE"], status.destinations.iter().map(destination))?;
    let heading = ["FAILED", "STATE", "DESTINATION", "TOPIC", "OWNER", "EXAMPLE", "REASON"];
    section(&heading, status.failures.iter().map(failure))?;
    section(&[], warnings(&status).into_iter().map(|warning| vec![format!("! {warning}")]))
}

/// A table after a blank line, or nothing when it has no rows.
fn section(heading: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    output::line("")?;
    output::table(heading, rows)
}

fn figures(status: &Status) -> Vec<Vec<String>> {
    let age = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    let snapshot = match status.oldest_snapshot_age_seconds {
        Some(seconds) => age(seconds),
        None => format!("{} transactions", status.oldest_snapshot_age_transactions),
    };
    let figures = [
        ("Pending", status.pending.to_string()),
        ("  in flight", status.in_flight.to_string()),
        ("  held", status.held.to_string()),
        ("  delayed", status.delayed.to_string()),
        ("Dead", status.dead.to_string()),
        ("Processed", status.processed.to_string()),
        ("Discarded", status.discarded.to_string()),
        ("Oldest pending", age(status.oldest_pending_age_seconds)),
        ("Oldest snapshot", snapshot),
    ];
    figures.into_iter().map(|(name, value)| vec![name.to_owned(), value]).collect()
}

fn relay(relay: &RelayStatus) -> Vec<String> {
    let report = &relay.report;
    let (state, in_flight) = match relay.live {
        true if relay.standby.is_some() => ("standby".to_owned(), "-".to_owned()),
        true => ("live".to_owned(), report.in_flight.to_string()),
        false => (format!("silent since {}", relay.seen_at), "-".to_owned()),
    };
    vec![report.name.clone(), state, relay.lanes.to_string(), in_flight, report.version.clone(), report.routes.clone()]
}

fn destination(destination: &DestinationStatus) -> Vec<String> {
    let state = match (destination.relays_up, destination.relays) {
        (_, 0) => "no relay".to_owned(),
        (0, _) => "down".to_owned(),
        (up, all) if up == all => "up".to_owned(),
        (up, all) => format!("up for {up} of {all} relays"),
    };
    vec![destination.name.clone(), output::or_dash(destination.kind.as_ref()), state]
}

fn failure(failure: &Failure) -> Vec<String> {
    vec![
        failure.events.to_string(),
        if failure.dead { "DEAD" } else { "PENDING" }.to_owned(),
        output::or_dash(failure.destination.as_ref()),
        failure.topic.clone(),
        output::or_dash(failure.owner.as_ref()),
        failure.example.to_string(),
        failure.reason.clone(),
    ]
}

fn warnings(status: &Status) -> Vec<String> {
    let mut warnings = Vec::new();
    if !status.relays.iter().any(|relay| relay.live) {
        warnings.push("no relay is running: start one with `outboxd run`".to_owned());
    } else if status.unowned_lanes > 0 {
        warnings.push(format!("{} lanes have no relay at the moment, and their events wait", status.unowned_lanes));
    }
    for relay in status.relays.iter().filter(|relay| relay.live) {
        warnings.extend(
            relay.standby.iter().map(|reason| format!("{} takes no lanes, because {reason}", relay.report.name)),
        );
    }
    for DestinationStatus { name, problems, unavailable_topics, .. } in &status.destinations {
        warnings.extend(problems.iter().map(|problem| format!("{name}: {problem}")));
        warnings.extend(unavailable_topics.iter().map(|(topic, reason)| format!("{name}, topic {topic}: {reason}")));
    }
    for adoption in &status.adoptions {
        warnings.extend(adoption.warning().map(|warning| format!("{warning}; {}", adoption.remedy())));
    }
    if status.more_failures {
        warnings.push("only the largest groups of failures are shown: `outboxd events list` has the rest".to_owned());
    }
    warnings
}
