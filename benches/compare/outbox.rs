//! `outboxd` as a contender: its databases, its configuration and its relays.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use tokio::{process::Command, time::sleep};

use crate::{
    broker::Topic,
    database::Database,
    meter::{Meter, Reading},
    process::{LOGS, output},
    support::{self, Process},
    workload::Shape,
};

pub struct Outbox {
    binary: PathBuf,
    /// Starts the name of each kept database. It changes with the schema, so that none is ever stale.
    prefix: String,
}

impl Outbox {
    /// Also clears the server of what earlier benchmarks left and this one cannot use.
    pub async fn new(binary: &Path) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        output(Command::new(binary).args(["migrate", "--print"])).await?.hash(&mut hasher);
        let prefix = format!("bench_{:08x}", hasher.finish() as u32);
        for name in Database::names().await? {
            if name.starts_with("bench_") && !name.starts_with(&prefix) {
                Database::remove_named(&name).await?;
            }
        }
        Ok(Self { binary: binary.into(), prefix })
    }

    pub fn command(&self, database: &Database, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).env("DATABASE_URL", &database.url);
        command
    }

    pub async fn empty(&self) -> Result<Database> {
        let database = Database::copy_of("template0").await?;
        output(&mut self.command(&database, &["migrate"])).await?;
        Ok(database)
    }

    /// A database with the events from number 0 on waiting. They are loaded once per stack, and then copied.
    pub async fn backlog(&self, shape: Shape, events: u64) -> Result<Database> {
        let name = format!("{}_{events}_{}_{}", self.prefix, shape.bytes, shape.aggregates);
        if !Database::names().await?.contains(&name) {
            let mut database = self.empty().await?;
            database.load(shape, events).await?;
            database.vacuum().await?;
            database.keep_as(&name).await?;
        }
        let mut copy = Database::copy_of(&name).await?;
        // The rivals' tables are loaded in place, which leaves them in the server's buffers. This read does the same.
        copy.count("payload IS NOT NULL").await?;
        Ok(copy)
    }

    /// The one database that is too large to copy, as the last case left it.
    pub async fn large(&self) -> Result<Database> {
        let name = format!("{}_large", self.prefix);
        if !Database::names().await?.contains(&name) {
            self.empty().await?.keep_as(&name).await?;
        }
        Database::open(&name).await
    }

    pub fn start(&self, database: &Database, config: &str, replicas: usize, args: &[&str]) -> Relays {
        let relay = || support::Command::new(&self.binary).env("DATABASE_URL", &database.url).args(&["run"]);
        Relays((0..replicas).map(|_| relay().config(config).args(args).spawn()).collect())
    }
}

/// Default settings, with every event going to `topic`. The route comes last, so more of its keys can follow.
pub fn config(topic: &Topic) -> String {
    topic.server.destination("main") + &route("*", &["main"], &topic.name)
}

pub fn route(events: &str, to: &[&str], topic: &str) -> String {
    format!("[[routes]]\nevents = '{events}'\nto = {to:?}\ntopic = '{topic}'\n")
}

/// Dropping them kills them, and leaves their logs in [`LOGS`].
pub struct Relays(Vec<Process>);

impl Relays {
    pub fn pids(&self) -> Vec<u32> {
        self.0.iter().map(|process| process.pid().as_raw().unsigned_abs()).collect()
    }

    pub async fn stop(mut self) {
        join_all(self.0.iter_mut().map(Process::stop)).await;
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        for (process, replica) in self.0.iter().zip(1..) {
            if let Err(error) = fs::write(format!("{LOGS}/outboxd-{replica}.log"), process.log()) {
                eprintln!("cannot keep a relay's log: {error}");
            }
        }
    }
}

/// Waits until every event from this number on is marked.
pub async fn last_mark(database: &mut Database, meter: &Meter, first: u64) -> Result<Reading> {
    none_left(database, meter, first, &["stage = 'ready'", "stage <> 'ready'"]).await
}

/// Waits until every event is marked or parked. One that waits for an unreachable destination is neither.
pub async fn last_parking(database: &mut Database, meter: &Meter) -> Result<Reading> {
    none_left(database, meter, 0, &["stage = 'ready'"]).await
}

/// Each of `stages` has an index, which is read from its end: while work remains, that costs next to nothing. The
/// last query walks every dead entry, so the reading is taken before it, when its snapshot was.
async fn none_left(database: &mut Database, meter: &Meter, first: u64, stages: &[&str]) -> Result<Reading> {
    const LONGEST: Duration = Duration::from_mins(15);
    let newest = |stage| {
        format!(
            "(SELECT seq FROM outbox.events WHERE status = 'PENDING' AND {stage} AND seq > {first} ORDER BY seq DESC LIMIT 1)"
        )
    };
    let sql = format!("SELECT coalesce({})", stages.iter().map(newest).collect::<Vec<_>>().join(", "));
    database.execute("SET enable_seqscan = off; SET enable_sort = off").await?;
    let began = Instant::now();
    loop {
        let reading = meter.read()?;
        if database.value::<Option<i64>>(&sql).await?.is_none() {
            database.execute("RESET enable_seqscan; RESET enable_sort").await?;
            return Ok(reading);
        }
        meter.check_alive()?;
        ensure!(began.elapsed() < LONGEST, "events are still waiting after {LONGEST:?}");
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(250))).await;
    }
}
