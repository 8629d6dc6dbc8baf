//! A mark goes by where a row was when it was read. Whatever has happened there since, it finishes the events that
//! were acknowledged, once, and no others.

use sqlx::AssertSqlSafe;

use crate::{
    scene::{Scene, heartbeats, mend, wait_for_relays, wait_for_status},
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

#[tokio::test]
async fn an_event_edited_in_flight_goes_again_with_those_behind_it_so_the_history_is_what_was_sent() {
    let (mut scene, proxy, _relay) = about_to_mark().await;
    scene.write(&scene.event("6").json("\"later\"")).await;
    scene.db.execute("UPDATE outbox.events SET payload = '\"edited\"' WHERE seq = 7").await;
    proxy.resume();
    let messages = scene.all_arrive().await;
    let own = messages.iter().filter(|message| message.header("aggregate-id") == Some("6"));
    let payloads: Vec<_> = own.map(|message| message.text()).collect();
    assert!(payloads.ends_with(&["\"edited\"", "\"later\""]), "{payloads:?}");
    assert_eq!(messages.len(), payloads.len() + SENT - 1, "another aggregate was sent again");
}

#[tokio::test]
async fn a_column_that_the_application_adds_is_kept() {
    let mut scene = Scene::new(Kind::Redis).await;
    let _relay = scene.relay("");
    let columns = "ALTER TABLE outbox.events ADD \"Tenant\" text NOT NULL DEFAULT 'none', ADD takers text,
                   ADD topic text, ADD owner text, ADD reason text, ADD destination text, ADD line text, ADD name text, ADD ids text,
                   ADD shouted text GENERATED ALWAYS AS (upper(event_type)) STORED";
    scene.db.execute(columns).await;
    let insert = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, \"Tenant\", takers) VALUES ('a', '{}', '1', 'acme', 'x') RETURNING id",
        scene.topic.aggregate_type
    );
    scene.written.push(scene.db.value(&insert).await);
    scene.all_arrive_once().await;
    scene.command("replay", scene.written[0]).await;
    scene.db.wait_for("PROCESSED", 2).await;
    assert_eq!(
        scene.db.column::<String>("SELECT concat(\"Tenant\", takers, shouted) FROM outbox.events").await,
        ["acmexA"; 2]
    );

    // Their names must not be taken for the relay's own, on any way that an event can go.
    let bad = scene.write_bad("1").await;
    scene.db.wait_for("DEAD", 1).await;
    wait_for_status(&scene.db, "RFC 3339").await;
    mend(&scene.db).await;
    scene.db.outboxd(&["events", "show", &bad.to_string()]).succeed().await;
    scene.db.outboxd(&["replay", "--reason", "RFC 3339"]).succeed().await;
    scene.db.wait_for("PROCESSED", 3).await;
}

#[tokio::test]
async fn a_locked_row_holds_only_its_aggregate_through_a_handover_and_a_crash() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.write_many(100, 200).await;
    let mut locker = scene.db.pool.begin().await.unwrap();
    let lock = "SELECT pg_backend_pid() FROM outbox.events WHERE seq = 1 FOR UPDATE";
    let pid: i32 = sqlx::query_scalar(lock).fetch_one(&mut *locker).await.unwrap();
    let mut first = scene.relay("");
    scene.db.wait_for("PROCESSED", 198).await;
    let doctor = scene.db.outboxd(&["doctor"]).output().await.stdout;
    assert!(doctor.contains(&format!("pg_terminate_backend({pid})")), "{doctor}");

    let _second = scene.relay("");
    wait_for_relays(&scene.db, 2).await;
    scene.write_many(100, 100).await;
    scene.db.wait_for("PROCESSED", 297).await;
    first.kill().await;
    wait_for_relays(&scene.db, 1).await;
    assert_eq!(scene.db.count("PROCESSED").await, 297);
    locker.commit().await.unwrap();
    scene.all_arrive_once().await;
}

#[tokio::test]
async fn pending_rows_that_are_restored_after_their_delivery_can_be_sent_or_discarded() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.write_many(10, 10).await;
    scene.db.execute("CREATE TABLE backup AS SELECT * FROM outbox.events").await;
    let mut relay = scene.relay("");
    scene.all_arrive_once().await;
    relay.stop().await;

    scene.db.execute("INSERT INTO outbox.events OVERRIDING SYSTEM VALUE SELECT * FROM backup").await;
    scene.db.outboxd(&["discard", "--aggregate-id", "0"]).succeed().await;
    scene.write_many(10, 10).await;
    let relay = scene.relay("");
    assert_eq!(scene.all_arrive().await.len(), 29);
    assert_eq!(scene.db.count("PENDING").await, 0);
    assert!(relay.complaints().is_empty(), "{}", relay.log());
}

#[tokio::test]
async fn a_mark_that_the_database_refuses_fails_alone_with_a_reason_and_a_backoff() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.db.execute("ALTER TABLE outbox.events_history ADD CONSTRAINT picky CHECK (seq <> 3)").await;
    scene.write_many(10, 100).await;
    let relay = scene.relay("");
    scene.db.wait_for("PROCESSED", 90).await;
    wait_for_status(&scene.db, "the database refuses to mark it (SQLSTATE 23514, constraint picky)").await;
    let backs_off = "SELECT next_try_at > now() + interval '1.5 s' FROM outbox.deliveries WHERE seq = 3";
    eventually("the pauses have grown", async || scene.db.value::<bool>(backs_off).await).await;
    scene.assert_private(&relay).await;

    scene.db.execute("ALTER TABLE outbox.events_history DROP CONSTRAINT picky").await;
    scene.all_arrive_once().await;
    assert_eq!(scene.db.attempts().await, 0);
}

#[tokio::test]
async fn the_history_says_who_has_an_event_that_was_discarded_while_it_was_under_way() {
    let (scene, proxy, _relay) = about_to_mark().await;
    scene.command("discard", scene.written[3]).await;
    proxy.resume();
    let takers = "SELECT delivered_to::text FROM outbox.events WHERE status = 'DISCARDED'";
    eventually("the acknowledgement is on record", async || {
        scene.db.value::<Option<String>>(takers).await.as_deref() == Some("{main}")
    })
    .await;
}
