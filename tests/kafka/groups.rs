//! Workers in a consumer group.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use outboxd::{
    config::Config,
    inbox::{Handler, Source, Worker},
};
use tokio::{sync::watch, task::JoinHandle};

use crate::support::{Broker, Database, Kind, Topic, eventually};

/// A worker with a database of its own, so that it never waits for another's claims.
struct Member {
    seen: Arc<Mutex<HashSet<String>>>,
    /// Its handler waits while this is false.
    may_finish: watch::Sender<bool>,
    task: JoinHandle<outboxd::Result<()>>,
    _db: Database,
}

impl Member {
    async fn join(destination: &str, topic: &Topic, may_finish: bool) -> Self {
        let db = Database::empty().await;
        db.outboxd(&["migrate", "--inbox"]).succeed().await;
        let (seen, may_finish) = (Arc::<Mutex<HashSet<_>>>::default(), watch::Sender::new(may_finish));
        let (noted, gate) = (seen.clone(), may_finish.subscribe());
        let handler = Handler::new("note", move |_, event| {
            noted.lock().unwrap().insert(event.id.to_string());
            let mut gate = gate.clone();
            Box::pin(async move { Ok(gate.wait_for(|open| *open).await.map(drop)?) })
        });
        let worker = Worker::new(&topic.aggregate_type, &db.pool).concurrency(2).handler(handler);
        let destination = destination.parse::<Config>().unwrap().destinations.into_values().next().unwrap();
        let task = tokio::spawn(worker.run(Source::new(destination, [&topic.name]), std::future::pending::<()>()));
        Self { seen, may_finish, task, _db: db }
    }

    fn seen(&self) -> HashSet<String> {
        assert!(!self.task.is_finished(), "the worker has stopped");
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn a_worker_with_no_room_does_not_stop_its_group(protocol: &str) {
    let (db, broker) = (Database::new().await, Broker::new(Kind::Kafka));
    let topic = broker.topic().await;
    let destination = format!("{}properties = {{ 'group.protocol' = '{protocol}' }}", broker.destination("main"));
    let _relay = db.relay(&destination);
    // More than a worker takes in at once.
    let written = db.insert_many(&topic, 100, 2500).await.len();
    db.wait_for("PROCESSED", written).await;

    let stuck = Member::join(&destination, &topic, false).await;
    eventually("the first worker is stuck", async || !stuck.seen().is_empty()).await;
    let second = Member::join(&destination, &topic, true).await;
    eventually("the second worker gets a partition", async || !second.seen().is_empty()).await;

    stuck.may_finish.send_replace(true);
    eventually("every event is handled", async || (&stuck.seen() | &second.seen()).len() == written).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_classic_group_goes_on_beside_a_stuck_worker() {
    a_worker_with_no_room_does_not_stop_its_group("classic").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_group_with_the_consumer_protocol_goes_on_beside_a_stuck_worker() {
    a_worker_with_no_room_does_not_stop_its_group("consumer").await;
}
