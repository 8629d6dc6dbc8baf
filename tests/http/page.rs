//! The operator page in Chromium. This sets the scene and checks the result; tests/page/browser.js does the clicking.

use std::time::Duration;

use serde_json::json;

use crate::{
    server::{Scene, Server, TOKEN},
    support::{Broker, Command, Kind, eventually, eventually_within, ids},
};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'">"#;
/// The first run also installs Chromium.
const BROWSER_TIME: Duration = Duration::from_mins(10);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_operator_handles_an_incident() {
    let Scene { db, broker, topic } = Scene::new().await;
    let config = format!(
        "{}\n{}\n[[routes]]\nevents = 'test.*'\nto = ['live']\n\
         [[routes]]\nevents = 'order.*'\nto = ['bus']\nowner = 'checkout-team'\n[retry]\nmax_attempts = 1",
        broker.destination("live"),
        Broker::new(Kind::Kafka).destination("bus"),
    );
    let delivered = db.insert(&topic.event("42")).await;
    let hostile = db.insert(&topic.event(MARKUP).event_type(MARKUP).json(&json!(MARKUP).to_string())).await;
    // Kafka has no topic with a space in its name.
    let rejected = "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id) \
                    SELECT 'order.placed', 'gift order', gen_random_uuid() FROM generate_series(1, 3)";
    db.execute(rejected).await;
    db.execute("CREATE TABLE own (id serial, topic text, key text, payload json)").await;
    db.outboxd(&["adopt", "own"]).succeed().await;
    let writable = Server::start(db.outboxd(&["run"]).config(&config).env("OUTBOXD_HTTP_TOKEN", TOKEN)).await;
    let read_only = Server::start(db.outboxd(&["run"]).config(&config)).await;
    db.wait_for("DEAD", 4).await;
    db.wait_for("PROCESSED", 1).await;

    let reject_more = format!("{rejected}; {}", rejected.replace("gift", "bulk").replace("1, 3", "1, 2"));
    let scene = json!({
        "writable": writable.url, "readOnly": read_only.url, "token": TOKEN, "markup": MARKUP, "hostile": hostile,
        "delivered": delivered, "database": db.url, "rejectMore": reject_more,
        "screenshots": concat!(env!("CARGO_TARGET_TMPDIR"), "/page"),
    });
    let script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/page"));
    let mut browser = script.args(&["browser", &scene.to_string()]).spawn();
    eventually_within(BROWSER_TIME, "the browser is done", async || !browser.is_running()).await;
    assert_eq!(browser.wait().await.code, Some(0));

    assert_eq!((db.count("DEAD").await, db.count("DISCARDED").await), (0, 9));
    eventually("the event arrives again", async || ids(&broker.read(&topic).await) == [delivered; 2]).await;
    let record = "SELECT concat_ws(' ', action, changed, actor, note) FROM outbox.actions ORDER BY id";
    let expected = [
        "replay 1 on-call via HTTP",
        "discard 1 on-call via HTTP",
        "discard 6 on-call via HTTP test orders",
        "discard 2 on-call via HTTP",
    ];
    assert_eq!(db.column::<String>(record).await, expected);
}
