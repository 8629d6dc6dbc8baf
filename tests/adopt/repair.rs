//! What the application's migrations do to an adoption, and how it is put right.

use crate::{
    fixture::{DEBEZIUM, POLLED, adopt, events, in_new_session, paste, problem, refused, rows, with_table},
    support::Database,
};

async fn insert(db: &Database, payload: u8) {
    db.execute(&format!(
        "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', '1', 'a', '{payload}')"
    ))
    .await;
}

#[tokio::test]
async fn a_repair_keeps_the_mapping_and_forwards_what_was_missed() {
    let recreate = format!("DROP TABLE outbox; {POLLED}; SELECT setval('outbox_id_seq', 10)");
    let swap = "CREATE TABLE fresh (LIKE outbox INCLUDING ALL); INSERT INTO fresh TABLE outbox;
                ALTER TABLE outbox RENAME TO former; ALTER TABLE fresh RENAME TO outbox";
    let breaks = [
        ("ALTER TABLE outbox DISABLE TRIGGER outboxd_forward", "disabled"),
        ("DROP TRIGGER outboxd_forward ON outbox", "dropped"),
        (&recreate, "taken its name"),
        (swap, "taken its name"),
    ];
    for (tidy, waiting) in [(&["--keep"][..], None), (&["--delete"], Some(0)), (&["--mark", "status=SENT"], Some(0))] {
        for (migration, words) in breaks {
            let db = with_table(POLLED).await;
            adopt(&db, &[&["--aggregate-type", "'shop'", "--header", "kind=type"], tidy].concat()).await;
            insert(&db, 1).await;
            db.execute(migration).await;
            insert(&db, 2).await;
            assert!(problem(&db).await.contains(words), "{migration}");
            assert!(adopt(&db, &[]).await.contains("this is the stored mapping"));
            insert(&db, 3).await;
            let expected = ["1shopa", "2shopa", "3shopa"];
            assert_eq!(
                events(&db, "payload, aggregate_type, headers ->> 'kind'").await,
                expected,
                "{migration} {tidy:?}"
            );
            assert_eq!(problem(&db).await, "");
            if let Some(waiting) = waiting {
                assert_eq!(rows(&db, "status = 'PENDING'").await, waiting);
            }
        }
    }
}

#[tokio::test]
async fn a_trigger_that_was_off_for_a_while_is_noticed_and_older_rows_are_left_alone() {
    let db = with_table(DEBEZIUM).await;
    insert(&db, 1).await;
    // Any transaction that is open on the server counts as one that may yet write a row.
    let is_past = "SELECT age(xmin) > age(pg_snapshot_xmin(pg_current_snapshot())::xid) FROM outbox";
    crate::support::eventually("older transactions have ended", async || db.value::<bool>(is_past).await).await;
    adopt(&db, &["--no-backfill"]).await;
    db.execute("ALTER TABLE outbox DISABLE TRIGGER ALL").await;
    insert(&db, 2).await;
    db.execute("ALTER TABLE outbox ENABLE TRIGGER ALL").await;
    assert!(problem(&db).await.contains("or has been"));
    adopt(&db, &[]).await;
    assert_eq!(events(&db, "payload").await, ["2"]);
}

#[tokio::test]
async fn copied_rows_that_the_outbox_has_forgotten_are_asked_about() {
    let db = with_table(&format!("{DEBEZIUM}; ALTER TABLE outbox ADD created_at timestamptz DEFAULT now()")).await;
    adopt(&db, &[]).await;
    insert(&db, 1).await;
    db.execute(
        "DELETE FROM outbox.events; UPDATE outbox SET created_at = now() - interval '60 days';
         ALTER TABLE outbox RENAME TO former; CREATE TABLE outbox (LIKE former INCLUDING ALL); INSERT INTO outbox TABLE former",
    )
    .await;
    insert(&db, 2).await;
    paste(&db, &refused(&db, &[], &["does not remember", "--undelivered"]).await).await;
    assert_eq!((events(&db, "payload").await, problem(&db).await), (vec!["2".to_owned()], String::new()));
}

