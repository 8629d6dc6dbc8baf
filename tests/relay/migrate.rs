//! Installing the schema.

use futures_util::future::join_all;
use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use crate::support::{Broker, Command, Database, Kind, Topic, ids};

/// The names of everything in the schema `outbox`.
async fn objects(db: &Database) -> Vec<String> {
    let sql = "SELECT relname::text FROM pg_class WHERE relnamespace = 'outbox'::regnamespace
               UNION ALL SELECT proname::text FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace ORDER BY 1";
    db.column(sql).await
}

#[tokio::test]
async fn ten_at_once_all_succeed() {
    let (db, reference) = tokio::join!(Database::empty(), Database::new());
    join_all((0..10).map(|_| db.outboxd(&["migrate"]).succeed())).await;
    assert_eq!(objects(&db).await, objects(&reference).await);
}

#[tokio::test]
async fn again_keeps_the_events() {
    let db = Database::new().await;
    let id = db.insert(&Topic::unique().event("42")).await;
    db.outboxd(&["migrate"]).succeed().await;
    assert_eq!(db.row(id).await.status, "PENDING");
}

#[tokio::test]
async fn the_applications_own_sqlx_migrations_are_undisturbed() {
    let migrations = ["CREATE TABLE orders (id integer)", "ALTER TABLE orders ADD total integer"];
    let application = |versions| {
        let migration = |(version, sql): (i64, &'static str)| {
            Migration::new(version, "application".into(), MigrationType::Simple, sql.into_sql_str(), false)
        };
        Migrator::with_migrations((1..).zip(migrations).take(versions).map(migration).collect())
    };
    let db = Database::empty().await;
    application(1).run(&db.pool).await.unwrap();
    db.outboxd(&["migrate"]).succeed().await;
    application(2).run(&db.pool).await.unwrap();
    db.outboxd(&["migrate"]).succeed().await;

    assert_eq!(db.column::<i64>("SELECT version FROM _sqlx_migrations ORDER BY 1").await, [1, 2]);
    let public = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public' ORDER BY 1";
    assert_eq!(db.column::<String>(public).await, ["_sqlx_migrations", "orders"]);
    db.insert(&Topic::unique().event("42")).await;
}

#[tokio::test]
async fn the_printed_sql_installs_a_schema_that_the_relay_accepts() {
    let (db, broker) = (Database::empty().await, Broker::new(Kind::Redis));
    let sql = db.outboxd(&["migrate", "--print"]).succeed().await;
    assert!(db.value::<bool>("SELECT to_regnamespace('outbox') IS NULL").await, "--print changed the database");
    Command::new("psql").args(&["-X", "-v", "ON_ERROR_STOP=1", &db.url]).stdin(sql).succeed().await;

    let topic = broker.topic().await;
    let id = db.insert(&topic.event("42")).await;
    let _relay = db.relay(&broker.destination("main"));
    assert_eq!(ids(&broker.wait_for(&topic, 1).await), [id]);
    db.outboxd(&["migrate"]).succeed().await;
}

#[tokio::test]
async fn a_database_that_is_not_utf8_is_refused() {
    let db = Database::empty().await;
    let name = format!("{}_ascii", db.name);
    db.execute(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING SQL_ASCII LOCALE 'C'")).await;
    let output = db.outboxd(&["migrate", "--database-url", &db.url.replace(&db.name, &name)]).output().await;
    db.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
    output.assert_fails(1, &["UTF8", "SQL_ASCII"]);
}

#[tokio::test]
async fn another_tools_table_named_migrations_is_neither_trusted_nor_touched() {
    let db = Database::empty().await;
    db.execute("CREATE TABLE migrations (version bigint, name text); INSERT INTO migrations SELECT generate_series(1, 99), 'theirs'").await;
    db.outboxd(&["migrate", "--schema", "public"]).succeed().await;
    db.execute("SELECT public.enqueue('order.placed', 'order', '42', '{}')").await;
    assert_eq!(db.value::<i64>("SELECT count(*) FROM migrations").await, 99);
}

#[tokio::test]
async fn the_printed_sql_leaves_the_callers_settings_as_they_were() {
    let db = Database::empty().await;
    let sql = db.outboxd(&["migrate", "--print"]).succeed().await;
    let script = format!(
        "BEGIN; SET LOCAL lock_timeout = '7s'; SET LOCAL search_path = public; {sql} SHOW lock_timeout; SHOW search_path"
    );
    let shown = Command::new("psql").args(&["-XqAt", "-v", "ON_ERROR_STOP=1", &db.url]).stdin(script).succeed().await;
    assert_eq!(shown, "7s\npublic\n");
}

/// The few functions that run for each insert or poll name every schema themselves, and the hijackers here try those.
#[tokio::test]
async fn no_function_runs_what_another_role_has_put_on_the_search_path() {
    let db = Database::new().await;
    db.outboxd(&["migrate", "--inbox"]).succeed().await;
    let unpinned =
        "SELECT DISTINCT proname::text FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace AND prosqlbody IS NULL
                    AND NOT coalesce('search_path=pg_catalog, pg_temp' = ANY (proconfig), false) ORDER BY 1";
    let unpinned: Vec<String> = db.column(unpinned).await;
    let allowed = ["enqueue", "outbox_installed", "prepare_event", "require_functions"];
    assert!(unpinned.iter().all(|name| allowed.contains(&&**name)), "{unpinned:?}");
    db.execute(
        "CREATE FUNCTION public.trap() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RAISE 'hijacked'; END $$;
         CREATE FUNCTION public.concat(json, jsonb, text, text, text) RETURNS text LANGUAGE sql RETURN public.trap()::text;
         CREATE FUNCTION public.octet_length(text) RETURNS integer LANGUAGE sql RETURN public.trap()::integer;
         CREATE FUNCTION public.differs(text, text) RETURNS boolean LANGUAGE sql RETURN public.trap();
         CREATE OPERATOR public.<> (LEFTARG = text, RIGHTARG = text, FUNCTION = public.differs);
         CREATE OPERATOR public.= (LEFTARG = text, RIGHTARG = text, FUNCTION = public.differs);
         BEGIN; SET LOCAL search_path = public, pg_catalog;
         SELECT outbox.enqueue('order.placed', 'order', '42', '{}', take_turns => true);
         SELECT outbox.enqueue('order.placed', 'order', '42', '{}', content_type => 'text/plain');
         SELECT outbox.require_functions(outbox.outbox_installed()->>'digest');
         COMMIT",
    )
    .await;
}
