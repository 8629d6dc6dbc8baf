//! A deadline measures silence and not size.

use crate::support::{Broker, Database, Kind, Process, Proxy, Topic, assert_in_order, assert_no_duplicates};

const MEGABIT: u64 = 1_000_000 / 8;

struct Link {
    db: Database,
    broker: Broker,
    topic: Topic,
    proxy: Proxy,
    relay: Process,
}

impl Link {
    /// A relay that has delivered one event, and so has made all its connections.
    async fn calm(kind: Kind) -> (Self, Vec<uuid::Uuid>) {
        let (db, broker) = (Database::new().await, Broker::new(kind));
        let (topic, proxy) = (broker.topic().await, broker.proxy().await);
        let relay = db.relay(&broker.destination_via("main", &proxy));
        let first = db.insert(&topic.event("first")).await;
        db.wait_for("PROCESSED", 1).await;
        (Self { db, broker, topic, proxy, relay }, vec![first])
    }
}

async fn goes_once(kind: Kind, bytes_per_second: u64, events: usize, size: usize) {
    let (Link { db, broker, topic, proxy, relay }, mut written) = Link::calm(kind).await;
    proxy.throttle(bytes_per_second);
    let insert = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'test.happened', '{}', n, to_json(repeat('x', {size})) FROM generate_series(1, {events}) n
         RETURNING id",
        topic.aggregate_type
    );
    written.extend(db.column::<uuid::Uuid>(&insert).await);
    db.wait_for("PROCESSED", written.len()).await;
    let arrived = broker.read(&topic).await;
    assert_in_order(&arrived, &written);
    assert_no_duplicates(&arrived);
    assert!(!relay.log().contains("in time"), "{}", relay.log());
}

async fn one_large_event(kind: Kind) {
    goes_once(kind, 10 * MEGABIT, 1, 15 << 20).await;
}

async fn a_burst(kind: Kind) {
    goes_once(kind, 4 * MEGABIT, 2000, 4000).await;
}

async fn a_link_that_falls_silent_in_the_middle_of_an_event(kind: Kind) {
    let (Link { db, broker, topic, proxy, relay }, mut written) = Link::calm(kind).await;
    proxy.abandon();
    written.push(db.insert(&topic.event("large").json(&format!("\"{}\"", "x".repeat(4 << 20)))).await);
    relay.wait_for_log("no answer in time").await;
    db.wait_for("PROCESSED", 2).await;
    assert_in_order(&broker.read(&topic).await, &written);
    assert_eq!(db.attempts().await, 0);
}

macro_rules! on_both {
    ($($name:ident),+) => {$(
        mod $name {
            crate::support::on_each_broker!(@ $name, rabbitmq, RabbitMq);
            crate::support::on_each_broker!(@ $name, redis, Redis);
        }
    )+};
}
on_both!(one_large_event, a_burst, a_link_that_falls_silent_in_the_middle_of_an_event);
