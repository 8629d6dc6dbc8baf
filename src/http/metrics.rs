//! `/metrics`: what the relay has counted, then what is true at the moment of the scrape.

use std::{collections::BTreeSet, time::Duration};

use axum::{http::header, response::IntoResponse};
use jiff::Timestamp;
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::State;
use crate::{Error, Result, admin::Status, relay::Health};

const LAG_BUCKETS: [f64; 17] =
    [0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];
/// The exporter keeps each sample of a histogram, 8 bytes an event, until its upkeep sorts them into buckets.
const UPKEEP: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Exporter(PrometheusHandle);

impl Exporter {
    pub fn install() -> Result<Self> {
        let handle = PrometheusBuilder::new().set_buckets(&LAG_BUCKETS).and_then(PrometheusBuilder::install_recorder);
        let handle = handle.map_err(|error| Error::failed(format!("cannot record metrics: {error}")))?;
        describe_counter!("outbox_published_total", "Deliveries that a destination acknowledged to this relay.");
        describe_counter!("outbox_failed_attempts_total", "Deliveries that failed: rejected, unrouted or unavailable.");
        describe_counter!("outbox_purged_total", "Finished events that this relay deleted from the history.");
        describe_histogram!("outbox_delivery_lag_seconds", "Time from an event being due to its acknowledgement.");
        describe_gauge!("outbox_destination_up", "1 when this relay can send to the destination.");
        describe_gauge!("outbox_lanes_owned", "Lanes that this relay works on.");
        describe_gauge!("outbox_in_flight_events", "Events that this relay has read and not yet recorded.");
        describe_gauge!("outbox_build_info", "Always 1, with the release as a label.");
        gauge!("outbox_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        set("outbox_start_time_seconds", "When this relay started.", Timestamp::now().as_duration().as_secs_f64());
        Ok(Self(handle))
    }

    pub async fn keep_up(self) {
        loop {
            tokio::time::sleep(UPKEEP).await;
            self.0.run_upkeep();
        }
    }
}

pub(super) async fn scrape(app: State) -> impl IntoResponse {
    let status = app.status.get().await;
    // A recorder for this scrape alone, so that a figure which could not be read is absent and not old.
    let moment = PrometheusBuilder::new().build_recorder();
    with_local_recorder(&moment, || {
        record_health(&app.health.borrow());
        set("outbox_status_up", "1 when this scrape has the figures from the database.", u8::from(status.is_ok()));
        if let Ok(status) = &status {
            record_status(status);
        }
    });
    let text = app.exporter.0.render() + &moment.handle().render();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn record_health(health: &Health) {
    set("outbox_database_up", "1 when this relay's own database calls work.", u8::from(health.database.is_none()));
    describe_gauge!("outbox_unavailable_topics", "Topics that hold events at the destination, counted up to 20.");
    for (name, destination) in &health.report.destinations {
        gauge!("outbox_unavailable_topics", "destination" => name.clone())
            .set(destination.unavailable_topics.len() as f64);
    }
}

/// These describe the whole outbox, so every replica reports the same.
fn record_status(status: &Status) {
    describe_gauge!("outbox_events_estimated", "1 when that count of events is an estimate, as above 100,000.");
    for (state, count, help) in [
        ("pending", status.pending, "PENDING events, the held, delayed and in flight included."),
        ("held", status.held, "PENDING events that wait for a retry, a destination or an earlier event."),
        ("delayed", status.delayed, "PENDING events that wait for their deliver_at."),
        ("dead", status.dead, "DEAD events."),
        ("processed", status.processed, "PROCESSED events in the history."),
        ("discarded", status.discarded, "DISCARDED events in the history."),
    ] {
        set(&format!("outbox_{state}_events"), help, count.value as f64);
        gauge!("outbox_events_estimated", "state" => state).set(u8::from(!count.exact));
    }
    let age = status.oldest_pending_age_seconds;
    set("outbox_oldest_pending_age_seconds", "How long the oldest PENDING event has been due.", age);
    if let Some(age) = status.oldest_snapshot_age_seconds {
        set("outbox_oldest_snapshot_age_seconds", "Age of the oldest transaction that holds vacuum back.", age);
    }
    let age = status.oldest_snapshot_age_transactions as f64;
    set("outbox_oldest_snapshot_age_transactions", "Age of the oldest snapshot, in transaction IDs.", age);

    let live = || status.relays.iter().filter(|relay| relay.live);
    let route_sets = live().map(|relay| (&relay.report.routes, relay.standby.is_some())).collect::<BTreeSet<_>>();
    set("outbox_live_relays", "Relays whose lease holds.", live().count() as f64);
    set("outbox_route_sets", "Different sets of routes and addresses among the live relays.", route_sets.len() as f64);
    set("outbox_unowned_lanes", "Lanes that no live relay owns.", status.unowned_lanes as f64);
    let broken = status.adoptions.iter().filter(|adoption| adoption.problem.is_some()).count();
    set("outbox_broken_adoptions", "Adopted tables that need `outboxd adopt` to be run again.", broken as f64);
}

fn set(name: &str, help: &'static str, value: impl Into<f64>) {
    describe_gauge!(name.to_owned(), help);
    gauge!(name.to_owned()).set(value.into());
}
