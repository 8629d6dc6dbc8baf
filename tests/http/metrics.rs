//! The metrics are right, well formed, cheap to scrape, and the ones that the alerts, dashboard and manual name.

use std::{collections::BTreeSet, time::Instant};

use regex::Regex;
use serde_json::{Value, json};

use crate::{
    server::{Scene, Server},
    support::{Command, eventually},
};

const ALERTS: &str = include_str!("../../deploy/prometheus/alerts.yml");
const DASHBOARD: &str = include_str!("../../deploy/grafana/dashboard.json");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

fn promtool(args: &[&str]) -> Command {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/promtool")).args(args)
}

fn names(text: &str) -> BTreeSet<&str> {
    let pattern = Regex::new(r"\b(outbox_[a-z_]+?)(_bucket|_sum|_count)?\b").unwrap();
    pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

#[tokio::test]
async fn a_scrape_tells_what_happened() {
    let scene = Scene::new().await;
    let Scene { db, topic, .. } = &scene;
    db.insert_many(topic, 5, 20).await;
    scene.insert_unroutable("stray").await;
    let late = format!("'test.late', '{}', 'late', now() - interval '10 minutes'", topic.aggregate_type);
    db.execute(&format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, created_at) VALUES ({late})"
    ))
    .await;
    let server = Server::start(scene.command("")).await;

    let metrics = server
        .wait_for_metrics(&[
            (r#"outbox_published_total{destination="main"}"#, 21.0),
            (r#"outbox_destination_up{destination="main"}"#, 1.0),
            ("outbox_pending_events", 0.0),
            ("outbox_processed_events", 21.0),
            ("outbox_dead_events", 1.0),
            ("outbox_in_flight_events", 0.0),
            ("outbox_unowned_lanes", 0.0),
            ("outbox_live_relays", 1.0),
            ("outbox_oldest_pending_age_seconds", 0.0),
        ])
        .await;
    assert_eq!(metrics[r#"outbox_failed_attempts_total{destination="",kind="unrouted",owner=""}"#], 1.0);
    assert_eq!(metrics[r#"outbox_events_estimated{state="pending"}"#], 0.0);
    assert!(metrics["outbox_lanes_owned"] > 0.0);
    let lag =
        |bound: &str| metrics[&format!(r#"outbox_delivery_lag_seconds_bucket{{destination="main",le="{bound}"}}"#)];
    assert_eq!((lag("300"), lag("900")), (20.0, 21.0));

    let scrape = async || Some(server.get("/metrics").text).filter(|text| text.contains("outbox_status_up 1"));
    let text = eventually("a scrape has every figure", scrape).await;
    promtool(&["check", "metrics"]).stdin(&text).succeed().await;
    // That counter appears with the first purge.
    let served = &names(&text) | &BTreeSet::from(["outbox_purged_total"]);
    assert_eq!(names(MANUAL), served);
    for file in [ALERTS, DASHBOARD] {
        assert_eq!(&names(file) - &served, BTreeSet::new());
    }
}

#[tokio::test]
async fn a_broken_adoption_is_counted_and_named_for_the_page() {
    let scene = Scene::new().await;
    scene.db.execute("CREATE TABLE own (id serial, topic text, key text, payload json)").await;
    scene.db.outboxd(&["adopt", "own"]).succeed().await;
    let server = Server::start(scene.command("")).await;
    server.wait_for_metrics(&[("outbox_broken_adoptions", 0.0)]).await;
    scene.db.execute("ALTER TABLE own DISABLE TRIGGER ALL").await;
    server.wait_for_metrics(&[("outbox_broken_adoptions", 1.0)]).await;
    assert_eq!(server.get("/api/status").json()["adoptions"][0]["problem"], "its trigger is disabled, or has been");
}

#[tokio::test]
async fn the_dashboard_queries_are_valid() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(index, target): (usize, &Value)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({ "record": format!("query:{index}"), "expr": query })
    };
    let rules =
        json!({ "groups": [{ "name": "dashboard", "rules": targets.enumerate().map(rule).collect::<Vec<_>>() }] });
    let report = promtool(&["check", "rules", "rules.yml"]).file("rules.yml", rules.to_string()).succeed().await;
    assert!(report.contains(&format!("{} rules found", DASHBOARD.matches("\"expr\"").count())), "{report}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn busy_clients_share_a_query_and_events_still_flow() {
    let scene = Scene::new().await;
    let server = Server::start(scene.command("")).await;
    server.wait_until_ready().await;
    scene.db.insert_many(&scene.topic, 100, 2000).await;

    let started = Instant::now();
    let client = || {
        let round = |_| {
            assert_eq!(server.get("/metrics").status, 200);
            assert!([200, 429].contains(&server.get("/api/events?limit=5").status));
            let status = server.get("/api/status");
            (status.status == 200).then(|| status.json()["at"].to_string())
        };
        (0..10).filter_map(round).collect::<Vec<_>>()
    };
    let moments: Vec<_> = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..6).map(|_| scope.spawn(client)).collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let queries = moments.iter().collect::<BTreeSet<_>>().len() as u64;
    assert!((1..=started.elapsed().as_secs() + 1).contains(&queries), "{queries} queries");
    scene.db.wait_for("PROCESSED", 2000).await;
}
