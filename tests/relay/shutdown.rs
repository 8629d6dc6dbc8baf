//! SIGTERM and Ctrl-C: await acknowledgements, mark, release the lanes, exit 0.

use std::collections::HashSet;

use nix::sys::signal::Signal;
use uuid::Uuid;

use crate::{
    relay_behind_proxy, scene,
    support::{Kind, assert_in_order, assert_no_duplicates, eventually, ids, on_each_broker},
};

on_each_broker!(sigterm_records_what_is_in_flight, a_silent_broker_does_not_prevent_a_stop);

#[tokio::test]
async fn ctrl_c_records_what_is_in_flight() {
    records_what_is_in_flight(Kind::Redis, Signal::SIGINT).await;
}

async fn sigterm_records_what_is_in_flight(kind: Kind) {
    records_what_is_in_flight(kind, Signal::SIGTERM).await;
}

async fn records_what_is_in_flight(kind: Kind, signal: Signal) {
    let (db, broker, topic) = scene(kind).await;
    let (proxy, mut relay, mut written) = relay_behind_proxy(&db, &broker, &topic).await;

    proxy.stall_replies();
    // A busy aggregate would go to a Kafka producer of its own, which could not even start without replies.
    written.extend(db.insert_many(&topic, 200, 500).await);
    broker.wait_for(&topic, 11).await;
    relay.signal(signal);
    relay.wait_for_log("stopping").await;
    proxy.resume();
    assert_eq!(relay.wait().await.code, Some(0));

    let processed: Vec<Uuid> = db.column("SELECT id FROM outbox.events WHERE status = 'PROCESSED'").await;
    let arrived: HashSet<Uuid> = ids(&broker.read(&topic).await).into_iter().collect();
    assert_eq!(arrived, processed.into_iter().collect());
    assert_eq!(db.value::<i64>("SELECT count(owner) FROM outbox.lanes").await, 0, "lanes are still claimed");

    let _successor = db.relay(&broker.destination("main"));
    db.wait_for("PROCESSED", written.len()).await;
    let messages = broker.read(&topic).await;
    assert_in_order(&messages, &written);
    assert_no_duplicates(&messages);
}

async fn a_silent_broker_does_not_prevent_a_stop(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let (proxy, mut relay, _) = relay_behind_proxy(&db, &broker, &topic).await;

    proxy.stall();
    db.insert_many(&topic, 10, 50).await;
    eventually("the relay is waiting for the broker", async || proxy.has_held_data()).await;
    relay.stop().await;
    assert_eq!((db.count("PENDING").await, db.attempts().await), (50, 0));
}
