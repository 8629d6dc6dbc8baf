//! A slow link is not a silent one.

use crate::{
    assert_arrived_once, insert_sized,
    support::{Broker, Database, Kind, Topic, eventually},
};

const MBIT: u64 = 1_000_000 / 8;

/// Sends a little at full speed, and then `count` events of `size` bytes at `rate`.
async fn goes_once(rate: u64, count: usize, size: usize) {
    let (db, broker, topic) = (Database::new().await, Broker::new(Kind::Kafka), Topic::unique());
    broker.create_kafka_topic(&topic, 12, &[("max.message.bytes", "20000000")]).await;
    let proxy = broker.proxy().await;
    let relay = db.relay(&broker.destination_via("main", &proxy));
    let mut written = db.insert_many(&topic, 500, 3000).await;
    db.wait_for("PROCESSED", written.len()).await;

    proxy.throttle(rate);
    written.extend(insert_sized(&db, &topic, count, size).await);
    db.wait_for("PROCESSED", written.len()).await;
    assert_arrived_once(&broker, &topic, &written).await;
    assert_eq!(relay.complaints(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_event_that_takes_longer_than_the_deadline_goes_once() {
    goes_once(10 * MBIT, 1, 15 << 20).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_that_takes_longer_than_the_deadline_goes_once() {
    goes_once(4 * MBIT, 2000, 4000).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_connection_that_dies_during_an_upload_is_replaced() {
    let (db, broker, topic) = (Database::new().await, Broker::new(Kind::Kafka), Topic::unique());
    broker.create_kafka_topic(&topic, 1, &[("max.message.bytes", "20000000")]).await;
    let proxy = broker.proxy().await;
    let _relay = db.relay(&broker.destination_via("main", &proxy));
    let mut written = insert_sized(&db, &topic, 1, 1 << 20).await;
    db.wait_for("PROCESSED", 1).await;

    // New connections work, so only the upload itself can show that its own does not.
    proxy.abandon();
    written.extend(insert_sized(&db, &topic, 1, 15 << 20).await);
    db.wait_for("PROCESSED", 2).await;
    assert_arrived_once(&broker, &topic, &written).await;
    assert_eq!(db.attempts().await, 0);
}

/// Azure Event Hubs does this too.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_event_that_the_broker_hangs_up_on_fails_alone() {
    let (db, broker) =
        tokio::join!(Database::new(), Broker::private(Kind::Kafka, &["socket.request.max.bytes=1046528"]));
    let topic = Topic::unique();
    broker.create_kafka_topic(&topic, 1, &[]).await;
    let poison = db.insert(&topic.event("poison").bytes(vec![b'x'; 2 << 20])).await;
    // Together these are above the limit too.
    let written = insert_sized(&db, &topic, 100, 30_000).await;
    let _relay = db.relay(&(broker.destination("main") + "[retry]\nmax_attempts = 1\n"));

    db.wait_for("PROCESSED", written.len()).await;
    eventually("the large event is DEAD", async || db.row(poison).await.status == "DEAD").await;
    assert!(db.row(poison).await.last_error.unwrap().contains("closes the connection each time"));
    assert_arrived_once(&broker, &topic, &written).await;
}
