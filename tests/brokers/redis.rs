//! Redis: what a URL chooses, limits that change, and replicas that leave.

use nix::sys::signal::{Signal, kill};

use crate::support::{
    Broker, Database, Kind, Process, Proxy, Stack, Topic, assert_in_order, assert_no_duplicates, eventually, outboxd,
};

const LEFT: &str = "may have been made the primary";

async fn wait_for_replica(primary: &Broker) {
    let is_online = async || primary.redis::<String>(&["INFO", "replication"]).await.contains("state=online");
    eventually("the replica is online", is_online).await;
}

/// A primary and its replica, and a relay that has delivered five events to them.
struct Pair {
    db: Database,
    topic: Topic,
    primary: Broker,
    replica: Broker,
    relay: Process,
    written: Vec<uuid::Uuid>,
}

impl Pair {
    async fn start(settings: &str) -> Self {
        let (db, primary) =
            tokio::join!(Database::new(), Broker::private(Kind::Redis, &["repl-diskless-sync-delay 0"]));
        let follow = format!("replicaof 127.0.0.1 {}", primary.stack.port("redis"));
        let replica = Broker::private(Kind::Redis, &[&follow, "repl-diskless-sync-delay 0"]).await;
        wait_for_replica(&primary).await;
        let relay = db.relay(&(primary.destination("main") + settings));
        let mut pair = Self { db, topic: Topic::unique(), primary, replica, relay, written: Vec::new() };
        pair.write().await;
        pair.db.wait_for("PROCESSED", 5).await;
        pair
    }

    async fn write(&mut self) {
        self.written.extend(self.db.insert_many(&self.topic, 5, 5).await);
    }

    async fn promote_replica(&self) {
        self.replica.redis::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    }

    /// Demotes the old primary, and checks that a relay on the new one delivers whatever the old one dropped.
    async fn finish_failover(mut self) {
        assert_eq!(self.db.count("PROCESSED").await, 5);
        self.primary.redis::<()>(&["REPLICAOF", "127.0.0.1", &self.replica.stack.port("redis").to_string()]).await;
        self.relay.wait_for_log("read-only replica").await;
        self.relay.stop().await;
        wait_for_replica(&self.replica).await;
        let _relay = self.db.relay(&self.replica.destination("main"));
        self.db.wait_for("PROCESSED", self.written.len()).await;
        assert_in_order(&self.replica.read(&self.topic).await, &self.written);
        assert_eq!(self.db.attempts().await, 0);
    }
}

#[tokio::test]
async fn a_failover_by_hand_loses_nothing() {
    let mut pair = Pair::start("").await;
    pair.promote_replica().await;
    pair.write().await;
    pair.relay.wait_for_log(LEFT).await;
    pair.finish_failover().await;
}

#[tokio::test]
async fn nor_does_an_old_primary_that_comes_back() {
    let mut pair = Pair::start("").await;
    pair.primary.kill().await;
    pair.promote_replica().await;
    pair.primary.start().await;
    pair.write().await;
    pair.relay.wait_for_log(LEFT).await;
    pair.finish_failover().await;
}

#[tokio::test]
async fn nor_does_a_relay_that_starts_in_the_middle() {
    let mut pair = Pair::start("").await;
    pair.relay.stop().await;
    pair.promote_replica().await;
    pair.write().await;
    pair.relay = pair.db.relay(&pair.primary.destination("main"));
    pair.relay.wait_for_log(LEFT).await;
    pair.finish_failover().await;
}

#[tokio::test]
async fn an_address_that_moves_to_the_new_primary_ends_the_hold() {
    let mut pair = Pair::start("").await;
    pair.relay.stop().await;
    let (proxy, port) = (pair.primary.proxy().await, pair.replica.stack.port("redis"));
    pair.relay = pair.db.relay(&(pair.primary.destination_via("main", &proxy) + "lost_replica_hold = '1h'"));
    pair.write().await;
    pair.db.wait_for("PROCESSED", 10).await;
    pair.promote_replica().await;
    pair.write().await;
    pair.relay.wait_for_log(LEFT).await;

    let address = proxy.port();
    drop(proxy);
    let _moved = eventually("the port is free", async || Proxy::between(address, port).ok()).await;
    pair.db.wait_for("PROCESSED", 15).await;
    assert_in_order(&pair.replica.read(&pair.topic).await, &pair.written);
}

