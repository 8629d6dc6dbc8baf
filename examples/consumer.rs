//! A worker that keeps a total for each order, counting each event once.
//!
//! ```sh
//! outboxd migrate --inbox
//! BROKER_URL=redis://localhost:6379 cargo run --example consumer
//! ```
//!
//! Both read the consumer's database from `DATABASE_URL`. The broker may also be `kafka://` or `amqp://`.

use outboxd::{
    Event,
    inbox::{Handler, Source, Worker},
};
use sqlx::{PgConnection, PgPool};
use tokio::signal::unix::{SignalKind, signal};

#[derive(serde::Deserialize)]
struct OrderPlaced {
    total: i64,
}

/// Adding is not idempotent. It is safe here because `tx` also holds the event's claim.
async fn add_to_total(tx: &mut PgConnection, event: &Event, order: OrderPlaced) -> anyhow::Result<()> {
    sqlx::query(
        "INSERT INTO order_totals VALUES ($1, $2)
         ON CONFLICT (order_id) DO UPDATE SET total = order_totals.total + excluded.total",
    )
    .bind(&event.aggregate_id)
    .bind(order.total)
    .execute(tx)
    .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let pool = PgPool::connect_with(outboxd::db::connect_options(&"${DATABASE_URL}".into())?).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS order_totals (order_id text PRIMARY KEY, total bigint NOT NULL)")
        .execute(&pool)
        .await?;

    let source = Source::from_url("${BROKER_URL}", ["outbox.order"])?;
    let totals = Handler::typed("totals").on("order.placed", add_to_total).owner("billing-team");
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    Ok(Worker::new("billing", &pool).handler(totals).run(source, stop).await?)
}
