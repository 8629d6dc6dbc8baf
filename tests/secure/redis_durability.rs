//! A Redis acknowledgement waits for replicas and for the disk, where the server has them.

use nix::sys::signal::{Signal, kill};

use crate::{
    support::{Broker, Kind, Stack, assert_no_duplicates, eventually},
    trial::{Trial, accepted, refused},
};

/// How many times the server has run a command.
async fn calls(broker: &Broker, command: &str) -> usize {
    let stats: redis::InfoDict = broker.redis(&["INFO", "commandstats"]).await;
    let line: Option<String> = stats.get(&format!("cmdstat_{command}"));
    line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
}

pub async fn wait_for_replicas(primary: &Broker, count: usize) {
    let online = async || primary.redis::<String>(&["INFO", "replication"]).await.matches("state=online").count();
    eventually(&format!("{count} replicas are online"), async || online().await == count).await;
}

async fn primary_and_replica() -> (Broker, Broker) {
    let users = [
        "user blind on nopass ~* +@all -@dangerous",
        "user hasty on nopass ~* +@all -wait",
        "repl-diskless-sync-delay 0",
    ];
    let primary = Broker::private(Kind::Redis, &users).await;
    let replica =
        Broker::private(Kind::Redis, &[&format!("replicaof 127.0.0.1 {}", primary.stack.port("redis"))]).await;
    wait_for_replicas(&primary, 1).await;
    (primary, replica)
}

fn as_user(broker: &Broker, user: &str) -> String {
    broker.destination("main").replace("://", &format!("://{user}:any@"))
}

#[tokio::test]
async fn a_silent_replica_holds_the_acknowledgement_and_a_dead_one_does_not() {
    let (primary, replica) = primary_and_replica().await;
    let mut trial = Trial::new(&primary, primary.destination("main") + "lost_replica_hold = '1s'").await;
    let relay = trial.relay();
    trial.flow().await;
    assert_eq!(replica.read(&trial.topic).await.len(), 20);

    kill(replica.stack.pid("redis"), Signal::SIGSTOP).unwrap();
    trial.write(20).await;
    relay.wait_for_log("too few Redis replicas").await;
    assert_eq!(trial.db.count("PENDING").await, 20);
    accepted(&primary, primary.destination("main") + "wait_for_replicas = false").await;

    replica.kill().await;
    relay.wait_for_log("lost a replica").await;
    trial.finish(relay).await;
}

#[tokio::test]
async fn min_replicas_holds_events_without_writing_them() {
    let (primary, replica) = primary_and_replica().await;
    replica.stop().await;
    wait_for_replicas(&primary, 0).await;
    let mut trial = Trial::new(&primary, primary.destination("main") + "min_replicas = 1").await;
    trial.write(20).await;
    let relay = trial.relay();
    relay.wait_for_log("too few Redis replicas").await;
    assert_eq!((trial.db.count("PENDING").await, calls(&primary, "xadd").await), (20, 0));
    replica.start().await;
    trial.finish(relay).await;
}

#[tokio::test]
async fn a_user_who_cannot_see_the_replicas_still_waits_for_them() {
    let (primary, replica) = primary_and_replica().await;
    let mut trial = Trial::new(&primary, as_user(&primary, "blind")).await;
    let relay = trial.relay();
    trial.flow().await;

    kill(replica.stack.pid("redis"), Signal::SIGSTOP).unwrap();
    trial.write(20).await;
    relay.wait_for_log("too few Redis replicas").await;
    assert_eq!(trial.db.count("PENDING").await, 20);
    kill(replica.stack.pid("redis"), Signal::SIGCONT).unwrap();
    trial.finish(relay).await;
}

#[tokio::test]
async fn a_user_who_may_not_wait_and_a_url_of_a_replica_are_told_so() {
    let (primary, replica) = primary_and_replica().await;
    tokio::join!(
        refused(&primary, as_user(&primary, "hasty"), "may not run WAIT"),
        refused(&replica, replica.destination("main"), "read-only replica"),
    );
}

async fn redis8(policy: &str) -> Broker {
    let stack = Stack::private();
    let lines = ["appendonly yes", &format!("appendfsync {policy}"), "user blind on nopass ~* +@all -@dangerous"];
    stack.configure("redis8", &lines).await;
    stack.start("redis8").await;
    Broker::on(Kind::Redis, &stack)
}

#[tokio::test]
async fn many_streams_and_batches_share_each_sync() {
    let broker = redis8("everysec").await;
    let trial = Trial::new(&broker, broker.destination("main")).await;
    trial
        .db
        .execute(
            "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'made', 'type' || n % 200, n::text, '{}' FROM generate_series(1, 10000) AS n",
        )
        .await;
    let relay = trial.relay();
    trial.db.wait_for("PROCESSED", 10_000).await;
    let waits = calls(&broker, "waitaof").await;
    assert!((2..200).contains(&waits), "{waits} waits for 200 streams");
    trial.finish_quietly(relay).await;
}

#[tokio::test]
async fn a_sync_that_never_comes_is_not_taken_for_done() {
    let broker = redis8("no").await;
    // A user who may read the policy knows better than to wait.
    accepted(&broker, broker.destination("main")).await;
    accepted(&broker, as_user(&broker, "blind") + "wait_for_fsync = false").await;

    let mut trial = Trial::new(&broker, as_user(&broker, "blind")).await;
    trial.write(20).await;
    let relay = trial.relay();
    relay.wait_for_log("does not sync its append-only file").await;
    assert_eq!(trial.db.count("PENDING").await, 20);
    broker.redis::<()>(&["CONFIG", "SET", "appendfsync", "always"]).await;
    trial.finish(relay).await;
}

#[tokio::test]
async fn streams_are_trimmed_only_when_asked() {
    let broker = Broker::new(Kind::Redis);
    for (setting, expected) in [("", 1000..=1000), ("max_len = 200", 200..=300)] {
        let mut trial = Trial::new(&broker, broker.destination("main") + setting).await;
        trial.write(1000).await;
        let _relay = trial.relay();
        trial.processed().await;
        let kept = broker.read(&trial.topic).await;
        assert_no_duplicates(&kept);
        assert!(expected.contains(&kept.len()), "{} entries with `{setting}`", kept.len());
    }
}
