//! No row may fail the application's insert, or get lost.

use crate::{
    fixture::{DEBEZIUM, adopt, events, with_table},
    support::{Broker, Kind},
};

const LOOSE: &str = "CREATE TABLE outbox (
    id text, aggregate_type text DEFAULT 'order', aggregate_id text DEFAULT '1', event_type text DEFAULT 'placed',
    payload text, headers text, schema_version bigint, created_at timestamp, deliver_at timestamp)";

#[tokio::test]
async fn odd_values_are_forwarded_and_delivered() {
    let (db, broker) = (with_table(LOOSE).await, Broker::new(Kind::Redis));
    let topic = broker.topic().await;
    adopt(&db, &["--time-zone", "America/Los_Angeles"]).await;
    let odd = [
        ("payload", "NULL"),
        ("payload", "''"),
        ("payload", "'{not json é'"),
        ("payload", r#"'"\u0000 \ud800"'"#),
        ("payload", "repeat('[', 200000)"),
        ("headers", "'[1]'"),
        ("headers", r#"'{"a": "\u0000"}'"#),
        ("headers", r#"'{"a": 1e999999}'"#),
        ("headers", "''"),
        ("id", "''"),
        ("id", "repeat(md5('x'), 300)"),
        ("id", "'0190AAAA-0000-7000-8000-00000000000A'"),
        ("aggregate_id", "NULL"),
        ("aggregate_id", "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n)"),
        ("event_type", "NULL"),
        ("schema_version", "9223372036854775807"),
        ("created_at", "'infinity'"),
        ("created_at", "'-infinity'"),
        ("created_at", "'0044-03-15 BC'"),
        ("created_at", "'1800-01-01'"),
        ("created_at", "'294276-12-31 23:59'"),
        ("deliver_at", "'-infinity'"),
    ];
    for (column, value) in odd {
        db.execute(&format!("INSERT INTO outbox ({column}) VALUES ({value})")).await;
    }
    db.execute("INSERT INTO outbox (aggregate_type) VALUES (NULL)").await;
    let _relay =
        db.relay(&format!("{}[[routes]]\nto = ['main']\ntopic = '{}'", broker.destination("main"), topic.name));
    let messages = broker.wait_for(&topic, odd.len() + 1).await;
    let text = messages.iter().find(|message| message.payload.as_deref() == Some("{not json é".as_bytes())).unwrap();
    assert_eq!(text.header("content-type"), Some("text/plain; charset=utf-8"));
    assert!(messages.iter().any(|message| message.header("headers") == Some("[1]")));
    assert!(messages.iter().any(|message| message.header("aggregate-type") == Some("unknown")));

    db.execute("INSERT INTO outbox (payload) VALUES (repeat('x', 17000000))").await;
    assert_eq!(db.value::<i64>("SELECT count(too_large) FROM outbox.events").await, 1);
}

#[tokio::test]
async fn insert_then_delete_works_and_a_rollback_leaves_nothing() {
    let db = with_table(DEBEZIUM).await;
    adopt(&db, &[]).await;
    let write = |payload: u8| {
        format!(
            "INSERT INTO outbox VALUES ('0190aaaa-0000-7000-8000-000000000001', 'order', '1', 'a', '{payload}');
             DELETE FROM outbox;"
        )
    };
    db.execute(&format!("BEGIN; {} ROLLBACK", write(0))).await;
    // The ID is still undelivered when it comes again: first as a repeat, then for another event, twice.
    for payload in [1, 1, 2, 2] {
        db.execute(&write(payload)).await;
    }
    assert_eq!(events(&db, "payload, headers ->> 'original-id'").await, ["1", "20190aaaa-0000-7000-8000-000000000001"]);
}

#[tokio::test]
async fn derived_ids_are_stable_and_do_not_collide() {
    let db = with_table(&format!("{LOOSE}; CREATE TABLE other (LIKE outbox INCLUDING ALL)")).await;
    adopt(&db, &[]).await;
    db.outboxd(&["adopt", "other"]).succeed().await;
    let mut ids = Vec::new();
    for (table, id, payload) in [
        ("outbox", "c1", 1),
        ("outbox", "c1", 2),
        ("other", "c1", 1),
        ("outbox", "7", 1),
        ("outbox", "7", 1),
        ("outbox", "7", 2),
    ] {
        db.execute(&format!("DELETE FROM outbox.events; INSERT INTO {table} (id, payload) VALUES ('{id}', {payload})"))
            .await;
        ids.extend(events(&db, "id").await);
    }
    // Consumers remember it, so it may never change between releases.
    assert_eq!(ids[0], "61b49f9b-e8e8-8e39-b2e8-a33c1db16b59");
    assert!(ids[0] == ids[1] && ids[0] != ids[2] && ids[3] == ids[4] && ids[3] != ids[5], "{ids:?}");
}

#[tokio::test]
async fn a_delivery_time_from_a_fast_clock_is_not_a_delay() {
    let db = with_table(LOOSE).await;
    adopt(&db, &[]).await;
    db.execute(
        "INSERT INTO outbox (created_at, deliver_at)
         VALUES ('2999-01-01', '2999-01-01 00:00:00.001'), ('2999-01-01', '2999-01-01 00:00:01'), (NULL, 'infinity')",
    )
    .await;
    assert_eq!(events(&db, "stage").await, ["ready", "delayed", "delayed"]);
}
