//! `take_turn` locks exactly one aggregate, however many a transaction takes, at any isolation level.

use sqlx::{AssertSqlSafe, PgTransaction};

use crate::support::{Database, eventually, unique};

async fn run(transaction: &mut PgTransaction<'_>, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(&mut **transaction)
        .await
        .unwrap_or_else(|error| panic!("{error} in {sql}"));
}

/// A transaction that already has its snapshot.
async fn begin(db: &Database, isolation: &str) -> PgTransaction<'static> {
    db.pool.begin_with(AssertSqlSafe(format!("BEGIN ISOLATION LEVEL {isolation}; SELECT 1"))).await.unwrap()
}

fn enqueue(aggregates: &str) -> String {
    format!("SELECT count(outbox.enqueue('a', 'order', n, take_turns => true)) FROM generate_series({aggregates}) n")
}

/// Runs `sql` in `second`, and commits `first` once that has to wait.
async fn waits_for(db: &Database, first: PgTransaction<'_>, second: &mut PgTransaction<'_>, sql: &str) {
    let waiting =
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')";
    tokio::join!(run(second, sql), async {
        eventually("the second writer waits", async || db.value::<bool>(waiting).await).await;
        first.commit().await.unwrap();
    });
}

#[tokio::test]
async fn many_aggregates_take_no_room_in_the_lock_table_and_block_no_others() {
    let db = Database::new().await;
    let (mut first, mut second) = (begin(&db, "READ COMMITTED").await, begin(&db, "READ COMMITTED").await);
    // If any two of these aggregates shared a lock, the second call would never return.
    run(&mut first, &enqueue("1, 13000")).await;
    run(&mut second, &enqueue("13001, 26000")).await;
    let locks =
        "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE datname = current_database()";
    assert!(db.value::<i64>(locks).await < 100);

    waits_for(&db, first, &mut second, "SELECT outbox.take_turn('order', 13000)").await;
    second.commit().await.unwrap();
    assert_eq!((db.count("PENDING").await, db.value::<i64>("SELECT count(*) FROM outbox.turns").await), (26000, 0));
}

#[tokio::test]
async fn waiting_for_a_turn_is_no_serialization_failure() {
    let db = Database::new().await;
    // The planner now knows that the table is tiny, and would rather scan it.
    db.execute("VACUUM ANALYZE outbox.turns").await;
    for isolation in ["REPEATABLE READ", "SERIALIZABLE"] {
        for constraints in ["DEFERRED", "IMMEDIATE"] {
            let (mut first, mut second) = (begin(&db, isolation).await, begin(&db, isolation).await);
            let mut late = begin(&db, isolation).await;
            let mode = format!("SET CONSTRAINTS ALL {constraints};");
            run(&mut first, &format!("{mode} {}; {}", enqueue("1, 2"), enqueue("1, 2"))).await;
            run(&mut second, &format!("{mode} {}", enqueue("3, 4"))).await;
            run(&mut first, &enqueue("5, 5")).await;
            waits_for(&db, first, &mut second, &enqueue("2, 2")).await;
            second.commit().await.unwrap();
            run(&mut late, &enqueue("1, 5")).await;
            late.commit().await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_turn_still_holds_after_one_was_taken_with_triggers_off() {
    let db = Database::new().await;
    db.execute("SET LOCAL session_replication_role = replica; SELECT outbox.take_turn('order', '1')").await;
    let (mut first, mut second) = (begin(&db, "REPEATABLE READ").await, begin(&db, "REPEATABLE READ").await);
    run(&mut first, &enqueue("1, 1")).await;
    waits_for(&db, first, &mut second, &enqueue("1, 1")).await;
    second.commit().await.unwrap();
}

#[tokio::test]
async fn a_writer_needs_only_to_insert_events() {
    let (db, role) = (Database::new().await, unique("writer"));
    // The role goes with the transaction.
    let mut transaction = begin(&db, "READ COMMITTED").await;
    let grants = format!("GRANT USAGE ON SCHEMA outbox TO {role}; GRANT INSERT ON outbox.events TO {role}");
    run(&mut transaction, &format!("CREATE ROLE {role}; {grants}; SET LOCAL ROLE {role}")).await;
    run(&mut transaction, &format!("{}; SET CONSTRAINTS ALL IMMEDIATE; RESET ROLE", enqueue("1, 3"))).await;
    let counts = "SELECT (SELECT count(*) FROM outbox.events), (SELECT count(*) FROM outbox.turns)";
    assert_eq!(sqlx::query_as::<_, (i64, i64)>(counts).fetch_one(&mut *transaction).await.unwrap(), (3, 0));
}
