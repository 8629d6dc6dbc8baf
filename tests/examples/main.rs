//! The examples in other languages, run against the real relay and brokers.

#[path = "../support/mod.rs"]
mod support;

mod example;
mod foreign;

use example::{Example, Language};
use support::{Broker, Database, Kind, eventually};

/// A total that the consumer's database refuses for a while. As part of a payload, it must stay out of logs.
const REFUSED: &str = "987654321";

#[tokio::test(flavor = "multi_thread")]
async fn typescript_on_redis() {
    bills_each_order_once(Language::TypeScript, Kind::Redis).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn python_on_kafka() {
    bills_each_order_once(Language::Python, Kind::Kafka).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn python_on_rabbitmq() {
    bills_each_order_once(Language::Python, Kind::RabbitMq).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn java_on_kafka() {
    bills_each_order_once(Language::Java, Kind::Kafka).await;
}

/// One story, because starting these programs costs more than anything they do.
async fn bills_each_order_once(language: Language, kind: Kind) {
    let example = Example::new(language, Broker::new(kind)).await;
    let Example { shop, billing, broker, topic, .. } = &example;

    example.place_order("a", "100").succeed().await;
    example.place_order("b", REFUSED).succeed().await;
    let together = "SELECT count(*) FROM orders o JOIN outbox.events e ON e.aggregate_id = o.id AND e.xmin = o.xmin";
    assert_eq!(shop.value::<i64>(together).await, 2, "each order and its event share a transaction");
    shop.execute("SELECT outbox.enqueue('order.cancelled', 'order', id) FROM orders").await;

    let route = format!("[[routes]]\nevents = \"*\"\nto = [\"main\"]\ntopic = \"{}\"\n", topic.name);
    let mut relay = shop.relay(&(broker.destination("main") + &route));
    billing.execute(&format!("ALTER TABLE invoices ADD CONSTRAINT refuse CHECK (total <> {REFUSED})")).await;

    crash_before_the_commit(&example).await;
    fail_with_nowhere_to_store_the_message(&example).await;

    // A failure holds its own order and no other. Two workers overlap from here on, as in a rolling deploy.
    let mut workers = [example.worker().spawn(), example.worker().spawn()];
    wait_for_rows(billing, FAILURES, &["b RETRYING", "b HELD"]).await;
    wait_for_rows(billing, INVOICES, &["a 100 cancelled"]).await;
    assert!(!billing.value::<String>("SELECT max(reason) FROM inbox.failures").await.contains(REFUSED));
    billing.execute("ALTER TABLE invoices DROP CONSTRAINT refuse").await;
    let b = format!("b {REFUSED} cancelled");
    wait_for_rows(billing, INVOICES, &["a 100 cancelled", &b]).await;

    // Every event again, a message with no ID, and new events behind them all.
    send_everything_again(shop).await;
    foreign::publish_without_id(broker, topic).await;
    shop.execute(
        "SELECT outbox.enqueue('order.placed', 'order', 'a', '{\"total\": 1}');
         SELECT outbox.enqueue('order.placed', 'order', 'b', '{\"total\": 2}')",
    )
    .await;
    wait_for_rows(billing, INVOICES, &["a 100 cancelled", "a 1 open", &b, "b 2 open"]).await;
    wait_for_rows(billing, FAILURES, &["x\u{fffd} DEAD"]).await;

    // In each format, an own header with the name of another format's changes nothing.
    for (format, event_type) in [("native", "x"), ("cloudevents", "x"), ("debezium", "order.placed")] {
        relay.stop().await;
        relay = shop.relay(&format!("{}{route}format = \"{format}\"", broker.destination("main")));
        let own = serde_json::json!({"aggregate-id": "x", "ce_subject": "x", "ce_id": "x", "id": "x", "event-type": event_type});
        let event = topic.event(format).event_type("order.placed").json(r#"{"total": 3}"#).headers(own);
        shop.insert(&event).await;
        wait_for_rows(billing, &format!("SELECT total::text FROM invoices WHERE order_id = '{format}'"), &["3"]).await;
    }

    eventually("every message is acknowledged", async || foreign::is_drained(broker, topic).await).await;
    for worker in &mut workers {
        example.stop(worker).await.assert_hides(REFUSED);
    }
    if kind == Kind::RabbitMq {
        // A queue's length leaves out what a connected worker has not acknowledged.
        assert_eq!(broker.read(topic).await.len(), 0);
    }
}

/// The worker is killed inside its handler. Later steps need the messages that it had taken.
async fn crash_before_the_commit(example: &Example) {
    let mut blocker = example.billing.pool.begin().await.unwrap();
    sqlx::query("LOCK invoices IN SHARE MODE").execute(&mut *blocker).await.unwrap();
    let mut worker = example.worker().spawn();
    example.shop.wait_for("PROCESSED", 4).await;
    send_everything_again(&example.shop).await;
    let blocked =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'";
    eventually("the handler is blocked", async || {
        assert!(worker.is_running(), "the worker has exited");
        example.billing.value::<i64>(blocked).await > 0
    })
    .await;
    worker.kill().await;
    blocker.rollback().await.unwrap();
}

/// The handler fails and so does `inbox.fail`: the worker must exit and leave the message with the broker.
async fn fail_with_nowhere_to_store_the_message(example: &Example) {
    example.billing.execute("ALTER TABLE inbox.failures ADD CONSTRAINT no_room CHECK (false)").await;
    let output = example.worker().output().await;
    assert!(output.code == Some(1) && output.stderr.contains("no_room"), "{output:#?}");
    output.assert_hides(REFUSED);
    example.billing.execute("ALTER TABLE inbox.failures DROP CONSTRAINT no_room").await;
}

/// Forces duplicates: an event inserted under an ID that was delivered before goes out again.
async fn send_everything_again(shop: &Database) {
    let sent = shop.count("PROCESSED").await;
    shop.execute(
        "INSERT INTO outbox.events (id, event_type, aggregate_type, aggregate_id, payload)
         SELECT id, event_type, aggregate_type, aggregate_id, payload
         FROM (SELECT DISTINCT ON (id) * FROM outbox.events ORDER BY id, seq) AS first ORDER BY seq",
    )
    .await;
    shop.wait_for("PROCESSED", sent + 4).await;
}

const INVOICES: &str = "SELECT concat_ws(' ', order_id, total, CASE WHEN cancelled THEN 'cancelled' ELSE 'open' END)
                        FROM invoices ORDER BY order_id, id";
const FAILURES: &str = "SELECT aggregate_id || ' ' || status FROM inbox.failures ORDER BY position";

async fn wait_for_rows(db: &Database, query: &str, expected: &[&str]) {
    let mut seen = Vec::new();
    eventually(&format!("the rows are {expected:?}"), async || {
        let rows: Vec<String> = db.column(query).await;
        if rows != seen {
            println!("rows: {rows:?}");
            seen = rows;
        }
        seen == expected
    })
    .await;
}
