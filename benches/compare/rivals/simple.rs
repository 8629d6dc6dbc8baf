//! The textbook dispatcher and the broker's own limit. Each runs as a second copy of this program, so that its CPU
//! time and memory are measured like any other contender's.

use anyhow::Result;
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use outboxd::Event;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection};
use tokio::{io::AsyncReadExt, process::Command};
use uuid::Uuid;

use crate::{broker::Topic, database::Database, process::Rival, support::Kind, workload::Shape};

/// Holds the job, in the copy that is to do it.
pub const JOB_VARIABLE: &str = "BENCH_JOB";

#[derive(Deserialize, Serialize)]
pub enum Job {
    Textbook { database_url: String },
    Limit { shape: Shape, events: u64 },
}

pub fn start(job: &Job, topic: &Topic) -> Result<Rival> {
    let description = serde_json::to_string(&(job, topic.broker.name(), &topic.name))?;
    Rival::spawn("rival", Command::new(std::env::current_exe()?).env(JOB_VARIABLE, description))
}

pub async fn work(description: &str) -> Result<()> {
    let (job, broker, name): (Job, String, String) = serde_json::from_str(description)?;
    let topic = Kind::from_str(&broker, false).map_err(anyhow::Error::msg)?.open_topic(&name).await?;
    match job {
        Job::Textbook { database_url } => dispatch(&database_url, &topic).await?,
        Job::Limit { shape, events } => publish_from_memory(shape, events, &topic).await?,
    }
    println!("done");
    // An ended process has no memory to measure.
    tokio::io::stdin().read_to_end(&mut Vec::new()).await?;
    Ok(())
}

pub async fn textbook_database(shape: Shape, events: u64) -> Result<Database> {
    let more = ", status text NOT NULL DEFAULT 'PENDING', processed_at timestamptz, PRIMARY KEY (id)";
    let mut database = Database::with_plain_table(more).await?;
    database.load(shape, events).await?;
    database.execute("CREATE INDEX ON outbox.events (seq) WHERE status = 'PENDING'").await?;
    database.vacuum().await?;
    Ok(database)
}

async fn dispatch(database_url: &str, topic: &Topic) -> Result<()> {
    type Row = (i64, Uuid, String, String, String, i32, String, i64, String);
    const CLAIM: &str = "
        UPDATE outbox.events SET status = 'PROCESSING' WHERE id = ANY (ARRAY(
            SELECT id FROM outbox.events WHERE status = 'PENDING' ORDER BY seq LIMIT 100 FOR UPDATE SKIP LOCKED))
        RETURNING seq, id, event_type, aggregate_type, aggregate_id, schema_version, content_type,
                  (date_part('epoch', created_at) * 1e6)::bigint, payload::text";
    const MARK: &str = "UPDATE outbox.events SET status = 'PROCESSED', processed_at = now() WHERE id = ANY ($1)";

    let mut connection = PgConnection::connect(database_url).await?;
    loop {
        let mut rows: Vec<Row> = sqlx::query_as(CLAIM).fetch_all(&mut connection).await?;
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_unstable_by_key(|row| row.0);
        let ids: Vec<_> = rows.iter().map(|row| row.1).collect();
        let event = |row: Row| Event {
            sequence: Some(row.0),
            id: row.1.to_string(),
            event_type: row.2,
            aggregate_type: row.3,
            aggregate_id: row.4,
            schema_version: row.5,
            content_type: row.6,
            created_at: jiff::Timestamp::from_microsecond(row.7).ok(),
            payload: Some(row.8.into()),
            headers: Vec::new(),
        };
        topic.client.publish(&rows.into_iter().map(event).collect::<Vec<_>>()).await?;
        sqlx::query(MARK).bind(ids).execute(&mut connection).await?;
    }
}

async fn publish_from_memory(shape: Shape, events: u64, topic: &Topic) -> Result<()> {
    const BATCHES_IN_FLIGHT: usize = 8;
    let events: Vec<_> = (0..events).map(|number| shape.event(number)).collect();
    let batches = stream::iter(events.chunks((4_000_000 / shape.bytes).clamp(1, 2000)));
    batches.map(Ok).try_for_each_concurrent(BATCHES_IN_FLIGHT, |batch| topic.client.publish(batch)).await?;
    // Freeing them would count as publishing.
    std::mem::forget(events);
    Ok(())
}
