//! A URL with several hosts finds the primary, and finds the next one.

use sqlx::PgPool;

use crate::support::{Broker, Command, Database, Kind, Stack, assert_in_order, eventually, outboxd};

/// Starts a streaming standby of the database's server.
async fn standby_of(db: &Database) -> Stack {
    let standby = Stack::private();
    let (source, data) = (db.stack.folder().join("postgres/data"), standby.folder().join("postgres/data"));
    let (source, data) = (source.to_str().unwrap(), data.to_str().unwrap());
    std::fs::create_dir(standby.folder().join("postgres")).unwrap();
    let backup = Command::new(format!("{}/pg_basebackup", db.stack.var("POSTGRES_BIN")));
    backup
        .args(&["-d", &db.url, "-D", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"])
        .succeed()
        .await;
    Command::new("chown").args(&["-R", "--reference", source, data]).succeed().await;
    standby.up(&["postgres"]).await;
    standby
}

#[tokio::test]
async fn the_relay_the_commands_and_a_workers_pool_follow_a_failover() {
    let (primary, broker) = (Stack::private(), Broker::new(Kind::Redis));
    primary.up(&["postgres"]).await;
    let (mut db, topic) = (Database::on(&primary).await, broker.topic().await);
    let standby = standby_of(&db).await;
    let [old, new] = [&primary, &standby].map(|stack| stack.port("postgres"));
    // A closed port and the standby come before the primary.
    let hosts = [primary.port("closed"), new, old].map(|port| format!("127.0.0.1:{port}")).join(",");
    let any = format!("postgres://postgres:postgres@{hosts}/{}", db.name);
    let url = |kind: &str| format!("{any}?target_session_attrs={kind}");
    let pool = |kind| PgPool::connect_lazy_with(outboxd::db::connect_options(&url(kind).as_str().into()).unwrap());
    let port_of = async |pool: &PgPool| {
        let port: i32 = sqlx::query_scalar("SELECT inet_server_port()").fetch_one(pool).await.unwrap();
        u16::try_from(port).unwrap()
    };
    for (kind, port) in [("any", new), ("primary", old), ("standby", new), ("read-only", new), ("prefer-standby", new)]
    {
        assert_eq!(port_of(&pool(kind)).await, port, "{kind}");
    }
    let (writable, worker) = (url("read-write"), pool("read-write"));
    assert_eq!(port_of(&worker).await, old);
    let mut relay = outboxd(&["run", "--database-url", &writable, "--to", &broker.url()]).spawn();
    let mut written = db.insert_many(&topic, 10, 100).await;
    db.wait_for("PROCESSED", 100).await;

    db.pool = PgPool::connect_lazy(&db.url_at(new)).unwrap();
    db.wait_for("PROCESSED", 100).await;
    primary.kill("postgres").await;
    let causes = [&format!("{new}: it is read-only"), &format!("{old}: Connection refused")];
    outboxd(&["status", "--database-url", &writable]).output().await.assert_fails(1, &causes.map(String::as_str));
    eventually("the relay has missed the primary", async || relay.log().contains("it is read-only")).await;

    db.execute("SELECT pg_promote()").await;
    written.extend(db.insert_many(&topic, 10, 100).await);
    db.wait_for("PROCESSED", 200).await;
    assert_in_order(&broker.read(&topic).await, &written);
    assert_eq!((port_of(&worker).await, port_of(&pool("prefer-standby")).await), (new, new));
    outboxd(&["status", "--database-url", &writable]).succeed().await;
    relay.stop().await;
}
