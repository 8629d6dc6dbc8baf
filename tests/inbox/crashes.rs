//! Workers that die, freeze, join and leave, and servers that go away.

use nix::sys::signal::Signal;
use outboxd::Event;

use crate::{
    publish::event,
    scene::{CONSUMER, Scene, calls, metric, wait_for_blocked, wait_for_metric},
    support::{Kind, Process, Stack, eventually, on_each_broker},
};

on_each_broker!(
    a_kill_before_the_commit_loses_nothing,
    a_kill_between_commit_and_acknowledgement_repeats_nothing,
    a_stop_finishes_and_acknowledges_running_work,
    order_survives_workers_joining_and_leaving,
    a_lost_broker_connection_heals,
    a_worker_that_loses_its_database_gives_way,
    a_message_that_ends_the_process_ends_dead_and_its_neighbours_do_not,
);

async fn a_kill_before_the_commit_loses_nothing(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events: Vec<Event> = [0, 0].into_iter().chain(1..=10).map(event).collect();
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events).await;
    let mut first = scene.worker();
    // Later messages are finished and acknowledged, which must not take the open one along.
    scene.wait_for_effects(10).await;
    wait_for_blocked(&scene.db, 1).await;
    let second = scene.worker();
    second.wait_for_log(if kind == Kind::Kafka { "consuming" } else { "on standby" }).await;

    first.kill().await;
    drop(gate);
    scene.assert_done(&second, &events).await;
    assert_eq!(calls(&second, CONSUMER, &events[0]), 1);
}

