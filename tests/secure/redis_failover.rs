//! Sentinel and Cluster, over TLS and with a login: nothing acknowledged is lost when the primary changes.

use futures_util::future::join_all;
use redis::Value;

use crate::{
    certificates::Certificates,
    redis_durability::wait_for_replicas,
    support::{Broker, Kind, Stack, Topic, assert_in_order, eventually},
    trial::{MARKER, Trial},
};

/// A server or a Sentinel. The test speaks plain text to it, and everything else TLS.
struct Node {
    broker: Broker,
    port: u16,
}

impl Node {
    async fn start(service: &str, tls: &Certificates, lines: &str) -> Self {
        let stack = Stack::private();
        let (plain, port) = (stack.port("redis"), stack.port("tls"));
        let common = format!("port {plain}\nuser app on >{MARKER} ~* +@all");
        let lines = lines.replace("BUS", &stack.port("bus").to_string());
        stack.configure(service, &[&tls.redis_lines("node", port), &common, &lines]).await;
        stack.start(service).await;
        Self { broker: Broker::on(Kind::Redis, &stack), port }
    }

    fn url(&self) -> String {
        format!("rediss://app:{MARKER}@127.0.0.1:{}", self.port)
    }

    async fn run(&self, command: &str) -> String {
        format!("{:?}", self.broker.redis::<Value>(&command.split(' ').collect::<Vec<_>>()).await)
    }

    async fn until(&self, command: &str, word: &str, times: usize) {
        let what = format!("{command} says {word} {times} times");
        eventually(&what, async || self.run(command).await.matches(word).count() == times).await;
    }
}

const SERVER: &str = "repl-diskless-sync-delay 0\n";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sentinel_planned_failover_and_then_a_crash() {
    let home = Stack::private();
    let tls = Certificates::new(&home);
    let first = Node::start("redis", &tls, SERVER).await;
    let second = Node::start("redis", &tls, &format!("{SERVER}replicaof 127.0.0.1 {}", first.port)).await;
    wait_for_replicas(&first.broker, 1).await;
    let watch = format!(
        "sentinel monitor Main_1 127.0.0.1 {} 2\nsentinel down-after-milliseconds Main_1 4000\n\
         sentinel failover-timeout Main_1 5000",
        first.port
    );
    let sentinels = join_all((0..3).map(|_| Node::start("sentinel", &tls, &watch))).await;
    for sentinel in &sentinels {
        sentinel.until("SENTINEL SENTINELS Main_1", "runid", 2).await;
        sentinel.until("SENTINEL REPLICAS Main_1", "\"ok\"", 1).await;
    }
    let urls: Vec<_> = sentinels.iter().map(Node::url).collect();
    let config = first.broker.destination_at("main", &format!("rediss://app:{MARKER}@Main_1/0"));
    let config = format!("{config}sentinels = {urls:?}\n{}", tls.setting("ca", Some("client")));
    let mut trial = Trial::new(&first.broker, config).await;
    let relay = trial.relay();
    trial.flow().await;
    let diagnosis = trial.diagnosis().await;
    assert!(diagnosis.contains(&format!(":{} has no append-only file", first.port)), "{diagnosis}");

    // The old primary goes on taking writes for some seconds, and then throws them away.
    let planned = async {
        sentinels[0].run("SENTINEL FAILOVER Main_1").await;
        second.until("ROLE", "master", 1).await;
    };
    trial.under_load(planned).await;
    wait_for_replicas(&second.broker, 1).await;
    assert_in_order(&second.broker.read(&trial.topic).await, &trial.written);

    // That moment, made to last: the replica is promoted, and the Sentinels still name the old primary.
    let complaints = || relay.log().matches("too few Redis replicas").count();
    let earlier = complaints();
    eventually("the relay refuses to rest on the old primary alone", async || {
        // Again each time, because the Sentinels undo it.
        first.run("REPLICAOF NO ONE").await;
        trial.write(1).await;
        complaints() > earlier
    })
    .await;
    first.run(&format!("REPLICAOF 127.0.0.1 {}", second.port)).await;
    wait_for_replicas(&second.broker, 1).await;
    trial.processed().await;

    let worker = trial.worker().await;
    worker.wait_for(&trial.written).await;
    sentinels[0].broker.stack.kill("sentinel").await;
    trial.under_load(second.broker.kill()).await;
    worker.wait_for(&trial.written).await;
    trial.assert_tails().await;
    trial.finish(relay).await;
}

