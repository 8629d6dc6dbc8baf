//! A log line for each change of state and none for an event, and trace context left alone.

use serde_json::{Value, json};

use crate::{
    server::{Scene, Server},
    support::{Broker, Database, Kind, eventually, on_each_broker},
};

on_each_broker!(trace_context_passes_through_unchanged);

async fn trace_context_passes_through_unchanged(kind: Kind) {
    let (db, broker) = (Database::new().await, Broker::new(kind));
    let topic = broker.topic().await;
    let (parent, state) = ("00-1f6e2b7a9c0d4e58b3a1c5d7e9f02468-7c3e5a1b9d2f4086-01", "shop=a1, edge=b:2");
    db.insert(&topic.event("1").headers(json!({ "traceparent": parent, "tracestate": state }))).await;
    let _relay = db.relay(&broker.destination("main"));
    let message = &broker.wait_for(&topic, 1).await[0];
    assert_eq!((message.header("traceparent"), message.header("tracestate")), (Some(parent), Some(state)));
}

#[tokio::test]
async fn text_logs_have_no_line_for_an_event_or_a_request() {
    let scene = Scene::new().await;
    let mut server = Server::start(scene.command("").args(&["--log-level", "trace"])).await;
    scene.db.insert_many(&scene.topic, 100, 1000).await;
    for aggregate in 0..50 {
        scene.insert_unroutable(&aggregate.to_string()).await;
        assert_eq!(server.get("/healthz").status, 200);
    }
    scene.db.wait_for("PROCESSED", 1000).await;
    server.process.wait_for_log("events are DEAD").await;

    let log = server.process.stop().await.assert_hides("private").stderr.clone();
    assert!(log.lines().count() < 25, "{log}");
    assert!(log.lines().all(|line| line.contains("Z  INFO ") || line.contains("Z  WARN ")), "{log}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn json_logs_tell_of_an_outage_once_however_often_it_is_retried() {
    let Scene { db, broker, topic } = Scene::new().await;
    let proxy = broker.proxy().await;
    let command = db.outboxd(&["run"]).env("OUTBOXD_LOG_FORMAT", "json");
    let mut relay = command.config(broker.destination_via("main", &proxy)).spawn();
    relay.wait_for_log("the destination is up").await;

    proxy.refuse();
    let before = proxy.connections();
    db.insert_many(&topic, 10, 100).await;
    relay.wait_for_log("the destination is unavailable").await;
    eventually("the relay has retried", async || proxy.connections() >= before + 5).await;
    proxy.resume();
    db.wait_for("PROCESSED", 100).await;
    eventually("the recovery is logged", async || relay.log().matches("the destination is up").count() == 2).await;

    let output = relay.stop().await;
    let lines: Vec<Value> = output.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()), "{output:#?}");
    let about_it: Vec<_> =
        lines.iter().filter(|line| line["destination"] == "main" && line["problem"].is_null()).collect();
    // A new cause is a change too, such as a refusal after the connection broke.
    assert!(about_it.windows(2).all(|pair| pair[0]["reason"] != pair[1]["reason"]), "{output:#?}");
    assert_eq!((&about_it[1]["level"], output.stdout.as_str()), (&json!("WARN"), ""));
}
