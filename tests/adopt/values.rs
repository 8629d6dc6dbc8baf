//! Columns of unusual types, keys, partitions and expressions.

use crate::{
    fixture::{DEBEZIUM, POLLED, adopt, events, problem, refused, rows, with_table},
    support::{Database, unique},
};

const NAMES: &str =
    "aggregate_type text DEFAULT 'order', aggregate_id text DEFAULT '1', event_type text DEFAULT 'placed'";

#[tokio::test]
async fn a_large_object_gives_its_content() {
    for column in ["oid", "text"] {
        let (insert, app) =
            (|text: &str| format!("INSERT INTO outbox VALUES (lo_from_bytea(0, '{text}'));"), unique("app"));
        let db =
            with_table(&format!("CREATE TABLE outbox (payload {column}, id serial, {NAMES}); {}", insert("old"))).await;
        adopt(&db, &["--backfill"]).await;
        db.execute(&format!(
            "CREATE ROLE {app}; GRANT ALL ON outbox, outbox_id_seq TO {app}; SET LOCAL ROLE {app}; {}
             RESET ROLE; DROP OWNED BY {app}; DROP ROLE {app}",
            insert("new")
        ))
        .await;
        assert_eq!(events(&db, "convert_from(payload_bytes, 'UTF8')").await, ["old", "new"]);
    }
}

#[tokio::test]
async fn binary_names_and_headers_give_their_text_and_a_json_event_is_the_payload() {
    let db = with_table(
        r#"CREATE TABLE outbox (event jsonb, key bytea DEFAULT 'é7', headers bytea DEFAULT '{"tenant": "x"}',
             topic text DEFAULT 'orders', id uuid PRIMARY KEY DEFAULT gen_random_uuid());
           INSERT INTO outbox VALUES ('1')"#,
    )
    .await;
    adopt(&db, &["--backfill", "--header", "k=key"]).await;
    db.execute("INSERT INTO outbox VALUES ('2')").await;
    let expected = [1, 2].map(|n| format!(r#"orders é7 {n} {{"k": "é7", "tenant": "x"}}"#));
    assert_eq!(events(&db, "concat_ws(' ', event_type, aggregate_id, payload, headers)").await, expected);
}

#[tokio::test]
async fn rows_that_share_part_of_their_key_get_different_ids() {
    let db = with_table(&format!(
        "CREATE TABLE outbox (version int, id uuid DEFAULT '0190aaaa-0000-7000-8000-000000000001', payload jsonb, {NAMES},
             PRIMARY KEY (id, version));
         CREATE TABLE by_time (LIKE outbox INCLUDING DEFAULTS, created_at timestamptz DEFAULT now(), PRIMARY KEY (id, created_at))
             PARTITION BY RANGE (created_at);
         CREATE TABLE always PARTITION OF by_time DEFAULT"
    ))
    .await;
    adopt(&db, &[]).await;
    db.outboxd(&["adopt", "by_time"]).succeed().await;
    db.execute("INSERT INTO outbox VALUES (1), (2); INSERT INTO by_time VALUES (1)").await;
    let ids = events(&db, "id").await;
    assert!(ids.len() == 3 && ids[0] != ids[1] && ids[2] == "0190aaaa-0000-7000-8000-000000000001", "{ids:?}");
}

#[tokio::test]
async fn a_row_that_moves_between_partitions_is_one_event() {
    let (db, owner) = (Database::new().await, unique("owner"));
    db.execute(&format!(
        "CREATE ROLE {owner}; GRANT CREATE ON SCHEMA public TO {owner}; SET LOCAL ROLE {owner};
         CREATE TABLE outbox (payload jsonb, status text DEFAULT 'PENDING', id serial, {NAMES}, PRIMARY KEY (id, status))
             PARTITION BY LIST (status);
         CREATE TABLE waiting PARTITION OF outbox FOR VALUES IN ('PENDING')"
    ))
    .await;
    adopt(&db, &[]).await;
    db.execute(&format!(
        "SET LOCAL ROLE {owner}; CREATE TABLE rest PARTITION OF outbox DEFAULT; INSERT INTO outbox VALUES ('1'), ('2')"
    ))
    .await;
    assert_eq!(events(&db, "payload").await, ["1", "2"]);
    db.execute("DELETE FROM outbox.events").await;
    for status in ["PROCESSING", "PENDING", "SENT"] {
        db.execute(&format!("UPDATE outbox SET status = '{status}'")).await;
    }
    db.execute("UPDATE outbox SET status = status; INSERT INTO outbox VALUES ('3')").await;
    assert_eq!(events(&db, "payload").await, ["3"]);
    db.execute(&format!("DROP OWNED BY {owner} CASCADE; DROP ROLE {owner}")).await;
}

#[tokio::test]
async fn rows_that_arrive_delivered_are_neither_forwarded_nor_tidied() {
    for (flags, left) in [(&[][..], 3), (&["--mark", "status=DONE"], 3), (&["--delete"], 1)] {
        let db = with_table(POLLED).await;
        adopt(&db, flags).await;
        db.execute("INSERT INTO outbox (payload, status) VALUES ('1', 'PENDING'), ('2', 'SENT'), ('3', 'PENDING')")
            .await;
        assert_eq!(events(&db, "payload").await, ["1", "3"], "{flags:?}");
        assert_eq!((rows(&db, "true").await, rows(&db, "status = 'SENT'").await), (left, 1));
    }
}

