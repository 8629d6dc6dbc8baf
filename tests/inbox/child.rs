//! The worker that tests start, stop and kill. It is this test program, run again with `WORKER` set.
//!
//! It prints each call of a handler, and its metrics whenever they change.

use std::time::Duration;

use outboxd::{
    Event,
    config::{Config, Retry},
    inbox::{Effect, Handler, Source, Worker},
};
use serde::{Deserialize, Serialize};
use sqlx::{PgConnection, PgPool};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub name: String,
    pub database: String,
    /// Whether the database is behind PgBouncer.
    pub pooled: bool,
    pub destination: String,
    pub topic: String,
    pub group: String,
    pub handlers: Vec<String>,
    pub batch: u16,
    pub ordered: bool,
    pub max_attempts: u16,
    pub timeout: Duration,
    pub retention: Option<Duration>,
    /// The address of a payment service to call for each event.
    pub payments: Option<String>,
}

#[tokio::test]
#[ignore = "not a test: the other tests run it as their worker process"]
async fn main() {
    let Ok(settings) = std::env::var("WORKER") else { return };
    let settings: &'static Settings = Box::leak(serde_json::from_str(&settings).unwrap());
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    tokio::spawn(print_metrics(metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap()));

    let options = outboxd::db::connect_options(&settings.database.as_str().into()).unwrap();
    let pool = PgPool::connect_lazy_with(if settings.pooled { options.statement_cache_capacity(0) } else { options });
    let (initial_delay, max_delay) = (Duration::from_millis(20), Duration::from_millis(200));
    let mut retry = Retry::default();
    retry.max_attempts = settings.max_attempts.try_into().unwrap();
    (retry.initial_delay, retry.max_delay) = (initial_delay, max_delay);
    let mut worker = Worker::new(&settings.name, &pool).retry(retry).timeout(settings.timeout);
    if let Some(retention) = settings.retention {
        worker = worker.retention(retention);
    }
    for name in &settings.handlers {
        let pool = pool.clone();
        let handler = Handler::batch(name, settings.batch, move |tx, events| {
            let (consumer, pool) = (format!("{}/{name}", settings.name), pool.clone());
            Box::pin(async move {
                for event in events {
                    handle(tx, &consumer, event).await?;
                    if let Some(address) = &settings.payments {
                        crate::effects::pay(Effect::new(&pool, &consumer, &event.id, "charge"), address).await?;
                    }
                }
                Ok(())
            })
        });
        worker = worker.handler(handler.owner("billing-team"));
    }
    let (_, destination) = settings.destination.parse::<Config>().unwrap().destinations.pop_first().unwrap();
    let source =
        Source::new(destination, [&settings.topic]).group(&settings.group).takeover_after(Duration::from_secs(4));
    worker.run(if settings.ordered { source } else { source.unordered() }, terminate.recv()).await.unwrap();
}

async fn handle(tx: &mut PgConnection, consumer: &str, event: &Event) -> anyhow::Result<()> {
    println!("call {consumer} {}", event.id);
    tracing::info!("in the handler");
    let fault: Option<String> = sqlx::query_scalar("SELECT apply($1, $2, $3, $4)")
        .bind(consumer)
        .bind(&event.id)
        .bind(&event.aggregate_id)
        .bind(&event.payload)
        .fetch_one(&mut *tx)
        .await?;
    let payload = String::from_utf8_lossy(event.payload.as_deref().unwrap_or_default());
    match fault.as_deref() {
        Some("error") => anyhow::bail!("the ledger is closed"),
        Some("panic") => panic!("cannot take {payload}"),
        Some("outage") => anyhow::bail!(outboxd::Unavailable),
        Some("exit") => nix::sys::signal::raise(nix::sys::signal::SIGKILL)?,
        Some("hang") => std::future::pending().await,
        Some("bad cast") => _ = sqlx::query("SELECT $1::text::integer").bind(payload).execute(tx).await?,
        Some("swallow") => _ = sqlx::query("SELECT 1 / 0").execute(tx).await,
        Some("disconnect") => _ = sqlx::query("SELECT pg_terminate_backend(pg_backend_pid())").execute(tx).await?,
        _ => {}
    }
    Ok(())
}

async fn print_metrics(metrics: metrics_exporter_prometheus::PrometheusHandle) {
    let mut last = Vec::new();
    loop {
        let now: Vec<String> = metrics.render().lines().map(str::to_owned).collect();
        now.iter().filter(|line| !last.contains(*line)).for_each(|line| println!("{line}"));
        last = now;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
