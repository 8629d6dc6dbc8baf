//! Whatever a writer, a hand edit, a partial restore or a test suite's cleaner leaves in the outbox's tables, every
//! PENDING row is delivered or has a reason.

use std::collections::HashSet;

use uuid::Uuid;

use crate::{
    scene::{Scene, mend, wait_for_lacking},
    support::{Broker, Kind, eventually, ids},
};

#[tokio::test]
async fn zero_values_and_nulls_mean_the_defaults() {
    let mut scene = Scene::new(Kind::Redis).await;
    let texts = ["stage", "only_to", "status", "too_large", "content_type", "discard_reason", "last_error"];
    let others = [
        ("stage", "'parked'"),
        ("stage", "'delayed'"),
        ("stage", "'unrouted'"),
        ("id", "'00000000-0000-0000-0000-000000000000'"),
        ("id", "'00000000-0000-0000-0000-000000000000'"),
        ("waiting_for", "'{}'"),
        ("waiting_for", "'null'"),
        ("parked_for", "'{}'"),
        ("not_to", "'{}'"),
        ("edits", "0"),
        ("original_seq", "0"),
        ("size", "NULL"),
        ("aggregate_key", "NULL"),
        ("deliver_at", "'0001-01-01Z'"),
        ("reroute_at", "'0001-01-01Z'"),
    ];
    let values = texts.into_iter().flat_map(|column| [(column, "''"), (column, "NULL")]).chain(others);
    for (aggregate, (column, value)) in values.enumerate() {
        let insert = format!(
            "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, {column})
             VALUES ('test.happened', '{}', '{aggregate}', {value}) RETURNING id",
            scene.topic.aggregate_type
        );
        scene.written.push(scene.db.value(&insert).await);
    }
    let _relay = scene.relay("");
    let messages = scene.all_arrive().await;
    assert!(messages.iter().all(|message| message.header("resent").is_none()));
}

/// Each is run on a random fifth of the rows, which `$some` stands for.
const EDITS: &[&str] = &[
    "UPDATE outbox.events_pending SET stage = '' WHERE $some",
    "UPDATE outbox.events_pending SET stage = 'parked' WHERE $some",
    "UPDATE outbox.events_pending SET stage = 'delayed' WHERE $some",
    "UPDATE outbox.events_pending SET stage = 'unrouted' WHERE $some",
    "UPDATE outbox.events_pending SET stage = 'ready' WHERE $some",
    "UPDATE outbox.events_pending SET status = 'PENDING' WHERE $some",
    "UPDATE outbox.events_pending SET waiting_for = '{}' WHERE $some",
    "UPDATE outbox.events_pending SET waiting_for = '[\"main\"]' WHERE $some",
    "UPDATE outbox.events_pending SET waiting_for = '{\"main\": 7}' WHERE $some",
    "UPDATE outbox.events_pending SET waiting_for = NULL, last_error = NULL WHERE $some",
    "UPDATE outbox.events_pending SET parked_for = '{main, NULL}' WHERE $some",
    "UPDATE outbox.events_pending SET parked_for = NULL WHERE $some",
    "UPDATE outbox.events_pending SET size = -1, attempts = -1, edits = -1 WHERE $some",
    "UPDATE outbox.events_pending SET aggregate_id = 'moved' WHERE $some",
    "UPDATE outbox.events SET status = 'PENDING' WHERE status = 'PROCESSED' AND $some",
    "DELETE FROM outbox.events_pending WHERE $some",
    "DELETE FROM outbox.deliveries WHERE $some",
    "DELETE FROM outbox.holds WHERE $some",
    "UPDATE outbox.holds SET next_try_at = 'infinity' WHERE $some",
    "UPDATE outbox.holds SET topic = 'other', seq = seq + 1 WHERE $some",
    "UPDATE outbox.deliveries SET acked_edits = 5 WHERE $some",
    "TRUNCATE outbox.deliveries",
    "TRUNCATE outbox.holds",
    "TRUNCATE outbox.lanes, outbox.relays, outbox.settings",
    "UPDATE outbox.lanes SET owner = gen_random_uuid()",
    "INSERT INTO outbox.relays (id, seen_at, expires_at, able, report) VALUES (gen_random_uuid(), now(), 'infinity', true, '{}')",
    "ALTER SEQUENCE outbox.events_seq_seq RESTART",
];

async fn random_edits(seed: u64) {
    let (mut scene, other) = (Scene::new(Kind::Redis).await, Broker::private(Kind::Redis, &[]).await);
    let proxy = other.proxy().await;
    proxy.refuse();
    let routes = "[[routes]]\nevents = 'test.*'\nto = ['main', 'other']\n[[routes]]\nevents = 'own.*'\nto = ['main']";
    let settings = other.destination_via("other", &proxy) + routes;
    for aggregate in 0..8 {
        scene.write_bad(&aggregate.to_string()).await;
        scene.db.insert(&scene.event("stray").event_type("stray.found")).await;
        scene.db.insert(&scene.event("own").event_type("own.made")).await;
    }
    scene.write_many(20, 100).await;
    let mut relay = scene.relay(&settings);
    wait_for_lacking(&scene.db, "other", 108).await;
    scene.db.wait_for("DEAD", 16).await;
    relay.stop().await;
    scene.write_many(20, 40).await;

    let mut random = fastrand::Rng::with_seed(seed);
    for edit in random.choose_multiple(EDITS, 10) {
        println!("{edit}");
        scene.db.execute(&edit.replace("$some", &format!("hashint8(seq + {}) % 5 = 0", random.u32(..)))).await;
    }
    let undelivered: Vec<Uuid> = scene.db.column("SELECT id FROM outbox.events_pending").await;
    proxy.resume();
    let _relay = scene.relay(&settings);
    let unexplained = "SELECT count(*) FROM outbox.events_pending WHERE last_error IS NULL AND status = 'PENDING'";
    eventually("every PENDING row has a reason", async || scene.db.value::<i64>(unexplained).await == 0).await;

    // Once the reasons are removed, nothing at all may be left.
    eventually("every row is delivered", async || {
        mend(&scene.db).await;
        scene.db.execute("UPDATE outbox.events SET event_type = 'own.made' WHERE event_type = 'stray.found'").await;
        scene.db.outboxd(&["replay", "--status", "dead"]).succeed().await;
        let left = "SELECT (SELECT count(*) FROM outbox.events_pending) + (SELECT count(*) FROM outbox.deliveries)
                           + (SELECT count(*) FROM outbox.holds)";
        scene.db.value::<i64>(left).await == 0
    })
    .await;
    assert_eq!(scene.db.count("DISCARDED").await, 0);
    let arrived: HashSet<_> = [scene.broker.read(&scene.topic).await, other.read(&scene.topic).await]
        .iter()
        .flat_map(|all| ids(all))
        .collect();
    assert!(undelivered.iter().all(|id| arrived.contains(id)));
}

/// `EDITED_SEEDS=100` looks further.
#[tokio::test]
async fn seeded_random_edits_strand_nothing() {
    let seeds: Vec<u64> = (0..std::env::var("EDITED_SEEDS").map_or(6, |count| count.parse().unwrap())).collect();
    for some in seeds.chunks(6) {
        futures_util::future::join_all(some.iter().map(|seed| random_edits(*seed))).await;
    }
}
