//! Where the table does not settle a choice, `adopt` asks and changes nothing.

use crate::{
    fixture::{adopt, events, paste, refused, with_table},
    support::{Database, eventually},
};

const BASE: &str = "id bigserial PRIMARY KEY, aggregate_type text DEFAULT 'order', aggregate_id text DEFAULT '1',
                    event_type text DEFAULT 'placed', created_at timestamptz DEFAULT now()";

/// A table whose rows have the payloads 1, 2 and so on, and these values in these further columns.
async fn with_rows(columns: &str, rows: &[&str]) -> Database {
    let db = with_table(&format!("CREATE TABLE outbox (payload jsonb, {columns}, {BASE})")).await;
    for (number, row) in rows.iter().enumerate() {
        db.execute(&format!("INSERT INTO outbox VALUES ('{}', {row})", number + 1)).await;
    }
    db
}

#[tokio::test]
async fn an_unknown_marker_is_shown_with_its_counts() {
    for (column, delivered, waiting, shown) in [
        ("relayed_on_utc timestamptz", "now()", "NULL", "relayed_on_utc: set (2), NULL (1)"),
        (r#""StatusName" text"#, "'Relayed'", "'Scheduled'", r#""StatusName": Relayed (2), Scheduled (1)"#),
        ("published smallint", "1", "0", "published: 0 (1), 1 (2)"),
        ("acked boolean", "true", "false", "acked: false (1), true (2)"),
    ] {
        let db = with_rows(column, &[delivered, waiting, delivered]).await;
        let refusal = refused(&db, &[], &["3 rows", shown, "--undelivered", "--backfill", "--no-backfill"]).await;
        paste(&db, &refusal).await;
        db.execute(&format!("INSERT INTO outbox VALUES ('4', {delivered}), ('5', {waiting})")).await;
        assert_eq!(events(&db, "payload").await, ["2", "5"], "{column}");
    }
}

#[tokio::test]
async fn markers_that_disagree_or_mislead_are_not_believed() {
    for (columns, row, words) in [
        ("status text, completion_date timestamptz", "'PUBLISHED', NULL", "not by completion_date"),
        ("processed_at timestamptz, abandoned_at timestamptz", "NULL, now()", "have abandoned_at set"),
        ("status text, sent boolean", "'PENDING', true", "have sent set"),
        ("delivered_at timestamptz, available_at timestamptz", "now(), now()", "a worker's claim"),
        ("published_at timestamptz DEFAULT now()", "DEFAULT", "no column is known"),
        ("status text DEFAULT 'PUBLISHED'", "DEFAULT", "by its default"),
        ("status text, available_at timestamptz", "'NEW', now()", "--deliver-at available_at"),
        ("status text, wake timestamptz NOT NULL", "'NEW', now() + '1 day'", "--deliver-at wake"),
    ] {
        let db = with_rows(columns, &[row]).await;
        refused(&db, &[], &[words]).await;
        assert_eq!(db.value::<i64>("SELECT count(*) FROM outbox.adoptions").await, 0);
    }
}

#[tokio::test]
async fn a_doubtful_marker_on_an_empty_table_drops_no_row() {
    let db = with_rows("status text, completion_date timestamptz", &[]).await;
    assert!(adopt(&db, &[]).await.contains("are all forwarded"));
    db.execute("INSERT INTO outbox VALUES ('1', 'PUBLISHED')").await;
    assert_eq!(events(&db, "payload").await, ["1"]);
}

#[tokio::test]
async fn a_condition_that_describes_only_the_backlog_drops_no_new_row() {
    for condition in ["id = 2", "status = 'FAILED'", "status = 'FAILED' AND retry_at < now()"] {
        let db =
            with_rows("status text DEFAULT 'NEW', retry_at timestamptz", &["'SENT'", "'FAILED', '2020-01-01'"]).await;
        adopt(&db, &["--undelivered", condition]).await;
        db.execute("INSERT INTO outbox VALUES ('3', 'NEW'), ('4', 'SENT')").await;
        assert_eq!(events(&db, "payload").await, ["2", "3"], "{condition}");
    }
}

#[tokio::test]
async fn one_run_lists_everything_and_previews_no_payload() {
    let db = with_table(
        r#"CREATE TABLE outbox (nr serial PRIMARY KEY, event text, handled boolean DEFAULT false);
           INSERT INTO outbox (event) VALUES ('{"card": "secret"}')"#,
    )
    .await;
    let all = ["--payload", "--event-type", "--aggregate-type", "--unordered", "--undelivered"];
    let refusal = refused(&db, &["--database-url", &db.url], &all).await;
    refusal.assert_hides("secret").assert_hides(&db.url);
    let shown = paste(&db, &refusal).await;
    assert!(shown.contains("row 1: outbox of outbox all, 18 bytes") && !shown.contains("secret"), "{shown}");
    assert_eq!(events(&db, "event_type, payload").await, [r#"outbox{"card": "secret"}"#]);
    refused(&db, &["--event-type", "event"], &["is the payload"]).await;
}

#[tokio::test]
async fn a_zone_that_may_not_be_utc_is_asked_for() {
    let db = with_rows("deliver_at timestamp DEFAULT now() + '2 s'", &[]).await;
    db.execute(&format!("ALTER DATABASE {} SET timezone = 'Pacific/Tongatapu'", db.name)).await;
    let refusal = refused(&db, &[], &["--time-zone Pacific/Tongatapu"]).await;
    paste(&db, &refusal).await;
    let insert = "SET LOCAL timezone = 'Pacific/Tongatapu'; INSERT INTO outbox VALUES ('1')";
    db.execute(insert).await;
    db.execute("ALTER TABLE outbox ALTER deliver_at TYPE timestamptz").await;
    db.execute(insert).await;
    assert_eq!(events(&db, "deliver_at - created_at").await, ["00:00:02"; 2]);

    let db = with_rows("sent boolean", &["false"]).await;
    db.execute("ALTER TABLE outbox ALTER created_at TYPE timestamp USING now() AT TIME ZONE 'Asia/Tokyo'").await;
    refused(&db, &[], &["in the future", "--time-zone"]).await;
}

#[tokio::test]
async fn an_order_that_updates_have_hidden_is_asked_for() {
    let db = with_table(
        "CREATE TABLE outbox (payload jsonb, id uuid PRIMARY KEY DEFAULT gen_random_uuid(), topic text DEFAULT 'order',
             key text DEFAULT '1', status text DEFAULT 'NEW', created_at timestamptz DEFAULT now());
         INSERT INTO outbox VALUES ('1'), ('2')",
    )
    .await;
    crate::fixture::in_new_session(&db, "UPDATE outbox SET status = 'FAILED' WHERE payload = '1'").await;
    let counted = "SELECT pg_stat_get_tuples_updated('public.outbox'::regclass) > 0";
    eventually("the update is counted", async || db.value::<bool>(counted).await).await;
    refused(&db, &[], &["--order-by"]).await;
    adopt(&db, &["--order-by", "payload"]).await;
    assert_eq!(events(&db, "payload").await, ["1", "2"]);
}
