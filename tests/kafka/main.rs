//! What only Kafka has: partitions and their leaders, topic look-ups, librdkafka's properties and consumer groups.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod groups;
mod links;
mod pipelining;
mod settings;
mod topics;

use support::{Broker, Database, Topic, assert_in_order, assert_no_duplicates};
use uuid::Uuid;

const NO_AUTO_CREATION: &str = "properties = { 'allow.auto.create.topics' = 'false' }\n";

/// Commits `count` events of `size` bytes at once, each of its own aggregate.
async fn insert_sized(db: &Database, topic: &Topic, count: usize, size: usize) -> Vec<Uuid> {
    db.column(&format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'test.happened', '{}', 'sized-' || n, to_json(repeat('x', {size}))
         FROM generate_series(1, {count}) n RETURNING id",
        topic.aggregate_type
    ))
    .await
}

async fn assert_arrived_once(broker: &Broker, topic: &Topic, written: &[Uuid]) {
    let messages = broker.read(topic).await;
    assert_in_order(&messages, written);
    assert_no_duplicates(&messages);
}

/// Every row of the outbox's tables, which hold the reasons and the relays' reports.
async fn stored(db: &Database) -> String {
    db.value("SELECT schema_to_xml('outbox', false, true, '')::text").await
}
