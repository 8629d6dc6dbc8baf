//! Topics that are missing, or that change under a running relay.

use rdkafka::admin::{AdminOptions, NewPartitions};

use crate::{
    NO_AUTO_CREATION, assert_arrived_once, insert_sized, stored,
    support::{Broker, Database, Kind, PATIENCE, Topic, eventually},
};

/// Deletes the topic, and creates it again while the relay has nothing to send.
pub async fn recreate(broker: &Broker, topic: &Topic, partitions: i32, settings: &[(&str, &str)]) {
    let admin = broker.kafka_admin();
    admin.delete_topics(&[&topic.name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let metadata = || admin.inner().fetch_metadata(Some(&topic.name), PATIENCE).unwrap();
    eventually("the topic is gone", async || metadata().topics()[0].partitions().is_empty()).await;
    broker.create_kafka_topic(topic, partitions, settings).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn thousands_of_missing_topics_take_few_threads_and_hold_no_other() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let (missing, healthy) = (Topic::unique().aggregate_type, broker.topic().await);
    db.execute(&format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'test.happened', '{missing}' || n, '1', '{{}}' FROM generate_series(1, 3000) n"
    ))
    .await;
    let relay = db.relay(&(broker.destination("main") + NO_AUTO_CREATION));
    let written = db.insert_many(&healthy, 10, 100).await;

    let mut most_threads = 0;
    eventually("the healthy events are through, and the others have a reason", async || {
        most_threads = most_threads.max(std::fs::read_dir(format!("/proc/{}/task", relay.pid())).unwrap().count());
        db.count("PROCESSED").await == 100 && stored(&db).await.contains("does not exist")
    })
    .await;
    assert!(most_threads < 50, "{most_threads} threads");

    let newcomer = broker.topic().await;
    db.insert(&newcomer.event("1")).await;
    db.wait_for("PROCESSED", 101).await;
    assert_arrived_once(&broker, &healthy, &written).await;
    assert_eq!(db.attempts().await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_topic_recreated_with_fewer_partitions_is_not_taken_for_missing() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let topic = broker.topic().await;
    let relay = db.relay(&(broker.destination("main") + NO_AUTO_CREATION));
    db.insert_many(&topic, 20, 20).await;
    db.wait_for("PROCESSED", 20).await;

    recreate(&broker, &topic, 1, &[]).await;
    let written = db.insert_many(&topic, 20, 100).await;
    db.wait_for("PROCESSED", 120).await;
    assert_arrived_once(&broker, &topic, &written).await;
    assert!(!relay.log().contains("does not exist"), "{}", relay.log());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn both_producers_use_partitions_that_were_added() {
    let (db, broker, topic) = (Database::new().await, Broker::new(Kind::Kafka), Topic::unique());
    broker.create_kafka_topic(&topic, 1, &[]).await;
    let relay = db.relay(&broker.destination("main"));
    // Large events go through the producer for suspects.
    let mut written = insert_sized(&db, &topic, 1, 300_000).await;
    db.wait_for("PROCESSED", 1).await;

    let more = NewPartitions::new(&topic.name, 4);
    broker.kafka_admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    eventually("the relay uses a new partition", async || {
        written.extend(db.insert_many(&topic, 4, 4).await);
        broker.read(&topic).await.iter().any(|record| record.partition != Some(0))
    })
    .await;
    written.extend(insert_sized(&db, &topic, 8, 300_000).await);
    db.wait_for("PROCESSED", written.len()).await;
    assert_eq!(broker.read(&topic).await.len(), written.len());
    assert!(!relay.log().contains("does not exist"), "{}", relay.log());
}
