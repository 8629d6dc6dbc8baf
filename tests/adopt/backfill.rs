//! The backfill under live writes.

use sqlx::PgTransaction;

use crate::{
    fixture::{Application, POLLED, adopt, events, with_table},
    support::{Database, Process, eventually},
};

/// Starts an adoption whose copy of the old rows stands still until the returned transaction ends.
pub async fn stalled_in_the_copy(db: &Database, flags: &[&str]) -> (Process, PgTransaction<'static>) {
    db.execute(
        "CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql AS $$
             SELECT pg_advisory_xact_lock_shared(1) FROM outbox.adoptions; SELECT true $$",
    )
    .await;
    let mut gate = db.pool.begin().await.unwrap();
    sqlx::raw_sql("SELECT pg_advisory_xact_lock(1)").execute(&mut *gate).await.unwrap();
    let adoption = db
        .outboxd(&["adopt", "outbox", "--undelivered", "status = 'PENDING' AND (SELECT public.gate())"])
        .args(flags)
        .spawn();
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
    eventually("the copy has begun", async || db.value::<i64>(waiting).await == 1).await;
    (adoption, gate)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_neither_misses_nor_reorders_nor_holds_up_writers() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (aggregateid, payload) SELECT 'old', to_jsonb(n) FROM generate_series(1, 4500) n")
        .await;
    let application = Application::start(&db, "order");
    application.progress().await;
    let (mut adoption, gate) = stalled_in_the_copy(&db, &[]).await;
    application.progress().await;
    db.execute(
        "INSERT INTO outbox (aggregateid, payload) VALUES ('old', '4501'); DELETE FROM outbox WHERE payload = '4501'",
    )
    .await;
    gate.commit().await.unwrap();
    assert_eq!(adoption.wait().await.code, Some(0));
    let written = application.stop().await;

    let all = events(&db, "aggregate_id, ' ', payload").await;
    let (old, live): (Vec<_>, Vec<_>) =
        all.iter().map(|event| event.split_once(' ').unwrap()).partition(|(aggregate, _)| *aggregate == "old");
    assert!(old.iter().map(|(_, payload)| payload.parse::<u32>().unwrap()).eq(1..=4501));
    assert_eq!(live.len(), written.total());
    written.assert_arrived(live);
}

#[tokio::test]
async fn an_interrupted_one_goes_on_when_run_again() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('1')").await;
    let (mut adoption, gate) = stalled_in_the_copy(&db, &[]).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('2')").await;
    db.execute(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'",
    )
    .await;
    adoption.wait().await.assert_fails(1, &["interrupted", "run again"]);
    gate.commit().await.unwrap();
    db.outboxd(&["adopt", "outbox", "--undo"]).output().await.assert_fails(1, &["not finished"]);
    db.execute("INSERT INTO outbox (payload) VALUES ('3')").await;
    adopt(&db, &[]).await;
    assert_eq!(events(&db, "payload").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_transaction_that_is_open_at_the_start_is_waited_for_while_others_write() {
    let db = with_table(POLLED).await;
    let mut open = db.pool.begin().await.unwrap();
    sqlx::raw_sql("INSERT INTO outbox (payload) VALUES ('1')").execute(&mut *open).await.unwrap();
    let mut adoption = db.outboxd(&["adopt", "outbox"]).spawn();
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                   AND query LIKE '%lock_' || 'adopted%' AND wait_event IN ('relation', 'PgSleep')";
    eventually("it waits for its lock", async || db.value::<i64>(waiting).await == 1).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('2')").await;
    open.commit().await.unwrap();
    assert_eq!(adoption.wait().await.code, Some(0));
    assert_eq!(events(&db, "payload").await, ["1", "2"]);
}

#[tokio::test]
async fn transactions_that_span_the_end_are_not_stranded() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('1')").await;
    let (mut adoption, gate) = stalled_in_the_copy(&db, &[]).await;
    let (mut writing, mut old_snapshot) = (db.pool.begin().await.unwrap(), db.pool.begin().await.unwrap());
    sqlx::raw_sql("INSERT INTO outbox (payload) VALUES ('2')").execute(&mut *writing).await.unwrap();
    sqlx::raw_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .execute(&mut *old_snapshot)
        .await
        .unwrap();
    gate.commit().await.unwrap();
    eventually("it waits for the writer", async || adoption.stdout().contains("Waiting")).await;
    assert_eq!(events(&db, "payload").await, ["1"]);
    writing.commit().await.unwrap();
    assert_eq!(adoption.wait().await.code, Some(0));
    sqlx::raw_sql("INSERT INTO outbox (payload) VALUES ('3')").execute(&mut *old_snapshot).await.unwrap();
    old_snapshot.commit().await.unwrap();
    assert_eq!(events(&db, "payload").await, ["1", "2", "3"]);
}
