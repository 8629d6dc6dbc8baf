//! One busy aggregate has many records under way, and still none overtakes another.
//!
//! `enable.gapless.guarantee` is marked experimental in librdkafka, so these pin what outboxd relies on.

use std::time::Duration;

use uuid::Uuid;

use crate::{
    assert_arrived_once,
    cluster::{three_brokers, topic_on},
    support::{Broker, Database, Kind, Process, Proxy, Topic, assert_in_order, eventually, ids},
    topics::recreate,
};

const LIMIT: &[(&str, &str)] = &[("max.message.bytes", "30000")];
/// Above the topic's limit, and small enough to be pipelined.
const REFUSED_SIZE: usize = 40_000;
/// With one record in each request, several requests are under way at once, and only the broker can stop them.
const SINGLE_RECORDS: &str = "'batch.num.messages' = 1";

struct Fixture {
    _relay: Process,
    proxy: Proxy,
    db: Database,
    broker: Broker,
    topic: Topic,
    /// The events that must arrive, in order.
    expected: Vec<Uuid>,
}

impl Fixture {
    /// A relay that has pipelined already, and a topic of one partition that it has not yet written to.
    async fn new(broker: Broker, properties: &str) -> Self {
        let (db, topic, proxy) = (Database::new().await, Topic::unique(), broker.proxy().await);
        broker.create_kafka_topic(&topic, 1, LIMIT).await;
        let settings = format!(
            "[destinations.main.properties]\n'allow.auto.create.topics' = false\n{properties}\n[retry]\nmax_attempts = 1"
        );
        let relay = db.relay(&(broker.destination_via("main", &proxy) + &settings));
        db.insert_many(&broker.topic().await, 1, 1000).await;
        db.wait_for("PROCESSED", 1000).await;
        Self { _relay: relay, proxy, db, broker, topic, expected: Vec::new() }
    }

    async fn flow(&mut self) {
        self.expected.extend(self.db.insert_many(&self.topic, 1, 20).await);
        self.db.wait_for("PENDING", 0).await;
    }

    /// Commits a run of 20 events of which the one at `position` is refused, and a run of another aggregate.
    /// Returns the refused event and those behind it.
    async fn write_with_refusal(&mut self, position: usize) -> Vec<Uuid> {
        let mut transaction = self.db.pool.begin().await.unwrap();
        let mut held = Vec::new();
        for n in 0..20 {
            let size = if n == position { REFUSED_SIZE } else { 10 };
            let id = self.topic.event("0").bytes(vec![b'x'; size]).insert(&mut *transaction).await;
            if n < position { &mut self.expected } else { &mut held }.push(id);
        }
        for _ in 0..20 {
            self.expected.push(self.topic.event("bystander").insert(&mut *transaction).await);
        }
        transaction.commit().await.unwrap();
        held
    }

    /// Waits until the refused event is DEAD and all that it does not hold are through.
    async fn assert_nothing_overtook(&self, held: &[Uuid]) {
        eventually("the refused event is DEAD", async || self.db.row(held[0]).await.status == "DEAD").await;
        self.db.wait_for("PENDING", held.len() - 1).await;
        let arrived = ids(&self.broker.read(&self.topic).await);
        assert!(!held.iter().any(|id| arrived.contains(id)), "an event overtook the refused one");
        assert_eq!(self.db.attempts().await, 1);
    }

