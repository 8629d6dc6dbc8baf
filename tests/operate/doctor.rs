//! `outboxd doctor`, on the database and the relays. Where a fix is SQL, the test runs it.

use serde_json::Value;

use crate::{
    grants::Role,
    scene::Scene,
    support::{Command, Database, eventually},
};

/// What `doctor --json` printed.
#[derive(Debug)]
pub struct Diagnosis(Value);

impl Diagnosis {
    /// Also checks that every finding has a fix, and that errors alone decide the exit status.
    pub async fn of(doctor: Command) -> Self {
        let output = doctor.args(&["--json"]).output().await;
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
        let all = report["checks"].as_array().unwrap().iter().flat_map(|check| check["findings"].as_array().unwrap());
        assert!(all.clone().all(|finding| finding["fix"] != ""), "{report:#}");
        let is_well = all.clone().all(|finding| finding["severity"] != "error");
        assert_eq!((output.code, &report["ok"]), (Some(i32::from(!is_well)), &is_well.into()), "{output:#?}");
        Self(report)
    }

    #[track_caller]
    pub fn findings(&self, check: &str) -> &[Value] {
        let found = self.0["checks"].as_array().unwrap().iter().find(|it| it["name"] == check);
        found.unwrap_or_else(|| panic!("no check {check} in {:#}", self.0))["findings"].as_array().unwrap()
    }

    /// The fix of the finding whose problem holds all of `words`.
    #[track_caller]
    pub fn expect(&self, check: &str, severity: &str, words: &[&str]) -> &str {
        let matches = |it: &&Value| {
            it["severity"] == severity && words.iter().all(|word| it["problem"].as_str().unwrap().contains(word))
        };
        let found = self.findings(check).iter().find(matches);
        found.unwrap_or_else(|| panic!("no {severity} with {words:?} in {:#}", self.0))["fix"].as_str().unwrap()
    }

    #[track_caller]
    pub fn assert_clean(&self, checks: &[&str]) {
        assert!(checks.iter().all(|check| self.findings(check).is_empty()), "{:#}", self.0);
    }
}

#[tokio::test]
async fn its_fixes_restore_every_index_and_undo_harmful_changes() {
    const INDEXES: &str = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'billing' ORDER BY 1";
    let db = Database::empty().await;
    let doctor = async || Diagnosis::of(db.outboxd(&["doctor", "--schema", "billing"])).await;
    assert!(doctor().await.expect("schema", "error", &["billing"]).contains("outboxd migrate"));
    db.outboxd(&["migrate", "--schema", "billing"]).succeed().await;
    doctor().await.assert_clean(&["database", "grants", "schema", "indexes", "deliveries"]);

    let before: Vec<String> = db.column(INDEXES).await;
    let names: Vec<String> = db.column("SELECT indexname::text FROM pg_indexes WHERE schemaname = 'billing'").await;
    let drops = "SELECT CASE WHEN conname IS NULL THEN format('DROP INDEX %s', indexrelid::regclass)
                             ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, conname) END
                 FROM pg_index LEFT JOIN pg_constraint ON conindid = indexrelid
                 WHERE indexrelid::regclass::text LIKE 'billing.%'";
    db.execute(&db.column::<String>(drops).await.join(";")).await;
    db.execute(
        "DROP TRIGGER prepare_event ON billing.events_pending; ALTER SEQUENCE billing.events_seq_seq CACHE 20;
         ALTER TABLE billing.events_pending SET UNLOGGED",
    )
    .await;

    let found = doctor().await;
    for name in names {
        db.execute(found.expect("indexes", "error", &[&format!("`{name}` is missing")])).await;
    }
    for fault in ["trigger", "caches", "unlogged"] {
        db.execute(found.expect("schema", "error", &[fault])).await;
    }
    assert_eq!(db.column::<String>(INDEXES).await, before);

    // As an interrupted CREATE INDEX CONCURRENTLY leaves it.
    db.execute("UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'billing.events_ready'::regclass").await;
    db.execute(doctor().await.expect("indexes", "error", &["`events_ready` is invalid"])).await;
    doctor().await.assert_clean(&["schema", "indexes"]);
}

