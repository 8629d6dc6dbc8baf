//! A database for one test, and events to write into it.

use sqlx::{
    AssertSqlSafe, Connection, Decode, PgConnection, PgExecutor, PgPool, Postgres, Type, postgres::PgPoolOptions,
};
use url::Url;
use uuid::Uuid;

use super::{Command, PATIENCE, Process, Proxy, Stack, Topic, at_port, clean_up, eventually, outboxd, unique};

/// A new database, dropped with this value. Its owner is the superuser `postgres`; every login needs a password.
pub struct Database {
    pub name: String,
    pub url: String,
    pub pool: PgPool,
    pub stack: Stack,
}

/// What the relay has recorded about an event.
#[derive(Debug, PartialEq, Eq)]
pub struct Row {
    pub status: String,
    pub attempts: i32,
    pub last_error: Option<String>,
}

impl Database {
    /// On the shared server, with the outbox installed.
    pub async fn new() -> Self {
        Self::on(&Stack::shared()).await
    }

    /// On this stack's running server, with the outbox installed.
    pub async fn on(stack: &Stack) -> Self {
        let db = Self::empty_on(stack).await;
        db.outboxd(&["migrate"]).succeed().await;
        db
    }

    /// On the shared server, with no outbox.
    pub async fn empty() -> Self {
        Self::empty_on(&Stack::shared()).await
    }

    pub async fn empty_on(stack: &Stack) -> Self {
        let name = unique("test");
        stack.create_database(&name, "").await;
        let url = stack.database_url(&name);
        let options = PgPoolOptions::new().max_connections(12).acquire_timeout(PATIENCE);
        Self { name, pool: options.connect_lazy(&url).unwrap(), url, stack: stack.clone() }
    }

    /// This database's URL with another login.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        let mut url = Url::parse(&self.url).unwrap();
        url.set_username(user).and(url.set_password(Some(password))).unwrap();
        url.into()
    }

    /// This database's URL through another port: a proxy's or PgBouncer's.
    pub fn url_at(&self, port: u16) -> String {
        at_port(&self.url, port)
    }

    /// A proxy in front of the server. See [`Self::url_at`].
    pub fn proxy(&self) -> Proxy {
        Proxy::to(self.stack.port("postgres"))
    }

    /// The binary with these arguments, and this database as `DATABASE_URL`.
    pub fn outboxd(&self, args: &[&str]) -> Command {
        outboxd(args).env("DATABASE_URL", &self.url)
    }

    /// Starts `outboxd run` with this configuration.
    pub fn relay(&self, toml: &str) -> Process {
        self.outboxd(&["run"]).config(toml).spawn()
    }

    /// Runs one or more statements.
    pub async fn execute(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.pool).await.unwrap_or_else(|error| panic!("{error} in {sql}"));
    }

    /// The one value that a query returns.
    pub async fn value<T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin>(&self, sql: &str) -> T {
        self.column(sql).await.into_iter().next().unwrap_or_else(|| panic!("no row from {sql}"))
    }

    /// The first column of a query's rows.
    pub async fn column<T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin>(&self, sql: &str) -> Vec<T> {
        let rows = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&self.pool).await;
        rows.unwrap_or_else(|error| panic!("{error} in {sql}"))
    }

    /// Commits one event.
    pub async fn insert(&self, event: &Event) -> Uuid {
        event.insert(&self.pool).await
    }

    /// Commits `count` events at once, dealt in turn to the aggregates `0..aggregates`. Returns their IDs in order.
    pub async fn insert_many(&self, topic: &Topic, aggregates: usize, count: usize) -> Vec<Uuid> {
        // Random, so that sorting by ID cannot pass for keeping order.
        let ids: Vec<_> = (0..count).map(|_| Uuid::new_v4()).collect();
        let sql = "INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload)
                   SELECT id, 'test.happened', $2, ((n - 1) % $3)::text, json_build_object('n', n)
                   FROM unnest($1) WITH ORDINALITY AS given (id, n) ORDER BY n";
        let query = sqlx::query(sql).bind(&ids).bind(&topic.aggregate_type).bind(i64::try_from(aggregates).unwrap());
        query.execute(&self.pool).await.unwrap();
        ids
    }

    /// How many events have this status.
    pub async fn count(&self, status: &str) -> usize {
        let count: i64 = self.value(&format!("SELECT count(*) FROM outbox.events WHERE status = '{status}'")).await;
        count.try_into().unwrap()
    }

    /// Waits until exactly `count` events have this status.
    pub async fn wait_for(&self, status: &str, count: usize) {
        eventually(&format!("{count} events are {status}"), async || self.count(status).await == count).await;
    }

    /// The sum of `attempts` over all events.
    pub async fn attempts(&self) -> i64 {
        self.value("SELECT coalesce(sum(attempts), 0)::bigint FROM outbox.events").await
    }

    pub async fn row(&self, id: Uuid) -> Row {
        let sql = "SELECT status::text, attempts::integer, last_error FROM outbox.events WHERE id = $1";
        let (status, attempts, last_error) = sqlx::query_as(sql).bind(id).fetch_one(&self.pool).await.unwrap();
        Row { status, attempts, last_error }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if !self.stack.is_private() {
            clean_up(self.stack.drop_database(&self.name));
        }
    }
}

impl Stack {
    pub fn database_url(&self, name: &str) -> String {
        let mut url = Url::parse(&self.var("DATABASE_URL")).unwrap();
        url.set_path(name);
        url.into()
    }

    /// `options` are those of CREATE DATABASE. Unlike a [`Database`], it stays until it is dropped by name.
    pub async fn create_database(&self, name: &str, options: &str) {
        administer(self, format!("CREATE DATABASE {name} {options}")).await;
    }

    pub async fn drop_database(&self, name: &str) {
        administer(self, format!("DROP DATABASE {name} WITH (FORCE)")).await;
    }
}

async fn administer(stack: &Stack, sql: String) {
    let connection = PgConnection::connect(&stack.var("DATABASE_URL")).await;
    let mut connection = connection.expect("PostgreSQL is not running: run scripts/stack up");
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

/// An event to insert with plain SQL, as any application would. Start from [`Topic::event`].
#[derive(Clone, Debug)]
pub struct Event {
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub payload: Option<String>,
    pub payload_bytes: Option<Vec<u8>>,
    pub headers: Option<serde_json::Value>,
}

impl Event {
    pub fn event_type(self, event_type: &str) -> Self {
        Self { event_type: event_type.to_owned(), ..self }
    }

    pub fn json(self, text: &str) -> Self {
        Self { payload: Some(text.to_owned()), payload_bytes: None, ..self }
    }

    pub fn bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { payload: None, payload_bytes: Some(bytes.into()), ..self }
    }

    pub fn no_payload(self) -> Self {
        Self { payload: None, payload_bytes: None, ..self }
    }

    pub fn headers(self, headers: serde_json::Value) -> Self {
        Self { headers: Some(headers), ..self }
    }

    /// Inserts the event through a pool, or inside a transaction (`&mut *transaction`).
    pub async fn insert(&self, executor: impl PgExecutor<'_>) -> Uuid {
        let sql =
            "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload, payload_bytes, headers)
                   VALUES ($1, $2, $3, $4::json, $5, $6) RETURNING id";
        let query = sqlx::query_scalar(sql).bind(&self.event_type).bind(&self.aggregate_type).bind(&self.aggregate_id);
        query.bind(&self.payload).bind(&self.payload_bytes).bind(&self.headers).fetch_one(executor).await.unwrap()
    }
}
