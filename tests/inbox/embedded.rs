//! What becomes of the error of a handler in an embedded relay.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use anyhow::Context;
use outboxd::{Event, Relay, Unavailable};
use tokio::task::JoinSet;

use crate::support::{Database, Topic, eventually};

/// Runs a relay that gives each event one attempt, until the value is dropped.
fn run(db: &Database, handle: impl Fn(&Event) -> anyhow::Result<()> + Send + Sync + 'static) -> JoinSet<()> {
    let config = format!("[database]\nurl = \"{}\"\n[retry]\nmax_attempts = 1", db.url).parse().unwrap();
    let relay = Relay::builder(config).handler("bill", move |event| std::future::ready(handle(&event)));
    JoinSet::from_iter([relay.build().unwrap().run(std::future::pending())])
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_json_error_keeps_the_payload_out_of_the_reason() {
    let db = Database::new().await;
    let id = db.insert(&Topic::unique().event("1").json(r#""4111-secret""#)).await;
    let _relay = run(&db, |event| Ok(serde_json::from_slice::<u32>(event.payload.as_ref().unwrap()).map(drop)?));
    db.wait_for("DEAD", 1).await;
    assert_eq!(db.row(id).await.last_error.unwrap(), "bill: the handler failed: JSON has an unexpected shape");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_outage_kills_no_event() {
    let db = Database::new().await;
    db.insert_many(&Topic::unique(), 1, 5).await;
    let (is_down, refusals) = (Arc::new(AtomicBool::new(true)), Arc::new(AtomicUsize::new(0)));
    let (down, refused) = (is_down.clone(), refusals.clone());
    let _relay = run(&db, move |_| {
        if !down.load(SeqCst) {
            return Ok(());
        }
        refused.fetch_add(1, SeqCst);
        Err(std::io::Error::other("connection refused")).context(Unavailable).context("billing")
    });
    eventually("the handler has refused three times", async || refusals.load(SeqCst) >= 3).await;
    is_down.store(false, SeqCst);
    db.wait_for("PROCESSED", 5).await;
    assert_eq!(db.attempts().await, 0);
}
