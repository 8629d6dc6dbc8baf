//! docs/from-a-dispatcher.md, there and back, under live writes.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    fixture::{Application, POLLED, adopt, drained, keyed, rows, with_table},
    support::{Broker, Database, Kind, Topic, eventually},
};

/// A hand-written dispatcher: claim a few rows, publish them, mark them.
struct Dispatcher(CancellationToken, JoinHandle<()>);

impl Dispatcher {
    fn start(db: &Database, broker: &Broker, topic: &Topic, batch: i64) -> Self {
        let (pool, stream, stop) = (db.pool.clone(), topic.name.clone(), CancellationToken::new());
        let mut redis = redis::Client::open(broker.address()).unwrap().get_connection().unwrap();
        let stopped = stop.clone();
        let dispatch = async move {
            while !stopped.is_cancelled() {
                let mut transaction = pool.begin().await.unwrap();
                let claim = "SELECT id, aggregateid, payload::text FROM outbox WHERE status = 'PENDING'
                             ORDER BY id LIMIT $1 FOR UPDATE";
                let claimed: Vec<(i64, String, String)> =
                    sqlx::query_as(claim).bind(batch).fetch_all(&mut *transaction).await.unwrap();
                for (id, key, payload) in claimed {
                    let fields = [("key", key), ("payload", payload), ("original-id", id.to_string())];
                    redis::cmd("XADD").arg(&stream).arg("*").arg(&fields).exec(&mut redis).unwrap();
                    let mark = sqlx::query("UPDATE outbox SET status = 'SENT' WHERE id = $1").bind(id);
                    mark.execute(&mut *transaction).await.unwrap();
                }
                transaction.commit().await.unwrap();
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        Self(stop, tokio::spawn(dispatch))
    }

    async fn stop(self) {
        self.0.cancel();
        self.1.await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn there_and_back() {
    let (db, broker) = (with_table(POLLED).await, Broker::new(Kind::Redis));
    let topic = broker.topic().await;
    let application = Application::start(&db, &topic.aggregate_type);
    // Slower than the application, so that there is a backlog to take over.
    let dispatcher = Dispatcher::start(&db, &broker, &topic, 1);
    eventually("the dispatcher works", async || rows(&db, "status = 'SENT'").await > 3).await;

    let mut relay = db.relay(&format!("{}[[routes]]\nto = ['main']\nkey = 'aggregate_id'", broker.destination("main")));
    adopt(&db, &["--mark", "status=SENT", "--mark", "sent_at=now"]).await;
    assert_eq!(rows(&db, "status = 'PENDING'").await, 0, "nothing is left for the dispatcher");
    application.progress().await;
    dispatcher.stop().await;
    application.progress().await;

    adopt(&db, &["--undo"]).await;
    drained(&db).await;
    relay.stop().await;
    let dispatcher = Dispatcher::start(&db, &broker, &topic, 500);
    let written = application.stop().await;
    eventually("the dispatcher has caught up", async || rows(&db, "status = 'PENDING'").await == 0).await;
    dispatcher.stop().await;

    let messages = broker.read(&topic).await;
    written.assert_arrived(messages.iter().map(keyed));
    let relayed = messages.iter().filter(|message| message.header("idempotency-key").is_some()).count();
    assert!(0 < relayed && relayed < written.total(), "each of the two sent a part");
    // Only what the dispatcher sent during the backfill comes twice.
    let marked: Vec<String> = db.column("SELECT id::text FROM outbox WHERE sent_at IS NOT NULL").await;
    for id in marked {
        assert_eq!(messages.iter().filter(|message| message.header("original-id") == Some(&id)).count(), 1);
    }
}
