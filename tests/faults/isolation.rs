//! Whatever is slow or stuck holds up nothing else. These tests count what has gone; how soon it goes is checked in the
//! simulation and measured in the benchmarks.

use std::time::Duration;

use crate::{
    scene::{QUICK_RETRIES, Scene, heartbeats, wait_for_lacking, write_many},
    support::{Broker, Database, Kind, Topic, assert_in_order, assert_no_duplicates, eventually},
};

async fn length(broker: &Broker, topic: &Topic) -> usize {
    broker.redis(&["XLEN", &topic.name]).await
}

#[tokio::test]
async fn a_destination_behind_a_slow_link_is_left_behind_and_nothing_is_parked_for_it() {
    const EVENTS: usize = 20_000;
    let (mut scene, slow) = (Scene::new(Kind::Redis).await, Broker::private(Kind::Redis, &[]).await);
    let proxy = slow.proxy().await;
    proxy.throttle(20_000);
    scene.write_many(2000, EVENTS).await;
    let _relay = scene.relay(&(slow.destination_via("slow", &proxy) + "[[routes]]\nto = ['main', 'slow']"));
    eventually("the healthy broker has every event", async || length(&scene.broker, &scene.topic).await == EVENTS)
        .await;
    assert!(length(&slow, &scene.topic).await < EVENTS / 2);
    assert_eq!(scene.db.value::<i64>("SELECT count(*) FROM outbox.deliveries").await, 0);

    proxy.throttle(u64::MAX);
    scene.all_arrive_once().await;
    let messages = slow.read(&scene.topic).await;
    assert_in_order(&messages, &scene.written);
    assert_no_duplicates(&messages);
}

#[tokio::test]
async fn an_event_that_is_dead_at_one_destination_still_reaches_one_that_was_behind_in_order() {
    let (mut scene, picky) = (Scene::new(Kind::Redis).await, Broker::new(Kind::RabbitMq));
    picky.create(&scene.topic).await;
    let proxy = scene.broker.proxy().await;
    proxy.refuse();
    scene.write_many(1, 3).await;
    scene.write(&scene.event("0").headers(serde_json::json!({ "CC": "x" }))).await;
    scene.write_many(1, 3).await;
    let both = "[[routes]]\nto = ['behind', 'picky']\n";
    let _relay = scene
        .db
        .relay(&(scene.broker.destination_via("behind", &proxy) + &picky.destination("picky") + both + QUICK_RETRIES));
    scene.db.wait_for("DEAD", 1).await;
    wait_for_lacking(&scene.db, "behind", 7).await;
    proxy.resume();
    wait_for_lacking(&scene.db, "behind", 0).await;
    assert_in_order(&scene.broker.read(&scene.topic).await, &scene.written);
    assert_eq!((scene.db.count("PROCESSED").await, scene.db.count("DEAD").await), (3, 1));
}

#[tokio::test]
async fn an_event_that_ends_every_connection_lets_the_others_go_and_ends_dead() {
    // As on a hosted Redis, the relay cannot ask for the limit.
    let broker = Broker::private(Kind::Redis, &["client-query-buffer-limit 1mb", "rename-command CONFIG \"\""]).await;
    let mut scene = Scene::with(Database::new().await, broker).await;
    let poison = scene.db.insert(&scene.event("poison").bytes(vec![b'x'; 3 << 20])).await;
    scene.write_many(50, 200).await;
    let _relay = scene.relay("");
    scene.db.wait_for("PROCESSED", 200).await;
    assert_in_order(&scene.broker.read(&scene.topic).await, &scene.written);
    scene.db.wait_for("DEAD", 1).await;
    let row = scene.db.row(poison).await;
    assert!(row.last_error.as_ref().unwrap().contains("the connection fails whenever this event is sent"), "{row:?}");
    assert_eq!(scene.db.attempts().await, 3);
}

#[tokio::test]
async fn busy_aggregates_on_a_distant_broker_let_another_by() {
    const BUSY: usize = 10_000;
    let mut scene = Scene::new(Kind::RabbitMq).await;
    let (proxy, quiet) = (scene.broker.proxy().await, scene.broker.topic().await);
    proxy.lag(Duration::from_millis(200));
    scene.write_many(50, BUSY).await;
    write_many(&scene.db, &quiet, 1, 1).await;
    let _relay = scene.db.relay(&scene.broker.destination_via("main", &proxy));
    scene.broker.wait_for(&quiet, 1).await;
    assert!(scene.db.count("PROCESSED").await < BUSY / 3);

    proxy.lag(Duration::ZERO);
    scene.db.wait_for("PROCESSED", BUSY + 1).await;
    let messages = scene.broker.read(&scene.topic).await;
    assert_in_order(&messages, &scene.written);
    assert_no_duplicates(&messages);
}

#[tokio::test]
async fn events_that_are_too_large_for_their_topic_let_a_small_one_by_and_share_one_reason() {
    const LARGE: usize = 6000;
    let scene = Scene::without_topic(Kind::Kafka).await;
    scene.broker.create_kafka_topic(&scene.topic, 3, &[("max.message.bytes", "1000")]).await;
    let large = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'large', '{}', n, to_json(repeat('x', 1000 + n % 100)) FROM generate_series(1, {LARGE}) n",
        scene.topic.aggregate_type
    );
    scene.db.execute(&large).await;
    let small = scene.db.insert(&scene.event("small")).await;
    let _relay = scene.db.relay(&scene.broker.destination("main"));
    scene.db.wait_for("PROCESSED", 1).await;
    assert_eq!(scene.db.row(small).await.attempts, 0);
    eventually("some have been rejected", async || scene.db.attempts().await > 100).await;
    assert_eq!(scene.db.value::<i64>("SELECT count(DISTINCT reason) FROM outbox.deliveries").await, 1);
}

#[tokio::test]
async fn the_log_says_that_a_topic_holds_no_more_events_only_when_that_is_so() {
    let scene = Scene::without_topic(Kind::RabbitMq).await;
    let relay = scene.relay("");
    // Topics that come later sort first, and so push the earlier ones out of the few that a report lists.
    for prefix in ["z", "a"] {
        let topics = format!(
            "SELECT outbox.enqueue('e', '{prefix}{}' || n, '1', '{{}}') FROM generate_series(1, 30) n",
            scene.topic.aggregate_type
        );
        scene.db.execute(&topics).await;
        relay.wait_for_log("the topic is unavailable").await;
        heartbeats(&scene.db, 3).await;
    }
    assert!(!relay.log().contains("no longer holds events"), "{}", relay.log());
    scene.db.outboxd(&["discard", "--status", "pending"]).succeed().await;
    relay.wait_for_log("no longer holds events").await;
}
