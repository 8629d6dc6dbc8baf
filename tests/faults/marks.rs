//! A mark goes by where a row was when it was read. Whatever has happened there since, it finishes the events that
//! were acknowledged, once, and no others.

use sqlx::AssertSqlSafe;

use crate::{
    scene::{Scene, heartbeats},
    support::{Kind, Process, Proxy, eventually},
};

const SENT: usize = 20;

/// A relay whose events the broker has taken, and whose acknowledgements wait in the proxy.
async fn about_to_mark() -> (Scene, Proxy, Process) {
    let mut scene = Scene::new(Kind::Redis).await;
    let proxy = scene.broker.proxy().await;
    let relay = scene.db.relay(&scene.broker.destination_via("main", &proxy));
    relay.wait_for_log("the destination is up").await;
    proxy.stall_replies();
    scene.write_many(SENT, SENT).await;
    scene.broker.wait_for(&scene.topic, SENT).await;
    (scene, proxy, relay)
}

async fn assert_each_finished_once(scene: &Scene, relay: &Process) {
    scene.all_arrive_once().await;
    let whole = "SELECT count(DISTINCT id) FROM outbox.events WHERE delivered_to = '{main}' AND payload IS NOT NULL";
    assert_eq!(scene.db.value::<i64>(whole).await, scene.written.len() as i64);
    assert_eq!(scene.db.value::<i64>("SELECT count(*) FROM outbox.events").await, scene.written.len() as i64);
    assert!(relay.complaints().is_empty(), "{}", relay.log());
}

#[tokio::test]
async fn rows_that_have_moved_are_found() {
    let (scene, proxy, relay) = about_to_mark().await;
    scene.db.execute("UPDATE outbox.events SET schema_version = schema_version WHERE seq % 2 = 0").await;
    scene.db.execute("VACUUM FULL outbox.events_pending").await;
    proxy.resume();
    assert_each_finished_once(&scene, &relay).await;
}

#[tokio::test]
async fn other_events_in_the_same_places_with_the_same_numbers_are_not_taken_for_them() {
    let (mut scene, proxy, _relay) = about_to_mark().await;
    let spots = "SELECT concat(ctid, seq) FROM outbox.events_pending ORDER BY seq";
    let before: Vec<String> = scene.db.column(spots).await;
    scene.db.execute("TRUNCATE outbox.events RESTART IDENTITY").await;
    scene.write_many(SENT, SENT).await;
    assert_eq!(scene.db.column::<String>(spots).await, before);
    proxy.resume();

    scene.db.wait_for("PROCESSED", SENT).await;
    let arrived: Vec<_> = scene.broker.read(&scene.topic).await.iter().map(|message| message.id()).collect();
    assert_eq!(arrived, scene.written);
}

/// Lets the mark run into a transaction that has made `change`, and then commits that.
async fn race_with(change: &str) {
    let (scene, proxy, relay) = about_to_mark().await;
    let mut rival = scene.db.pool.begin().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(change)).execute(&mut *rival).await.unwrap();
    proxy.resume();
    let waits = "SELECT EXISTS (SELECT FROM outbox.deliveries WHERE acked_at IS NOT NULL) OR EXISTS (
                     SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory')";
    eventually("the mark has run into it", async || scene.db.value::<bool>(waits).await).await;
    rival.commit().await.unwrap();
    assert_each_finished_once(&scene, &relay).await;
}

#[tokio::test]
async fn a_row_is_rewritten_during_the_mark() {
    race_with("UPDATE outbox.events SET schema_version = schema_version WHERE seq = 7").await;
}

#[tokio::test]
async fn another_relay_finishes_a_row_during_the_mark() {
    race_with(
        "SELECT outbox.mark(ARRAY[ctid], ARRAY[id], '{[7,7]}', '[{\"events\": 1, \"acked\": [\"main\"]}]')
         FROM outbox.events_pending WHERE seq = 7",
    )
    .await;
}

#[tokio::test]
async fn another_relay_parks_a_row_during_the_mark() {
    race_with(
        "SELECT outbox.record(gen_random_uuid(), jsonb_build_array(jsonb_build_object(
             'id', id, 'seq', seq, 'line', aggregate_key, 'destination', 'main', 'kind', 'waiting', 'edits', 0,
             'topic', 'any', 'attempts', 0, 'delay_ms', 3600000, 'route', 0)), '{\"0\": {}}')
         FROM outbox.events_pending WHERE seq = 7",
    )
    .await;
}

#[tokio::test]
async fn reading_pauses_while_marks_pile_up() {
    const PILE: usize = 40_000;
    let mut scene = Scene::new(Kind::Redis).await;
    scene.write_many(PILE, PILE).await;
    let mut obstacle = scene.db.pool.begin().await.unwrap();
    sqlx::raw_sql("LOCK outbox.events_history IN SHARE MODE").execute(&mut *obstacle).await.unwrap();
    let _relay = scene.relay("");
    let sent = async || scene.broker.redis::<usize>(&["XLEN", &scene.topic.name]).await;
    eventually("many are sent and not marked", async || sent().await >= 12_000).await;
    heartbeats(&scene.db, 2).await;
    assert!(sent().await <= 16_000, "a crash would repeat {} events", sent().await);
    obstacle.commit().await.unwrap();
    scene.all_arrive_once().await;
}

/// As when an ORM fills in every column, or someone copies a row from the history.
#[tokio::test]
async fn what_a_writer_puts_in_the_relays_own_columns_decides_nothing() {
    let scene = Scene::new(Kind::Redis).await;
    let insert = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, delivered_to, discard_reason)
         VALUES ('dropped', '{0}', '1', '{{}}', NULL), ('dropped', '{0}', '2', '{{main}}', NULL),
                ('sent', '{0}', '3', '{{other}}', '')",
        scene.topic.aggregate_type
    );
    scene.db.execute(&insert).await;
    let _relay = scene.relay("[[routes]]\nevents = 'dropped'\nto = []\n[[routes]]\nto = ['main']");
    eventually("all are finished", async || scene.db.count("PENDING").await == 0).await;
    let ends: Vec<String> =
        scene.db.column("SELECT concat(status, delivered_to) FROM outbox.events ORDER BY seq").await;
    assert_eq!(ends, ["DISCARDED", "DISCARDED", "PROCESSED{main}"]);
}
