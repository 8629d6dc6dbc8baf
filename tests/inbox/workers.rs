//! Workers while nothing fails: repeats, concurrency and order.

use std::{slice::from_ref, time::Duration};

use outboxd::{
    ErrorKind, Event,
    config::Destination,
    inbox::{Handler, Source, Worker},
    wire::{Envelope, Format, Key},
};

use crate::{
    publish::{event, publish},
    scene::{CONSUMER, Scene, calls, inbox, wait_for_blocked, wait_for_metric},
    support::{Kind, Topic, eventually, on_each_broker},
};

on_each_broker!(
    the_same_event_twice_has_one_effect,
    the_same_event_at_two_workers_at_once_has_one_effect,
    a_busy_aggregate_delays_only_its_own_events,
    competing_workers_take_turns_on_an_aggregate,
    two_consumers_share_one_inbox,
    repeatable_read_changes_nothing,
    every_format_is_understood,
    a_stuck_worker_reports_its_growing_lag,
);

async fn the_same_event_twice_has_one_effect(kind: Kind) {
    let scene = Scene::new(kind).await;
    let trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let first = Event { headers: vec![("traceparent".into(), trace.into())], ..event(1) };
    let shouted = Event { id: first.id.to_uppercase(), ..first.clone() };
    let tombstone = Event { payload: None, ..event(1) };
    scene.publish(&[first.clone(), first.clone(), tombstone.clone(), shouted]).await;

    let mut worker = scene.worker();
    wait_for_metric(&worker, r#"outcome="repeat""#, 2.0).await;
    scene.assert_done(&worker, &[first.clone(), tombstone]).await;
    assert_eq!(calls(&worker, CONSUMER, &first), 1);
    assert!(worker.wait_for_log("in the handler").await.contains(trace));
    worker.stop().await.assert_hides("4111");
}

async fn the_same_event_at_two_workers_at_once_has_one_effect(kind: Kind) {
    let scene = Scene::new(kind).await;
    let workers = [scene.worker(), scene.worker_in_another_group(|_| {}).await];
    let events = [event(1), event(1)];
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events).await;
    // One is in the handler, and the other waits for its outcome.
    wait_for_blocked(&scene.db, 2).await;
    drop(gate);
    for worker in &workers {
        scene.assert_done(worker, &events).await;
    }
    assert_eq!(workers.iter().map(|worker| calls(worker, CONSUMER, &events[0])).sum::<usize>(), 1);
}

async fn a_busy_aggregate_delays_only_its_own_events(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events: Vec<Event> = [0, 0].into_iter().chain(1..=20).map(event).collect();
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events).await;

    let worker = scene.worker();
    scene.wait_for_effects(20).await;
    assert_eq!(calls(&worker, CONSUMER, &events[1]), 0);
    let is_behind = async || crate::scene::metric(&worker, "lag_messages").is_some_and(|lag| lag >= 2.0);
    eventually("the lag shows the two waiting events", is_behind).await;
    drop(gate);
    scene.assert_done(&worker, &events).await;
}

async fn competing_workers_take_turns_on_an_aggregate(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    scene.settings.ordered = false;
    let workers = [scene.worker(), scene.worker()];
    for worker in &workers {
        wait_for_metric(worker, "outboxd_inbox_active", 1.0).await;
    }
    let events: Vec<Event> = (0..120).map(|n| event(n % 3)).collect();
    scene.publish(&events).await;
    scene.wait_for_effects(120).await;
    let counts = "SELECT count(DISTINCT (order_id, nth)) = 120 AND count(DISTINCT event_id) = count(*) FROM history";
    assert!(scene.db.value::<bool>(counts).await);
}

async fn two_consumers_share_one_inbox(kind: Kind) {
    let scene = Scene::new(kind).await;
    let _workers = [scene.worker(), scene.worker_in_another_group(|other| other.name = "mail".into()).await];
    let events = [event(1), event(1), event(2)];
    scene.break_on(&events[0], "error").await;
    scene.publish(&[&events[..], &events[..]].concat()).await;
    scene.wait_for_stored(&["DEAD", "HELD"]).await;
    scene.wait_for_effects(4).await;
    scene.assert_history("mail/invoice", &events).await;
    scene.assert_history(CONSUMER, &events[2..]).await;
}

async fn repeatable_read_changes_nothing(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    let name = &scene.db.name;
    scene.db.execute(&format!("ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'")).await;
    scene.db.execute("ALTER TABLE history ADD isolation text DEFAULT current_setting('transaction_isolation')").await;
    // A conflict that counted as an attempt would leave a DEAD message.
    (scene.settings.batch, scene.settings.max_attempts) = (5, 1);
    let workers = [scene.worker(), scene.worker_in_another_group(|_| {}).await];
    let events: Vec<Event> = (0..60).map(|n| event(n % 4)).collect();
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events[..1]).await;
    wait_for_blocked(&scene.db, 2).await;
    scene.publish(&events[1..]).await;
    drop(gate);
    for worker in &workers {
        scene.assert_done(worker, &events).await;
    }
    assert_eq!(scene.db.column::<String>("SELECT DISTINCT isolation FROM history").await, ["repeatable read"]);
}

