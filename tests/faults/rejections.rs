//! An event that fails by its own fault fails alone, and holds only its own aggregate.

use std::time::Duration;

use serde_json::json;

use crate::{
    scene::{PRIVATE, Scene, mend, wait_for_parked},
    support::{Broker, Database, Event, Kind, assert_in_order, eventually, on_each_broker},
};

on_each_broker!(headers_past_the_limit);

fn of_size(bytes: usize) -> impl Fn(Event) -> Event {
    move |event| event.json(&format!("\"{PRIVATE}{}\"", "x".repeat(bytes)))
}

fn with_header(name: &str, value: &str) -> impl Fn(Event) -> Event + use<> {
    let headers = json!({ name: format!("{PRIVATE}{value}") });
    move |event| event.headers(headers.clone())
}

/// Spoils an event of aggregate 3 and one of aggregate 7 in the middle of a batch. The first is corrected and
/// replayed, and the second discarded.
async fn fails_alone(mut scene: Scene, settings: &str, spoil: impl Fn(Event) -> Event, cause: &str) {
    scene.write_many(50, 100).await;
    let replayed = scene.write(&spoil(scene.event("3"))).await;
    let discarded = scene.write(&spoil(scene.event("7"))).await;
    scene.write_many(50, 150).await;
    let relay = scene.relay(settings);

    let Scene { db, broker, topic, .. } = &scene;
    db.wait_for("DEAD", 2).await;
    db.wait_for("PROCESSED", 244).await;
    wait_for_parked(db, 8).await;
    let reason = db.row(replayed).await.last_error.unwrap();
    assert!(reason.starts_with("main: ") && reason.contains(cause) && reason.contains("replay"), "{reason}");
    assert_eq!((db.row(replayed).await.attempts, db.row(discarded).await.attempts, db.attempts().await), (3, 3, 6));
    let free = format!(
        "SELECT id FROM outbox.events
         WHERE aggregate_id NOT IN ('3', '7') OR seq < (SELECT seq FROM outbox.events WHERE id = '{replayed}')
         ORDER BY seq"
    );
    assert_in_order(&broker.read(topic).await, &db.column(&free).await);
    scene.assert_private(&relay).await;

    db.execute(&format!("UPDATE outbox.events SET payload = '1', headers = NULL WHERE id = '{replayed}'")).await;
    scene.command("replay", replayed).await;
    db.wait_for("PROCESSED", 248).await;
    scene.command("discard", discarded).await;
    assert_eq!(db.row(discarded).await.status, "DISCARDED");
    scene.forget(discarded);
    scene.all_arrive_once().await;
}

async fn kafka_topic_of(max_bytes: &str, partitions: i32) -> Scene {
    let scene = Scene::without_topic(Kind::Kafka).await;
    scene.broker.create_kafka_topic(&scene.topic, partitions, &[("max.message.bytes", max_bytes)]).await;
    scene
}

#[tokio::test]
async fn too_large_for_the_kafka_client() {
    let settings = r#"properties = { "message.max.bytes" = "50000" }"#;
    fails_alone(Scene::new(Kind::Kafka).await, settings, of_size(60_000), "too large").await;
}

#[tokio::test]
async fn too_large_for_the_kafka_topic() {
    fails_alone(kafka_topic_of("50000", 1).await, "", of_size(60_000), "max.message.bytes").await;
}

#[tokio::test]
async fn too_large_for_rabbitmq() {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(Kind::RabbitMq, &["max_message_size = 50000"]));
    fails_alone(Scene::with(db, broker).await, "", of_size(60_000), "max_message_size").await;
}

#[tokio::test]
async fn too_large_for_redis() {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(Kind::Redis, &["proto-max-bulk-len 1mb"]));
    fails_alone(Scene::with(db, broker).await, "", of_size(1_100_000), "proto-max-bulk-len").await;
}

#[tokio::test]
async fn a_long_header_name_on_rabbitmq() {
    fails_alone(Scene::new(Kind::RabbitMq).await, "", with_header(&"n".repeat(300), ""), "255 bytes").await;
}

#[tokio::test]
async fn a_header_called_cc_on_rabbitmq() {
    fails_alone(Scene::new(Kind::RabbitMq).await, "", with_header("CC", ""), "CC").await;
}

#[tokio::test]
async fn headers_larger_than_a_rabbitmq_frame() {
    fails_alone(Scene::new(Kind::RabbitMq).await, "", with_header("note", &"x".repeat(200_000)), "frame").await;
}

async fn headers_past_the_limit(kind: Kind) {
    fails_alone(Scene::new(kind).await, "", with_header("note", &"x".repeat(1 << 20)), "1 MiB").await;
}

#[tokio::test]
async fn kafka_and_redis_take_the_headers_that_rabbitmq_cannot() {
    for kind in [Kind::Kafka, Kind::Redis] {
        let (mut scene, long) = (Scene::new(kind).await, "n".repeat(300));
        scene.write(&scene.event("1").headers(json!({ "CC": "a", &long: "b" }))).await;
        let _relay = scene.relay("");
        let message = &scene.all_arrive().await[0];
        assert_eq!((message.header("CC"), message.header(&long)), (Some("a"), Some("b")));
    }
}

