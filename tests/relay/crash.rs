//! A relay that dies loses nothing.

use crate::{
    scene,
    support::{Kind, eventually, ids, on_each_broker},
};

on_each_broker!(a_relay_killed_between_acknowledgement_and_mark_sends_again_with_the_same_id);

async fn a_relay_killed_between_acknowledgement_and_mark_sends_again_with_the_same_id(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let id = db.insert(&topic.event("42")).await;
    // A lock on the history lets the relay read and publish the event, and stops it at the mark.
    let mut lock = db.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK outbox.events_history IN SHARE MODE").execute(&mut *lock).await.unwrap();

    let mut relay = db.relay(&broker.destination("main"));
    let marking = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let is_marking = async || db.value::<bool>(&format!("SELECT EXISTS (SELECT {marking})")).await;
    broker.wait_for(&topic, 1).await;
    eventually("the relay tries to mark", is_marking).await;
    relay.kill().await;
    // PostgreSQL would finish the dead relay's statement once the lock is gone.
    db.execute(&format!("SELECT pg_terminate_backend(pid) {marking}")).await;
    eventually("the mark is abandoned", async || !is_marking().await).await;
    lock.rollback().await.unwrap();
    assert_eq!(ids(&broker.read(&topic).await), [id]);
    assert_eq!(db.row(id).await.status, "PENDING");

    let _successor = db.relay(&broker.destination("main"));
    db.wait_for("PROCESSED", 1).await;
    let messages = broker.read(&topic).await;
    assert_eq!(ids(&messages), [id, id]);
    assert_eq!((&messages[0].key, &messages[0].headers), (&messages[1].key, &messages[1].headers));
    assert_eq!(db.attempts().await, 0);
}