#[tokio::test]
async fn a_dead_replica_holds_events_only_for_the_stated_time() {
    let mut pair = Pair::start("lost_replica_hold = '3s'").await;
    pair.replica.kill().await;
    pair.write().await;
    pair.db.wait_for("PROCESSED", 10).await;
    assert_no_duplicates(&pair.primary.read(&pair.topic).await);
}

#[tokio::test]
async fn a_silent_replica_makes_no_repeats() {
    let mut pair = Pair::start("").await;
    kill(pair.replica.stack.pid("redis"), Signal::SIGSTOP).unwrap();
    pair.write().await;
    pair.relay.wait_for_log("too few Redis replicas").await;
    assert_eq!(pair.db.count("PENDING").await, 5);
    kill(pair.replica.stack.pid("redis"), Signal::SIGCONT).unwrap();
    pair.db.wait_for("PROCESSED", 10).await;
    let arrived = pair.replica.read(&pair.topic).await;
    assert_in_order(&arrived, &pair.written);
    assert_no_duplicates(&arrived);
}

#[tokio::test]
async fn a_replica_that_may_not_be_waited_for_stops_a_running_relay() {
    let lines = ["user hasty on nopass ~* +@all -wait", "repl-diskless-sync-delay 0"];
    let (db, primary, topic) = (Database::new().await, Broker::private(Kind::Redis, &lines).await, Topic::unique());
    let relay = db.relay(&primary.destination("main").replace("://", "://hasty:any@"));
    db.insert(&topic.event("1")).await;
    db.wait_for("PROCESSED", 1).await;
    let _replica =
        Broker::private(Kind::Redis, &[&format!("replicaof 127.0.0.1 {}", primary.stack.port("redis"))]).await;
    db.insert(&topic.event("2")).await;
    relay.wait_for_log("may not run WAIT").await;
}

#[tokio::test]
async fn a_snapshot_that_stops_syncs_holds_events_and_repeats_none() {
    let stack = Stack::private();
    stack
        .configure("redis8", &["appendonly yes", "no-appendfsync-on-rewrite yes", "rdb-key-save-delay 120000000"])
        .await;
    stack.start("redis8").await;
    let (db, broker, topic) = (Database::new().await, Broker::on(Kind::Redis, &stack), Topic::unique());
    let relay = db.relay(&broker.destination("main"));
    let mut written = db.insert_many(&topic, 5, 5).await;
    db.wait_for("PROCESSED", 5).await;
    let diagnosis = db.outboxd(&["doctor"]).config(broker.destination("main")).output().await.stdout;
    assert!(diagnosis.contains("no-appendfsync-on-rewrite no"), "{diagnosis}");

    broker.redis::<()>(&["BGSAVE"]).await;
    written.extend(db.insert_many(&topic, 5, 5).await);
    relay.wait_for_log("while it writes a snapshot; wait").await;
    assert_eq!(db.count("PENDING").await, 5);
    broker.redis::<()>(&["CONFIG", "SET", "no-appendfsync-on-rewrite", "no"]).await;
    db.wait_for("PROCESSED", 10).await;
    let arrived = broker.read(&topic).await;
    assert_in_order(&arrived, &written);
    assert_no_duplicates(&arrived);
    // This ends the process that writes the snapshot.
    broker.redis::<()>(&["CONFIG", "SET", "rdb-key-save-delay", "0"]).await;
    broker.redis::<()>(&["FLUSHALL"]).await;
}

#[tokio::test]
async fn a_sentinel_in_place_of_the_server_is_named_as_such() {
    let stack = Stack::private();
    stack.start("sentinel").await;
    let url = format!("redis://127.0.0.1:{}", stack.port("sentinel"));
    let db = Database::new().await;
    db.outboxd(&["run", "--to", &url]).spawn().wait_for_log("is a Sentinel's").await;
}