#[tokio::test]
async fn flags_change_only_what_they_name_and_show_it() {
    let db = with_table(POLLED).await;
    adopt(&db, &["--header", "a=type", "--header", "b=type", "--delete"]).await;
    let shown = adopt(&db, &["--aggregate-type", "'shop'", "--header", "b=none"]).await;
    for change in ["aggregate_type: aggregatetype -> always 'shop'", "header b: type -> none"] {
        assert!(shown.contains(change), "{shown}");
    }
    insert(&db, 1).await;
    assert_eq!(events(&db, "aggregate_type, headers - 'original-id'").await, [r#"shop{"a": "a"}"#]);
    // As after a schema-only dump.
    db.execute("TRUNCATE outbox.adoptions").await;
    assert!(adopt(&db, &["--keep"]).await.contains("forwarded rows: are deleted -> stay"));
    insert(&db, 2).await;
    assert_eq!((events(&db, "aggregate_type").await, rows(&db, "true").await), (vec!["shop".to_owned(); 2], 1));
    assert!(db.outboxd(&["adopt", "--list"]).succeed().await.contains("forwarding"));
}

#[tokio::test]
async fn undo_works_on_a_table_that_is_gone() {
    let db = with_table(POLLED).await;
    adopt(&db, &["--delete"]).await;
    db.execute("DROP TABLE outbox").await;
    assert_eq!(problem(&db).await, "its table is gone");
    refused(&db, &[], &["is gone", "--undo"]).await;
    adopt(&db, &["--undo"]).await;
    assert_eq!(db.outboxd(&["adopt", "--list"]).succeed().await.trim(), "No table is adopted.");
    assert_eq!(db.value::<i64>("SELECT count(*) FROM pg_proc WHERE proname ~ '_[0-9a-f]{16}$'").await, 0);
}

#[tokio::test]
async fn rows_are_kept_through_a_renamed_or_dropped_column() {
    for flags in [&["--mark", "status=SENT"][..], &["--where", "aggregateid <> ''", "--delete"]] {
        let db = with_table(POLLED).await;
        adopt(&db, flags).await;
        insert(&db, 1).await;
        db.execute("ALTER TABLE outbox RENAME payload TO body").await;
        assert!(problem(&db).await.contains("payload has been renamed or dropped"));
        db.execute(r#"INSERT INTO outbox (body, status) VALUES ('{"n": "2\\"}', 'PENDING'), ('0', 'SENT')"#).await;
        db.execute("ALTER TABLE outbox RENAME body TO content").await;
        assert!(adopt(&db, &[]).await.contains("payload: payload -> content"));

        db.execute(
            "ALTER TABLE outbox DROP type, ADD kind text DEFAULT 'b'; INSERT INTO outbox (content) VALUES ('3')",
        )
        .await;
        refused(&db, &[], &["no longer has the column type", "--event-type"]).await;
        adopt(&db, &["--event-type", "kind"]).await;
        assert_eq!(events(&db, "event_type, payload").await, ["a1", r#"placed{"n": "2\\"}"#, "b3"]);
        assert_eq!((problem(&db).await, rows(&db, "status = 'PENDING'").await), (String::new(), 0));
    }
}

#[tokio::test]
async fn a_new_type_needs_nothing_even_in_a_session_that_is_open() {
    for flags in [&["--mark", "status=SENT"][..], &["--aggregate-id", "payload::text", "--mark", "status=SENT"]] {
        let db = with_table(POLLED).await;
        adopt(&db, flags).await;
        in_new_session(
            &db,
            "INSERT INTO outbox (payload) VALUES ('1'); ALTER TABLE outbox ALTER payload TYPE text, ALTER status TYPE varchar;
             INSERT INTO outbox (payload) VALUES ('2')",
        )
        .await;
        assert_eq!(events(&db, "payload").await, ["1", "2"]);
        assert_eq!((problem(&db).await, rows(&db, "status = 'SENT'").await), (String::new(), 2));
    }
}

#[tokio::test]
async fn a_mark_that_is_no_longer_allowed_fails_no_insert() {
    for (column, migration) in [
        ("phase", "ALTER TYPE phase RENAME VALUE 'SENT' TO 'DONE'"),
        ("text", "ALTER TABLE outbox ADD CHECK (status IN ('PENDING', 'DONE'))"),
    ] {
        let table = POLLED.replace("status text", &format!("status {column}"));
        let db = with_table(&format!("CREATE TYPE phase AS ENUM ('PENDING', 'SENT'); {table}")).await;
        adopt(&db, &["--mark", "status=SENT"]).await;
        db.execute(migration).await;
        in_new_session(&db, "INSERT INTO outbox (payload) VALUES ('1')").await;
        assert!(problem(&db).await.contains("its column status"));
        refused(&db, &[], &["--mark"]).await;
        adopt(&db, &["--mark", "status=DONE"]).await;
        insert(&db, 2).await;
        assert_eq!(events(&db, "payload").await, ["1", "2"]);
        assert_eq!((problem(&db).await, rows(&db, "status = 'DONE'").await), (String::new(), 2));
    }
}

#[tokio::test]
async fn an_adoption_by_the_first_release_goes_on_and_is_repaired_with_its_own_mapping() {
    let db = with_table(&format!("{POLLED}; {}", include_str!("first_release.sql"))).await;
    insert(&db, 1).await;
    assert_eq!(problem(&db).await, "");
    db.execute("ALTER TABLE outbox DISABLE TRIGGER ALL").await;
    insert(&db, 2).await;
    assert!(adopt(&db, &[]).await.contains("Asia/Tokyo"));
    insert(&db, 3).await;
    assert_eq!(events(&db, "payload, aggregate_type, headers ->> 'kind'").await, ["1o'ka", "2o'ka", "3o'ka"]);
    assert_eq!(rows(&db, "status = 'SENT' AND sent_at > now() + '8 h'").await, 3);
}
