//! A healthy destination neither waits for a failed one nor gets repeats because of it.

use serde_json::json;

use crate::{
    scene::{PROMPTLY, Scene, wait_for_lacking, wait_for_parked, wait_for_status},
    support::{Broker, Kind, assert_in_order, assert_no_duplicates, eventually_within, ids, on_each_broker},
};

on_each_broker!(a_silent_broker_does_not_delay_the_other);

const TO_BOTH: &str = "[[routes]]\nto = [\"main\", \"other\"]";

async fn a_silent_broker_does_not_delay_the_other(kind: Kind) {
    let mut scene = Scene::new(Kind::Redis).await;
    let other = if kind == Kind::Redis { Broker::private(kind, &[]).await } else { Broker::new(kind) };
    other.create(&scene.topic).await;
    let proxy = other.proxy().await;
    let settings = other.destination_via("other", &proxy) + TO_BOTH;
    let mut relay = scene.relay(&settings);
    scene.write_many(500, 500).await;
    scene.all_arrive_once().await;

    proxy.stall();
    let caught_up = async |scene: &Scene| {
        let length = async || scene.broker.redis::<usize>(&["XLEN", &scene.topic.name]).await >= scene.written.len();
        eventually_within(PROMPTLY, "the healthy broker has every event", length).await;
    };
    scene.write_many(500, 1000).await;
    caught_up(&scene).await;
    wait_for_lacking(&scene.db, "other", 1000).await;
    // Were each round to wait for the silent broker, these would take a minute.
    let rounds = async {
        for _ in 0..10 {
            scene.write_many(500, 100).await;
            caught_up(&scene).await;
            wait_for_lacking(&scene.db, "other", scene.written.len() as i64 - 500).await;
        }
    };
    tokio::time::timeout(PROMPTLY, rounds).await.expect("the healthy broker is delayed again and again");
    assert_eq!((scene.db.count("PROCESSED").await, scene.db.attempts().await), (500, 0));

    // What each destination has is in the table, not in the relay.
    relay.stop().await;
    let _relay = scene.relay(&settings);
    proxy.cut();
    proxy.resume();
    scene.write_many(500, 500).await;
    scene.all_arrive_once().await;
    assert_in_order(&other.read(&scene.topic).await, &scene.written);
    assert_eq!(scene.db.attempts().await, 0);
}

/// More events than a relay holds in memory, so those that wait for the silent broker would fill it.
#[tokio::test]
async fn a_large_backlog_passes_a_silent_broker() {
    let (mut scene, other) = (Scene::new(Kind::Redis).await, Broker::private(Kind::Redis, &[]).await);
    let proxy = other.proxy().await;
    let _relay = scene.relay(&(other.destination_via("other", &proxy) + TO_BOTH));
    scene.write_many(10, 10).await;
    scene.all_arrive_once().await;

    proxy.stall();
    scene.write_many(2000, 20_000).await;
    wait_for_lacking(&scene.db, "other", 20_000).await;
    scene.broker.wait_for(&scene.topic, scene.written.len()).await;
    assert_in_order(&scene.broker.read(&scene.topic).await, &scene.written);
    proxy.cut();
    proxy.resume();
    scene.all_arrive_once().await;
    assert_in_order(&other.read(&scene.topic).await, &scene.written);
}

#[tokio::test]
async fn a_rejection_holds_the_aggregate_at_that_destination_only() {
    let (mut scene, other) = (Scene::new(Kind::Redis).await, Broker::new(Kind::RabbitMq));
    other.create(&scene.topic).await;
    let bad = scene.write(&scene.event("0").headers(json!({ "CC": "x" }))).await;
    scene.write_many(1, 5).await;
    let _relay = scene.relay(&(other.destination("other") + TO_BOTH));
    scene.db.wait_for("DEAD", 1).await;
    scene.write_many(1, 5).await;
    wait_for_parked(&scene.db, 11).await;
    assert_eq!(ids(&scene.broker.read(&scene.topic).await), scene.written);
    assert!(other.read(&scene.topic).await.is_empty());
    assert!(scene.db.row(bad).await.last_error.unwrap().starts_with("other: "));

    scene.db.execute("UPDATE outbox.events SET headers = NULL WHERE status = 'DEAD'").await;
    scene.command("replay", bad).await;
    scene.all_arrive_once().await;
    assert_eq!(ids(&other.read(&scene.topic).await), scene.written);
}

#[tokio::test]
async fn a_broker_that_is_down_at_the_start_holds_up_no_other() {
    let (mut scene, other) = (Scene::new(Kind::Redis).await, Broker::new(Kind::RabbitMq));
    other.create(&scene.topic).await;
    let proxy = other.proxy().await;
    proxy.refuse();
    scene.write_many(50, 500).await;
    let _relay = scene.relay(&(other.destination_via("other", &proxy) + TO_BOTH));
    scene.broker.wait_for(&scene.topic, 500).await;
    wait_for_status(&scene.db, "cannot connect to RabbitMQ").await;

    proxy.resume();
    scene.all_arrive_once().await;
    let messages = other.read(&scene.topic).await;
    assert_in_order(&messages, &scene.written);
    assert_no_duplicates(&messages);
}
