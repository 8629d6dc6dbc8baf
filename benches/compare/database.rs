//! A database for one measurement. Every contender's table is called `outbox.events`, so one loader fills them all.

use std::{io::Write, ops::Range};

use anyhow::Result;
use outboxd::Event;
use sqlx::{AssertSqlSafe, Connection, Decode, PgConnection, Postgres, Type};

use crate::{
    support::{Stack, unique},
    workload::{Shape, payload_text},
};

/// What a table needs to give the same headers as the outbox does.
const PLAIN_COLUMNS: &str = "
    id uuid NOT NULL DEFAULT gen_random_uuid(), seq bigint GENERATED ALWAYS AS IDENTITY,
    created_at timestamptz NOT NULL DEFAULT now(), schema_version integer NOT NULL DEFAULT 1,
    event_type text NOT NULL, aggregate_type text NOT NULL, aggregate_id text NOT NULL,
    content_type text NOT NULL DEFAULT 'application/json', payload json COMPRESSION lz4";

pub const INSERT: &str =
    "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload) VALUES ($1, $2, $3, $4::json)";

pub struct Database {
    pub name: String,
    pub url: String,
    connection: PgConnection,
}

impl Database {
    pub async fn open(name: &str) -> Result<Self> {
        let url = Stack::shared().database_url(name);
        let mut database = Self { name: name.into(), connection: PgConnection::connect(&url).await?, url };
        // This connection only loads and watches.
        database.execute("SET synchronous_commit = off; SET maintenance_work_mem = '512MB'; SET jit = off").await?;
        Ok(database)
    }

    pub async fn server() -> Result<Self> {
        Self::open("postgres").await
    }

    /// A copy of `template` that lasts until it is removed, or until the next benchmark starts.
    pub async fn copy_of(template: &str) -> Result<Self> {
        let (name, mut server) = (unique("bench_run"), Self::server().await?);
        // From version 15 on, the default is to copy through the WAL, which is several times slower.
        let recent: bool = server.value("SELECT current_setting('server_version_num')::integer >= 150000").await?;
        let strategy = if recent { "STRATEGY FILE_COPY" } else { "" };
        Stack::shared().create_database(&name, &format!("TEMPLATE {template} {strategy}")).await;
        Self::open(&name).await
    }

    /// One whose only table has the plain columns and then `more`.
    pub async fn with_plain_table(more: &str) -> Result<Self> {
        let mut database = Self::copy_of("template0").await?;
        database.execute(&format!("CREATE SCHEMA outbox; CREATE TABLE outbox.events ({PLAIN_COLUMNS} {more})")).await?;
        Ok(database)
    }

    pub async fn names() -> Result<Vec<String>> {
        Self::server().await?.value("SELECT array_agg(datname::text) FROM pg_database").await
    }

    /// Gives it a name under which later benchmarks on this stack find it.
    pub async fn keep_as(self, name: &str) -> Result<()> {
        self.connection.close().await?;
        Self::server().await?.execute(&format!("ALTER DATABASE {} RENAME TO {name}", self.name)).await
    }

    pub async fn remove(self) -> Result<()> {
        self.connection.close().await?;
        Self::remove_named(&self.name).await
    }

    /// Also drops its replication slots, once their readers have let go.
    pub async fn remove_named(name: &str) -> Result<()> {
        let mut server = Self::server().await?;
        let readers = format!("FROM pg_replication_slots WHERE database = '{name}' AND active");
        server.execute(&format!("SELECT pg_terminate_backend(active_pid, 60000) {readers}")).await?;
        Stack::shared().drop_database(name).await;
        Ok(())
    }

    pub async fn connect(&self) -> Result<PgConnection> {
        Ok(PgConnection::connect(&self.url).await?)
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.connection).await?;
        Ok(())
    }

    pub async fn value<T>(&mut self, sql: &str) -> Result<T>
    where
        T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin,
    {
        Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut self.connection).await?)
    }

    pub async fn count(&mut self, condition: &str) -> Result<u64> {
        Ok(self.value::<i64>(&format!("SELECT count(*) FROM outbox.events WHERE {condition}")).await? as u64)
    }

    /// The last sequence number drawn, and so a number that no event here has yet in its payload.
    pub async fn next_number(&mut self) -> Result<u64> {
        let sql = "SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('outbox.events', 'seq')), 0)";
        Ok(self.value::<i64>(sql).await? as u64)
    }

    /// Adds events, in transactions of at most 1,000 and 4 MB, and returns their numbers.
    pub async fn load(&mut self, shape: Shape, events: u64) -> Result<Range<u64>> {
        const COPY: &str = "COPY outbox.events (id, event_type, aggregate_type, aggregate_id, payload) FROM STDIN";
        let first = self.next_number().await?;
        let per_transaction = (4_000_000 / shape.bytes).clamp(1, 1000);
        for start in (first..first + events).step_by(per_transaction) {
            let mut rows = Vec::new();
            for event in (start..first + events).take(per_transaction).map(|number| shape.event(number)) {
                let Event { id, event_type, aggregate_type, aggregate_id, .. } = &event;
                writeln!(rows, "{id}\t{event_type}\t{aggregate_type}\t{aggregate_id}\t{}", payload_text(&event))?;
            }
            let mut copy = self.connection.copy_in_raw(COPY).await?;
            copy.send(rows).await?;
            copy.finish().await?;
        }
        Ok(first..first + events)
    }

    /// Does now what autovacuum would otherwise do to a new backlog in the middle of a measurement.
    pub async fn vacuum(&mut self) -> Result<()> {
        self.execute("VACUUM ANALYZE").await
    }

    /// Every measurement starts from one, so that none pays for the writes of another.
    pub async fn checkpoint(&mut self) -> Result<()> {
        self.execute("CHECKPOINT").await
    }
}

/// Runs a statement whose parameters are an event's type, aggregate and payload.
pub async fn write(connection: &mut PgConnection, sql: &'static str, event: &Event) -> Result<()> {
    let query = sqlx::query(sql).bind(&event.event_type).bind(&event.aggregate_type).bind(&event.aggregate_id);
    query.bind(payload_text(event)).execute(connection).await?;
    Ok(())
}
