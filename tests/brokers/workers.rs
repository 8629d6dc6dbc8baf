//! Workers on RabbitMQ and Redis: how much they take at once, and what they do while they wait.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use lapin::{options::QueueDeclareOptions, types::AMQPValue};
use outboxd::{
    config::Config,
    inbox::{Handler, Source, Worker},
};
use tokio::{sync::Semaphore, task::JoinHandle};

use crate::support::{Broker, Database, Kind, Topic, eventually};

struct Fixture {
    db: Database,
    broker: Broker,
    topic: Topic,
    written: Vec<String>,
    /// The ID of each event that a handler has finished with.
    handled: Arc<Mutex<Vec<String>>>,
}

/// A worker whose handler needs a permit for each event.
struct Running {
    permits: Arc<Semaphore>,
    task: JoinHandle<outboxd::Result<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Fixture {
    async fn on(broker: Broker) -> Self {
        let db = Database::new().await;
        db.outboxd(&["migrate", "--inbox"]).succeed().await;
        Self { db, broker, topic: Topic::unique(), written: Vec::new(), handled: Arc::default() }
    }

    async fn with_queue(kind: &str) -> Self {
        let fixture = Self::on(Broker::new(Kind::RabbitMq)).await;
        let arguments = [("x-queue-type", AMQPValue::LongString(kind.into()))];
        fixture.broker.create_queue(&fixture.topic, "amq.topic", &arguments).await;
        fixture
    }

    /// Sends events through a relay, each of another aggregate.
    async fn publish(&mut self, count: usize, size: usize) {
        let insert = format!(
            "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
             SELECT 'test.happened', '{}', n, to_json(repeat('x', {size})) FROM generate_series(1, {count}) n
             RETURNING id::text",
            self.topic.aggregate_type
        );
        self.written.extend(self.db.column::<String>(&insert).await);
        let mut relay = self.db.relay(&self.broker.destination("main"));
        self.db.wait_for("PROCESSED", self.written.len()).await;
        relay.stop().await;
    }

    fn worker(&self, destination: &str, change: impl FnOnce(Source) -> Source) -> Running {
        let destination = destination.parse::<Config>().unwrap().destinations.into_values().next().unwrap();
        let source = Source::new(destination, [&self.topic.name]).group(&self.topic.name);
        let (permits, handled) = (Arc::new(Semaphore::new(0)), self.handled.clone());
        let gate = permits.clone();
        let handler = Handler::new("note", move |_, event| {
            let (gate, handled) = (gate.clone(), handled.clone());
            Box::pin(async move {
                gate.acquire().await?.forget();
                handled.lock().unwrap().push(event.id.clone());
                Ok(())
            })
        });
        let worker = Worker::new("billing", &self.db.pool).timeout(Duration::from_mins(10)).handler(handler);
        Running { permits, task: tokio::spawn(worker.run(change(source), std::future::pending::<()>())) }
    }

    fn start(&self) -> Running {
        self.worker(&self.broker.destination("main"), |source| source)
    }

    /// Lets the worker handle the rest, and checks that each event was handled once.
    async fn finish(&self, worker: &Running) {
        worker.permits.add_permits(self.written.len());
        eventually("every event is handled", async || self.handled.lock().unwrap().len() >= self.written.len()).await;
        let (mut handled, mut written) = (self.handled.lock().unwrap().clone(), self.written.clone());
        handled.sort();
        written.sort();
        assert_eq!(handled, written);
    }

    /// Waits until exactly `count` messages are in the queue and not with a worker.
    async fn wait_for_ready(&self, count: u32) {
        let ready = async |channel: &lapin::Channel| {
            let passive = QueueDeclareOptions::default().passive();
            channel
                .queue_declare(self.topic.name.as_str().into(), passive, <_>::default())
                .await
                .unwrap()
                .message_count()
        };
        eventually(&format!("{count} messages are ready"), async || self.broker.with_channel(ready).await == count)
            .await;
    }

    /// How many times Redis has run a command, in scripts too.
    async fn calls(&self, command: &str) -> usize {
        let stats: redis::InfoDict = self.broker.redis(&["INFO", "commandstats"]).await;
        let line: Option<String> = stats.get(&format!("cmdstat_{command}"));
        line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }

    /// Lets time pass by a Redis worker's own clock: it asks about its group about four times a second.
    async fn wait_for_checks(&self, count: usize) {
        let before = self.calls("xinfo|groups").await;
        eventually("the worker has made its checks", async || self.calls("xinfo|groups").await >= before + count).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rabbitmq_stream_is_refused() {
    let fixture = Fixture::with_queue("stream").await;
    let error = (&mut fixture.start().task).await.unwrap().unwrap_err();
    assert!(error.cause().contains("is a RabbitMQ stream"), "{error}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_messages_are_taken_a_few_at_a_time() {
    let mut fixture = Fixture::with_queue("classic").await;
    fixture.publish(24, 900_000).await;
    let worker = fixture.start();
    fixture.wait_for_ready(8).await;
    // Each of these gives the worker time to take more, if it would.
    for ready in (4..8).rev() {
        worker.permits.add_permits(1);
        fixture.wait_for_ready(ready).await;
    }
    fixture.finish(&worker).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_prefetch_grows_with_the_rate_and_the_queue_keeps_its_order_through_crashes() {
    let mut fixture = Fixture::with_queue("quorum").await;
    let (broker, topic) = (&fixture.broker, &fixture.topic);
    broker
        .with_channel(async |channel| {
            channel.confirm_select(<_>::default()).await.unwrap();
            let mut confirms = Vec::new();
            for number in 0..1000 {
                let id = uuid::Uuid::from_u128(number).to_string();
                let mut headers = lapin::types::FieldTable::default();
                for (name, value) in [("idempotency-key", &*id), ("aggregate-type", "order"), ("aggregate-id", "1")] {
                    headers.insert(name.into(), AMQPValue::LongString(value.into()));
                }
                let properties = lapin::BasicProperties::default().with_headers(headers);
                let key = topic.name.as_str().into();
                let sent = channel.basic_publish("amq.topic".into(), key, <_>::default(), b"{}", properties);
                confirms.push(sent.await.unwrap());
                fixture.written.push(id);
            }
            // Closing the connection drops what the queue has not confirmed.
            for confirm in confirms {
                assert!(confirm.await.unwrap().is_ack());
            }
        })
        .await;
    fixture.wait_for_ready(1000).await;

    let proxy = fixture.broker.proxy().await;
    let through_proxy = fixture.broker.destination_via("main", &proxy);
    let crash = async |worker: Running, left| {
        proxy.refuse();
        drop(worker);
        fixture.wait_for_ready(left).await;
        proxy.resume();
    };
    // A worker that has handled nothing takes little, and one that has handled 400 takes as many.
    let worker = fixture.worker(&through_proxy, |source| source);
    fixture.wait_for_ready(920).await;
    worker.permits.add_permits(400);
    fixture.wait_for_ready(200).await;
    assert_eq!(proxy.connections(), 1);
    crash(worker, 600).await;
    // Were its successor to start small again, those few would go behind the rest.
    let worker = fixture.worker(&through_proxy, |source| source);
    fixture.wait_for_ready(200).await;
    crash(worker, 600).await;

    let left = fixture.broker.read(&fixture.topic).await;
    assert_eq!(left.iter().map(|message| message.id().as_u128()).collect::<Vec<_>>(), (400..1000).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_idle_redis_worker_blocks_on_a_read() {
    let mut fixture = Fixture::on(Broker::private(Kind::Redis, &[]).await).await;
    // The manual's own list of commands.
    let manual = include_str!("../../docs/security.md").lines().find(|line| line.starts_with("ACL SETUSER worker"));
    fixture.broker.redis::<()>(&manual.unwrap().split(' ').collect::<Vec<_>>()).await;
    let destination = fixture.broker.destination("main").replace("://", "://worker:PASSWORD@");
    let worker = fixture.worker(&destination, |source| source.takeover_after(Duration::from_mins(5)));
    let is_blocked = async || fixture.broker.redis::<String>(&["CLIENT", "LIST"]).await.contains("flags=b");
    eventually("the worker is blocked", is_blocked).await;

    let before = [fixture.calls("set").await, fixture.calls("xreadgroup").await];
    fixture.wait_for_checks(8).await;
    assert_eq!(fixture.calls("set").await, before[0]);
    assert!(fixture.calls("xreadgroup").await - before[1] < 20);
    fixture.publish(5, 1).await;
    fixture.finish(&worker).await;
    assert_eq!(fixture.broker.redis::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_unordered_redis_worker_keeps_what_it_is_working_on() {
    let mut fixture = Fixture::on(Broker::private(Kind::Redis, &[]).await).await;
    fixture.publish(5, 1).await;
    let destination = fixture.broker.destination("main");
    let worker = fixture.worker(&destination, |source| source.unordered().takeover_after(Duration::from_secs(5)));
    // They take at least twice as long as a takeover.
    fixture.wait_for_checks(50).await;
    let name = &fixture.topic.name;
    let pending: Vec<(String, String, u64, u64)> =
        fixture.broker.redis(&["XPENDING", name, name, "-", "+", "10"]).await;
    assert_eq!(pending.iter().map(|(.., deliveries)| *deliveries).collect::<Vec<_>>(), [1; 5]);
    fixture.finish(&worker).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_worker_reads_a_stream_with_a_brace_in_its_name() {
    let stack = crate::support::Stack::private();
    stack.configure("redis", &["cluster-enabled yes", &format!("cluster-port {}", stack.port("bus"))]).await;
    stack.start("redis").await;
    let mut fixture = Fixture::on(Broker::on(Kind::Redis, &stack)).await;
    fixture.broker.redis::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    let is_up = async || fixture.broker.redis::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok");
    eventually("the cluster is up", is_up).await;

    fixture.topic = fixture.topic.renamed("orders}eu");
    let id = uuid::Uuid::new_v4().to_string();
    fixture.broker.redis::<()>(&["XADD", "orders}eu", "*", "idempotency-key", &id]).await;
    fixture.written.push(id);
    fixture.finish(&fixture.start()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_consumer_timeout_with_the_manuals_permissions_loses_nothing() {
    let settings = ["consumer_timeout = 5000"];
    let mut fixture = Fixture::on(Broker::private(Kind::RabbitMq, &settings).await).await;
    let (stack, queue) = (fixture.broker.stack.clone(), fixture.topic.name.clone());
    let (own, read) = (format!("^{queue}$"), format!("^({queue}|amq.topic)$"));
    // It would look for timeouts only once a minute.
    stack.rabbitmqctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 500)."]).await;
    stack.rabbitmqctl(&["add_user", "worker", "worker"]).await;
    stack
        .rabbitmqctl(&["set_permissions", "worker", &format!("^{queue}(.active-worker|.prefetch-.*)?$"), &own, &read])
        .await;

    let proxy = fixture.broker.proxy().await;
    let worker =
        fixture.worker(&fixture.broker.destination_via("main", &proxy).replace("guest", "worker"), |source| source);
    fixture.publish(300, 1).await;
    let has_timed_out = async || stack.run(&["logs", "rabbitmq"]).await.contains("timed out");
    eventually("the broker has timed the worker out", has_timed_out).await;
    eventually("the worker has connected again", async || proxy.connections() > 1).await;
    // Only these wait in the worker, and so only these are delivered again.
    fixture.wait_for_ready(220).await;
    fixture.finish(&worker).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_prefetch_shrinks_when_messages_grow() {
    let mut fixture = Fixture::with_queue("quorum").await;
    fixture.publish(80, 1).await;
    fixture.publish(100, 900_000).await;
    let proxy = fixture.broker.proxy().await;
    let worker = fixture.worker(&fixture.broker.destination_via("main", &proxy), |source| source);
    fixture.wait_for_ready(100).await;
    worker.permits.add_permits(80);
    let is_recorded = async |channel: &lapin::Channel| {
        let name = format!("{}.prefetch-80", fixture.topic.name);
        let passive = lapin::options::ExchangeDeclareOptions { passive: true, ..<_>::default() };
        channel.exchange_declare(name.into(), <_>::default(), passive, <_>::default()).await.is_ok()
    };
    assert!(fixture.broker.with_channel(is_recorded).await);
    eventually("the recorded prefetch is the smallest", async || {
        let is_large = fixture.broker.with_channel(is_recorded).await;
        worker.permits.add_permits(1);
        !is_large
    })
    .await;
    fixture.finish(&worker).await;
    assert_eq!(proxy.connections(), 1);
}
