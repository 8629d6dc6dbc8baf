//! Upkeep that one relay does for all: the one that works on lane 0.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    error_log::{DeadLog, ErrorLog},
    plan::Plan,
    retry::paced,
    telemetry,
};
use crate::{Result, store::Store};

const RELEASE_INTERVAL: Duration = Duration::from_millis(500);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const PURGE_INTERVAL: Duration = Duration::from_secs(5);
const ADOPTION_INTERVAL: Duration = Duration::from_secs(5);
const REROUTED_AT_ONCE: usize = 2000;
/// Retrying a pile of unrouted events may use this small a part of the time.
const REST_PER_REROUTE: u32 = 15;

/// Runs until it is dropped. The loops are apart so that a long purge does not make delayed events late.
pub(super) async fn run(store: Store, plan: Arc<Plan>) {
    let releasing = async {
        let mut errors = ErrorLog::default();
        loop {
            errors.note("release delayed events", store.release_delayed().await);
            sleep(RELEASE_INTERVAL).await;
        }
    };
    let rerouting = async {
        let (mut errors, mut dead) = (ErrorLog::default(), DeadLog::default());
        loop {
            let pause = errors.note("retry unrouted events", reroute(&store, &plan, &mut dead).await);
            dead.log(Instant::now());
            sleep(pause.unwrap_or(RELEASE_INTERVAL)).await;
        }
    };
    let sweeping = async {
        let (mut errors, mut bookmark) = (ErrorLog::default(), serde_json::Value::Null);
        loop {
            let started = Instant::now();
            bookmark = errors.note("check for stranded events", store.sweep(&bookmark).await).unwrap_or(bookmark);
            sleep(paced(SWEEP_INTERVAL, started.elapsed())).await;
        }
    };
    let purging = async {
        let mut errors = ErrorLog::default();
        loop {
            let count = |deleted| metrics::counter!("outbox_purged_total").increment(deleted);
            errors.note("purge old events", async { store.purge(store.retention().await?, count).await }.await);
            sleep(PURGE_INTERVAL).await;
        }
    };
    let adopting = async {
        let mut errors = ErrorLog::default();
        loop {
            let started = Instant::now();
            errors.note("look after adopted tables", store.tend_adoptions().await);
            sleep(paced(ADOPTION_INTERVAL, started.elapsed())).await;
        }
    };
    tokio::join!(releasing, rerouting, sweeping, purging, adopting);
}

/// Tries the routes again on some unrouted events that are due, and returns how long to pause.
async fn reroute(store: &Store, plan: &Plan, dead: &mut DeadLog) -> Result<Duration> {
    let started = Instant::now();
    let due = store.due_unrouted(REROUTED_AT_ONCE).await?;
    let (mut routed, mut unrouted) = (Vec::new(), Vec::new());
    for event in &due {
        match plan.router.route(&event.event_type) {
            Some(_) => routed.push(event.id),
            None => plan.add_unrouted(&mut unrouted, event.id, &event.event_type, event.attempts.max(0).unsigned_abs()),
        }
    }
    if !routed.is_empty() {
        store.requeue(&routed).await?;
    }
    store.reject_unrouted(&unrouted).await?;
    telemetry::count_unrouted(&unrouted, dead);
    Ok(match () {
        () if due.len() < REROUTED_AT_ONCE => RELEASE_INTERVAL.min(plan.retry.initial_delay).max(RELEASE_INTERVAL / 5),
        () if unrouted.is_empty() => started.elapsed(),
        () => started.elapsed() * REST_PER_REROUTE,
    })
}