/// A topic whose stream is in one of these slots.
async fn topic_in(node: &Node, slots: std::ops::Range<u16>) -> Topic {
    loop {
        let topic = Topic::unique();
        if slots.contains(&node.broker.redis(&["CLUSTER", "KEYSLOT", &topic.name]).await) {
            return topic;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_loses_a_primary() {
    let home = Stack::private();
    let tls = Certificates::new(&home);
    let lines = format!(
        "{SERVER}cluster-enabled yes\ncluster-port BUS\ntls-cluster yes\ncluster-node-timeout 4000\n\
         cluster-require-full-coverage no\ncluster-replica-validity-factor 0"
    );
    let nodes = join_all((0..4).map(|_| Node::start("redis", &tls, &lines))).await;
    let [doomed, lonely, healthy, heir] = &nodes[..] else { unreachable!() };
    for (epoch, (node, slots)) in
        [(doomed, "0 4999"), (lonely, "5000 9999"), (healthy, "10000 16383")].iter().enumerate()
    {
        node.run(&format!("CLUSTER ADDSLOTSRANGE {slots}")).await;
        node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", epoch + 1)).await;
    }
    for node in &nodes[1..] {
        node.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", doomed.port, doomed.broker.stack.port("bus"))).await;
    }
    let id: String = doomed.broker.redis(&["CLUSTER", "MYID"]).await;
    heir.until("CLUSTER NODES", &id, 1).await;
    heir.run(&format!("CLUSTER REPLICATE {id}")).await;
    wait_for_replicas(&doomed.broker, 1).await;
    for node in &nodes {
        node.until("CLUSTER INFO", "cluster_slots_ok:16384", 1).await;
        node.until("CLUSTER INFO", "cluster_state:ok", 1).await;
        node.until("CLUSTER NODES", "slave", 1).await;
    }

    // The node that the URL names is the one that dies.
    let config = doomed.broker.destination_at("main", &doomed.url()) + &tls.setting("ca", Some("client"));
    let config = format!("{config}cluster_nodes = ['127.0.0.1:{}']", healthy.port);
    let mut trial = Trial::new(&heir.broker, config).await;
    trial.topic = topic_in(doomed, 0..5000).await;
    let (relay, worker) = (trial.relay(), trial.worker().await);
    trial.flow().await;
    worker.wait_for(&trial.written).await;
    let diagnosis = trial.diagnosis().await;
    assert!(diagnosis.matches("append-only").count() == 3 && !diagnosis.contains("stream"), "{diagnosis}");
    trial.under_load(doomed.broker.kill()).await;
    assert_in_order(&heir.broker.read(&trial.topic).await, &trial.written);
    worker.wait_for(&trial.written).await;
    trial.assert_tails().await;

    // A primary with no replica holds only its own streams.
    let (held, free) = (topic_in(heir, 5000..10000).await, topic_in(heir, 10000..16384).await);
    lonely.broker.stop().await;
    let held_events = trial.db.insert_many(&held, 5, 20).await;
    let free_events = trial.db.insert_many(&free, 5, 20).await;
    trial.db.wait_for("PROCESSED", trial.written.len() + 20).await;
    assert_in_order(&healthy.broker.read(&free).await, &free_events);
    lonely.broker.start().await;
    trial.db.wait_for("PENDING", 0).await;
    assert_in_order(&lonely.broker.read(&held).await, &held_events);
    trial.finish_quietly(relay).await;
}