#[tokio::test]
async fn a_raised_size_limit_needs_no_reconnect() {
    let limits = ["proto-max-bulk-len 1mb", "client-query-buffer-limit 2mb"];
    let (db, broker, topic) = (Database::new().await, Broker::private(Kind::Redis, &limits).await, Topic::unique());
    let relay = db.relay(&(broker.destination("main") + "[retry]\nmax_attempts = 1"));
    let id = db.insert(&topic.event("1").json(&format!("\"{}\"", "x".repeat(3 << 20)))).await;
    for limit in ["proto-max-bulk-len", "client-query-buffer-limit"] {
        let is_blamed = async || {
            let row = db.row(id).await;
            row.status == "DEAD" && row.last_error.is_some_and(|reason| reason.contains(limit))
        };
        eventually(&format!("the event is DEAD because of {limit}"), is_blamed).await;
        broker.redis::<()>(&["CONFIG", "SET", limit, "8mb"]).await;
        db.outboxd(&["replay", &id.to_string()]).succeed().await;
    }
    db.wait_for("PROCESSED", 1).await;
    assert!(!relay.log().contains("connection to Redis failed"), "{}", relay.log());
}

#[tokio::test]
async fn a_url_chooses_the_database_and_the_login_as_in_the_usual_clients() {
    let users = ["requirepass open", "user app on >a&b ~* +@all", "user guest on nopass ~* +@all"];
    let broker = Broker::private(Kind::Redis, &users).await;
    let (db, port) = (Database::new().await, broker.stack.port("redis"));
    let cases = [
        ("redis://:open@HOST?db=3", 3),
        ("redis://:open@HOST/4?db=4&socket_timeout=5&protocol=3", 4),
        ("valkey://open@HOST/5", 5),
        ("redis://HOST/?username=app&password=a%26b&db=6", 6),
        ("redis://guest@HOST/7/", 7),
        (&format!("redis://:open@127.0.0.1?port={port}"), 0),
    ];
    for (done, (url, database)) in cases.into_iter().enumerate() {
        let (url, topic) = (url.replace("HOST", &format!("127.0.0.1:{port}")), Topic::unique());
        db.insert(&topic.event("1")).await;
        let mut relay = db.outboxd(&["run", "--to", &url]).spawn();
        db.wait_for("PROCESSED", done + 1).await;
        relay.stop().await;
        let mut reader = redis::Client::open(format!("redis://:open@127.0.0.1:{port}/{database}")).unwrap();
        assert_eq!(redis::cmd("XLEN").arg(&topic.name).query(&mut reader), Ok(1), "{url}");
    }
}

#[tokio::test]
async fn a_parameter_that_cannot_be_kept_to_is_refused() {
    let db = Database::empty().await;
    let (redis, amqp) = (Broker::new(Kind::Redis).address(), Broker::new(Kind::RabbitMq).address());
    let redis = redis.trim_end_matches("/0");
    let rediss = redis.replace("redis:", "rediss:");
    let cases = [
        (format!("{redis}/1?db=2"), "`db` contradicts"),
        (format!("{redis}?db=one"), "`db` is not a valid number"),
        (format!("{redis}?db=1&db=2"), "two values"),
        (format!("{redis}?ssl=true"), "does not support `ssl`"),
        (format!("{redis}?ssl_cert_reqs=required"), "plain text"),
        (format!("{redis}?password=a&Marker=b"), "unknown parameter"),
        (format!("{rediss}?ssl_validate_ocsp=true"), "does not support `ssl_validate_ocsp`"),
        (format!("{rediss}?ssl_cert_reqs=Marker"), "must be one of"),
        (format!("{amqp}?cacertfile=ca.crt"), "plain text"),
        (format!("{amqp}?vhost=other"), "unknown parameter"),
    ];
    for (url, cause) in cases {
        let output = outboxd(&["run", "--to", &url]).env("DATABASE_URL", &db.url).output().await;
        output.assert_fails(2, &[cause]).assert_hides("Marker");
    }
}
