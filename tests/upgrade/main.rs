//! Upgrading in place: databases that earlier releases wrote, from stored dumps, and relays that are left behind.

#[path = "../support/mod.rs"]
mod support;

use std::cell::Cell;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use support::{Broker, Command, Database, Kind, Stack, Topic, eventually, unique};

/// A restored dump. Its roles and its aggregate type have names that no other test has.
struct Restored {
    db: Database,
    name: String,
}

impl Restored {
    async fn format_1() -> Self {
        // Roles belong to a whole server.
        let stack = Stack::private();
        stack.up(&["postgres"]).await;
        let (db, name) = (Database::empty_on(&stack).await, unique("old"));
        for duty in ["owner", "writer", "relay", "operator"] {
            db.execute(&format!("CREATE ROLE {name}_{duty} LOGIN PASSWORD 'secret'")).await;
        }
        db.execute(&format!("ALTER DATABASE {} OWNER TO {name}_owner", db.name)).await;
        psql(&db.url, &include_str!("format-1.sql").replace("format1", &name)).await;
        db.execute(&format!(
            "GRANT USAGE ON SCHEMA inbox TO {name}_writer; GRANT ALL ON ALL TABLES IN SCHEMA inbox TO {name}_writer"
        ))
        .await;
        // The dump's aggregate type has changed, and with it the keys.
        let keys = "UPDATE outbox.deliveries d SET line = outbox.aggregate_key(e.aggregate_type, e.aggregate_id)
                    FROM outbox.events e WHERE (e.id, e.seq) = (d.event_id, d.seq) AND d.destination <> '';
                    UPDATE outbox.holds h SET line = d.line FROM outbox.deliveries d WHERE d.event_id = h.event_id;
                    UPDATE outbox.events SET aggregate_key = outbox.aggregate_key(aggregate_type, aggregate_id)";
        db.execute(keys).await;
        Self { db, name }
    }

    fn url(&self, duty: &str) -> String {
        self.db.url_as(&format!("{}_{duty}", self.name), "secret")
    }

    fn outboxd(&self, duty: &str, args: &[&str]) -> Command {
        self.db.outboxd(args).env("DATABASE_URL", self.url(duty))
    }
}

async fn psql(url: &str, sql: &str) -> String {
    Command::new("psql").args(&["-XqAt", "-v", "ON_ERROR_STOP=1", url]).stdin(sql).succeed().await
}

async fn dump(db: &Database, args: &[&str]) -> String {
    let pg_dump = format!("{}/pg_dump", db.stack.var("POSTGRES_BIN"));
    let text = Command::new(pg_dump).args(args).args(&[&db.url]).succeed().await;
    // These two lines hold a random key.
    let lines = text.lines().filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
    lines.collect::<Vec<_>>().join("\n")
}

