//! Ordinary mistakes in running relays, none of which may give a wrong result.

use crate::{
    scene::{Scene, heartbeats, wait_for_lacking, wait_for_relays, wait_for_status},
    support::{Broker, Database, Kind, Stack, assert_in_order, eventually},
};

#[tokio::test]
async fn a_relay_that_would_send_elsewhere_takes_no_lanes_until_the_others_have_stopped() {
    let (mut scene, elsewhere) = (Scene::new(Kind::Kafka).await, Broker::new(Kind::Redis));
    let mut first = scene.db.outboxd(&["run", "--to", &scene.broker.url()]).spawn();
    wait_for_relays(&scene.db, 1).await;
    let second = scene.db.outboxd(&["run", "--to", &elsewhere.url()]).spawn();
    assert!(second.wait_for_log("on standby").await.contains("is Redis at"));
    scene.write_many(1000, 1000).await;
    scene.all_arrive_once().await;
    assert!(elsewhere.read(&scene.topic).await.is_empty());
    assert!(scene.db.outboxd(&["status"]).succeed().await.contains("would send events elsewhere"));
    let doctor = scene.db.outboxd(&["doctor"]).output().await;
    assert!(doctor.code == Some(1) && doctor.stdout.contains("is on standby"), "{doctor:?}");

    // This is also how a rollout to a new address ends.
    first.stop().await;
    let later = scene.db.insert_many(&scene.topic, 100, 100).await;
    assert_in_order(&elsewhere.wait_for(&scene.topic, 100).await, &later);
}

#[tokio::test]
async fn other_routes_put_a_relay_on_standby_but_a_spare_destination_or_another_spelling_does_not() {
    let scene = Scene::new(Kind::Redis).await;
    let _first = scene.relay("");
    let respelled = scene.broker.destination_at("main", &format!("{}/0", scene.broker.address()));
    let spare = scene.broker.destination("spare");
    let _second = scene.db.relay(&format!("{respelled}{spare}[[routes]]\nto = ['main']\nowner = 'shop'"));
    wait_for_relays(&scene.db, 2).await;
    let third = scene.relay("[[routes]]\nto = ['main']\ntopic = 'renamed'");
    assert!(third.wait_for_log("on standby").await.contains("their routes differ"));
}

#[tokio::test]
async fn a_default_never_shortens_the_retention_last_stated() {
    let scene = Scene::new(Kind::Redis).await;
    let mut relay = scene.relay("[retention]\nprocessed = '365d'");
    wait_for_relays(&scene.db, 1).await;
    relay.stop().await;
    let history = "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, status, processed_at)
                   SELECT 'old', 'old', days, 'PROCESSED', now() - days * interval '1 day' FROM unnest('{10, 60, 400}'::int[]) days";
    scene.db.execute(history).await;

    for unstated in ["", "[retention]"] {
        let mut relay = scene.relay(unstated);
        wait_for_relays(&scene.db, 1).await;
        scene.db.wait_for("PROCESSED", 2).await;
        heartbeats(&scene.db, 2).await;
        relay.stop().await;
    }
    scene.db.outboxd(&["purge"]).succeed().await;
    assert_eq!(scene.db.count("PROCESSED").await, 2);
    let _relay = scene.relay("[retention]\nprocessed = '30d'");
    scene.db.wait_for("PROCESSED", 1).await;
}

#[tokio::test]
async fn a_resend_keeps_its_sequence_and_says_what_it_is() {
    let mut scene = Scene::new(Kind::Redis).await;
    let _relay = scene.relay("");
    scene.write_many(1, 2).await;
    scene.all_arrive_once().await;
    for copies in 3..=4 {
        scene.command("replay", scene.written[0]).await;
        scene.db.wait_for("PROCESSED", copies).await;
    }
    let messages = scene.broker.read(&scene.topic).await;
    let marks: Vec<_> =
        messages.iter().map(|message| (message.header("sequence").unwrap(), message.header("resent"))).collect();
    assert_eq!(marks, [("1", None), ("2", None), ("1", Some("true")), ("1", Some("true"))]);
}

#[tokio::test]
async fn a_destination_that_nothing_knows_is_an_error() {
    let scene = Scene::new(Kind::Redis).await;
    let mut relay = scene.relay("");
    wait_for_relays(&scene.db, 1).await;
    relay.stop().await;
    for command in [&["replay"][..], &["discard"], &["events", "list"]] {
        let with = |name| scene.db.outboxd(command).args(&["--destination", name]);
        with("mian").output().await.assert_fails(2, &["`mian`", "`main`"]);
        with("main").succeed().await;
    }
}