#[tokio::test]
async fn it_lists_the_grants_that_a_role_lacks() {
    let db = Database::new().await;
    let role = Role::new(&db).await;
    db.execute("REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA outbox FROM PUBLIC").await;
    db.execute(Diagnosis::of(role.outboxd(&["doctor"])).await.expect("grants", "error", &["relay"])).await;
    Diagnosis::of(role.outboxd(&["doctor"])).await.assert_clean(&["grants", "schema", "indexes", "deliveries"]);

    db.execute(&format!(r#"REVOKE DELETE ON outbox.holds FROM "{}""#, role.name)).await;
    db.execute("ALTER TABLE outbox.events_history ENABLE ROW LEVEL SECURITY").await;
    let found = Diagnosis::of(role.outboxd(&["doctor"])).await;
    let fix = found.expect("grants", "error", &["relay"]);
    assert!(fix.lines().count() == 1 && fix.contains(".holds TO"), "{fix}");
    found.expect("schema", "error", &["row-level security"]);

    let writer = format!("writer={}", role.name);
    let found = Diagnosis::of(db.outboxd(&["doctor", "--role", &writer, "--role", "operator=no such role"])).await;
    assert!(found.expect("grants", "error", &["writer"]).starts_with("GRANT INSERT"));
    found.expect("grants", "error", &["no role"]);
}

#[tokio::test]
async fn it_finds_long_transactions_and_risky_settings() {
    let db = Database::new().await;
    let role = Role::with_duty(&db, "relay").await;
    db.execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", db.name)).await;
    let mut open = db.pool.begin().await.unwrap();
    let query = sqlx::query_scalar("SELECT pg_backend_pid() FROM pg_current_xact_id() WHERE 'private' <> ''");
    let pid: i32 = query.fetch_one(&mut *open).await.unwrap();

    Diagnosis::of(db.outboxd(&["doctor"])).await.assert_clean(&["transactions"]);
    Diagnosis::of(role.outboxd(&["doctor"])).await.expect("transactions", "unchecked", &["other roles"]);
    let found = Diagnosis::of(db.outboxd(&["doctor", "--long-transaction", "1ms"])).await;
    let fix = found.expect("transactions", "warning", &[&format!("process {pid} ")]);
    assert!(fix.contains(&format!("pg_terminate_backend({pid})")) && !format!("{found:?}").contains("private"));
    found.expect("database", "warning", &["synchronous_commit"]);
}

#[tokio::test]
async fn it_finds_events_with_no_route_and_routes_with_no_use() {
    let Scene { db, broker, topic } = &Scene::new().await;
    for event_type in ["order.placed", "old.news", "user.\u{1b}[2Jleft"] {
        db.insert(&topic.event("1").event_type(event_type)).await;
    }
    db.execute("UPDATE outbox.events SET status = 'PROCESSED' WHERE event_type = 'old.news'").await;
    let routes = r#"routes = [{ events = "order.*", to = ["main"] }, { events = "order.paid", to = [] }]"#;
    let config = format!("{routes}\n{}{}", broker.destination("main"), broker.destination("spare"));

    let found = Diagnosis::of(db.outboxd(&["doctor"]).config(&config)).await;
    found.expect("routes", "error", &["types `user."]);
    found.expect("routes", "warning", &["types `old.news`"]);
    found.expect("configuration", "warning", &["`order.paid` never matches"]);
    found.expect("configuration", "warning", &["`spare`"]);
    found.expect("relays", "warning", &["no relay is running"]);

    let text = db.outboxd(&["doctor"]).config(&config).output().await;
    text.assert_fails(1, &["found 1 error"]).assert_hides("\u{1b}");
    assert!(text.stdout.contains("ok         indexes\n") && text.stdout.contains("fix: add [[routes]]"), "{text:#?}");
    let invalid = db.outboxd(&["doctor"]).config(config.replace(r#"["main"]"#, r#"["mian"]"#));
    invalid.output().await.assert_fails(2, &["`mian` is not a destination"]);
}

#[tokio::test]
async fn it_finds_replicas_that_disagree_and_dead_events() {
    let scene = Scene::new().await;
    let _first = scene.relay(&["main"]);
    let dead = scene.jam(0).await[0].to_string();
    let config = format!("{}[retention]\nprocessed = \"9d\"", scene.broker.destination("main"));
    let doctor = async || Diagnosis::of(scene.db.outboxd(&["doctor"]).config(&config)).await;
    let with = async |relays: usize| {
        eventually("the relays are live", async || {
            let status = scene.json(&["status"]).await;
            status["relays"].as_array().unwrap().iter().filter(|it| it["live"] == true).count() == relays
        })
        .await;
        doctor().await
    };
    let found = with(1).await;
    found.expect("relays", "warning", &["routes of this configuration"]);
    assert!(found.expect("deliveries", "error", &["1 DEAD", "main: ", "shop", &dead]).contains("outboxd replay"));

    let _second = scene.db.relay(&config);
    with(2).await.expect("relays", "warning", &["differ in a detail"]);
    let _third = scene.db.relay(&config.replace("9d", "10d"));
    with(3).await.expect("relays", "warning", &["different times", "9days"]);
    let astray = scene.db.relay(&format!("{config}\n[[routes]]\nto = ['main']\ntopic = 'elsewhere'"));
    with(4).await.expect("relays", "error", &["their routes differ", &format!(":{} is on standby", astray.pid())]);
}