#[tokio::test]
async fn format_1_upgrades_under_live_writes_with_its_roles_and_loses_nothing() {
    let (old, broker) = (Restored::format_1().await, Broker::new(Kind::Redis));
    let (db, name) = (&old.db, &old.name);
    let rows = "SELECT concat_ws(' ', id, seq, status, attempts, payload, last_error, delivered_to, processed_at)
                FROM outbox.events WHERE seq <= 13 ORDER BY seq";
    let before: Vec<String> = db.column(rows).await;

    let (written, is_migrated) = (Cell::new(0), Cell::new(false));
    let writing = async {
        let mut connection = PgConnection::connect(&old.url("writer")).await.unwrap();
        let mut to_go = 5;
        while to_go > 0 {
            let n = written.get();
            let sql = format!(
                "SELECT outbox.enqueue('order.placed', '{name}', 'live', '{n}', take_turns => true);
                 INSERT INTO legacy_outbox (aggregatetype, aggregateid, type, payload) VALUES ('{name}', 'live', 'order.paid', '{}')",
                n + 1
            );
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
            written.set(n + 2);
            to_go -= usize::from(is_migrated.get());
        }
    };
    let migrating = async {
        eventually("the application is writing", async || written.get() > 0).await;
        // One as the owner and one as a superuser, who must leave everything to the owner.
        db.outboxd(&["migrate"]).succeed().await;
        old.outboxd("owner", &["migrate", "--inbox"]).succeed().await;
        is_migrated.set(true);
    };
    tokio::join!(writing, migrating);
    assert_eq!(db.column::<String>(rows).await, before);
    let foreign = "SELECT relname::text FROM pg_class WHERE relnamespace = 'outbox'::regnamespace AND relowner = 'postgres'::regrole
                   UNION SELECT proname FROM pg_proc WHERE pronamespace = 'outbox'::regnamespace AND proowner = 'postgres'::regrole";
    assert_eq!(db.column::<String>(foreign).await, [""; 0]);

    // The retention that the old relay had is remembered, so one with none keeps the history.
    assert_eq!(db.value::<String>("SELECT outbox.retention()::text").await, "876000:00:00");
    let away = broker.destination_at("away", &format!("{}/1", broker.address()));
    let routes = "[[routes]]\nevents = 'fan.*'\nto = ['main', 'away']\n[[routes]]\nto = ['main']";
    let relay = old.outboxd("relay", &["run"]).config(broker.destination("main") + &away + routes).spawn();
    db.execute("UPDATE outbox.events SET created_at = now() WHERE aggregate_id = 'dead' AND status = 'DEAD'").await;
    old.outboxd("operator", &["replay", "--status", "dead"]).succeed().await;
    db.execute("UPDATE outbox.events SET deliver_at = now() WHERE aggregate_id = 'delayed'").await;
    eventually("all are delivered", async || db.value::<i64>("SELECT count(*) FROM outbox.events_pending").await == 0)
        .await;

    let topic = Topic { name: format!("outbox.{name}"), aggregate_type: name.clone() };
    let messages = broker.read(&topic).await;
    let of = |aggregate: &str| -> Vec<_> {
        let own = messages.iter().filter(|message| message.header("aggregate-id") == Some(aggregate));
        own.map(|message| message.text().trim_matches('"').to_owned()).collect()
    };
    assert_eq!(of("dead"), ["dead", "held"]);
    assert_eq!(of("waiting"), ["waiting-1", "waiting-2"]);
    assert_eq!(
        [of("stray"), of("delayed"), of("adopted"), of("resent")].concat(),
        ["unrouted", "delayed", "adopted", "resent"]
    );
    assert_eq!([of("finished"), of("gone"), of("fan")].concat(), [""; 0]);
    assert_eq!(of("live"), (0..written.get()).map(|n| n.to_string()).collect::<Vec<_>>());
    let resent = messages.iter().find(|message| message.text() == "\"resent\"").unwrap();
    assert_eq!((resent.header("sequence"), resent.header("resent")), (Some("2"), Some("true")));
    let takers = "SELECT delivered_to::text FROM outbox.events WHERE aggregate_id = 'fan'";
    assert_eq!(db.column::<String>(takers).await, ["{main,away}"; 2]);
    assert!(relay.complaints().is_empty(), "{}", relay.log());

    let inbox = "DELETE FROM inbox.attempts; DELETE FROM inbox.retentions; SELECT inbox.claim('billing', 'claimed');
         SELECT event_id, status FROM inbox.failures ORDER BY position";
    assert_eq!(psql(&old.url("writer"), inbox).await, "f\nfailed|RETRYING\nbehind|HELD\n");
    let roles = ["writer", "relay", "operator"].map(|duty| format!("--role={duty}={name}_{duty}"));
    db.outboxd(&["doctor", &roles[0], &roles[1], &roles[2]]).succeed().await;
}