#[tokio::test]
async fn a_discard_gives_up_only_the_deliveries_that_match() {
    for filter in [["--reason", "header called CC"], ["--status", "dead"]] {
        let (mut scene, picky) = (Scene::new(Kind::Redis).await, Broker::new(Kind::RabbitMq));
        picky.create(&scene.topic).await;
        let proxy = scene.broker.proxy().await;
        proxy.refuse();
        scene.write(&scene.event("0").headers(serde_json::json!({ "CC": "x" }))).await;
        let both = "[[routes]]\nto = ['away', 'picky']\n[retry]\nmax_attempts = 1";
        let _relay =
            scene.db.relay(&(scene.broker.destination_via("away", &proxy) + &picky.destination("picky") + both));
        scene.db.wait_for("DEAD", 1).await;
        wait_for_lacking(&scene.db, "away", 1).await;
        wait_for_status(&scene.db, "away: cannot connect").await;

        assert!(scene.db.outboxd(&["discard"]).args(&filter).succeed().await.contains("Discarded 1 event"));
        proxy.resume();
        assert_in_order(&scene.broker.wait_for(&scene.topic, 1).await, &scene.written);
        scene.db.wait_for("DISCARDED", 1).await;
    }
}

#[tokio::test]
async fn events_that_a_destination_has_yet_to_come_to_can_be_given_up_there_or_follow_it_to_new_routes() {
    let (mut scene, other) = (Scene::new(Kind::Redis).await, Broker::private(Kind::Redis, &[]).await);
    let proxy = other.proxy().await;
    proxy.refuse();
    let mut relay = scene.relay(&(other.destination_via("other", &proxy) + "[[routes]]\nto = ['main', 'other']"));
    scene.write_many(2, 10).await;
    wait_for_lacking(&scene.db, "other", 10).await;
    relay.stop().await;
    let status = scene.db.outboxd(&["status", "--json"]).json().await;
    assert_eq!((&status["held"]["value"], &status["destinations"][0]["name"]), (&10.into(), &"other".into()));

    scene.db.outboxd(&["discard", "--destination", "other", "--aggregate-id", "1"]).succeed().await;
    let _relay = scene.relay(&(other.destination("other") + "[[routes]]\nto = ['main']\ntopic = 'renamed'"));
    scene.db.wait_for("PROCESSED", 5).await;
    let kept: Vec<_> = scene.written.iter().copied().step_by(2).collect();
    assert_in_order(&other.read(&scene.topic).await, &kept);
    assert_eq!((scene.db.count("DISCARDED").await, scene.broker.read(&scene.topic).await.len()), (5, 10));
}

#[tokio::test]
async fn a_sequence_that_is_behind_the_rows_is_put_right_before_anything_is_sent() {
    let mut scene = Scene::new(Kind::Redis).await;
    // Some waiting events have numbers as low as the new ones will.
    scene.write_many(3, 3).await;
    scene.db.execute("SELECT setval('outbox.events_seq_seq', 1000)").await;
    scene.write_many(5, 50).await;
    scene.db.execute("SELECT setval('outbox.events_seq_seq', 3)").await;
    scene.write_many(8, 40).await;
    let relay = scene.relay("");
    scene.all_arrive_once().await;
    relay.wait_for_log("the outbox's sequence was behind its rows").await;
}

#[tokio::test]
async fn a_switch_over_by_logical_replication_keeps_the_order() {
    let stack = Stack::private();
    stack.up(&["postgres"]).await;
    let (old, new) = (Database::on(&stack).await, Database::on(&stack).await);
    let mut scene = Scene::with(old, Broker::new(Kind::Redis)).await;
    scene.write_many(5, 20).await;
    scene.db.execute("CREATE PUBLICATION everything FOR TABLE outbox.events").await;
    scene.db.execute("SELECT pg_create_logical_replication_slot('everything', 'pgoutput')").await;
    let subscribe = format!(
        "CREATE SUBSCRIPTION everything CONNECTION '{}' PUBLICATION everything WITH (create_slot = false)",
        scene.db.url
    );
    new.execute(&subscribe).await;
    new.wait_for("PENDING", 20).await;
    scene.write_many(5, 20).await;
    new.wait_for("PENDING", 40).await;
    new.execute("DROP SUBSCRIPTION everything").await;

    // More new events than old ones, so a sequence that started from 1 would have caught up unnoticed.
    scene.db = new;
    scene.write_many(5, 100).await;
    let _relay = scene.relay("");
    scene.all_arrive_once().await;
}

/// From PostgreSQL 17 on, a partition draws from its parent's sequence. Before, the writer has to do that.
#[tokio::test]
async fn a_late_commit_straight_into_the_partition_is_not_overtaken() {
    let mut scene = Scene::new(Kind::Redis).await;
    let _relay = scene.relay("");
    let has_identity = scene.db.value::<bool>("SELECT current_setting('server_version_num')::int >= 170000").await;
    let insert = format!(
        "INSERT INTO outbox.events_pending (seq, event_type, aggregate_type, aggregate_id) VALUES ({}, 'late', '{}', '0') RETURNING id",
        if has_identity { "DEFAULT" } else { "nextval('outbox.events_seq_seq')" },
        scene.topic.aggregate_type
    );
    let mut late = scene.db.pool.begin().await.unwrap();
    let id = sqlx::query_scalar(sqlx::AssertSqlSafe(insert)).fetch_one(&mut *late).await.unwrap();
    scene.write(&scene.event("other")).await;
    eventually("the later number has gone", async || scene.db.count("PROCESSED").await == 1).await;
    heartbeats(&scene.db, 4).await;
    late.commit().await.unwrap();
    scene.written.push(id);
    scene.write(&scene.event("0")).await;
    scene.all_arrive_once().await;
}
