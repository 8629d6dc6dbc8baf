//! librdkafka's properties, and what the relay says about the cluster's own settings.

use crate::support::{Broker, Database, Kind};

#[tokio::test]
async fn a_refused_property_is_refused_however_it_is_given() {
    let (db, destination) = (Database::new().await, Broker::new(Kind::Kafka).destination("main"));
    for (properties, named) in [
        ("'topic.acks' = '1'", "acks"),
        ("'topic.topic.request.required.acks' = '0'", "acks"),
        ("'topic.partitioner' = 'random'", "partitioner"),
        ("'topic.delivery.timeout.ms' = '0'", "message.timeout.ms"),
        ("'linger.ms' = '1', 'queue.buffering.max.ms' = '2'", "two values"),
        ("'retries' = '1', 'message.send.max.retries' = '2'", "two values"),
    ] {
        let run = db.outboxd(&["run"]).config(format!("{destination}properties = {{ {properties} }}"));
        run.output().await.assert_fails(2, &[named]);
    }
    for (variable, named) in [("OUTBOXD_KAFKA_ACKS", "acks"), ("OUTBOXD_KAFKA_SASL_PASWORD", "sasl.pasword")] {
        db.outboxd(&["run"]).config(&destination).env(variable, "1").output().await.assert_fails(2, &[named]);
    }
}

#[tokio::test]
async fn the_file_wins_over_the_environment_and_service_links_are_not_properties() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let properties =
        "properties = { acks = 'all', 'message.timeout.ms' = 60000, 'topic.metadata.refresh.sparse' = true }";
    let run = db.outboxd(&["run"]).config(broker.destination("main") + properties).env("OUTBOXD_KAFKA_ACKS", "1");
    let links = ["SERVICE_HOST", "SERVICE_PORT", "PORT", "PORT_9092_TCP_ADDR"];
    let _relay = links.iter().fold(run, |run, link| run.env(&format!("OUTBOXD_KAFKA_{link}"), "1")).spawn();
    let topic = broker.topic().await;
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_lone_broker_is_pointed_out_once() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let (topic, proxy) = (broker.topic().await, broker.proxy().await);
    let mut relay = db.relay(&broker.destination_via("main", &proxy));
    assert!(relay.wait_for_log("may forget").await.contains("Kafka has one broker"));

    proxy.refuse();
    relay.wait_for_log("cannot reach Kafka").await;
    proxy.resume();
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;
    assert_eq!(relay.stop().await.stderr.matches("may forget").count(), 1);
}
