//! Real Debezium on Kafka Connect: its records against `outboxd`'s, and docs/from-debezium.md there and back.

use std::collections::BTreeMap;

use tempfile::TempDir;

use crate::{
    fixture::{Application, DEBEZIUM, adopt, drained, keyed, with_table},
    support::{Broker, Command, Database, Kind, Message, PATIENCE, Process, Topic, eventually_within, unique},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/debezium");

/// Creates a replication slot, which from then on keeps the table's inserts for a connector.
async fn create_slot(db: &Database) -> String {
    let slot = unique("slot");
    db.execute(&format!("CREATE PUBLICATION {slot} FOR TABLE outbox")).await;
    db.execute(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    slot
}

fn connector(db: &Database, slot: &str, settings: &str) -> (Process, TempDir) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("connector.properties");
    let own = format!("database.dbname={}\nslot.name={slot}\npublication.name={slot}\n", db.name);
    std::fs::write(&file, format!("{own}table.include.list=public.outbox\n{settings}")).unwrap();
    let command = Command::new(SCRIPT).args(&["connect", file.to_str().unwrap()]);
    (command.env("OUTBOXD_STACK", db.stack.folder()).spawn(), folder)
}

/// Waits until the connector has sent everything that is committed now. The slot moves only while writes go on.
async fn caught_up(db: &Database, slot: &str) {
    let now: String = db.value("SELECT pg_current_wal_lsn()::text").await;
    let passed = format!("SELECT confirmed_flush_lsn >= '{now}' FROM pg_replication_slots WHERE slot_name = '{slot}'");
    eventually_within(PATIENCE * 3, "Debezium has caught up", async || db.value::<bool>(&passed).await).await;
}

async fn topic(broker: &Broker, prefix: &str, named_after: &Topic) -> Topic {
    let topic = named_after.renamed(format!("{prefix}.{}", named_after.aggregate_type));
    broker.create_kafka_topic(&topic, 7, &[]).await;
    topic
}

fn route(broker: &Broker) -> String {
    format!("{}[[routes]]\nto = ['main']\nformat = 'debezium'\n", broker.destination("main"))
}

fn by_id(messages: &[Message]) -> BTreeMap<&str, &Message> {
    messages.iter().map(|message| (message.header("id").unwrap(), message)).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn both_write_the_same_records() {
    let (db, broker) = (with_table(DEBEZIUM).await, Broker::new(Kind::Kafka));
    let named = Topic { aggregate_type: unique("Order"), ..Topic::unique() };
    let topic = topic(&broker, "outbox.event", &named).await;
    let slot = create_slot(&db).await;
    let _debezium = connector(&db, &slot, "transforms.outbox.table.fields.additional.placement=type:header:eventType");
    adopt(&db, &["--header", "eventType=type"]).await;
    let _relay = db.relay(&route(&broker));
    db.execute(&format!(
        r#"INSERT INTO outbox (aggregatetype, aggregateid, type, payload)
           SELECT '{}', key, 'Placé', payload::jsonb
           FROM unnest(ARRAY['42', '', 'é 漢 🙂', '"q"', repeat('k', 255), 'a', 'ab', 'abc', 'abcd']) key,
                unnest(ARRAY['{{"z":1.50,  "a":[null, "é\n"]}}', '{{}}', '"text"', 'null', '1e30', NULL]) payload;
           DELETE FROM outbox"#,
        topic.aggregate_type
    ))
    .await;

    let both = eventually_within(PATIENCE * 3, "both have sent every row", async || {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            broker.read(&topic).await.into_iter().partition(|message| message.header("idempotency-key").is_some());
        (by_id(&ours).len() == 54 && by_id(&theirs).len() == 54).then_some((ours, theirs))
    });
    let (ours, theirs) = both.await;
    let record = |message: &Message, extra: &str| {
        let mut headers = message.headers.clone();
        headers.retain(|(name, _)| !name.starts_with(extra));
        headers.sort();
        (message.key.clone(), message.partition, headers, message.payload.clone())
    };
    for ((id, ours), theirs) in by_id(&ours).into_iter().zip(by_id(&theirs).into_values()) {
        assert_eq!(record(ours, "idempotency-key"), record(theirs, "__debezium.context."));
        assert_eq!(ours.header("idempotency-key"), Some(id));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn there_and_back() {
    let (db, broker) = (with_table(DEBEZIUM).await, Broker::new(Kind::Kafka));
    let topic = topic(&broker, "outbox.event", &Topic::unique()).await;
    let slot = create_slot(&db).await;
    let (mut debezium, _state) = connector(&db, &slot, "");
    let application = Application::start(&db, &topic.aggregate_type);
    application.progress().await;

    adopt(&db, &["--no-backfill", "--delete"]).await;
    caught_up(&db, &slot).await;
    debezium.kill().await;
    let mut relay = db.relay(&route(&broker));
    application.progress().await;

    let slot = create_slot(&db).await;
    adopt(&db, &["--undo"]).await;
    drained(&db).await;
    relay.stop().await;
    let _debezium = connector(&db, &slot, "");
    let written = application.stop().await;

    let all = eventually_within(PATIENCE * 3, "everything has arrived", async || {
        Some(broker.read(&topic).await).filter(|messages| by_id(messages).len() >= written.total())
    });
    let messages = all.await;
    written.assert_arrived(messages.iter().map(keyed));
    assert_eq!(by_id(&messages).len(), written.total(), "a repeat has the same `id` header");
    assert!(messages.iter().any(|message| message.header("idempotency-key").is_some()));
}