#[tokio::test]
async fn a_kafka_limit_that_only_the_sum_of_a_batch_passes_blames_nobody() {
    let mut scene = kafka_topic_of("2000", 1).await;
    scene.write_many(100, 400).await;
    // Lingering makes sure that records share a batch.
    let _relay = scene.relay(r#"properties = { "linger.ms" = "20" }"#);
    scene.all_arrive_once().await;
    assert_eq!(scene.db.attempts().await, 0);
}

/// Each suspect then takes a round trip. Queued all at once, the last of them would time out and be sent twice.
#[tokio::test]
async fn the_suspects_of_a_refused_batch_do_not_swamp_a_distant_kafka() {
    let mut scene = kafka_topic_of("2000", 1).await;
    scene.write_many(200, 200).await;
    let proxy = scene.broker.proxy().await;
    proxy.lag(Duration::from_millis(100));
    let destination = scene.broker.destination_via("main", &proxy);
    let relay = scene.db.relay(&(destination + r#"properties = { "linger.ms" = "20" }"#));
    scene.all_arrive_once().await;
    assert!(relay.complaints().is_empty(), "{}", relay.log());
}

/// Redis is sent many events of one aggregate at once, so those after the refused one are already on their way.
#[tokio::test]
async fn redis_refusing_the_middle_of_a_hot_aggregate_stops_it_there() {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(Kind::Redis, &["proto-max-bulk-len 1mb"]));
    let mut scene = Scene::with(db, broker).await;
    scene.write_many(1, 1500).await;
    let refused = scene.write(&of_size(1_100_000)(scene.event("0"))).await;
    scene.write_many(1, 5000).await;
    let _relay = scene.relay("");
    scene.db.wait_for("DEAD", 1).await;
    wait_for_parked(&scene.db, 5001).await;
    assert_in_order(&scene.broker.read(&scene.topic).await, &scene.written[..1500]);

    scene.db.execute(&format!("UPDATE outbox.events SET payload = '1' WHERE id = '{refused}'")).await;
    scene.command("replay", refused).await;
    scene.all_arrive_once().await;
}

#[tokio::test]
async fn events_past_the_limits_are_rejected_without_being_loaded() {
    const HUGE: u64 = 128 << 20;
    let mut scene = Scene::new(Kind::Redis).await;
    let (db, name) = (&scene.db, &scene.topic.aggregate_type);
    db.execute(&format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload_bytes)
         VALUES ('test.happened', '{name}', 'huge', repeat(repeat('x', 1024), {HUGE} / 1024)::bytea),
                ('test.happened', '{name}', repeat('x', 65537), NULL),
                (repeat('x', 65537), '{name}', 'long type', NULL)"
    ))
    .await;
    scene.write_many(10, 10).await;
    let relay = scene.relay("");
    scene.db.wait_for("DEAD", 3).await;
    scene.db.wait_for("PROCESSED", 10).await;
    let reasons: Vec<String> =
        scene.db.column("SELECT last_error FROM outbox.events WHERE status = 'DEAD' ORDER BY seq").await;
    for (reason, limit) in reasons.iter().zip(["16 MiB", "64 KiB", "64 KiB"]) {
        assert!(reason.contains(limit) && reason.len() < 300, "{reason:.400}");
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", relay.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")).unwrap();
    assert!(peak.parse::<u64>().unwrap() << 10 < HUGE, "the relay grew to {peak} kB");

    scene.db.outboxd(&["discard", "--status", "DEAD"]).succeed().await;
    let largest = scene.write(&scene.event(&"x".repeat(65_536)).json(&"1".repeat(16 << 20))).await;
    let last = scene.all_arrive().await.pop().unwrap();
    assert_eq!((last.id(), last.payload.unwrap().len()), (largest, 16 << 20));
}

#[tokio::test]
async fn the_wait_doubles_up_to_its_cap_and_holds_the_aggregate() {
    let mut scene = Scene::new(Kind::Redis).await;
    let bad = scene.write_bad("0").await;
    scene.write_many(1, 3).await;
    let retry = "[retry]\nmax_attempts = 5\ninitial_delay = \"1h\"\nmax_delay = \"5h\"\n";
    let _relay = scene.db.relay(&(scene.broker.destination("main") + retry));

    let db = &scene.db;
    let wait =
        "SELECT round(extract(epoch FROM next_try_at - now()) / 3600)::integer FROM outbox.deliveries ORDER BY seq";
    for (attempts, hours) in (1..).zip([1, 2, 4, 5]) {
        eventually("the attempt is counted", async || db.row(bad).await.attempts == attempts).await;
        assert_eq!((db.value::<i32>(wait).await, db.count("PENDING").await), (hours, 4));
        db.execute("UPDATE outbox.deliveries SET next_try_at = now(); UPDATE outbox.holds SET next_try_at = now()")
            .await;
    }
    db.wait_for("DEAD", 1).await;
    assert_eq!((db.attempts().await, scene.broker.read(&scene.topic).await.len()), (5, 0));

    mend(db).await;
    scene.command("replay", bad).await;
    scene.all_arrive_once().await;
}
