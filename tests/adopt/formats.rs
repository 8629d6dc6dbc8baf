//! The wire formats, as consumers read them.

use outboxd::wire;

use crate::{
    fixture::{POLLED, adopt, with_table},
    support::{Broker, Command, Database, Kind, Topic, on_each_broker},
};

const ID: &str = "0190aaaa-0000-7000-8000-00000000000";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_official_sdk_reads_cloudevents() {
    let (db, broker, topic) = (Database::new().await, Broker::new(Kind::Kafka), Topic::unique());
    broker.create_kafka_topic(&topic, 1, &[]).await;
    let route = format!("[[routes]]\nto = ['main']\nformat = 'cloudevents'\ntopic = '{}'", topic.name);
    let _relay = db.relay(&(broker.destination("main") + &route));
    db.execute(&format!(
        r#"INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, schema_version, created_at, payload,
                                      payload_bytes, headers)
           VALUES ('{ID}1', 'placed', 'sales order', '42', 3, '2026-01-02 03:04:05.678Z', '{{}}', NULL,
                   '{{"ce_id": "forged", "tenant": "a"}}'),
                  ('{ID}2', 'paid', 'order', '', 1, '2026-01-02 03:04:05Z', NULL, '\x00ff', NULL)"#
    ))
    .await;
    broker.wait_for(&topic, 2).await;

    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/adopt/cloudevents");
    let jars = concat!(env!("CARGO_TARGET_TMPDIR"), "/cloudevents");
    let fetch = ["--quiet", "--batch-mode", "dependency:copy-dependencies", &format!("-DoutputDirectory={jars}")];
    Command::new("mvn").file("pom.xml", include_str!("cloudevents/pom.xml")).args(&fetch).succeed().await;
    let (reader, libraries) = (format!("{source}/Read.java"), format!("{jars}/*"));
    let java = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/stack")).env("KAFKA_JAVA_EXTRA", libraries);
    let read = java.args(&["kafka-java", &reader, &broker.address(), &topic.name, "2"]).succeed().await;
    let mut lines: Vec<_> = read.lines().collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        [
            format!("1.0 {ID}1 /sales%20order placed 42 2026-01-02T03:04:05.678Z 3 application/json 7b7d"),
            format!("1.0 {ID}2 /order paid null 2026-01-02T03:04:05Z 1 application/octet-stream 00ff"),
        ]
    );
}

async fn the_inbox_finds_the_id_in_every_format(kind: Kind) {
    let (db, broker) = (with_table(POLLED).await, Broker::new(kind));
    let topic = broker.topic().await;
    let formats = ["native", "debezium", "cloudevents"];
    let route =
        |name| format!("[[routes]]\nevents = '{name}'\nformat = '{name}'\nto = ['main']\ntopic = '{}'\n", topic.name);
    let _relay = db.relay(&(broker.destination("main") + &formats.map(route).concat()));
    adopt(&db, &[]).await;
    for format in formats {
        db.execute(&format!("INSERT INTO outbox (type, aggregateid, payload) VALUES ('{format}', '42', '1')")).await;
    }

    let messages = broker.wait_for(&topic, 3).await;
    let decoded: Vec<_> = messages
        .iter()
        .map(|message| wire::decode(message.headers.clone(), message.key.as_deref(), message.payload.clone()).unwrap())
        .map(|event| (event.id, event.aggregate_id))
        .collect();
    // Debezium's format carries the row's own ID too, but a counter is unique only within its table.
    assert_eq!(messages[1].header("id"), Some("2"));
    let ids = [0, 1, 2].map(|index| messages[index].id().to_string());
    assert_eq!(decoded, ids.clone().map(|id| (id, "42".to_owned())));

    let prefix = if kind == Kind::RabbitMq { "cloudEvents_" } else { "ce_" };
    for (name, value) in
        [("specversion", "1.0"), ("id", &ids[2]), ("source", "/order"), ("type", "cloudevents"), ("subject", "42")]
    {
        assert_eq!(messages[2].header(&format!("{prefix}{name}")), Some(value));
    }
    assert_eq!(messages[2].header("original-id"), Some("3"));
}
on_each_broker!(the_inbox_finds_the_id_in_every_format);
