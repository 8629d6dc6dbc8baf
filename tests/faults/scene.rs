//! A database and a topic, with a record of what was written so that every test can end with the same checks.

use std::time::Duration;

use uuid::Uuid;

use crate::support::{
    Broker, Database, Event, Kind, Message, Process, Stack, Topic, assert_in_order, assert_no_duplicates, eventually,
};

/// Three attempts, over in a moment.
pub const QUICK_RETRIES: &str = "[retry]\nmax_attempts = 3\ninitial_delay = \"20ms\"\nmax_delay = \"40ms\"\n";
/// A promised 10 s, and as much again for an overloaded machine.
pub const PROMPTLY: Duration = Duration::from_secs(20);
/// In every payload that these tests write.
pub const PRIVATE: &str = "card-4111";

pub struct Scene {
    pub db: Database,
    pub broker: Broker,
    pub topic: Topic,
    /// The events that must arrive, in order.
    pub written: Vec<Uuid>,
}

impl Scene {
    /// On the shared servers.
    pub async fn new(kind: Kind) -> Self {
        Self::with(Database::new().await, Broker::new(kind)).await
    }

    pub async fn with(db: Database, broker: Broker) -> Self {
        Self { topic: broker.topic().await, db, broker, written: Vec::new() }
    }

    /// The same, but the topic is not on the broker yet.
    pub async fn without_topic(kind: Kind) -> Self {
        Self { db: Database::new().await, broker: Broker::new(kind), topic: Topic::unique(), written: Vec::new() }
    }

    /// The destination `main`, then these lines, then [`QUICK_RETRIES`].
    pub fn config(&self, lines: &str) -> String {
        format!("{}{lines}\n{QUICK_RETRIES}", self.broker.destination("main"))
    }

    pub fn relay(&self, lines: &str) -> Process {
        self.db.relay(&self.config(lines))
    }

    /// A relay that reaches the database at another URL.
    pub fn relay_at(&self, url: &str) -> Process {
        self.db.outboxd(&["run", "--database-url", url]).config(self.config("")).spawn()
    }

    pub fn event(&self, aggregate: &str) -> Event {
        self.topic.event(aggregate).json(&format!("\"{PRIVATE}\""))
    }

    pub async fn write(&mut self, event: &Event) -> Uuid {
        let id = self.db.insert(event).await;
        self.written.push(id);
        id
    }

    /// Commits `count` events, dealt in turn to the aggregates `0..aggregates`.
    pub async fn write_many(&mut self, aggregates: usize, count: usize) {
        self.written.extend(write_many(&self.db, &self.topic, aggregates, count).await);
    }

    /// Commits an event that every destination rejects until it is [mended](mend).
    pub async fn write_bad(&mut self, aggregate: &str) -> Uuid {
        let id = self.db.value(&format!("{} RETURNING id", insert_bad(&self.topic, aggregate))).await;
        self.written.push(id);
        id
    }

    /// Stops expecting an event.
    pub fn forget(&mut self, id: Uuid) {
        self.written.retain(|written| *written != id);
    }

    pub async fn command(&self, command: &str, id: Uuid) {
        self.db.outboxd(&[command, &id.to_string()]).succeed().await;
    }

    /// Waits for all that was written, and checks that it arrived in order and left nothing behind.
    pub async fn all_arrive(&self) -> Vec<Message> {
        self.db.wait_for("PROCESSED", self.written.len()).await;
        let leftovers = "SELECT (SELECT count(*) FROM outbox.deliveries) + (SELECT count(*) FROM outbox.holds)";
        eventually("nothing is parked", async || self.db.value::<i64>(leftovers).await == 0).await;
        let messages = self.broker.read(&self.topic).await;
        assert_in_order(&messages, &self.written);
        messages
    }

    pub async fn all_arrive_once(&self) {
        assert_no_duplicates(&self.all_arrive().await);
    }

    /// Checks that no reason and no line of the log holds a payload.
    pub async fn assert_private(&self, relay: &Process) {
        let reasons = "SELECT last_error FROM outbox.events UNION SELECT reason FROM outbox.deliveries
                       UNION SELECT report::text FROM outbox.relays";
        for text in self.db.column::<Option<String>>(reasons).await.into_iter().flatten().chain([relay.log()]) {
            assert!(!text.contains(PRIVATE), "a payload leaked: {text:.500}");
        }
    }
}

/// Commits `count` events, dealt in turn to the aggregates `0..aggregates`, and returns their IDs in order.
pub async fn write_many(db: &Database, topic: &Topic, aggregates: usize, count: usize) -> Vec<Uuid> {
    db.column(&format!(
        "INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload)
         SELECT gen_random_uuid(), 'test.happened', '{}', n % {aggregates}, '\"{PRIVATE}\"'
         FROM generate_series(0, {count} - 1) n RETURNING id",
        topic.aggregate_type
    ))
    .await
}

/// No broker can be given this date.
pub fn insert_bad(topic: &Topic, aggregate: &str) -> String {
    format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload, created_at)
         VALUES ('test.happened', '{}', '{aggregate}', '\"{PRIVATE}\"', 'infinity')",
        topic.aggregate_type
    )
}

/// Corrects the bad events that are DEAD.
pub async fn mend(db: &Database) {
    db.execute("UPDATE outbox.events SET created_at = now() WHERE status = 'DEAD'").await;
}

/// Waits until exactly `count` deliveries are parked.
pub async fn wait_for_parked(db: &Database, count: i64) {
    let parked = async || db.value::<i64>("SELECT count(*) FROM outbox.deliveries").await == count;
    eventually(&format!("{count} deliveries are parked"), parked).await;
}

/// Waits until the rows say of exactly `count` events that a destination lacks them, be they parked for it or not.
pub async fn wait_for_lacking(db: &Database, destination: &str, count: i64) {
    let sql = format!(
        "SELECT count(*) FROM outbox.events_pending WHERE waiting_for ? '{destination}' OR '{destination}' = ANY (parked_for)"
    );
    eventually(&format!("{destination} lacks {count} events"), async || db.value::<i64>(&sql).await == count).await;
}

/// Waits until `outboxd status` says `text`.
pub async fn wait_for_status(db: &Database, text: &str) {
    let says = async || db.outboxd(&["status", "--json"]).output().await.stdout.contains(text);
    eventually(&format!("the status says {text:?}"), says).await;
}

/// Waits until this many relays share all the lanes.
pub async fn wait_for_relays(db: &Database, count: usize) {
    let owners = "SELECT count(DISTINCT owner) FROM outbox.lanes l JOIN outbox.relays r ON r.id = l.owner
                  WHERE r.expires_at > now() HAVING count(*) = 64";
    eventually(&format!("{count} relays share the lanes"), async || db.column::<i64>(owners).await == [count as i64])
        .await;
}

/// Lets a relay live through this many heartbeats, which come about once a second.
pub async fn heartbeats(db: &Database, count: usize) {
    let latest = async || db.value::<Option<String>>("SELECT max(seen_at)::text FROM outbox.relays").await;
    for _ in 0..count {
        let before = latest().await;
        eventually("a relay renews its lease", async || latest().await != before).await;
    }
}

/// A PostgreSQL server of the test's own, with any other services named.
pub async fn private_database(services: &[&str]) -> Database {
    let stack = Stack::private();
    stack.up(&[&["postgres"], services].concat()).await;
    Database::empty_on(&stack).await
}
