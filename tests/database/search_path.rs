//! Nothing that another role can create runs in place of PostgreSQL's own functions.

use crate::support::{Broker, Database, Kind};

/// Each takes exact types, and so would be chosen over the built-in that takes any. A sequence counts the calls even
/// in a transaction that fails.
const DECOYS: &str = "
    CREATE SEQUENCE public.calls;
    CREATE FUNCTION public.array_position(uuid[], uuid) RETURNS integer LANGUAGE sql
        AS $$ SELECT nextval('public.calls'); SELECT pg_catalog.array_position($1, $2) $$;
    CREATE FUNCTION public.to_json(boolean) RETURNS json LANGUAGE sql
        AS $$ SELECT nextval('public.calls'); SELECT pg_catalog.to_json($1) $$;
    CREATE FUNCTION public.to_json(text[]) RETURNS json LANGUAGE sql
        AS $$ SELECT nextval('public.calls'); SELECT pg_catalog.to_json($1) $$";

async fn decoy_was_called(db: &Database) -> bool {
    db.value("SELECT is_called FROM public.calls").await
}

#[tokio::test]
async fn the_relay_and_the_commands_call_no_function_in_public() {
    let (db, broker) = (Database::empty().await, Broker::new(Kind::Redis));
    db.execute(DECOYS).await;
    db.outboxd(&["migrate"]).succeed().await;
    db.outboxd(&["migrate", "--inbox"]).succeed().await;
    let mut relay = db.relay(&broker.destination("main"));
    let id = db.insert(&broker.topic().await.event("1")).await.to_string();
    db.wait_for("PROCESSED", 1).await;
    for command in [&["status"][..], &["events", "show", &id], &["replay", &id], &["inbox", "list"]] {
        db.outboxd(command).succeed().await;
    }
    db.outboxd(&["doctor", "--to", &broker.url()]).output().await;
    relay.stop().await;
    assert!(!decoy_was_called(&db).await);

    db.execute("SELECT array_position(ARRAY[id], id) FROM outbox.events").await;
    assert!(decoy_was_called(&db).await, "the decoy would not have been chosen anyway");
}

#[tokio::test]
async fn adopt_finds_a_table_on_the_roles_own_path() {
    let db = Database::new().await;
    db.execute(DECOYS).await;
    db.execute(&format!(
        "CREATE SCHEMA app; ALTER DATABASE {} SET search_path = app, public;
         CREATE TABLE app.messages (id uuid PRIMARY KEY, event_type text, aggregate_type text, aggregate_id text, payload json);
         CREATE TABLE public.messages (LIKE app.messages)",
        db.name
    ))
    .await;
    db.outboxd(&["adopt", "messages"]).succeed().await;
    db.execute("INSERT INTO app.messages VALUES (gen_random_uuid(), 'order.placed', 'order', '1', '{}')").await;
    assert_eq!(db.count("PENDING").await, 1);
    assert!(!decoy_was_called(&db).await);
}

#[tokio::test]
async fn adopt_refuses_a_condition_that_would_find_fewer_rows_than_in_psql() {
    let db = Database::new().await;
    db.execute(
        "CREATE EXTENSION citext;
         CREATE TABLE messages (id serial, event_type text, aggregate_type text, aggregate_id text, payload json, step citext);
         INSERT INTO messages SELECT n, 'order.placed', 'order', '1', '{}', step
         FROM unnest('{Open, open, shut}'::text[]) WITH ORDINALITY AS given (step, n)",
    )
    .await;
    let adopt = |condition| db.outboxd(&["adopt", "messages", "--undelivered", condition]);
    adopt("step = 'open'").output().await.assert_fails(2, &["citext", "lower(step)"]);
    adopt("lower(step) = 'open'").succeed().await;
    assert_eq!(db.count("PENDING").await, 2);
}
