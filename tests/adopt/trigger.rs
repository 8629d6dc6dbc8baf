//! The triggers: their rights, what they do to the old table, and their removal.

use crate::{
    fixture::{DEBEZIUM, POLLED, adopt, events, rows, with_table},
    support::{Database, eventually, unique},
};

#[tokio::test]
async fn nobody_needs_a_new_grant_or_gains_a_right() {
    let db = Database::empty().await;
    let [owner, relay, admin, app] = ["owner", "relay", "admin", "app"].map(unique);
    db.execute(&format!(
        "CREATE ROLE {owner}; CREATE ROLE {app}; CREATE ROLE {relay} LOGIN PASSWORD 'p';
         CREATE ROLE {admin} LOGIN PASSWORD 'p' IN ROLE {owner}, {relay};
         GRANT CREATE ON DATABASE {} TO {relay}; {DEBEZIUM}; ALTER TABLE outbox OWNER TO {owner};
         GRANT INSERT ON outbox TO {app}; GRANT CREATE ON SCHEMA public TO {app}",
        db.name
    ))
    .await;
    let run_as = |role: &str, args: &[&str]| db.outboxd(args).env("DATABASE_URL", db.url_as(role, "p"));
    run_as(&relay, &["migrate"]).succeed().await;
    run_as(&relay, &["adopt", "outbox"]).output().await.assert_fails(2, &[&owner, "member of both"]);
    run_as(&admin, &["adopt", "outbox", "--delete"]).succeed().await;

    // The application has a function with the name of one that the trigger calls.
    db.execute(&format!(
        "SET LOCAL ROLE {app}; SET LOCAL search_path = public, pg_catalog;
         CREATE FUNCTION public.concat(varchar) RETURNS text RETURN 'shadowed';
         INSERT INTO outbox VALUES (DEFAULT, 'order', '1', 'placed', '1'); DROP FUNCTION public.concat"
    ))
    .await;
    assert_eq!((events(&db, "event_type").await, rows(&db, "true").await), (vec!["placed".to_owned()], 0));
    let definers = format!(
        "SELECT concat_ws(' ', tgname, proowner::regrole, has_function_privilege('{app}', tgfoid, 'EXECUTE'))
         FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE prosecdef AND tgrelid = 'public.outbox'::regclass ORDER BY 1"
    );
    assert_eq!(
        db.column::<String>(&definers).await,
        [format!("outboxd_delete {owner} f"), format!("outboxd_forward {relay} f")]
    );
    assert!(!db.value::<bool>(&format!("SELECT has_schema_privilege('{owner}', 'outbox', 'CREATE')")).await);

    run_as(&admin, &["adopt", "outbox", "--undo"]).succeed().await;
    let roles = [owner, relay, admin, app].join(", ");
    db.execute(&format!("DROP OWNED BY {roles} CASCADE; DROP ROLE {roles}")).await;
}

#[tokio::test]
async fn delete_keeps_the_table_from_growing() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (payload, status) VALUES ('0', 'DEAD'), ('1', 'PENDING')").await;
    adopt(&db, &["--delete"]).await;
    let mut transaction = db.pool.begin().await.unwrap();
    sqlx::raw_sql("INSERT INTO outbox (payload) VALUES ('2'), ('3')").execute(&mut *transaction).await.unwrap();
    let own = sqlx::raw_sql("DELETE FROM outbox WHERE payload = '2'").execute(&mut *transaction).await.unwrap();
    assert_eq!(own.rows_affected(), 1, "an ORM checks that its delete found the row");
    transaction.commit().await.unwrap();
    assert_eq!(events(&db, "payload").await, ["1", "2", "3"]);
    assert_eq!(db.column::<String>("SELECT status FROM outbox").await, ["DEAD"]);
}

#[tokio::test]
async fn a_repeat_resends_nothing_and_undo_can_mark_what_was_forwarded() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('1')").await;
    adopt(&db, &[]).await;
    // As if delivered, and then forgotten by retention.
    db.execute("INSERT INTO outbox (payload) VALUES ('2'); DELETE FROM outbox.events").await;
    adopt(&db, &["--backfill"]).await;
    assert_eq!(rows(&db, "status = 'PENDING'").await, 2);
    adopt(&db, &["--undo", "--mark", "status=SENT", "--mark", "sent_at=now"]).await;
    adopt(&db, &["--undo"]).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('3')").await;
    assert!(events(&db, "payload").await.is_empty());
    assert_eq!(
        (rows(&db, "status = 'SENT' AND sent_at IS NOT NULL").await, rows(&db, "status = 'PENDING'").await),
        (2, 1)
    );
    assert_eq!(db.value::<i64>("SELECT count(*) FROM pg_proc WHERE proname ~ '_[0-9a-f]{16}$'").await, 0);
}

#[tokio::test]
async fn rows_that_were_never_forwarded_are_never_tidied() {
    let db = with_table(POLLED).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('1')").await;
    adopt(&db, &["--no-backfill", "--delete"]).await;
    db.outboxd(&["adopt", "outbox", "--undo", "--delete"]).output().await.assert_fails(2, &["no backfill"]);
    assert_eq!(rows(&db, "true").await, 1);
}

#[tokio::test]
async fn it_survives_the_applications_migrations_and_loaders() {
    let db = with_table(&format!(
        "{} PARTITION BY HASH (id); CREATE TABLE part PARTITION OF outbox FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO outbox (payload) VALUES ('1')",
        POLLED
    ))
    .await;
    adopt(&db, &["--mark", "status=SENT"]).await;
    db.execute("ALTER TABLE outbox ALTER payload TYPE text, ADD extra int; ALTER TABLE outbox RENAME TO renamed").await;
    db.execute("SET LOCAL session_replication_role = replica; INSERT INTO renamed (payload) VALUES ('2')").await;
    db.outboxd(&["adopt", "renamed", "--undo"]).succeed().await;
    db.execute("INSERT INTO renamed (payload) VALUES ('3')").await;
    assert_eq!(events(&db, "payload").await, ["1", "2"]);
}

#[tokio::test]
async fn a_logical_replica_does_not_forward_rows_again() {
    let (primary, replica) = (with_table(DEBEZIUM).await, with_table(DEBEZIUM).await);
    adopt(&replica, &[]).await;
    let slot = unique("slot");
    let insert = "INSERT INTO outbox VALUES (DEFAULT, 'order', '1', 'a', '1')";
    primary.execute(&format!("CREATE PUBLICATION copy FOR TABLE outbox; {insert}")).await;
    primary.execute(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    let url = &primary.url;
    replica
        .execute(&format!("CREATE SUBSCRIPTION {slot} CONNECTION '{url}' PUBLICATION copy WITH (create_slot = false)"))
        .await;
    eventually("the row is copied", async || rows(&replica, "true").await == 1).await;
    primary.execute(insert).await;
    eventually("the next row is applied", async || rows(&replica, "true").await == 2).await;
    replica.execute(&format!("DROP SUBSCRIPTION {slot}")).await;
    assert!(events(&replica, "id").await.is_empty());
}