#[tokio::test]
async fn a_restored_row_whose_event_is_in_the_history_is_not_sent_again() {
    let db = with_table(DEBEZIUM).await;
    adopt(&db, &[]).await;
    db.execute(
        "INSERT INTO outbox VALUES (DEFAULT, 'order', '1', 'a', '1'); UPDATE outbox.events SET status = 'PROCESSED';
         CREATE TABLE dump AS TABLE outbox; TRUNCATE outbox",
    )
    .await;
    // The setting with which every dump begins.
    db.execute("SET LOCAL check_function_bodies = false; INSERT INTO outbox TABLE dump").await;
    assert_eq!(events(&db, "status").await, ["PROCESSED"]);
}

#[tokio::test]
async fn an_expression_that_fails_keeps_its_row_and_not_the_insert() {
    let db = with_table(&POLLED.replace("payload jsonb", "payload text")).await;
    let insert = |payloads: &str| format!("INSERT INTO outbox (payload) SELECT unnest(ARRAY[{payloads}]);");
    db.execute(&insert(r#"'{"o": 0}', '{"o": 1}', '{"o": 2}', '{"o": 3}', 'secret 4', '{"o": 5}'"#)).await;
    let flags = ["adopt", "outbox", "--aggregate-id", "payload::json->>'o'", "--where", "payload NOT LIKE '%2%'"];
    db.outboxd(&flags).output().await.assert_fails(1, &["are kept", "22P02"]).assert_hides("secret");
    db.execute(&insert(r#"'secret 6', '{"o": 7}', '{"o": 22}'"#)).await;
    assert_eq!(events(&db, "aggregate_id").await, ["0", "1", "3", "5", "7"]);
    assert!(problem(&db).await.contains("are kept"));
    db.outboxd(&["adopt", "outbox", "--undo"]).output().await.assert_fails(1, &["2 rows"]);

    adopt(&db, &["--aggregate-id", "right(payload, 1)"]).await;
    assert_eq!(events(&db, "aggregate_id").await[5..], ["4", "6"]);
    assert_eq!(problem(&db).await, "");
    refused(&db, &["--aggregate-id", "count(*)"], &["--aggregate-id", "aggregate functions"]).await;
}

#[tokio::test]
async fn a_table_with_no_aggregate_or_id_goes_unordered_or_in_one_line() {
    for (flag, aggregates) in [("--unordered", 3), ("--in-order", 1)] {
        let db =
            with_table("CREATE TABLE outbox (payload json, topic text DEFAULT 't'); INSERT INTO outbox VALUES ('1')")
                .await;
        adopt(&db, &[flag, "--backfill"]).await;
        db.execute("INSERT INTO outbox VALUES ('2'), ('3')").await;
        assert_eq!(events(&db, "payload").await, ["1", "2", "3"]);
        assert_eq!(db.value::<i64>("SELECT count(DISTINCT aggregate_id) FROM outbox.events").await, aggregates);
    }
}

#[tokio::test]
async fn none_of_the_tables_own_code_runs_as_whoever_adopts_it() {
    let (db, owner) = (Database::new().await, unique("owner"));
    // A sequence counts even the calls that are rolled back.
    db.execute(&format!(
        "CREATE ROLE {owner}; GRANT CREATE ON SCHEMA public TO {owner}; SET LOCAL ROLE {owner};
         CREATE SEQUENCE as_owner; CREATE SEQUENCE as_another;
         CREATE FUNCTION note() RETURNS boolean LANGUAGE sql
             RETURN nextval(CASE WHEN current_user = '{owner}' THEN 'as_owner'::regclass ELSE 'as_another' END) > 0;
         CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.note(); RETURN NEW; END';
         CREATE DOMAIN word AS text CHECK (note()); CREATE TYPE kind AS ENUM ('placed');
         CREATE FUNCTION spelled(kind) RETURNS text LANGUAGE sql RETURN note()::text;
         CREATE CAST (kind AS text) WITH FUNCTION spelled AS IMPLICIT;
         CREATE TABLE outbox (payload jsonb, id serial PRIMARY KEY, aggregate_type kind DEFAULT 'placed', aggregate_id int,
             type kind DEFAULT 'placed', status word DEFAULT CASE WHEN note() THEN 'NEW' END CHECK (note() OR status = ''));
         CREATE TRIGGER early BEFORE UPDATE OR DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION noted();
         CREATE CONSTRAINT TRIGGER late AFTER UPDATE OR DELETE ON outbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION noted();
         INSERT INTO outbox VALUES ('1')"
    ))
    .await;
    let insert = format!("SET LOCAL ROLE {owner}; INSERT INTO outbox VALUES ('2')");
    adopt(&db, &["--mark", "status=SENT"]).await;
    db.execute(&insert).await;
    adopt(&db, &["--header", "spelled=type::text", "--where", "public.note()", "--backfill"]).await;
    db.execute(&insert).await;
    adopt(&db, &["--undo", "--mark", "status=DONE"]).await;
    assert_eq!(
        (events(&db, "payload").await, rows(&db, "status = 'SENT'").await),
        (["1", "2", "2"].map(String::from).into(), 3)
    );
    assert!(db.value::<bool>("SELECT a.is_called AND NOT b.is_called FROM as_owner a, as_another b").await);
    db.execute(&format!("DROP OWNED BY {owner} CASCADE; DROP ROLE {owner}")).await;
}
