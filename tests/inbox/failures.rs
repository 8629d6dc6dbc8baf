//! Messages that fail, and the commands that deal with them.

use std::time::Duration;

use outboxd::Event;
use serde_json::json;

use crate::{
    publish::event,
    scene::{CONSUMER, Scene, calls, inbox, wait_for_metric},
    support::{Database, Kind, eventually, on_each_broker},
};

on_each_broker!(
    a_handler_that_fails_and_then_succeeds_runs_again_alone,
    a_dead_message_holds_only_its_aggregate_until_it_is_retried,
    a_message_with_no_id_is_stored_until_it_is_discarded,
);

async fn a_handler_that_fails_and_then_succeeds_runs_again_alone(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    scene.settings.handlers.push("email".into());
    scene.settings.max_attempts = 1000;
    let events = [event(1), event(1)];
    scene.break_on(&events[0], "error").await;
    scene.publish(&events).await;

    let worker = scene.worker();
    eventually("the handler has run three times", async || calls(&worker, CONSUMER, &events[0]) >= 3).await;
    scene.wait_for_effects(2).await;
    scene.assert_history("billing/email", &events).await;
    assert_eq!(calls(&worker, CONSUMER, &events[1]), 0);
    scene.mend().await;
    scene.wait_for_stored(&[]).await;
    scene.assert_done(&worker, &events).await;
    assert_eq!(calls(&worker, "billing/email", &events[0]), 1);
}

