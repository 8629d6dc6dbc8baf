//! No command accepts an option that it ignores, and no variable breaks a command that has no use for it.

use nix::sys::signal::Signal;

use crate::support::{Broker, Database, Kind};

#[tokio::test]
async fn an_option_of_no_use_is_refused_before_anything_happens() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Redis));
    let (id, to) = (db.insert(&broker.topic().await.event("1")).await, broker.url());
    let on_the_outbox = ["migrate", "status", "events list", &format!("replay {id}"), &format!("discard {id}")];
    let others = ["purge --older-than 0s", "actions", "adopt orders", "inbox list"];
    let mut cases: Vec<_> =
        on_the_outbox.into_iter().chain(others).map(|command| (command.to_owned(), "--to", &*to)).collect();
    for (command, option, value) in [
        ("inbox list", "--schema", "billing"),
        ("inbox purge", "--schema", "billing"),
        ("migrate --inbox", "--schema", "billing"),
        ("tail topic", "--schema", "billing"),
        ("tail topic", "--database-url", &db.url),
        ("migrate --print", "--database-url", &db.url),
    ] {
        cases.push((command.to_owned(), option, value));
    }
    for (command, option, value) in cases {
        let (command, option): (Vec<_>, _) = (command.split(' ').collect(), [option, value]);
        for line in [[&command[..], &option].concat(), [&option, &command[..]].concat()] {
            db.outboxd(&line).output().await.assert_fails(2, &["does not take", option[0]]);
        }
    }
    db.outboxd(&["discard", &id.to_string(), "--schema", ""]).output().await.assert_fails(2, &["--schema is empty"]);
    assert_eq!(db.count("PENDING").await, 1);
}

#[tokio::test]
async fn a_variable_of_no_use_is_passed_over() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Redis));
    for to in [&*broker.url(), "${NOT_SET}", ""] {
        db.outboxd(&["status"]).env("OUTBOXD_TO", to).config(broker.destination("main")).succeed().await;
    }
    db.outboxd(&["status"]).env("OUTBOXD_SCHEMA", "").env("OUTBOXD_CONFIG", "").succeed().await;
    db.outboxd(&["migrate", "--inbox"]).env("OUTBOXD_SCHEMA", "Not a name").succeed().await;
    db.outboxd(&["inbox", "list"]).env("OUTBOXD_SCHEMA", "billing").succeed().await;
    db.outboxd(&["status"]).env("OUTBOXD_SCHEMA", "Not a name").output().await.assert_fails(2, &["OUTBOXD_SCHEMA"]);
}

#[tokio::test]
async fn sighup_is_logged_and_the_relay_goes_on() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Redis));
    let (topic, mut relay) = (broker.topic().await, db.relay(&broker.destination("main")));
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;
    relay.signal(Signal::SIGHUP);
    relay.wait_for_log("SIGHUP").await;
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 2).await;
    assert_eq!(relay.stop().await.code, Some(0));
}
