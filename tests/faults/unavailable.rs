//! A failure that is not the event's own costs no attempts, holds only what goes there, and heals unaided.

use futures_util::{StreamExt, stream};
use lapin::{ExchangeKind, options::ExchangeDeclareOptions, types::AMQPValue};
use rdkafka::{
    mocking::MockCluster,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};

use crate::{
    scene::{QUICK_RETRIES, Scene, heartbeats, wait_for_status, write_many},
    support::{
        Broker, Database, Kind, PATIENCE, Process, Proxy, Topic, assert_in_order, assert_no_duplicates, eventually,
        on_each_broker, unique,
    },
};

on_each_broker!(an_outage_far_longer_than_the_retry_schedule_kills_nothing);

/// Checks that the scene's events stay where they are, with a reason, while those of `healthy` flow.
async fn only_its_events_wait(scene: &mut Scene, relay: &Process, healthy: &Topic, cause: &str) {
    let mut flowing = Vec::new();
    for _ in 0..2 {
        scene.write_many(20, 100).await;
        flowing.extend(write_many(&scene.db, healthy, 20, 100).await);
        scene.db.wait_for("PROCESSED", flowing.len()).await;
        wait_for_status(&scene.db, cause).await;
        heartbeats(&scene.db, 1).await;
    }
    assert_eq!((scene.db.count("PENDING").await, scene.db.attempts().await), (200, 0));
    let messages = scene.broker.read(healthy).await;
    assert_in_order(&messages, &flowing);
    assert_no_duplicates(&messages);
    scene.assert_private(relay).await;
    scene.db.execute("DELETE FROM outbox.events WHERE status = 'PROCESSED'").await;
}

/// Writes more, so that new events race with the held ones.
async fn heals(scene: &mut Scene) {
    scene.write_many(20, 100).await;
    scene.all_arrive().await;
    assert_eq!(scene.db.attempts().await, 0);
}