async fn a_kill_between_commit_and_acknowledgement_repeats_nothing(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events = [event(1)];
    let (gate, proxy) = (scene.gate(&events[0]).await, scene.broker.proxy().await);
    scene.publish(&events).await;
    let mut first = scene.worker_with(|settings| settings.destination = scene.broker.destination_via("main", &proxy));
    wait_for_blocked(&scene.db, 1).await;
    proxy.stall();
    drop(gate);
    scene.wait_for_effects(1).await;
    first.kill().await;
    drop(proxy);

    let second = scene.worker();
    wait_for_metric(&second, r#"outcome="repeat""#, 1.0).await;
    scene.assert_done(&second, &events).await;
    assert_eq!(calls(&second, CONSUMER, &events[0]), 0);
}

async fn a_stop_finishes_and_acknowledges_running_work(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events = [event(1), event(1)];
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events).await;
    let mut first = scene.worker();
    wait_for_blocked(&scene.db, 1).await;
    first.signal(Signal::SIGTERM);
    first.wait_for_log("stopping").await;
    drop(gate);
    assert_eq!(first.wait().await.code, Some(0));
    scene.assert_history(CONSUMER, &events[..1]).await;

    let second = scene.worker();
    wait_for_metric(&second, r#"outcome="handled""#, 1.0).await;
    scene.assert_done(&second, &events).await;
    assert_eq!(metric(&second, r#"outcome="repeat""#), Some(0.0));
}

/// On Kafka each change is a rebalance. On the others, a standby takes over.
async fn order_survives_workers_joining_and_leaving(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    (scene.settings.batch, scene.settings.max_attempts) = (4, 1000);
    let events: Vec<Event> = (0..600).map(|n| event(n % 12)).collect();
    // Held aggregates and retries are in play throughout.
    for event in events.iter().step_by(97) {
        scene.break_on(event, "error").await;
    }
    let mut worker = scene.worker();
    for (round, part) in events.chunks(200).enumerate() {
        // An aggregate that never fails, so that each change finds work in progress.
        let slow = part.iter().find(|event| event.aggregate_id == "11").unwrap();
        let gate = scene.gate(slow).await;
        scene.publish(part).await;
        eventually("the worker reaches the gate", async || calls(&worker, CONSUMER, slow) > 0).await;
        let next = scene.worker();
        next.wait_for_log(if kind == Kind::Kafka { "consuming" } else { "on standby" }).await;
        worker.signal(if round == 1 { Signal::SIGKILL } else { Signal::SIGTERM });
        drop(gate);
        worker.wait().await;
        worker = next;
    }
    scene.mend().await;
    scene.assert_done(&worker, &events).await;
    scene.wait_for_stored(&[]).await;
}

async fn a_lost_broker_connection_heals(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events: Vec<Event> = (0..40).map(|n| event(n % 2)).collect();
    let (gate, proxy) = (scene.gate(&events[4]).await, scene.broker.proxy().await);
    scene.publish(&events[..20]).await;
    let worker = scene.worker_with(|settings| settings.destination = scene.broker.destination_via("main", &proxy));
    wait_for_blocked(&scene.db, 1).await;
    proxy.cut();
    scene.publish(&events[20..]).await;
    drop(gate);
    scene.assert_done(&worker, &events).await;
}

/// One test for all brokers, so that they share a server and its restart.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_database_crash_costs_no_attempt() {
    let stack = Stack::private();
    stack.up(&["postgres"]).await;
    let events: Vec<Event> = (0..30).map(|n| event(n % 3)).collect();
    let (mut running, mut gates) = (Vec::new(), Vec::new());
    for kind in Kind::ALL {
        let scene = Scene::on(kind, &stack).await;
        gates.push(scene.gate(&events[3]).await);
        scene.publish(&events[..15]).await;
        let worker = scene.worker_with(|settings| settings.max_attempts = 1);
        wait_for_blocked(&scene.db, 1).await;
        running.push((scene, worker));
    }
    stack.kill("postgres").await;
    drop(gates);
    for (scene, _) in &running {
        scene.publish(&events[15..]).await;
    }
    for (_, worker) in &running {
        worker.wait_for_log("cannot claim messages").await;
    }
    stack.start("postgres").await;
    for (scene, worker) in &running {
        scene.assert_done(worker, &events).await;
    }
}

#[tokio::test]
async fn a_frozen_redis_worker_that_wakes_takes_nothing_from_its_successor() {
    let scene = Scene::new(Kind::Redis).await;
    let mut frozen = scene.worker();
    frozen.wait_for_log("consuming").await;
    frozen.signal(Signal::SIGSTOP);
    let successor = scene.worker();
    successor.wait_for_log("consuming").await;

    let events: Vec<Event> = (0..20).map(|_| event(1)).collect();
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events[..1]).await;
    wait_for_blocked(&scene.db, 1).await;
    frozen.signal(Signal::SIGCONT);
    scene.publish(&events[1..]).await;
    frozen.wait_for_log("on standby").await;
    drop(gate);
    scene.assert_done(&successor, &events).await;
}

#[tokio::test]
async fn an_unordered_redis_worker_takes_over_pending_entries() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.settings.ordered = false;
    let events = [event(1)];
    let gate = scene.gate(&events[0]).await;
    scene.publish(&events).await;
    let mut first = scene.worker();
    wait_for_blocked(&scene.db, 1).await;
    first.kill().await;
    drop(gate);
    scene.assert_done(&scene.worker(), &events).await;
}

#[tokio::test]
async fn a_stop_does_not_acknowledge_what_one_handler_gave_up_on() {
    let mut scene = Scene::new(Kind::Redis).await;
    (scene.settings.handlers, scene.settings.batch) = (vec!["invoice".into(), "mail".into()], 2);
    let events = [event(1), event(1)];
    let (first_gate, second_gate) = (scene.gate(&events[0]).await, scene.gate(&events[1]).await);
    scene.break_on(&events[0], "error").await;
    scene.publish(&events).await;
    let mut worker = scene.worker();
    wait_for_blocked(&scene.db, 2).await;
    worker.signal(Signal::SIGTERM);
    worker.wait_for_log("stopping").await;

    // One handler fails its batch and has no time to split it. Only then does the other finish.
    drop(first_gate);
    let writers =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL";
    eventually("only one handler is left", async || {
        calls(&worker, "billing/mail", &events[1]) == 1 && scene.db.value::<i64>(writers).await == 1
    })
    .await;
    drop(second_gate);
    worker.wait().await;
    scene.assert_history("billing/mail", &events).await;

    scene.mend().await;
    let worker = scene.worker();
    scene.wait_for_effects(4).await;
    scene.assert_done(&worker, &events).await;
}

