//! A broker or database that is down or silent loses nothing and costs no attempts.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    relay_behind_proxy, scene,
    support::{Broker, Database, Kind, Process, Topic, assert_in_order, eventually, eventually_within, on_each_broker},
};

on_each_broker!(
    a_stopped_broker_is_waited_for,
    a_silent_connect_is_given_up,
    a_silent_publish_is_given_up,
    an_event_is_not_processed_until_its_acknowledgement_arrives,
);

/// The promised 10 s, and as much again for an overloaded machine. The clients' own limits are a minute or more.
const GIVING_UP: Duration = Duration::from_secs(20);

fn complaints(relay: &Process) -> usize {
    relay.complaints().len()
}

async fn assert_all_arrive(db: &Database, broker: &Broker, topic: &Topic, written: &[Uuid]) {
    db.wait_for("PROCESSED", written.len()).await;
    assert_in_order(&broker.read(topic).await, written);
    assert_eq!(db.attempts().await, 0);
}

async fn a_stopped_broker_is_waited_for(kind: Kind) {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(kind, &[]));
    let topic = broker.topic().await;

    broker.stop().await;
    let mut written = db.insert_many(&topic, 10, 100).await;
    let mut relay = db.relay(&broker.destination("main"));
    eventually("the relay says that the broker is down at start-up", async || complaints(&relay) > 0).await;
    assert_eq!(db.count("PENDING").await, 100);
    broker.start().await;
    assert_all_arrive(&db, &broker, &topic, &written).await;

    let earlier = complaints(&relay);
    broker.stop().await;
    written.extend(db.insert_many(&topic, 10, 100).await);
    eventually("the relay says that the broker has gone", async || complaints(&relay) > earlier).await;
    assert_eq!(db.count("PENDING").await, 100);
    broker.start().await;
    assert_all_arrive(&db, &broker, &topic, &written).await;
    relay.stop().await;
}

async fn a_silent_connect_is_given_up(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let proxy = broker.proxy().await;
    let written = db.insert_many(&topic, 10, 30).await;
    proxy.stall();
    let _relay = db.relay(&broker.destination_via("main", &proxy));
    eventually("the relay has spoken", async || proxy.has_held_data()).await;

    let stalled = proxy.connections();
    proxy.abandon();
    proxy.resume();
    eventually_within(GIVING_UP, "the relay connects anew", async || proxy.connections() > stalled).await;
    assert_all_arrive(&db, &broker, &topic, &written).await;
}

async fn a_silent_publish_is_given_up(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let (proxy, _relay, mut written) = relay_behind_proxy(&db, &broker, &topic).await;

    let abandoned = proxy.connections();
    proxy.abandon();
    written.extend(db.insert_many(&topic, 10, 100).await);
    eventually_within(GIVING_UP, "the relay connects anew", async || proxy.connections() > abandoned).await;
    assert_all_arrive(&db, &broker, &topic, &written).await;
}

async fn an_event_is_not_processed_until_its_acknowledgement_arrives(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let (proxy, _relay, mut written) = relay_behind_proxy(&db, &broker, &topic).await;

    let connections = proxy.connections();
    proxy.stall_replies();
    // A busy aggregate would go to a Kafka producer of its own, which could not even start without replies.
    written.extend(db.insert_many(&topic, 2, 5).await);
    broker.wait_for(&topic, 11).await;
    eventually("the relay stops waiting for the reply", async || proxy.connections() > connections).await;
    assert_eq!(db.count("PENDING").await, 5);

    proxy.cut();
    proxy.resume();
    assert_all_arrive(&db, &broker, &topic, &written).await;
}

#[tokio::test]
async fn an_unreachable_database_is_waited_for() {
    let (db, broker, topic) = scene(Kind::Redis).await;
    let proxy = db.proxy();
    let mut written = db.insert_many(&topic, 10, 50).await;

    proxy.refuse();
    let url = db.url_at(proxy.port());
    let mut relay = db.outboxd(&["run", "--database-url", &url, "--to", &broker.url()]).spawn();
    eventually("the relay says that the database is down", async || complaints(&relay) > 0).await;
    proxy.resume();
    assert_all_arrive(&db, &broker, &topic, &written).await;

    proxy.cut();
    written.extend(db.insert_many(&topic, 10, 50).await);
    assert_all_arrive(&db, &broker, &topic, &written).await;
    relay.stop().await;
}