#[tokio::test]
async fn a_missing_kafka_topic() {
    let mut scene = Scene::without_topic(Kind::Kafka).await;
    let healthy = scene.broker.topic().await;
    let relay = scene.relay(r#"properties = { "allow.auto.create.topics" = "false" }"#);
    only_its_events_wait(&mut scene, &relay, &healthy, "does not exist").await;
    scene.broker.create(&scene.topic).await;
    heals(&mut scene).await;
}

#[tokio::test]
async fn a_kafka_topic_that_is_deleted_and_made_anew_with_fewer_partitions() {
    let mut scene = Scene::new(Kind::Kafka).await;
    let _relay = scene.relay(r#"properties = { "allow.auto.create.topics" = "false" }"#);
    heals(&mut scene).await;
    scene.db.execute("DELETE FROM outbox.events").await;
    scene.written.clear();

    let admin = scene.broker.kafka_admin();
    admin.delete_topics(&[&scene.topic.name], &<_>::default()).await.unwrap().remove(0).unwrap();
    // The controller answers before the broker has let go of the partitions.
    let gone = || admin.inner().fetch_metadata(Some(&scene.topic.name), PATIENCE).unwrap();
    eventually("the topic is gone", async || gone().topics()[0].partitions().is_empty()).await;
    scene.write_many(20, 100).await;
    wait_for_status(&scene.db, "does not exist").await;
    scene.broker.create_kafka_topic(&scene.topic, 1, &[]).await;
    heals(&mut scene).await;
}

#[tokio::test]
async fn an_unbound_routing_key() {
    let mut scene = Scene::without_topic(Kind::RabbitMq).await;
    let (healthy, relay) = (scene.broker.topic().await, scene.relay(""));
    only_its_events_wait(&mut scene, &relay, &healthy, "no queue is bound").await;
    scene.broker.create(&scene.topic).await;
    heals(&mut scene).await;
}

#[tokio::test]
async fn a_missing_exchange() {
    let (mut scene, exchange) = (Scene::without_topic(Kind::RabbitMq).await, unique("exchange"));
    let healthy = scene.broker.topic().await;
    let relay = scene.relay(&format!(
        "exchange = \"{exchange}\"\n{}\n[[routes]]\nevents = \"other.*\"\nto = [\"other\"]\n[[routes]]\nto = [\"main\"]",
        scene.broker.destination("other")
    ));
    scene.write_many(20, 100).await;
    for _ in 0..20 {
        scene.db.insert(&healthy.event("1").event_type("other.happened")).await;
    }
    scene.db.wait_for("PROCESSED", 20).await;
    wait_for_status(&scene.db, "does not exist; declare it").await;
    assert_eq!((scene.db.count("PENDING").await, scene.broker.read(&healthy).await.len()), (100, 20));
    scene.assert_private(&relay).await;
    scene.db.execute("DELETE FROM outbox.events WHERE status = 'PROCESSED'").await;

    // It goes with its last binding.
    let options = ExchangeDeclareOptions { auto_delete: true, ..<_>::default() };
    let declare = async |channel: &lapin::Channel| {
        channel.exchange_declare(exchange.as_str().into(), ExchangeKind::Topic, options, <_>::default()).await.unwrap();
    };
    scene.broker.with_channel(declare).await;
    scene.broker.create_queue(&scene.topic, &exchange, &[]).await;
    heals(&mut scene).await;
}

#[tokio::test]
async fn a_redis_key_of_the_wrong_type() {
    let mut scene = Scene::new(Kind::Redis).await;
    scene.broker.redis::<()>(&["SET", &scene.topic.name, "x"]).await;
    let (healthy, relay) = (scene.broker.topic().await, scene.relay(""));
    only_its_events_wait(&mut scene, &relay, &healthy, "is not a stream").await;
    scene.broker.redis::<()>(&["DEL", &scene.topic.name]).await;
    heals(&mut scene).await;
}

#[tokio::test]
async fn a_full_rabbitmq_queue_that_refuses_messages() {
    let mut scene = Scene::without_topic(Kind::RabbitMq).await;
    let bounded = [("x-max-length", 150.into()), ("x-overflow", AMQPValue::LongString("reject-publish".into()))];
    scene.broker.create_queue(&scene.topic, "amq.topic", &bounded).await;
    scene.write_many(20, 400).await;
    let _relay = scene.relay("");
    wait_for_status(&scene.db, "refuses messages").await;
    // Reading the queue makes room in it.
    scene.broker.wait_for(&scene.topic, 400).await;
    heals(&mut scene).await;
}

async fn an_outage_far_longer_than_the_retry_schedule_kills_nothing(kind: Kind) {
    let mut scene = Scene::new(kind).await;
    let proxy = scene.broker.proxy().await;
    let relay = scene.db.relay(&(scene.broker.destination_via("main", &proxy) + QUICK_RETRIES));
    heals(&mut scene).await;

    proxy.refuse();
    scene.write_many(20, 100).await;
    relay.wait_for_log("the destination is unavailable").await;
    // The whole schedule is 60 ms.
    heartbeats(&scene.db, 5).await;
    assert_eq!((scene.db.count("PENDING").await, scene.db.attempts().await), (100, 0));
    assert!(relay.log().lines().count() < 20, "the outage floods the log");
    proxy.resume();
    heals(&mut scene).await;
}

#[tokio::test]
async fn a_rabbitmq_memory_alarm() {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(Kind::RabbitMq, &[]));
    let mut scene = Scene::with(db, broker).await;
    let _relay = scene.relay("");
    heals(&mut scene).await;

    scene.broker.stack.rabbitmqctl(&["set_vm_memory_high_watermark", "0"]).await;
    scene.write_many(20, 400).await;
    wait_for_status(&scene.db, "alarm").await;
    heartbeats(&scene.db, 3).await;
    assert!(scene.db.count("PENDING").await > 0);
    scene.broker.stack.rabbitmqctl(&["set_vm_memory_high_watermark", "0.4"]).await;
    heals(&mut scene).await;
}

/// It fills in the middle of two hot aggregates, whose events go many at a time.
#[tokio::test]
async fn a_full_redis() {
    let (db, broker) = tokio::join!(Database::new(), Broker::private(Kind::Redis, &["maxmemory 3mb"]));
    let mut scene = Scene::with(db, broker).await;
    scene.write_many(2, 20_000).await;
    let relay = scene.relay("");
    wait_for_status(&scene.db, "out of memory").await;
    heartbeats(&scene.db, 3).await;
    assert!(scene.db.count("PENDING").await > 0);
    scene.assert_private(&relay).await;

    scene.broker.redis::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    scene.all_arrive_once().await;
    assert_eq!(scene.db.attempts().await, 0);
}

/// A real broker cannot be made to lose track of a producer on demand.
#[tokio::test]
async fn a_fatal_kafka_producer_error() {
    let Scene { db, broker, topic, .. } = Scene::without_topic(Kind::Kafka).await;
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic(&topic.name, 1, 1).unwrap();
    let relay = db.relay(&(broker.destination_at("main", &cluster.bootstrap_servers()) + QUICK_RETRIES));
    let mut written = write_many(&db, &topic, 20, 100).await;
    db.wait_for("PROCESSED", 100).await;

    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER]);
    // One event for each aggregate, because a producer that pipelines is replaced without a word.
    written.extend(write_many(&db, &topic, 100, 100).await);
    db.wait_for("PROCESSED", 200).await;
    relay.wait_for_log("is made anew").await;
    assert_in_order(&Broker::read_kafka_at(&cluster.bootstrap_servers(), &topic).await, &written);
    assert_eq!(db.attempts().await, 0);
}

/// The client's threads are still trying to connect while the process ends, so this is a race: run it often.
#[tokio::test]
async fn a_relay_stopped_while_kafka_is_down_exits_cleanly() {
    let Scene { db, broker, .. } = Scene::without_topic(Kind::Kafka).await;
    let proxy = Proxy::to(broker.stack.port("kafka"));
    proxy.refuse();
    let config = broker.destination_via("main", &proxy);
    let start_and_stop = async |_| {
        let mut relay = db.relay(&config);
        relay.wait_for_log("starting").await;
        relay.stop().await;
    };
    stream::iter(0..40).for_each_concurrent(8, start_and_stop).await;
}
