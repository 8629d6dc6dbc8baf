//! The application, and its operator. Each change to an account is noted in a ledger, in the same transaction as its
//! event. So the ledger says what was committed and in which order, even when a writer never learns that.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use sqlx::PgPool;
use tokio::time::{sleep, sleep_until};

use crate::{
    support::{Database, Kind, PATIENCE, eventually},
    world::{ROUTES, World},
};

/// About how many events of a run are written to be rejected.
const SPOILED: f64 = 40.0;
/// The slow writer has accounts of its own, below zero, or the others would wait for its locks.
const SLOW_ACCOUNTS: i32 = 8;

/// The row locks order the writers of an account. A spoiled event has either a date that no destination takes, or a
/// header that only RabbitMQ refuses.
const CHANGE: &str = "
    WITH locked AS (SELECT id FROM accounts WHERE id = ANY ($1) ORDER BY id FOR UPDATE),
    changed AS (UPDATE accounts a SET version = a.version + $2 FROM locked WHERE a.id = locked.id RETURNING a.*),
    noted AS (
        INSERT INTO ledger
        SELECT gen_random_uuid(), id, v, route, $3 AND id = $1[1] AND v = version - $2 / 2
        FROM changed, generate_series(version - $2 + 1, version) v RETURNING *)
    INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload, created_at, headers)
    SELECT event_id, format('route%s.changed', route), 'route' || route, account, format('[%s,%s]', account, version)::json,
           CASE WHEN spoiled AND NOT by_header THEN 'infinity' ELSE now() END,
           CASE WHEN spoiled AND by_header THEN '{\"CC\": \"x\"}'::jsonb END
    FROM noted, LATERAL (SELECT route = ANY ($4) AS by_header) spoiling ORDER BY version";

pub struct Workload {
    pool: PgPool,
    events: u64,
    accounts: i32,
    started: Instant,
    duration: Duration,
    committed: AtomicU64,
}

impl Workload {
    /// Prepares to write `events` events, spread over `duration`.
    pub async fn install(db: &Database, events: u64, duration: Duration) -> Self {
        let accounts = (events / 100).clamp(100, 100_000) as i32;
        db.execute(&format!(
            "CREATE TABLE accounts (id integer PRIMARY KEY, route integer, version integer);
             INSERT INTO accounts SELECT id, abs(id) % {}, 0 FROM generate_series(-{SLOW_ACCOUNTS}, {accounts} - 1) id;
             CREATE TABLE ledger (event_id uuid, account integer, version integer, route integer, spoiled boolean)",
            ROUTES.len()
        ))
        .await;
        Self { pool: db.pool.clone(), events, accounts, started: Instant::now(), duration, committed: 0.into() }
    }

    pub fn committed(&self) -> u64 {
        self.committed.load(Ordering::Relaxed)
    }

    /// A `slow` writer commits long after those that began later.
    pub async fn write(self: Arc<Self>, mut random: fastrand::Rng, slow: bool) {
        let mut failing_since = None;
        while self.committed() < self.events {
            let due = self.started + self.duration.mul_f64(self.committed() as f64 / self.events as f64);
            sleep_until(due.into()).await;
            match self.transact(&mut random, slow).await {
                Ok(events) => {
                    failing_since = None;
                    self.committed.fetch_add(events, Ordering::Relaxed);
                }
                Err(error) => {
                    let since = failing_since.get_or_insert_with(Instant::now);
                    assert!(since.elapsed() < PATIENCE, "a writer keeps failing: {error}");
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    /// Returns how many events it committed.
    async fn transact(&self, random: &mut fastrand::Rng, slow: bool) -> sqlx::Result<u64> {
        let (accounts, pause): (Vec<i32>, _) = if slow {
            (vec![-random.i32(1..=SLOW_ACCOUNTS)], Duration::from_millis(random.u64(0..3000)))
        } else {
            let width = random.i32(1..=(self.accounts / 100).max(10));
            // Squaring makes the first accounts hot.
            ((0..width).map(|_| (random.f64().powi(2) * f64::from(self.accounts)) as i32).collect(), Duration::ZERO)
        };
        let (each, commits) = (random.i32(1..=5), random.u8(0..20) > 0);
        let spoil = random.f64() < SPOILED * f64::from(each) * accounts.len() as f64 / self.events as f64;
        let to_rabbitmq = (0..).zip(ROUTES).filter(|(_, kinds)| kinds.contains(&Kind::RabbitMq));
        let to_rabbitmq: Vec<i32> = to_rabbitmq.map(|(route, _)| route).collect();

        let mut transaction = self.pool.begin().await?;
        let change = sqlx::query(CHANGE).bind(accounts).bind(each).bind(spoil).bind(to_rabbitmq);
        let events = change.execute(&mut *transaction).await?.rows_affected();
        sleep(pause).await;
        if commits { transaction.commit().await.map(|()| events) } else { transaction.rollback().await.map(|()| 0) }
    }
}

/// Corrects and replays DEAD events for ever. While the database is down that fails, and the next round makes up.
pub async fn mend_and_replay(world: Arc<World>) {
    let mend =
        "UPDATE outbox.events_pending SET created_at = now(), headers = NULL, payload = rtrim(payload::text)::json
                WHERE status = 'DEAD'";
    loop {
        sleep(Duration::from_millis(500)).await;
        if sqlx::raw_sql(mend).execute(&world.db.pool).await.is_ok_and(|done| done.rows_affected() > 0) {
            world.db.outboxd(&["replay", "--status", "DEAD"]).output().await;
        }
    }
}

/// Keeps the first undelivered rows that it finds locked for a while.
pub async fn lock_rows(db: &Database, lasts: Duration) {
    let lock = async {
        let mut transaction = db.pool.begin().await?;
        let some = "SELECT FROM outbox.events_pending LIMIT 20 FOR UPDATE SKIP LOCKED";
        while sqlx::raw_sql(some).execute(&mut *transaction).await?.rows_affected() == 0 {
            sleep(Duration::from_millis(2)).await;
        }
        std::future::pending::<sqlx::Result<()>>().await
    };
    // A crash of the database ends it early.
    let _ = tokio::time::timeout(lasts, lock).await;
}

/// Writes an event that is padded beyond what Redis reads, and takes the padding off after a while if no operator has.
pub async fn poison(db: &Database, lasts: Duration) {
    let route = ROUTES.iter().position(|kinds| *kinds == [Kind::Redis]).unwrap();
    let write = format!(
        "WITH changed AS (UPDATE accounts SET version = version + 1 WHERE id = {account} RETURNING *),
         noted AS (INSERT INTO ledger SELECT gen_random_uuid(), id, version, route, true FROM changed RETURNING *)
         INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload)
         SELECT event_id, 'route{route}.changed', 'route{route}', account,
                (format('[%s,%s]', account, version) || repeat(' ', 3000000))::json FROM noted",
        account = route + 10 * ROUTES.len(),
    );
    let succeeds = async |sql: &str| sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&db.pool).await.is_ok();
    eventually("the poison is written", async || succeeds(&write).await).await;
    sleep(lasts).await;
    let unpad = "UPDATE outbox.events_pending SET payload = rtrim(payload::text)::json WHERE size > 1000000";
    eventually("the padding is off", async || succeeds(unpad).await).await;
}
