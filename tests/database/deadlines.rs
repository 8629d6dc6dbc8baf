//! A deadline measures silence, not size, and a call that was given up ends in the server too.

use crate::support::{Broker, Database, Kind, Topic, assert_in_order, assert_no_duplicates, eventually, unique};

const THREE_MEGABITS: u64 = 375_000;

/// Events of these sizes go through a link to the database at this speed, with no call repeated.
async fn all_go_once(count: usize, size: usize, bytes_per_second: u64) {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Redis));
    let (topic, proxy) = (broker.topic().await, db.proxy());
    let written = db.insert_many(&topic, 100, count).await;
    db.execute(&format!("UPDATE outbox.events SET payload = to_json(repeat('x', {size}))")).await;
    proxy.throttle(bytes_per_second);

    let mut relay = db.outboxd(&["run", "--database-url", &db.url_at(proxy.port()), "--to", &broker.url()]).spawn();
    db.wait_for("PROCESSED", count).await;
    let messages = broker.read(&topic).await;
    assert_in_order(&messages, &written);
    assert_no_duplicates(&messages);
    let log = relay.stop().await.stderr;
    assert!(!log.contains("did not answer") && !log.contains("timeout"), "{log}");
}

#[tokio::test]
async fn a_backlog_goes_over_a_slow_link() {
    all_go_once(2500, 2000, THREE_MEGABITS).await;
}

/// The row takes 42 s, and the socket buffers hold too little of it for the server to be done early.
#[tokio::test]
async fn one_huge_row_goes_over_a_slow_link() {
    all_go_once(1, 15 << 20, THREE_MEGABITS).await;
}

/// Makes `discard` run these PL/pgSQL statements inside one of its calls, and returns an event to discard.
async fn make_discard_run(db: &Database, statements: &str) -> String {
    db.execute(&format!(
        "CREATE FUNCTION public.interfere() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statements}; RETURN NEW; END $$;
         CREATE TRIGGER interfere BEFORE INSERT ON outbox.actions FOR EACH ROW EXECUTE FUNCTION public.interfere()"
    ))
    .await;
    db.insert(&Topic::unique().event("1")).await.to_string()
}

async fn wait_for_calls(db: &Database, waiting_for: &str, count: i64) {
    let sql = format!(
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = '{waiting_for}'"
    );
    eventually(&format!("{count} calls wait for {waiting_for}"), async || db.value::<i64>(&sql).await == count).await;
}

#[tokio::test]
async fn a_silent_statement_is_given_up_and_then_ends_in_the_server() {
    let db = Database::new().await;
    let id = make_discard_run(&db, "PERFORM pg_sleep(600)").await;
    let mut command = db.outboxd(&["discard", &id]).spawn();
    wait_for_calls(&db, "PgSleep", 1).await;
    command.wait().await.assert_fails(1, &["did not answer within 8 s"]);
    wait_for_calls(&db, "PgSleep", 0).await;
}

#[tokio::test]
async fn a_statement_leaves_the_queue_of_a_lock_though_its_client_has_vanished() {
    let db = Database::new().await;
    let (id, proxy) = (make_discard_run(&db, "PERFORM pg_advisory_xact_lock(1)").await, db.proxy());
    let mut holder = db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(1)").execute(&mut *holder).await.unwrap();
    let mut command = db.outboxd(&["discard", &id, "--database-url", &db.url_at(proxy.port())]).spawn();
    wait_for_calls(&db, "advisory", 1).await;
    proxy.abandon();
    wait_for_calls(&db, "advisory", 0).await;
    command.wait().await.assert_fails(1, &["did not answer"]);
}

#[tokio::test]
async fn a_statement_that_meets_contention_runs_again_on_the_same_connection() {
    let db = Database::new().await;
    db.execute("CREATE SEQUENCE public.tries").await;
    let id = make_discard_run(&db, "IF nextval('public.tries') < 6 THEN RAISE deadlock_detected; END IF").await;
    let proxy = db.proxy();
    db.outboxd(&["discard", &id, "--database-url", &db.url_at(proxy.port())]).succeed().await;
    assert_eq!((db.count("DISCARDED").await, proxy.connections()), (1, 1));
}

#[tokio::test]
async fn a_connection_that_the_server_closed_while_idle_is_replaced_quietly() {
    let (db, broker, role) = (Database::new().await, Broker::new(Kind::Redis), unique("idle"));
    db.execute(&format!(
        "CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'idle'; ALTER ROLE {role} SET idle_session_timeout = '20ms'"
    ))
    .await;
    let (topic, proxy) = (broker.topic().await, db.proxy());
    let url = db.url_at(proxy.port()).replace("postgres:postgres@", &format!("{role}:idle@"));
    assert!(url.contains(&role));
    let mut relay = db.outboxd(&["run", "--database-url", &url, "--to", &broker.url()]).spawn();
    for delivered in 1..=3 {
        let before = proxy.connections();
        eventually("idle connections are closed and replaced", async || proxy.connections() > before + 5).await;
        db.insert(&topic.event("1")).await;
        db.wait_for("PROCESSED", delivered).await;
    }
    let log = relay.stop().await.stderr;
    db.execute(&format!("DROP ROLE {role}")).await;
    assert!(!log.contains("idle-session") && !log.contains("database"), "{log}");
}
