//! Other producers' IDs, which may be unique only within a source or a topic.

use outboxd::{Event, inbox::Effect};

use crate::{
    publish::{event, publish_with},
    scene::{CONSUMER, Scene, inbox, wait_for_metric},
    support::{Kind, Topic, on_each_broker},
};

on_each_broker!(cloudevents_with_one_id_and_two_sources_both_run, debezium_counters_on_two_topics_both_run);

const HANDLED: &str = r#"SELECT event_id FROM history ORDER BY event_id COLLATE "C""#;

/// Sends one message of the order 7 for each list of headers.
async fn send(scene: &Scene, topic: &Topic, messages: &[&[(&str, &str)]]) {
    let with = |headers: &&[(&str, &str)]| Event {
        headers: headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
        ..event(7)
    };
    let events: Vec<Event> = messages.iter().map(with).collect();
    publish_with(&scene.broker, topic, &events, |event, _| (event.aggregate_id.clone(), event.headers.clone())).await;
}

async fn cloudevents_with_one_id_and_two_sources_both_run(kind: Kind) {
    let scene = Scene::new(kind).await;
    // As release 0.1.0 stored it.
    scene.db.execute(&format!("INSERT INTO inbox.claims VALUES ('{CONSUMER}', 'old')")).await;
    let from = |source, id| [("ce_specversion", "1.0"), ("ce_source", source), ("ce_id", id)];
    send(&scene, &scene.topic, &[&from("/a", "1"), &from("/b", "1"), &from("/a", "1"), &from("/a", "old")]).await;

    let worker = scene.worker();
    wait_for_metric(&worker, r#"outcome="repeat""#, 2.0).await;
    scene.wait_for_effects(2).await;
    assert_eq!(scene.db.column::<String>(HANDLED).await, ["scoped:/a:1", "scoped:/b:1"]);
}

async fn debezium_counters_on_two_topics_both_run(kind: Kind) {
    let (scene, id) = (Scene::new(kind).await, [("id", "1"), ("aggregate-id", "7")]);
    let second = scene.broker.topic().await;
    let mut expected = [&scene.topic, &second].map(|topic| format!("scoped:{}/7:1", topic.name));
    expected.sort();
    // One goes through the store, which must give back its scope.
    scene.break_on(&Event { id: expected[1].clone(), ..event(7) }, "error").await;
    let mut workers = Vec::new();
    for topic in [&scene.topic, &second] {
        send(&scene, topic, &[&id, &id]).await;
        workers.push(scene.worker_with(|it| (it.topic, it.group) = (topic.name.clone(), topic.name.clone())));
    }
    let dead = async || scene.db.outboxd(&["inbox", "list", "--status", "dead"]).succeed().await.contains("scoped:");
    crate::support::eventually("one is DEAD", dead).await;
    scene.mend().await;
    scene.db.outboxd(&["inbox", "retry", &expected[1]]).succeed().await;
    scene.wait_for_effects(2).await;
    for worker in &workers {
        wait_for_metric(worker, "outboxd_inbox_lag_messages", 0.0).await;
    }
    scene.wait_for_stored(&[]).await;
    assert_eq!(scene.db.column::<String>(HANDLED).await, expected);
}

#[tokio::test]
async fn what_was_recorded_under_the_bare_id_still_counts() {
    let db = inbox().await;
    db.execute("SELECT inbox.claim('c', 'a:1')").await;
    assert!(!db.value::<bool>("SELECT inbox.claim('c', 'scoped:/shop:a:1')").await);
    assert_eq!(db.value::<String>("SELECT inbox.receive('c', 'scoped::a:1', '', '', '{}', NULL)").await, "repeat");
    let batch = "SELECT inbox.claim_batch('c', '{scoped:/shop:a:1,scoped:/shop:2,scoped:/mail:2,scoped:}')";
    assert_eq!(db.value::<Vec<bool>>(batch).await, [false, true, true, true]);

    let pay = async |id: &str| {
        let effect = Effect::new(&db.pool, "c", id, "pay");
        effect.run(async |_| Ok(format!("paid for {id}")), async |_| Ok(None)).await.unwrap()
    };
    let paid = [pay("1").await, pay("scoped:/shop:1").await, pay("scoped:/shop:2").await, pay("scoped:/mail:2").await];
    assert_eq!(paid, ["paid for 1", "paid for 1", "paid for scoped:/shop:2", "paid for scoped:/mail:2"]);
}
