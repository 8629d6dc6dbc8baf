//! A relay that dies or freezes with events in hand.

use nix::sys::signal::Signal;

use crate::{
    scene::{PROMPTLY, QUICK_RETRIES, Scene, wait_for_parked, wait_for_relays},
    support::{Kind, Process, Proxy, eventually, eventually_within, on_each_broker},
};

on_each_broker!(order_holds_after_a_frozen_relay_wakes);

/// Two relays. The first has sent events that have not reached the broker, and holds more behind them.
async fn caught_in_the_act(scene: &mut Scene) -> (Proxy, Process, Process) {
    let proxy = scene.broker.proxy().await;
    let config = scene.broker.destination_via("main", &proxy) + QUICK_RETRIES;
    let victim = scene.db.relay(&config);
    scene.write_many(50, 50).await;
    scene.all_arrive().await;
    let (victims_connections, survivor) = (proxy.connections(), scene.db.relay(&config));
    wait_for_relays(&scene.db, 2).await;
    // With a heartbeat to notice its end, this is how long a takeover can take.
    let lease: f64 = scene.db.value("SELECT date_part('epoch', max(expires_at - seen_at)) FROM outbox.relays").await;
    assert!(lease <= 8.0, "a lease lasts {lease} s");

    proxy.stall_first(victims_connections);
    scene.write_many(50, 500).await;
    eventually("the relay has sent something", async || proxy.has_held_data()).await;
    (proxy, victim, survivor)
}

async fn is_taken_over(scene: &mut Scene) {
    scene.write_many(50, 500).await;
    let drained = async || scene.db.count("PENDING").await == 0;
    eventually_within(PROMPTLY, "the other relay has taken over", drained).await;
}

#[tokio::test]
async fn a_killed_relay_is_taken_over() {
    let mut scene = Scene::new(Kind::Redis).await;
    let (_proxy, mut victim, _survivor) = caught_in_the_act(&mut scene).await;
    victim.kill().await;
    is_taken_over(&mut scene).await;
    scene.all_arrive().await;
    assert_eq!(scene.db.attempts().await, 0);
}

async fn order_holds_after_a_frozen_relay_wakes(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    let (proxy, mut victim, mut survivor) = caught_in_the_act(&mut scene).await;
    victim.signal(Signal::SIGSTOP);
    is_taken_over(&mut scene).await;

    scene.write_many(50, 1000).await;
    proxy.resume();
    victim.signal(Signal::SIGCONT);
    wait_for_relays(&scene.db, 2).await;
    survivor.stop().await;
    scene.write_many(50, 500).await;
    scene.all_arrive().await;
    assert_eq!(scene.db.attempts().await, 0);
}

/// The server cannot end a call's transaction until the client has taken its rows.
#[tokio::test]
async fn a_relay_that_stops_reading_a_large_answer_keeps_no_lock() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.broker.redis::<()>(&["SET", &scene.topic.name, "x"]).await;
    let deleted = scene.db.insert(&scene.event("0")).await;
    scene.write(&scene.event("0").json(&"1".repeat(16 << 20))).await;
    let mut relay = scene.relay("");
    wait_for_parked(&scene.db, 2).await;
    relay.stop().await;
    scene.broker.redis::<()>(&["DEL", &scene.topic.name]).await;

    // The read that finds this event gone takes the lock on deliveries, and waits for it here.
    scene.db.execute(&format!("DELETE FROM outbox.events WHERE id = '{deleted}'")).await;
    let mut lock = scene.db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT outbox.lock_deliveries()").execute(&mut *lock).await.unwrap();
    let mut victim = scene.relay("");
    let waiting =
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory')";
    eventually("the relay waits for the lock", async || scene.db.value::<bool>(waiting).await).await;
    victim.signal(Signal::SIGSTOP);
    lock.rollback().await.unwrap();

    let _survivor = scene.relay("");
    scene.all_arrive().await;
}