#[tokio::test]
async fn format_1_upgrades_to_the_schema_of_a_new_database_without_reading_its_history() {
    const HISTORY: i64 = 60_000;
    let old = Restored::format_1().await;
    let history = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, status, processed_at)
         SELECT 'old', 'old', n, 'PROCESSED', now() FROM generate_series(1, {HISTORY}) n"
    );
    old.db.execute(&history).await;
    let script = old.db.outboxd(&["migrate", "--print"]).succeed().await;
    let touched = "SELECT seq_tup_read + idx_tup_fetch + n_tup_ins + n_tup_upd FROM pg_stat_xact_user_tables WHERE relname = 'events_history'";
    let touched: i64 =
        psql(&old.url("owner"), &format!("BEGIN; {script} {touched}; COMMIT")).await.trim().parse().unwrap();
    assert!(touched < HISTORY / 5, "{touched} rows of the history were touched");
    old.outboxd("owner", &["migrate", "--inbox"]).succeed().await;
    old.outboxd("owner", &["adopt", "legacy_outbox", "--undo"]).succeed().await;

    let new = Database::on(&old.db.stack).await;
    new.outboxd(&["migrate", "--inbox"]).succeed().await;
    let args = ["--schema-only", "--no-owner", "--no-privileges", "--schema=outbox", "--schema=inbox"];
    let (upgraded, fresh) = (dump(&old.db, &args).await, dump(&new, &args).await);
    let difference = upgraded.lines().zip(fresh.lines()).find(|(upgraded, fresh)| upgraded != fresh);
    assert_eq!((difference, upgraded.len()), (None, fresh.len()));
}

/// Rails keeps such a dump as `structure.sql`, and makes its test databases from it.
#[tokio::test]
async fn a_database_made_from_a_schema_only_dump_works() {
    let (old, broker) = (Restored::format_1().await, Broker::new(Kind::Redis));
    let new = Database::on(&old.db.stack).await;
    for (source, needs_migrating) in [(&old.db, true), (&new, false)] {
        let (copy, topic) = (Database::empty_on(&old.db.stack).await, broker.topic().await);
        psql(&copy.url, &dump(source, &["--schema-only", "--no-owner", "--no-privileges"]).await).await;
        if needs_migrating {
            copy.outboxd(&["migrate"]).succeed().await;
            copy.outboxd(&["migrate", "--inbox"]).succeed().await;
        }
        let _relay = copy.relay(&broker.destination("main"));
        copy.insert_many(&topic, 100, 100).await;
        copy.wait_for("PROCESSED", 100).await;
        copy.outboxd(&["migrate"]).succeed().await;
    }
}

#[tokio::test]
async fn a_relay_whose_functions_are_not_installed_sends_nothing_holds_no_lane_and_says_why() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Redis));
    let topic = broker.topic().await;
    let relay = db.outboxd(&["run", "--migrate"]).config(broker.destination("main")).spawn();
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;

    let own: String = db.value("SELECT pg_get_functiondef('outbox.outbox_installed'::regproc)").await;
    let later = r#"CREATE OR REPLACE FUNCTION outbox.outbox_installed() RETURNS jsonb LANGUAGE sql STABLE
                   AS $$ SELECT '{"digest": "other", "release": [99, 0, 0], "migration": 999}'::jsonb $$"#;
    db.execute(later).await;
    db.insert(&topic.event("1")).await;
    relay.wait_for_log("has the outbox of a later release").await;
    let owned = "SELECT count(*) FROM outbox.lanes WHERE owner IS NOT NULL";
    eventually("the lanes are free", async || db.value::<i64>(owned).await == 0).await;
    db.outboxd(&["migrate"]).output().await.assert_fails(1, &["a later release"]);
    assert_eq!((broker.read(&topic).await.len(), db.count("PENDING").await), (1, 1));

    db.execute(&own).await;
    db.wait_for("PROCESSED", 2).await;
}

#[tokio::test]
async fn changed_functions_are_installed_again() {
    let db = Database::new().await;
    let text = "SELECT pg_get_functiondef('outbox.lane_of'::regproc)";
    let (before, record): (String, String) =
        (db.value(text).await, db.value("SELECT pg_get_functiondef('outbox.outbox_installed'::regproc)").await);
    db.execute("CREATE OR REPLACE FUNCTION outbox.lane_of(key bigint) RETURNS integer LANGUAGE sql RETURN 0").await;
    db.execute(&record.replace("\"digest\": \"", "\"digest\": \"earlier")).await;
    db.outboxd(&["status"]).output().await.assert_fails(1, &["not those of this release", "migrate"]);
    db.outboxd(&["migrate"]).succeed().await;
    assert_eq!(db.value::<String>(text).await, before);
}