    async fn refuse_at(&mut self, position: usize) {
        let held = self.write_with_refusal(position).await;
        self.assert_nothing_overtook(&held).await;
        assert_arrived_once(&self.broker, &self.topic, &self.expected).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_busy_aggregate_does_not_pay_a_round_trip_for_each_event() {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let (topic, proxy) = (broker.topic().await, broker.proxy().await);
    // One at a time, these would take five times as long as a test may wait.
    proxy.lag(Duration::from_millis(30));
    let written = db.insert_many(&topic, 1, 10_000).await;
    let _relay = db.relay(&broker.destination_via("main", &proxy));
    db.wait_for("PROCESSED", written.len()).await;
    assert_arrived_once(&broker, &topic, &written).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_refused_record_first_in_the_middle_or_last() {
    for (properties, position) in [(SINGLE_RECORDS, 10), (SINGLE_RECORDS, 0), (SINGLE_RECORDS, 19), ("", 10)] {
        let mut fixture = Fixture::new(Broker::new(Kind::Kafka), properties).await;
        fixture.proxy.lag(Duration::from_millis(10));
        fixture.refuse_at(position).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_record_that_the_client_refuses() {
    Fixture::new(Broker::new(Kind::Kafka), "'message.max.bytes' = 20000").await.refuse_at(10).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_topic_that_is_recreated_between_runs() {
    let mut fixture = Fixture::new(Broker::new(Kind::Kafka), SINGLE_RECORDS).await;
    fixture.flow().await;
    recreate(&fixture.broker, &fixture.topic, 1, LIMIT).await;
    fixture.expected.clear();
    fixture.proxy.lag(Duration::from_millis(10));
    fixture.refuse_at(0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_topic_that_is_recreated_after_the_first_record_of_a_run() {
    let mut fixture = Fixture::new(Broker::new(Kind::Kafka), "").await;
    fixture.flow().await;
    // The acknowledgement is still on its way when the link stalls, so the other records wait in the proxy.
    fixture.proxy.lag(Duration::from_millis(700));
    let held = fixture.write_with_refusal(1).await;
    fixture.broker.wait_for(&fixture.topic, 21).await;
    fixture.proxy.stall();
    recreate(&fixture.broker, &fixture.topic, 1, LIMIT).await;
    fixture.proxy.lag(Duration::from_millis(10));
    fixture.proxy.resume();
    fixture.assert_nothing_overtook(&held).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_producer_that_the_broker_has_forgotten() {
    let expiry = ["producer.id.expiration.ms=2000", "producer.id.expiration.check.interval.ms=200"];
    let mut fixture = Fixture::new(Broker::private(Kind::Kafka, &expiry).await, SINGLE_RECORDS).await;
    fixture.flow().await;
    let tool = ["org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", &fixture.broker.address()];
    let describe = [&tool[..], &["describe-producers", "--topic", &fixture.topic.name, "--partition", "0"]].concat();
    let only_the_heading = async || fixture.broker.stack.kafka_java(&describe).await.trim().lines().count() == 1;
    eventually("the broker has forgotten the producer", only_the_heading).await;
    fixture.proxy.lag(Duration::from_millis(10));
    fixture.refuse_at(0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_timeout_in_the_middle_of_a_run() {
    let mut fixture = Fixture::new(Broker::new(Kind::Kafka), SINGLE_RECORDS).await;
    fixture.proxy.lag(Duration::from_millis(50));
    fixture.expected = fixture.db.insert_many(&fixture.topic, 2, 2000).await;
    fixture.broker.wait_for(&fixture.topic, 10).await;
    fixture.proxy.abandon();
    fixture.proxy.lag(Duration::ZERO);
    assert!(fixture.db.count("PENDING").await > 0, "the runs ended before the fault");

    fixture.db.wait_for("PENDING", 0).await;
    assert_in_order(&fixture.broker.read(&fixture.topic).await, &fixture.expected);
    assert_eq!(fixture.db.attempts().await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_resigns_and_one_that_dies() {
    let (db, brokers) = tokio::join!(Database::new(), three_brokers());
    let topic = topic_on(&brokers[2], &[&[0, 1, 2]]).await;
    let _relay = db.relay(&format!("{}properties = {{ {SINGLE_RECORDS} }}", brokers[2].destination("main")));
    let mut written = Vec::new();
    for (leader, is_clean) in [(&brokers[0], true), (&brokers[1], false)] {
        let before = written.len();
        written.extend(db.insert_many(&topic, 2, 3000).await);
        eventually("the runs are under way", async || db.count("PROCESSED").await > before).await;
        if is_clean {
            leader.stop().await
        } else {
            leader.kill().await
        }
        db.wait_for("PENDING", 0).await;
    }
    assert_in_order(&brokers[2].read(&topic).await, &written);
    assert_eq!(db.attempts().await, 0);
}
