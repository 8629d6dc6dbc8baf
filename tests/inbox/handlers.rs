//! The ways to write a worker's handler.

use std::sync::{Arc, Mutex};

use outboxd::{
    Event,
    inbox::{Handler, Source, Worker},
};
use sqlx::PgConnection;
use tokio::task::JoinSet;

use crate::{
    publish::event,
    scene::{CONSUMER, Scene, calls},
    support::{Kind, eventually},
};

#[derive(serde::Deserialize)]
struct Placed {
    total: i64,
}

async fn note(tx: &mut PgConnection, consumer: &str, event: &Event) -> anyhow::Result<()> {
    let apply = sqlx::query("SELECT apply($1, $2, $3, $4)").bind(consumer).bind(&event.id);
    apply.bind(&event.aggregate_id).bind(&event.payload).execute(tx).await?;
    Ok(())
}

async fn each(tx: &mut PgConnection, event: &Event) -> anyhow::Result<()> {
    note(tx, "billing/each", event).await
}

async fn many(tx: &mut PgConnection, events: &[&Event]) -> anyhow::Result<()> {
    for event in events {
        note(tx, "billing/many", event).await?;
    }
    Ok(())
}

async fn cancelled(tx: &mut PgConnection, event: &Event, (): ()) -> anyhow::Result<()> {
    note(tx, "billing/typed", event).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn plain_functions_closures_and_typed_payloads_work() {
    let scene = Scene::new(Kind::Redis).await;
    let of = |order: u8, event_type: &str, payload: Option<&str>| Event {
        event_type: event_type.into(),
        payload: payload.map(Into::into),
        ..event(order)
    };
    let events = [
        of(1, "placed", Some(r#"{"total": 5}"#)),
        of(1, "cancelled", None),
        of(1, "of no interest", Some("not JSON")),
        of(2, "placed", Some(r#"{"total": "4111"}"#)),
        of(2, "cancelled", None),
        of(3, "", None),
    ];
    scene.publish(&events).await;

    let totals = Arc::new(Mutex::new(Vec::new()));
    let (seen, consumer) = (totals.clone(), String::from("billing/closure"));
    let typed =
        Handler::typed("typed").on("cancelled", cancelled).on("placed", async move |tx, event, order: Placed| {
            seen.lock().unwrap().push(order.total);
            note(tx, "billing/typed", event).await
        });
    let worker = Worker::new("billing", &scene.db.pool)
        .handler(Handler::from_fn("each", each))
        .handler(Handler::from_fn("closure", async move |tx, event| note(tx, &consumer, event).await))
        .handler(Handler::from_batch_fn("many", 10, many))
        .handler(Handler::new("boxed", |tx, event| Box::pin(note(tx, "billing/boxed", event))))
        .handler(typed);
    let source = Source::from_url(&scene.broker.url(), [&scene.topic.name]).unwrap();
    let _running = JoinSet::from_iter([worker.run(source, std::future::pending::<()>())]);

    scene.wait_for_effects(4 * events.len() + 2).await;
    for consumer in ["billing/each", "billing/closure", "billing/many", "billing/boxed"] {
        scene.assert_history(consumer, &events).await;
    }
    scene.assert_history("billing/typed", &events[..2]).await;
    assert_eq!(*totals.lock().unwrap(), [5]);
    let stored = "SELECT coalesce(reason, status) FROM inbox.failures ORDER BY aggregate_id, position";
    let expected = [
        "the payload is no `inbox::handlers::Placed`: JSON has an unexpected shape",
        "HELD",
        "the message has no event type, which a typed handler needs",
    ];
    eventually("the rest are stored", async || scene.db.column::<String>(stored).await == expected).await;
}

#[tokio::test]
async fn an_outage_behind_a_handler_costs_no_attempt() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.settings.max_attempts = 1;
    let events = [event(1), event(1)];
    scene.break_on(&events[0], "outage").await;
    scene.publish(&events).await;
    let worker = scene.worker();
    eventually("the free retries would be used up", async || calls(&worker, CONSUMER, &events[0]) > 6).await;
    scene.mend().await;
    scene.assert_done(&worker, &events).await;
}
