//! What applications call: the insert, `enqueue`, `inbox.claim` and the workers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use outboxd::{Event, NewEvent};
use sqlx::{Connection, PgConnection};
use tokio::process::Command;

use crate::{
    Bench,
    database::{Database, INSERT, write},
    process::output,
    results::Sample,
    workload::{Shape, payload_text},
};

const ENQUEUE: &str = "SELECT outbox.enqueue($1, $2, $3, $4)";

/// Each transaction is the one statement, so that no business change dilutes its cost.
pub async fn writers(bench: &mut Bench) -> Result<()> {
    let forms = [("plain table", INSERT), ("INSERT", INSERT), ("outbox.enqueue", ENQUEUE)];
    for (name, sql) in (0..bench.options.runs).flat_map(|_| forms) {
        let mut database = match name {
            "plain table" => Database::with_plain_table(", PRIMARY KEY (seq)").await?,
            _ => bench.outbox.empty().await?,
        };
        let (commits, sample) = commit_rate(bench, &mut database, sql).await?;
        ensure!(database.count("true").await? == commits, "not every commit left a row");
        database.remove().await?;
        bench.record(["writers", "32 writers", name], sample)?;
    }
    Ok(())
}

/// The same for an application's own table, before it is adopted and after.
pub async fn adopted_writers(bench: &mut Bench) -> Result<()> {
    const TABLE: &str = "CREATE TABLE public.outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255) NOT NULL,
        aggregateid varchar(255) NOT NULL, type varchar(255) NOT NULL, payload jsonb)";
    const WRITE: &str =
        "INSERT INTO public.outbox (type, aggregatetype, aggregateid, payload) VALUES ($1, $2, $3, $4::jsonb)";
    for (name, adopted) in (0..bench.options.runs).flat_map(|_| [("own table", false), ("own table, adopted", true)]) {
        let mut database = bench.outbox.empty().await?;
        database.execute(TABLE).await?;
        if adopted {
            output(&mut bench.outbox.command(&database, &["adopt", "public.outbox"])).await?;
        }
        let (commits, sample) = commit_rate(bench, &mut database, WRITE).await?;
        ensure!(!adopted || database.count("true").await? == commits, "not every commit left an event");
        database.remove().await?;
        bench.record(["writers", "32 writers", name], sample)?;
    }
    Ok(())
}

async fn commit_rate(bench: &Bench, database: &mut Database, sql: &'static str) -> Result<(u64, Sample)> {
    const WRITERS: u64 = 32;
    let connections = try_join_all((0..WRITERS).map(|_| database.connect())).await?;
    database.checkpoint().await?;
    let (began, length) = (Instant::now(), bench.options.window / 2);
    let writers = connections.into_iter().zip(0..).map(|(mut connection, writer)| {
        tokio::spawn(async move {
            let mut commits = 0;
            while began.elapsed() < length {
                write(&mut connection, sql, &Shape::PLAIN.event(commits * WRITERS + writer)).await?;
                commits += 1;
            }
            anyhow::Ok(commits)
        })
    });
    let commits: u64 = try_join_all(writers).await?.into_iter().sum::<Result<_>>()?;
    let rate = commits as f64 / began.elapsed().as_secs_f64();
    Ok((commits, [("events", commits as f64), ("rate", rate)].into()))
}

#[derive(Clone, Copy)]
enum Call {
    Sql(&'static str),
    Enqueue(usize),
    Claim(usize),
}

/// One call at a time, in a transaction whose start and commit are not timed.
pub async fn single(bench: &mut Bench) -> Result<()> {
    let small = Shape::PLAIN;
    let large = Shape { bytes: 100_000, ..small };
    let calls = [
        ("256 bytes", "INSERT", small, Call::Sql(INSERT)),
        ("256 bytes", "outbox.enqueue", small, Call::Sql(ENQUEUE)),
        ("256 bytes", "outboxd::enqueue", small, Call::Enqueue(1)),
        ("256 bytes", "outboxd::enqueue_all of 1,000", small, Call::Enqueue(1000)),
        ("100 KB", "INSERT", large, Call::Sql(INSERT)),
        ("100 KB", "outbox.enqueue", large, Call::Sql(ENQUEUE)),
        ("100 KB", "outboxd::enqueue", large, Call::Enqueue(1)),
        ("new IDs", "inbox.claim", small, Call::Claim(1)),
        ("new IDs", "inbox.claim_batch of 1,000", small, Call::Claim(1000)),
    ];
    let database = bench.outbox.empty().await?;
    output(&mut bench.outbox.command(&database, &["migrate", "--inbox"])).await?;
    let mut connection = database.connect().await?;
    for (input, name, shape, call) in (0..bench.options.runs).flat_map(|_| calls) {
        let (began, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || began.elapsed() < bench.options.window / 20 {
            times.push(call.time(&mut connection, shape).await?);
        }
        times.sort();
        bench.record(["calls", input, name], Sample::from([("ms", times[times.len() / 2].as_secs_f64() * 1000.0)]))?;
    }
    database.remove().await
}

impl Call {
    async fn time(self, connection: &mut PgConnection, shape: Shape) -> Result<Duration> {
        let count = match self {
            Self::Sql(_) => 1,
            Self::Enqueue(count) | Self::Claim(count) => count,
        };
        let events: Vec<_> = (0..count).map(|_| shape.event(fastrand::u64(..shape.aggregates))).collect();
        let new =
            |event: &Event| NewEvent::new("order.placed", "order", &event.aggregate_id).json_text(payload_text(event));
        let mut transaction = connection.begin().await?;
        let began = Instant::now();
        match self {
            Self::Sql(sql) => write(&mut transaction, sql, &events[0]).await?,
            Self::Enqueue(1) => _ = outboxd::enqueue(&mut transaction, new(&events[0])).await?,
            Self::Enqueue(_) => _ = outboxd::enqueue_all(&mut transaction, events.iter().map(new)).await?,
            Self::Claim(_) => {
                let query = match &events[..] {
                    [event] => sqlx::query_scalar("SELECT inbox.claim('bench', $1)").bind(&event.id),
                    _ => sqlx::query_scalar("SELECT true = ALL (inbox.claim_batch('bench', $1))")
                        .bind(events.iter().map(|event| event.id.as_str()).collect::<Vec<_>>()),
                };
                let first: bool = query.fetch_one(&mut *transaction).await?;
                ensure!(first, "a new ID was taken for a repeat");
            }
        }
        let time = began.elapsed();
        transaction.commit().await?;
        Ok(time)
    }
}

pub async fn workers(bench: &mut Bench) -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["bench", "--bench", "workers", "--profile", if bench.options.debug { "dev" } else { "release" }]);
    cargo.env("EVENTS", bench.options.scaled(50_000).to_string()).env("ROUNDS", bench.options.runs.to_string());
    bench.say("building and running benches/workers.rs");
    bench.results.workers = Some((bench.origin.clone(), output(&mut cargo).await?));
    bench.results.save(&bench.options.results)
}
