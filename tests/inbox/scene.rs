//! A consumer's database, a topic and workers on it.

use std::time::Duration;

use outboxd::{Event, wire::Envelope};
use sqlx::PgTransaction;

use crate::{
    child::Settings,
    publish::publish,
    support::{Broker, Command, Database, Kind, Process, Stack, Topic, eventually},
};

/// The business. `apply` counts an order's events by reading and then writing, so that two at once lose a count,
/// and in between it waits while a test holds the event's gate.
const BUSINESS: &str = "
    CREATE TABLE history (position serial, consumer text, event_id text, order_id text, nth bigint, payload bytea);
    CREATE INDEX ON history (consumer, order_id);
    CREATE TABLE faults (consumer text, event_id text, fault text);
    CREATE FUNCTION apply(who text, id text, aggregate text, body bytea) RETURNS text LANGUAGE plpgsql AS $$
    DECLARE
        earlier bigint := (SELECT count(*) FROM history WHERE consumer = who AND order_id = aggregate);
    BEGIN
        INSERT INTO history VALUES (DEFAULT, who, id, aggregate, earlier + 1, body);
        PERFORM pg_advisory_xact_lock_shared(hashtextextended(id, 0));
        RETURN (SELECT fault FROM faults WHERE consumer = who AND event_id = id);
    END $$";

/// The consumer of a worker with the default settings.
pub const CONSUMER: &str = "billing/invoice";

/// The order, the count of its events, the event, its payload, and whether it has a claim.
type Effect = (String, i64, String, Option<Vec<u8>>, bool);

pub struct Scene {
    pub db: Database,
    pub broker: Broker,
    pub topic: Topic,
    pub settings: Settings,
}

pub async fn inbox() -> Database {
    inbox_on(&Stack::shared()).await
}

async fn inbox_on(stack: &Stack) -> Database {
    let db = Database::empty_on(stack).await;
    db.outboxd(&["migrate", "--inbox"]).succeed().await;
    db
}

/// Waits until this many of the database's sessions are blocked on a lock.
pub async fn wait_for_blocked(db: &Database, sessions: i64) {
    let sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually(&format!("{sessions} sessions wait for a lock"), async || db.value::<i64>(sql).await == sessions).await;
}

impl Scene {
    pub async fn new(kind: Kind) -> Self {
        Self::on(kind, &Stack::shared()).await
    }

    /// With the database on this stack.
    pub async fn on(kind: Kind, stack: &Stack) -> Self {
        let (db, broker) = (inbox_on(stack).await, Broker::new(kind));
        db.execute(BUSINESS).await;
        let topic = broker.topic().await;
        let settings = Settings {
            name: "billing".into(),
            database: db.url.clone(),
            pooled: false,
            destination: broker.destination("main"),
            topic: topic.name.clone(),
            group: topic.name.clone(),
            handlers: vec!["invoice".into()],
            batch: 1,
            ordered: true,
            max_attempts: 2,
            timeout: Duration::from_mins(2),
            retention: None,
            payments: None,
        };
        Self { db, broker, topic, settings }
    }

    pub fn worker(&self) -> Process {
        self.worker_with(|_| {})
    }

    pub fn worker_with(&self, change: impl FnOnce(&mut Settings)) -> Process {
        let mut settings = self.settings.clone();
        change(&mut settings);
        let program = Command::new(std::env::current_exe().unwrap());
        let program = program.args(&["child::main", "--exact", "--ignored", "--nocapture", "--quiet"]);
        program.env("WORKER", serde_json::to_string(&settings).unwrap()).spawn()
    }

    /// Starts a worker in another group on the same topic, which gets every message too.
    pub async fn worker_in_another_group(&self, change: impl FnOnce(&mut Settings)) -> Process {
        let group = self.topic.renamed(format!("{}.other", self.topic.name));
        if self.broker.kind == Kind::RabbitMq {
            self.broker.create(&group).await; // So that it is deleted afterwards.
        }
        let worker = self.worker_with(|settings| {
            settings.group = group.name;
            change(settings);
        });
        worker.wait_for_log("consuming").await;
        worker
    }

    pub async fn publish(&self, events: &[Event]) {
        publish(&self.broker, &self.topic, &Envelope::default(), events).await;
    }

    /// Stops any handler of this event after its write and before its commit, until the result is dropped.
    pub async fn gate(&self, event: &Event) -> PgTransaction<'static> {
        let mut gate = self.db.pool.begin().await.unwrap();
        let lock = sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))").bind(&event.id);
        lock.execute(&mut *gate).await.unwrap();
        gate
    }

    pub async fn break_on(&self, event: &Event, fault: &str) {
        self.db.execute(&format!("INSERT INTO faults VALUES ('{CONSUMER}', '{}', '{fault}')", event.id)).await;
    }

    pub async fn mend(&self) {
        self.db.execute("DELETE FROM faults").await;
    }

    pub async fn wait_for_effects(&self, count: usize) {
        let enough = async || self.db.value::<i64>("SELECT count(*) FROM history").await >= count as i64;
        eventually(&format!("{count} effects are committed"), enough).await;
    }

    /// Waits until the stored messages have exactly these statuses, in any order.
    pub async fn wait_for_stored(&self, statuses: &[&str]) {
        let sql = "SELECT status FROM inbox.failures ORDER BY status";
        let matches = async || self.db.column::<String>(sql).await == statuses;
        eventually(&format!("the stored messages are {statuses:?}"), matches).await;
    }

    /// Checks that `consumer` has had the effect of exactly these events, once each, one at a time and in order
    /// within each aggregate, and has a claim for each.
    pub async fn assert_history(&self, consumer: &str, events: &[Event]) {
        let mut events: Vec<&Event> = events.iter().collect();
        events.sort_by_key(|event| &event.aggregate_id);
        let orders = events.chunk_by(|a, b| a.aggregate_id == b.aggregate_id);
        let expected: Vec<_> = orders
            .flat_map(|order| order.iter().zip(1..))
            .map(|(event, nth)| (event.aggregate_id.clone(), nth, event.id.clone(), event.payload.clone(), true))
            .collect();
        let sql = r#"SELECT order_id, nth, event_id, payload, claimed_at IS NOT NULL
                     FROM history LEFT JOIN inbox.claims USING (consumer, event_id)
                     WHERE consumer = $1 ORDER BY order_id COLLATE "C", position"#;
        let found: Vec<Effect> = sqlx::query_as(sql).bind(consumer).fetch_all(&self.db.pool).await.unwrap();
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
        assert_eq!(found.len(), expected.len());
    }

    /// Waits for the events' effects, checks them, and waits until the broker has nothing left for `worker`.
    pub async fn assert_done(&self, worker: &Process, events: &[Event]) {
        self.wait_for_effects(events.len()).await;
        wait_for_metric(worker, "outboxd_inbox_lag_messages", 0.0).await;
        self.assert_history(CONSUMER, events).await;
    }
}

/// How often a worker has called `consumer`'s handler with this event, committed or not.
pub fn calls(worker: &Process, consumer: &str, event: &Event) -> usize {
    worker.stdout().matches(&format!("call {consumer} {}", event.id)).count()
}

/// The latest value of the metric whose name or labels hold `part`.
pub fn metric(worker: &Process, part: &str) -> Option<f64> {
    let output = worker.stdout();
    output.lines().rfind(|line| line.starts_with("outboxd_") && line.contains(part))?.rsplit(' ').next()?.parse().ok()
}

pub async fn wait_for_metric(worker: &Process, part: &str, value: f64) {
    eventually(&format!("the metric {part} is {value}"), async || metric(worker, part) == Some(value)).await;
}