async fn a_worker_that_loses_its_database_gives_way(kind: Kind) {
    let scene = Scene::new(kind).await;
    let events: Vec<Event> = (0..60).map(|n| event(n % 6)).collect();
    let proxy = scene.db.proxy();
    let first = scene.worker_with(|settings| settings.database = scene.db.url_at(proxy.port()));
    scene.publish(&events[..20]).await;
    scene.assert_done(&first, &events[..20]).await;
    let mut standby = scene.worker();
    standby.wait_for_log(if kind == Kind::Kafka { "consuming" } else { "on standby" }).await;

    proxy.stall();
    scene.publish(&events[20..40]).await;
    first.wait_for_log("giving way").await;
    scene.assert_done(&standby, &events[..40]).await;
    wait_for_metric(&first, "outboxd_inbox_active", 0.0).await;

    // It comes back with its database, and the messages that it had taken are then repeats.
    proxy.resume();
    standby.stop().await;
    scene.publish(&events[40..]).await;
    scene.assert_done(&first, &events).await;
}

async fn a_message_that_ends_the_process_ends_dead_and_its_neighbours_do_not(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    // With one attempt, any blame would show as a DEAD neighbour.
    (scene.settings.batch, scene.settings.max_attempts) = (20, 1);
    // The bad one comes after the worker has stopped recording every attempt.
    let events: Vec<Event> = (0..1000).map(|n| event(n % 500)).collect();
    let bad = &events[450];
    scene.break_on(bad, "exit").await;
    scene.publish(&events).await;

    let (worker, _) = restart_until_dead(&scene).await;
    let healthy: Vec<Event> = events.iter().filter(|event| event.aggregate_id != "450").cloned().collect();
    scene.assert_done(&worker, &healthy).await;
    scene.wait_for_stored(&["DEAD", "HELD"]).await;
    let dead = "SELECT event_id || ': ' || reason FROM inbox.failures WHERE status = 'DEAD'";
    assert_eq!(scene.db.value::<String>(dead).await, format!("{}: the process ended while the handler ran", bad.id));

    scene.mend().await;
    scene.db.outboxd(&["inbox", "retry", &bad.id]).succeed().await;
    scene.assert_done(&worker, &events).await;
}

#[tokio::test]
async fn each_end_of_the_process_after_the_first_costs_one_attempt() {
    let scene = Scene::new(Kind::Redis).await;
    let events = [event(1)];
    scene.break_on(&events[0], "exit").await;
    scene.publish(&events).await;
    let (_worker, ends) = restart_until_dead(&scene).await;
    assert_eq!((ends, scene.db.value::<i32>("SELECT attempts FROM inbox.failures").await), (3, 2));
}

#[tokio::test]
async fn a_busy_worker_records_few_attempts_and_leaves_no_record() {
    let scene = Scene::new(Kind::Redis).await;
    let count_them = "CREATE SEQUENCE recorded; ALTER TABLE inbox.attempts ADD nth bigint DEFAULT nextval('recorded')";
    scene.db.execute(count_them).await;
    let events: Vec<Event> = (0..2000).map(event).collect();
    scene.publish(&events).await;
    let started = std::time::Instant::now();
    scene.assert_done(&scene.worker(), &events).await;

    // The first 200, those that were under way when the last of them committed, and 20 a second.
    let allowed = 200 + 10 + 20 * (started.elapsed().as_secs() + 1);
    let recorded = scene.db.value::<i64>("SELECT last_value FROM recorded").await.unsigned_abs();
    assert!((200..=allowed).contains(&recorded), "{recorded} of at most {allowed}");
    assert_eq!(scene.db.value::<i64>("SELECT count(*) FROM inbox.attempts").await, 0);
}

/// Plays an orchestrator until a message is DEAD. Returns the last worker, and how many ended before it.
async fn restart_until_dead(scene: &Scene) -> (Process, usize) {
    let (mut worker, mut ends) = (scene.worker(), 0);
    eventually("a message is DEAD", async || {
        if !worker.is_running() {
            (worker, ends) = (scene.worker(), ends + 1);
        }
        scene.db.value::<bool>("SELECT EXISTS (SELECT FROM inbox.failures WHERE status = 'DEAD')").await
    })
    .await;
    (worker, ends)
}