async fn every_format_is_understood(kind: Kind) {
    let scene = Scene::new(kind).await;
    let own = ["aggregate-id", "ce_subject", "cloudEvents_subject", "sequence"].map(|name| (name.into(), "9".into()));
    let events = [1, 1, 1].map(|order| Event { headers: own.to_vec(), ..event(order) });
    scene.break_on(&events[0], "error").await;
    for (format, event) in [Format::Debezium, Format::CloudEvents, Format::Native].into_iter().zip(&events) {
        let envelope = Envelope { format, key: Key::AggregateId, source: None };
        publish(&scene.broker, &scene.topic, &envelope, from_ref(event)).await;
    }
    // Through the store too, which must give back what it was given. Debezium's format has no aggregate type.
    let worker = scene.worker();
    scene.wait_for_stored(&["DEAD"]).await;
    scene.wait_for_effects(2).await;
    scene.mend().await;
    scene.db.outboxd(&["inbox", "retry", "--all"]).succeed().await;
    let [debezium, cloudevents, native] = events;
    scene.assert_done(&worker, &[cloudevents, native, debezium]).await;
}

async fn a_stuck_worker_reports_its_growing_lag(kind: Kind) {
    let scene = Scene::new(kind).await;
    // More than a worker holds in memory, so that it stops reading.
    let events: Vec<Event> = (0..2500).map(|_| event(1)).collect();
    let _gate = scene.gate(&events[0]).await;
    scene.publish(&events[..2400]).await;
    let worker = scene.worker();
    wait_for_metric(&worker, "outboxd_inbox_lag_messages", 2400.0).await;
    scene.publish(&events[2400..]).await;
    wait_for_metric(&worker, "outboxd_inbox_lag_messages", 2500.0).await;
}

#[tokio::test]
async fn a_missing_queue_is_created_and_keeps_its_order_through_two_crashes() {
    let mut scene = Scene::new(Kind::RabbitMq).await;
    scene.topic = Topic::unique();
    (scene.settings.topic, scene.settings.group) = (scene.topic.name.clone(), scene.topic.name.clone());
    let mut worker = scene.worker();
    worker.wait_for_log("consuming").await;
    scene.broker.read(&scene.topic).await; // So that it is deleted afterwards.

    let events: Vec<Event> = (0..60).map(|_| event(1)).collect();
    let gates = [scene.gate(&events[5]).await, scene.gate(&events[20]).await];
    scene.publish(&events).await;
    for (gate, place) in gates.into_iter().zip([5, 20]) {
        eventually("the worker reaches the gate", async || calls(&worker, CONSUMER, &events[place]) == 1).await;
        worker.kill().await;
        drop(gate);
        worker = scene.worker();
    }
    scene.assert_done(&worker, &events).await;
}

#[tokio::test]
async fn a_worker_runs_through_pgbouncer() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.db.stack.up(&["pgbouncer"]).await;
    (scene.settings.database, scene.settings.pooled) = (scene.db.url_at(scene.db.stack.port("pgbouncer")), true);
    let events: Vec<Event> = (0..100).map(|n| event(n % 20)).collect();
    scene.break_on(&events[70], "error").await;
    scene.publish(&events).await;
    let worker = scene.worker();
    scene.wait_for_stored(&["DEAD", "HELD"]).await;
    scene.mend().await;
    scene.db.outboxd(&["inbox", "retry", "--all"]).succeed().await;
    scene.assert_done(&worker, &events).await;
    assert!(!worker.log().contains("cannot"), "{}", worker.log());
}

#[tokio::test]
async fn a_worker_purges_only_its_own_old_claims() {
    let scene = Scene::new(Kind::Redis).await;
    scene
        .db
        .execute(&format!(
            "INSERT INTO inbox.claims VALUES ('{CONSUMER}', 'old', now() - interval '91 days'),
             ('{CONSUMER}', 'recent', now() - interval '89 days'), ('other', 'theirs', now() - interval '91 days')"
        ))
        .await;
    let _worker = scene.worker();
    let left = "SELECT event_id FROM inbox.claims ORDER BY 1";
    eventually("the old claim is gone", async || scene.db.column::<String>(left).await == ["recent", "theirs"]).await;
}

#[tokio::test]
async fn bad_settings_are_refused() {
    let (db, broker) = (inbox().await, crate::support::Broker::new(Kind::Redis));
    let handler = |name| Handler::new(name, |_, _| Box::pin(async { Ok(()) }));
    let worker = || Worker::new("billing", &db.pool);
    let cases = [
        (worker(), "no handler"),
        (worker().handler(handler("a")).handler(handler("a")), "one name"),
        (worker().handler(Handler::typed("a")), "event type"),
        (worker().handler(handler("a")).concurrency(0), "concurrency"),
        (worker().handler(handler("a")).timeout(Duration::MAX), "timeout"),
        (worker().handler(handler("a")), "needs a topic"),
    ];
    for (worker, complaint) in cases {
        let source = Source::new(Destination::from_url(&broker.url().as_str().into()).unwrap(), [""; 0]);
        // Spawned, as services do: the future must be `Send`.
        let result = tokio::spawn(worker.run(source, std::future::pending::<()>())).await.unwrap();
        assert!(
            matches!(&result, Err(error) if error.kind() == ErrorKind::Config && error.cause().contains(complaint)),
            "{result:?}"
        );
    }
}