async fn a_dead_message_holds_only_its_aggregate_until_it_is_retried(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    scene.settings.batch = 50;
    let events: Vec<Event> = (0..40).map(|n| event(n % 10)).collect();
    let bad = &events[13];
    scene.break_on(bad, "error").await;
    scene.publish(&events).await;

    let mut worker = scene.worker();
    scene.wait_for_stored(&["DEAD", "HELD", "HELD"]).await;
    let healthy = events.iter().enumerate().filter(|(n, _)| ![13, 23, 33].contains(n));
    scene.assert_done(&worker, &healthy.map(|(_, event)| event.clone()).collect::<Vec<_>>()).await;
    wait_for_metric(&worker, r#"owner="billing-team",outcome="dead""#, 1.0).await;
    worker.stop().await;

    let listed = scene.db.outboxd(&["inbox", "list", "--status", "dead", "--json"]).json().await;
    let expected = json!([bad.id, CONSUMER, "3", 2, "billing-team", "the ledger is closed"]);
    let fields = ["event_id", "consumer", "aggregate_id", "attempts", "owner", "reason"];
    assert_eq!(json!(fields.map(|field| &listed[0][field])), expected);

    // The broker has let go of all three, so another worker must find them in the inbox.
    let worker = scene.worker();
    wait_for_metric(&worker, r#"status="HELD""#, 2.0).await;
    scene.mend().await;
    scene.db.outboxd(&["inbox", "retry", &bad.id.to_uppercase()]).succeed().await;
    scene.assert_done(&worker, &events).await;
    scene.wait_for_stored(&[]).await;
}

async fn a_message_with_no_id_is_stored_until_it_is_discarded(kind: Kind) {
    let scene = Scene::new(kind).await;
    let headers = vec![("odd".to_owned(), "\0'\"\\".to_owned())];
    let nameless = Event { id: String::new(), headers, payload: Some(vec![0xff, 0]), ..event(1) };
    let events = [nameless, event(1), event(2)];
    scene.publish(&events).await;

    let worker = scene.worker();
    scene.wait_for_stored(&["DEAD", "HELD"]).await;
    scene.assert_done(&worker, &events[2..]).await;
    let id: String = scene.db.value("SELECT event_id FROM inbox.failures WHERE status = 'DEAD'").await;
    let shown = scene.db.outboxd(&["inbox", "show", &id]).json().await;
    assert!(shown["reason"].as_str().unwrap().contains("no event ID"), "{shown}");
    assert_eq!((&shown["payload_hex"], &shown["headers"]["odd"]), (&json!("ff00"), &json!("\0'\"\\")));

    scene.db.outboxd(&["inbox", "retry", &id]).succeed().await;
    wait_for_metric(&worker, r#"outcome="dead""#, 2.0).await;
    assert_eq!(scene.db.outboxd(&["inbox", "discard", "--all"]).succeed().await, "Discarded: 1\n");
    scene.assert_done(&worker, &events[1..]).await;
}

#[tokio::test]
async fn each_way_of_failing_is_stored_with_a_reason_and_no_payload() {
    let mut scene = Scene::new(Kind::Redis).await;
    (scene.settings.max_attempts, scene.settings.timeout) = (1, Duration::from_secs(4));
    let faults = [
        ("panic", "the handler panicked"),
        ("hang", "took more than 4s"),
        ("bad cast", "22P02"),
        ("swallow", "the handler carried on"),
        ("disconnect", "database"),
    ];
    let events = faults.map(|(fault, _)| event(fault));
    for (event, (fault, _)) in events.iter().zip(faults) {
        scene.break_on(event, fault).await;
    }
    scene.publish(&events).await;

    let worker = scene.worker();
    scene.wait_for_stored(&["DEAD"; 5]).await;
    scene.assert_done(&worker, &[]).await;
    for (fault, expected) in faults {
        let listed = scene.db.outboxd(&["inbox", "list", "--aggregate-id", fault]).succeed().await;
        assert!(listed.contains(expected) && !listed.contains("4111"), "{fault}: {listed}");
    }
}

#[tokio::test]
async fn an_unordered_failure_holds_nothing() {
    let scene = Scene::new(Kind::Redis).await;
    let events = [event(1), event(1)];
    scene.break_on(&events[0], "error").await;
    scene.publish(&events).await;
    let worker = scene.worker_with(|settings| settings.ordered = false);
    scene.wait_for_stored(&["DEAD"]).await;
    scene.assert_done(&worker, &events[1..]).await;
}

#[tokio::test]
async fn a_long_hold_drains_in_order_while_more_arrives() {
    let mut scene = Scene::new(Kind::Redis).await;
    (scene.settings.batch, scene.settings.max_attempts) = (50, 1);
    let events: Vec<Event> = (0..700).map(|_| event(1)).collect();
    scene.break_on(&events[0], "error").await;
    scene.publish(&events[..500]).await;
    let worker = scene.worker();
    wait_for_metric(&worker, r#"outcome="held""#, 499.0).await;
    scene.db.outboxd(&["inbox", "discard", &events[0].id]).succeed().await;
    // A discarded event stays discarded when the broker brings it again.
    scene.publish(&[&events[..1], &events[500..]].concat()).await;
    scene.assert_done(&worker, &events[1..]).await;
}

#[tokio::test]
async fn retries_back_off_up_to_the_limit() {
    let db = inbox().await;
    let mut waits = Vec::new();
    for _ in 0..4 {
        db.execute("SELECT inbox.fail('c', 'e', 'order', '1', '{}', NULL, 'no', NULL, 4, '1 hour', '3 hours')").await;
        let hours = "SELECT round(extract(epoch FROM retry_at - now()) / 3600)::integer FROM inbox.failures";
        waits.push(db.value::<Option<i32>>(hours).await);
        assert_eq!(db.value::<String>("SELECT inbox.receive('c', 'e', 'order', '1', '{}', NULL)").await, "held");
        assert_eq!(db.value::<i64>("SELECT count(*) FROM inbox.due('c')").await, 0);
    }
    assert_eq!(waits, [Some(1), Some(2), Some(3), None]);
}

#[tokio::test]
async fn the_commands_refuse_what_they_cannot_do() {
    let empty = Database::empty().await;
    empty.outboxd(&["inbox", "list"]).output().await.assert_fails(1, &["no inbox", "migrate --inbox"]);
    let db = inbox().await;
    db.execute("SELECT inbox.fail('c', 'e', 'order', '1', '{}', NULL, 'no')").await;
    assert_eq!(db.outboxd(&["inbox", "discard"]).output().await.code, Some(2));
    db.outboxd(&["inbox", "discard", "' OR true --"]).output().await.assert_fails(1, &["no message"]);
    db.outboxd(&["inbox", "discard", "e", "--consumer", "other"]).output().await.assert_fails(1, &["no message"]);
    db.outboxd(&["inbox", "show", "f"]).output().await.assert_fails(1, &["no stored message"]);
    assert_eq!(db.value::<i64>("SELECT count(*) FROM inbox.failures").await, 1);
}

#[tokio::test]
async fn discarding_one_consumers_dead_copy_spares_anothers_that_only_waits() {
    let db = inbox().await;
    db.execute(
        "SELECT inbox.fail('dead', 'e', 'order', '1', '{}', NULL, 'no', max_attempts => 1),
                inbox.fail('waiting', 'e', 'order', '1', '{}', NULL, 'no')",
    )
    .await;
    db.outboxd(&["inbox", "discard", "e"]).output().await.assert_fails(1, &["several consumers", "--consumer"]);
    db.outboxd(&["inbox", "discard", "e", "--consumer", "dead"]).succeed().await;
    assert_eq!(db.column::<String>("SELECT consumer FROM inbox.failures").await, ["waiting"]);
}
