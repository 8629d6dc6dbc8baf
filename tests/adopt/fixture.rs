//! Applications' tables, and an application that keeps writing to one.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{Command, Database, Message, Output, eventually};

pub const DEBEZIUM: &str = "CREATE TABLE outbox (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255) NOT NULL,
    aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)";

pub const POLLED: &str = "CREATE TABLE outbox (
    id bigserial PRIMARY KEY, aggregatetype text DEFAULT 'order', aggregateid text DEFAULT '1',
    type text DEFAULT 'placed', payload jsonb, status text NOT NULL DEFAULT 'PENDING', sent_at timestamp)";

pub async fn with_table(definition: &str) -> Database {
    let db = Database::new().await;
    db.execute(definition).await;
    db
}

/// Runs `outboxd adopt outbox`, which must succeed.
pub async fn adopt(db: &Database, flags: &[&str]) -> String {
    db.outboxd(&["adopt", "outbox"]).args(flags).succeed().await
}

/// An expression's value for each event, in the outbox's order.
pub async fn events(db: &Database, expression: &str) -> Vec<String> {
    db.column(&format!("SELECT concat({expression}) FROM outbox.events ORDER BY seq")).await
}

pub async fn rows(db: &Database, condition: &str) -> i64 {
    db.value(&format!("SELECT count(*) FROM public.outbox WHERE {condition}")).await
}

/// Waits until nothing is left for the relay to send.
pub async fn drained(db: &Database) {
    db.wait_for("PENDING", 0).await;
}

const WRITERS: usize = 3;
const MOST_WRITES: u64 = 50_000;

/// Writers that each own one aggregate, and commit the payloads 1, 2, 3 and so on to it.
pub struct Application {
    writers: Vec<JoinHandle<u64>>,
    stop: CancellationToken,
    counts: Arc<[AtomicU64; WRITERS]>,
}

impl Application {
    pub fn start(db: &Database, aggregate_type: &str) -> Self {
        let (stop, counts) = (CancellationToken::new(), Arc::<[AtomicU64; WRITERS]>::default());
        let writer = |aggregate: usize| {
            let (pool, stop, counts, kind) = (db.pool.clone(), stop.clone(), counts.clone(), aggregate_type.to_owned());
            tokio::spawn(async move {
                let mut written = 0;
                while !stop.is_cancelled() && written < MOST_WRITES {
                    written += 1;
                    let sql = format!(
                        "INSERT INTO public.outbox (aggregatetype, aggregateid, type, payload)
                         VALUES ('{kind}', '{aggregate}', 'counted', '{written}')"
                    );
                    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&pool).await.expect("the application's insert");
                    counts[aggregate].store(written, Ordering::Relaxed);
                    // Paces the load.
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                written
            })
        };
        Self { writers: (0..WRITERS).map(writer).collect(), stop, counts }
    }

    /// Waits until each writer has committed some more.
    pub async fn progress(&self) {
        for count in self.counts.iter() {
            let goal = count.load(Ordering::Relaxed) + 10;
            eventually("the application has written more", async || count.load(Ordering::Relaxed) >= goal).await;
        }
    }

    pub async fn stop(self) -> Written {
        self.progress().await;
        self.stop.cancel();
        let mut written = HashMap::new();
        for (aggregate, writer) in self.writers.into_iter().enumerate() {
            written.insert(aggregate.to_string(), writer.await.unwrap());
        }
        Written(written)
    }
}

/// The last payload of each aggregate.
pub struct Written(HashMap<String, u64>);

impl Written {
    pub fn total(&self) -> usize {
        self.0.values().sum::<u64>().try_into().unwrap()
    }

    /// Checks that every payload arrived, and none before an earlier one of its aggregate.
    #[track_caller]
    pub fn assert_arrived<'a>(&self, arrivals: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let mut reached = HashMap::new();
        for (aggregate, payload) in arrivals {
            let (number, last): (u64, &mut u64) =
                (payload.parse().unwrap(), reached.entry(aggregate.into()).or_default());
            assert!(number <= *last + 1, "in aggregate {aggregate}, {number} arrived when {} had not", *last + 1);
            *last = number.max(*last);
        }
        assert_eq!(reached, self.0, "the last payloads that arrived, and that were written");
    }
}

/// The key and payload of a message.
pub fn keyed(message: &Message) -> (&str, &str) {
    (message.key.as_deref().unwrap(), message.text())
}

/// Runs `outboxd adopt outbox`, which must leave choices open and change nothing.
pub async fn refused(db: &Database, flags: &[&str], words: &[&str]) -> Output {
    let output = db.outboxd(&["adopt", "outbox"]).args(flags).output().await;
    assert_refused(&output, words);
    output
}

/// A refusal may take several lines.
#[track_caller]
pub fn assert_refused(output: &Output, words: &[&str]) {
    assert_eq!(output.code, Some(2), "{output:#?}");
    for word in words {
        assert!(output.stderr.contains(word), "expected {word:?}: {output:#?}");
    }
}

/// Runs the command that a refusal suggests, through a shell.
pub async fn paste(db: &Database, refusal: &Output) -> String {
    let line = refusal.stderr.lines().find_map(|line| line.strip_prefix("  outboxd ")).expect("a command to paste");
    let script = format!("{} {line}", env!("CARGO_BIN_EXE_outboxd"));
    Command::new("sh").args(&["-c", &script]).env("DATABASE_URL", &db.url).succeed().await
}

/// The problem that `adopt --list` shows for the only adoption, or nothing.
pub async fn problem(db: &Database) -> String {
    db.outboxd(&["adopt", "--list", "--json"]).json().await[0]["problem"].as_str().unwrap_or_default().to_owned()
}

/// Runs statements on a connection that has made no plan yet.
pub async fn in_new_session(db: &Database, sql: &str) {
    let mut connection = PgConnection::connect(&db.url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap_or_else(|error| panic!("{error} in {sql}"));
}
