//! Three brokers, of which one freezes.

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};

use crate::{
    assert_arrived_once, stored,
    support::{Broker, Database, Kind, PATIENCE, Stack, Topic, assert_in_order, eventually},
};

/// The last broker alone is the controller, so that the first two can be harmed without an election.
pub async fn three_brokers() -> Vec<Broker> {
    let stacks = [(); 3].map(|()| Stack::private());
    let voters = format!("controller.quorum.voters=2@127.0.0.1:{}", stacks[2].port("kafka-controller"));
    let start = async |(id, stack): (usize, &Stack)| {
        let mut lines = vec![format!("node.id={id}"), voters.clone()];
        if id < 2 {
            let listener = format!("PLAINTEXT://127.0.0.1:{}", stack.port("kafka"));
            lines.push(format!("process.roles=broker\nlisteners={listener}\nadvertised.listeners={listener}"));
        }
        stack.configure("kafka", &[&lines.join("\n")]).await;
        stack.start("kafka").await;
        Broker::on(Kind::Kafka, stack)
    };
    join_all(stacks.iter().enumerate().map(start)).await
}

/// A topic with a partition on each of these lists of brokers, of which the first leads.
pub async fn topic_on(broker: &Broker, assignment: &[&[i32]]) -> Topic {
    let (topic, admin) = (Topic::unique(), broker.kafka_admin());
    let new = NewTopic::new(&topic.name, assignment.len() as i32, TopicReplication::Variable(assignment));
    let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
    admin.create_topics([&new], &options).await.unwrap().remove(0).unwrap();
    let led = |partition| admin.inner().fetch_watermarks(&topic.name, partition, PATIENCE / 60).is_ok();
    eventually("the topic has leaders", async || (0..assignment.len() as i32).all(led)).await;
    topic
}

/// A broker that is frozen until this is dropped.
pub struct Frozen(nix::unistd::Pid);

impl Frozen {
    pub fn new(broker: &Broker) -> Self {
        let pid = broker.stack.pid("kafka");
        kill(pid, Signal::SIGSTOP).unwrap();
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_frozen_broker_holds_only_its_partitions() {
    let (db, brokers) = tokio::join!(Database::new(), three_brokers());
    let reader = &brokers[2];
    let topic = topic_on(reader, &[&[0], &[1], &[2]]).await;
    let addresses: Vec<_> = brokers.iter().map(Broker::address).collect();
    let relay = db.relay(&reader.destination_at("main", &addresses.join(",")));
    let mut written = db.insert_many(&topic, 30, 30).await;
    db.wait_for("PROCESSED", 30).await;
    let healthy = reader.read(&topic).await.iter().filter(|record| record.partition != Some(0)).count();

    // Each round has one event for every aggregate, and the healthy ones keep up throughout.
    let frozen = Frozen::new(&brokers[0]);
    let mut processed = 30;
    let mut round = async || {
        written.extend(db.insert_many(&topic, 30, 30).await);
        processed += healthy;
        db.wait_for("PROCESSED", processed).await;
    };
    eventually("the frozen partition is given up", async || {
        round().await;
        stored(&db).await.contains("does not acknowledge writes")
    })
    .await;
    round().await;
    let newcomer = topic_on(reader, &[&[1]]).await;
    let id = db.insert(&newcomer.event("1")).await;
    eventually("a new topic gets its event", async || db.row(id).await.status == "PROCESSED").await;

    drop(frozen);
    db.wait_for("PENDING", 0).await;
    let mut records = reader.read(&topic).await;
    assert_in_order(&records, &written);
    records.retain(|record| record.partition != Some(0));
    assert_eq!(records.len(), written.len() / 30 * healthy, "a healthy partition got a repeat");
    assert_arrived_once(reader, &newcomer, &[id]).await;
    assert!(!relay.log().contains("cannot reach"), "{}", relay.log());
    assert_eq!(db.attempts().await, 0);
}
