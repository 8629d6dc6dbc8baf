//! `outboxd events`.

use serde_json::json;
use uuid::Uuid;

use crate::{
    scene::{Scene, exact},
    support::Topic,
};

#[tokio::test]
async fn each_filter_narrows_the_list() {
    let scene = Scene::new().await;
    let odd = r"it's \ $rows outbox.events é";
    scene.db.execute("UPDATE outbox.settings SET destinations = '{spare}'").await;
    let mut relay = scene.relay(&["bus"]);
    let old = scene.db.insert(&scene.topic.event(odd).event_type("order.paid")).await;
    scene.db.wait_for("PROCESSED", 1).await;
    let [dead, held] = scene.jam(1).await[..] else { unreachable!() };
    relay.stop().await;
    scene.db.execute("UPDATE outbox.events SET processed_at = '2020-03-04 12:00Z' WHERE status = 'PROCESSED'").await;
    let new = scene.db.insert(&Topic::unique().event(odd).event_type("order_paid")).await;

    let cases: [(&[&str], &[Uuid]); _] = [
        (&[], &[new, held, dead, old]),
        (&["--limit", "2"], &[new, held]),
        (&["--status", "pending"], &[new, held]),
        (&["--status", "DEAD"], &[dead]),
        (&["--status", "processed"], &[old]),
        (&["--status", "discarded"], &[]),
        (&["--type", "order*"], &[new, old]),
        (&["--type", "order_paid"], &[new]),
        (&["--aggregate-id", odd], &[new, old]),
        (&["--aggregate-id", odd, "--aggregate-type", &scene.topic.aggregate_type], &[old]),
        (&["--destination", "bus"], &[held, dead, old]),
        (&["--destination", "spare"], &[]),
        (&["--reason", "1 MiB"], &[dead]),
        (&["--since", "1h"], &[new, held, dead]),
        (&["--since", "2020-03-04", "--until", "2020-03-04T14:01:00+02:00"], &[old]),
        (&["--until", "2020-03-04 12:00"], &[]),
    ];
    for (args, expected) in cases {
        assert_eq!(scene.list(args).await, expected, "{args:?}");
    }
}

#[tokio::test]
async fn pages_neither_skip_nor_repeat() {
    let scene = Scene::new().await;
    let mut ids = scene.db.insert_many(&scene.topic, 7, 1500).await;
    // All in one instant, so that only the sequence number tells them apart.
    scene.db.execute("UPDATE outbox.events SET status = 'PROCESSED', processed_at = now()").await;
    ids.extend(scene.db.insert_many(&scene.topic, 7, 1200).await);
    ids.reverse();
    assert_eq!(scene.list(&["--limit", "5000"]).await, ids);
}

#[tokio::test]
async fn show_says_who_holds_whom() {
    let scene = Scene::new().await;
    let _relay = scene.relay(&["bus"]);
    let ids = scene.jam(2).await;

    let head = &scene.show(ids[0]).await[0]["deliveries"][0];
    assert_eq!((&head["state"], &head["owner"], &head["destination"]), (&json!("dead"), &json!("shop"), &json!("bus")));
    assert_eq!((&head["holding"], &head["holding_next"]), (&exact(2), &json!(ids[1..])));
    assert!(head["reason"].as_str().unwrap().contains("1 MiB"));
    let last = &scene.show(ids[2]).await[0]["deliveries"][0];
    assert_eq!((&last["state"], &last["held_by"], &last["holding"]), (&json!("held"), &json!(ids[0]), &exact(0)));

    let unknown = Uuid::new_v4().to_string();
    scene.db.outboxd(&["events", "show", &unknown]).output().await.assert_fails(1, &[&unknown]);
}

#[tokio::test]
async fn content_is_shown_only_on_request_and_text_stays_text() {
    let scene = Scene::new().await;
    let payload = r#"{"z":  1.000, "card": "private-body"}"#;
    let event = scene.topic.event("\u{1b}[2J").json(payload).headers(json!({ "token": "private-header" }));
    let id = scene.db.insert(&event).await.to_string();

    for args in [&["events", "list"][..], &["events", "show", &id]] {
        for form in [&[][..], &["--json"]] {
            let text = scene.db.outboxd(args).args(form).succeed().await;
            assert!(text.contains(&id) && !text.contains("private") && !text.contains('\u{1b}'), "{text}");
        }
    }
    assert_eq!(scene.json(&["events", "show", &id, "--payload"]).await[0]["content"]["payload"], payload);
    let text = scene.db.outboxd(&["events", "show", &id, "--payload"]).succeed().await;
    assert!(text.contains(payload) && text.contains("private-header"), "{text}");
}
