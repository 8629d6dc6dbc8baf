//! `inbox.claim` and its thin Rust layer.

use outboxd::inbox::{Outcome, claim, claim_batch, claim_locked, once};

use crate::{
    publish::event,
    scene::{inbox, wait_for_blocked},
    support::Database,
};

#[tokio::test]
async fn only_a_uuid_ignores_letter_case() {
    let db = inbox().await;
    let uuid = "0190AAAA-0000-7000-8000-00000000000F";
    let long: String = (0..400).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    let ids = [uuid, &uuid.to_lowercase(), "aB", "Ab", "aB", &long, &long, &format!("{long}x")];
    let expected = [true, false, true, true, false, true, false, true];

    let mut transaction = db.pool.begin().await.unwrap();
    for (id, first) in ids.into_iter().zip(expected) {
        assert_eq!(claim(&mut transaction, "singly", id).await.unwrap(), first, "{id:.40}");
    }
    assert_eq!(claim_batch(&mut transaction, "together", &ids).await.unwrap(), expected);
    assert_eq!(claim_batch(&mut transaction, "singly", &[uuid, "new"]).await.unwrap(), [false, true]);
    assert!(claim_batch(&mut transaction, "singly", &[]).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_missing_name_is_an_error_and_not_a_repeat() {
    let db = inbox().await;
    for (arguments, complaint) in [("'c', NULL", "event ID"), ("'c', ''", "event ID"), ("NULL, 'e'", "consumer")] {
        let sql = sqlx::AssertSqlSafe(format!("SELECT inbox.claim({arguments})"));
        let error = sqlx::raw_sql(sql).execute(&db.pool).await.unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[tokio::test]
async fn a_concurrent_repeat_waits_for_the_outcome_at_every_isolation_level() {
    let db = inbox().await;
    for begin in ["BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN ISOLATION LEVEL SERIALIZABLE"] {
        for commits in [true, false] {
            let id = format!("{begin} {commits}");
            let (mut first, mut second) =
                (db.pool.begin_with(begin).await.unwrap(), db.pool.begin_with(begin).await.unwrap());
            assert!(claim(&mut first, "c", &id).await.unwrap());
            let end_first = async {
                wait_for_blocked(&db, 1).await;
                if commits { first.commit().await } else { first.rollback().await }.unwrap();
            };
            let (claimed, ()) = tokio::join!(claim(&mut second, "c", &id), end_first);
            assert_eq!(claimed.unwrap(), !commits, "{id}");
            second.commit().await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_aggregate_lock_never_lets_a_stale_snapshot_through() {
    let db = inbox().await;
    for (begin, outcome) in [("BEGIN", Ok(true)), ("BEGIN ISOLATION LEVEL REPEATABLE READ", Err("40001".to_owned()))] {
        let (mut first, mut second) = (db.pool.begin().await.unwrap(), db.pool.begin_with(begin).await.unwrap());
        assert!(claim_locked(&mut first, "c", &event(1)).await.unwrap());
        assert!(claim_locked(&mut second, "c", &event(2)).await.unwrap());
        assert!(claim_locked(&mut second, "other", &event(1)).await.unwrap());
        let end_first = async {
            wait_for_blocked(&db, 1).await;
            first.commit().await.unwrap();
        };
        let same_order = event(1);
        let (claimed, ()) = tokio::join!(claim_locked(&mut second, "c", &same_order), end_first);
        assert_eq!(claimed.map_err(|error| error.as_database_error().unwrap().code().unwrap().into_owned()), outcome);
        second.rollback().await.unwrap();
    }
}

#[tokio::test]
async fn once_commits_the_claim_only_with_the_effect() {
    let db = inbox().await;
    db.execute("CREATE TABLE invoices (n integer)").await;
    let run = |then: &'static str, ignore_error: bool| {
        let pool = db.pool.clone();
        tokio::spawn(async move {
            once(&pool, "c", "e", async move |tx| {
                sqlx::query("INSERT INTO invoices VALUES (1)").execute(&mut *tx).await?;
                let result = sqlx::query(then).execute(tx).await.map(drop);
                if ignore_error { Ok(()) } else { result }
            })
            .await
        })
    };
    assert!(run("SELECT 1 / 0", false).await.unwrap().is_err());
    assert!(run("SELECT 1 / 0", true).await.unwrap().is_err());
    assert_eq!(run("SELECT 1", false).await.unwrap().unwrap(), Outcome::Ran(()));
    assert_eq!(run("SELECT 1", false).await.unwrap().unwrap(), Outcome::Repeat);
    assert_eq!(db.value::<i64>("SELECT count(*) FROM invoices").await, 1);
}

#[tokio::test]
async fn a_purge_goes_in_batches_and_spares_what_is_still_needed() {
    let db = inbox().await;
    db.execute(
        "INSERT INTO inbox.claims SELECT 'c', days, now() - days * interval '1 day' FROM generate_series(89, 99, 2) days;
         SELECT inbox.finish_effect(idempotency_key, attempt, status)
         FROM (VALUES ('settled', 'DONE'), ('stored', 'DONE'), ('open', 'UNCERTAIN')) AS e (id, status),
              inbox.begin_effect('c', id, 'charge');
         SELECT inbox.fail('c', 'stored', NULL, NULL, '{}', NULL, 'no')",
    )
    .await;
    assert_eq!(db.value::<i64>("SELECT inbox.purge(batch_size => 2)").await, 2);
    db.execute("UPDATE inbox.effects SET updated_at = now() - interval '1 year'").await;
    assert_eq!(db.outboxd(&["inbox", "purge"]).succeed().await, "Rows purged: 4\n");
    assert_eq!(db.column::<String>("SELECT event_id FROM inbox.claims").await, ["89"]);
    assert_eq!(db.column::<String>("SELECT event_id FROM inbox.effects ORDER BY 1").await, ["open", "stored"]);
}

#[tokio::test]
async fn the_printed_sql_installs_the_inbox_alone() {
    let db = Database::empty().await;
    db.execute(&db.outboxd(&["migrate", "--inbox", "--print"]).succeed().await).await;
    assert!(db.value::<bool>("SELECT inbox.claim('c', 'e') AND to_regnamespace('outbox') IS NULL").await);
    db.outboxd(&["migrate", "--inbox"]).succeed().await;
    assert!(!db.value::<bool>("SELECT inbox.claim('c', 'e')").await);
}

#[tokio::test]
async fn the_documented_grants_are_enough() {
    let (db, role) = (inbox().await, crate::support::unique("consumer"));
    db.execute(&format!(
        "BEGIN;
         CREATE ROLE {role};
         GRANT USAGE ON SCHEMA inbox TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA inbox TO {role};
         SET LOCAL ROLE {role};
         SELECT inbox.fail('c', 'a', 'order', '1', '{{}}', NULL, 'no'), inbox.receive('c', 'b', 'order', '1', '{{}}', NULL);
         SELECT inbox.discard('c', 'a'), inbox.due('c'), inbox.begin_effect('c', 'b', 'charge'), inbox.purge();
         ROLLBACK"
    ))
    .await;
}

#[tokio::test]
async fn a_failure_out_of_turn_stays_behind_the_earlier_one() {
    let db = inbox().await;
    let fail = |id: &str, max_attempts: u8| {
        format!("SELECT inbox.fail('c', '{id}', 'order', '1', NULL, NULL, 'why', NULL, {max_attempts}, '0 s')")
    };
    let receive = "SELECT inbox.receive('c', 'second', 'order', '1', NULL, NULL)";
    assert_eq!(db.column::<String>(&fail("first", 1)).await, ["DEAD"]);
    for _ in 0..2 {
        assert_eq!(db.column::<String>(&fail("second", 10)).await, ["HELD"]);
        assert_eq!(db.column::<String>(receive).await, ["held"]);
    }
    db.execute("SELECT inbox.discard('c', 'first')").await;
    assert_eq!(db.column::<String>(receive).await, ["run"]);
}

#[tokio::test]
async fn messages_with_no_id_are_told_apart_by_their_aggregate() {
    let db = inbox().await;
    db.execute("SELECT inbox.fail('c', NULL, 'order', n::text, '{}', NULL, 'why') FROM generate_series(1, 2) n").await;
    assert_eq!(db.column::<String>("SELECT aggregate_id FROM inbox.failures ORDER BY 1").await, ["1", "2"]);
}

#[tokio::test]
async fn no_function_takes_anything_from_the_callers_search_path() {
    let db = inbox().await;
    let unpinned = "SELECT proname::text FROM pg_proc WHERE pronamespace = 'inbox'::regnamespace AND prosqlbody IS NULL
                    AND proname <> 'inbox_installed' AND 'search_path=pg_catalog, pg_temp' <> ALL (coalesce(proconfig, '{}'))";
    assert_eq!(db.column::<String>(unpinned).await, [""; 0]);
    // Each matches better than the built-in one, or comes before it in the path.
    db.execute(
        "BEGIN;
         CREATE FUNCTION cardinality(text[]) RETURNS integer LANGUAGE plpgsql AS 'BEGIN RAISE ''it ran''; END';
         CREATE FUNCTION sha256(bytea) RETURNS bytea LANGUAGE plpgsql AS 'BEGIN RAISE ''it ran''; END';
         CREATE FUNCTION octet_length(text) RETURNS integer LANGUAGE plpgsql AS 'BEGIN RAISE ''it ran''; END';
         SET LOCAL search_path = public, pg_catalog;
         SELECT inbox.claim('c', 'a', 'order', '1'), inbox.receive_batch('c', '{b}', '{order}', '{1}'),
                inbox.digest('a'), inbox.event_key('a'), inbox.begin_effect('c', 'a', 'pay');
         COMMIT",
    )
    .await;
}

#[tokio::test]
async fn a_claim_makes_its_commit_durable() {
    let db = inbox().await;
    for (setting, expected) in [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")] {
        let mut transaction = db.pool.begin().await.unwrap();
        let set = sqlx::query("SELECT set_config('synchronous_commit', $1, false)");
        set.bind(setting).execute(&mut *transaction).await.unwrap();
        claim(&mut transaction, "c", "e").await.unwrap();
        let show = sqlx::query_scalar::<_, String>("SHOW synchronous_commit");
        assert_eq!(show.fetch_one(&mut *transaction).await.unwrap(), expected);
    }
}
