//! RabbitMQ: a queue that never confirms, and a login that may only write.

use lapin::types::AMQPValue;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::support::{Broker, Database, Kind, Topic, assert_in_order, assert_no_duplicates, eventually};

/// Suspends or resumes the process of a queue, which is how one with a hung disk or no quorum looks to a publisher.
async fn control_queue(broker: &Broker, action: &str, queue: &Topic) {
    let code = format!(
        r#"{{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"{}">>)), sys:{action}(amqqueue:get_pid(Q))."#,
        queue.name
    );
    broker.stack.rabbitmqctl(&["eval", &code]).await;
}

/// RabbitMQ is slow to start, so the cases share one.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stuck_queues_and_a_login_that_may_only_write() {
    let broker = Broker::private(Kind::RabbitMq, &[]).await;
    let (_first, _second, _third) = tokio::join!(
        a_queue_that_never_confirms_holds_only_its_routing_key(&broker, "classic"),
        a_queue_that_never_confirms_holds_only_its_routing_key(&broker, "quorum"),
        a_login_that_may_only_write(&broker),
    );
}

async fn a_queue_that_never_confirms_holds_only_its_routing_key(broker: &Broker, kind: &str) -> Database {
    let (db, healthy, stuck) = (Database::new().await, broker.topic().await, Topic::unique());
    broker.create_queue(&stuck, "amq.topic", &[("x-queue-type", AMQPValue::LongString(kind.into()))]).await;
    // A healthy queue that gets the stuck one's messages too.
    let sharing = stuck.renamed(format!("*.{}", stuck.aggregate_type));
    broker.create(&sharing).await;
    let proxy = broker.proxy().await;
    control_queue(broker, "suspend", &stuck).await;

    let mixed = format!(
        "INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload)
         SELECT 'test.happened', CASE n % 4 WHEN 0 THEN '{}' ELSE '{}' END, n, '{{}}' FROM generate_series(1, 2000) n",
        healthy.aggregate_type, stuck.aggregate_type
    );
    db.execute(&mixed).await;
    let _relay = db.relay(&broker.destination_via("main", &proxy));
    db.wait_for("PROCESSED", 500).await;
    let says_why = async || db.outboxd(&["status"]).output().await.stdout.contains("does not confirm messages");
    eventually("status says why events wait", says_why).await;
    db.insert_many(&healthy, 50, 100).await;
    db.wait_for("PROCESSED", 600).await;

    control_queue(broker, "resume", &stuck).await;
    db.wait_for("PROCESSED", 2100).await;
    for queue in [&healthy, &stuck, &sharing] {
        let written =
            format!("SELECT id FROM outbox.events WHERE aggregate_type = '{}' ORDER BY seq", queue.aggregate_type);
        let arrived = broker.read(queue).await;
        assert_in_order(&arrived, &db.column(&written).await);
        assert_no_duplicates(&arrived);
    }
    assert_eq!((proxy.connections(), db.attempts().await), (1, 0));
    db
}

/// Forwards to the broker, and makes each passive declaration of an exchange a real one. Any version then checks the
/// `configure` permission on it, as 4.2.6 and 4.3.0 do for a passive one. Returns the port.
async fn as_strict_as_4_2_6(broker: &Broker) -> u16 {
    const METHOD_FRAME: u8 = 1;
    const EXCHANGE_DECLARE: [u8; 4] = [0, 40, 0, 10];
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), broker.stack.port("rabbitmq"));
    let port = listener.local_addr().unwrap().port();
    let forward = async move |mut client: TcpStream| -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let requests = async {
            tokio::io::copy(&mut (&mut from_client).take(8), &mut to_server).await?;
            let mut header = [0; 7];
            while from_client.read_exact(&mut header).await.is_ok() {
                let mut body = vec![0; u32::from_be_bytes(header[3..].try_into().unwrap()) as usize + 1];
                from_client.read_exact(&mut body).await?;
                if header[0] == METHOD_FRAME && body.starts_with(&EXCHANGE_DECLARE) {
                    // The flags follow the name and the type.
                    let kind = 7 + usize::from(body[6]);
                    let flags = kind + 1 + usize::from(body[kind]);
                    body[flags] &= !1;
                }
                to_server.write_all(&[&header[..], &body].concat()).await?;
            }
            to_server.shutdown().await
        };
        tokio::try_join!(requests, tokio::io::copy(&mut from_server, &mut to_client)).map(drop)
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move { forward(client).await });
        }
    });
    port
}

async fn a_login_that_may_only_write(broker: &Broker) -> Database {
    broker.stack.rabbitmqctl(&["add_user", "writer", "writer"]).await;
    broker.stack.rabbitmqctl(&["set_permissions", "writer", "^$", r"^(amq\.topic|missing)$", "^$"]).await;
    let url = format!("amqp://writer:writer@127.0.0.1:{}", as_strict_as_4_2_6(broker).await);
    let config = broker.destination_at("main", &url);
    let (db, topic) = (Database::new().await, broker.topic().await);
    let written = db.insert_many(&topic, 5, 20).await;

    let mut relay = db.relay(&format!("{config}exchange = 'missing'"));
    relay.wait_for_log("`missing` does not exist").await;
    relay.stop().await;
    let _relay = db.relay(&config);
    db.wait_for("PROCESSED", 20).await;
    assert_in_order(&broker.read(&topic).await, &written);
    assert_eq!(db.attempts().await, 0);
    let diagnosis = db.outboxd(&["doctor"]).config(&config).output().await.stdout;
    assert!(diagnosis.contains("may not ask whether the exchange"), "{diagnosis}");
    db
}
