//! Several outboxes in one database.

use crate::{
    fixture::POLLED,
    support::{Broker, Database, Kind, eventually},
};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_schema_is_an_outbox_of_its_own() {
    let (db, broker) = (Database::empty().await, Broker::new(Kind::Redis));
    let mut services = Vec::new();
    // `user` is a reserved word.
    for schema in ["billing", "user"] {
        let topic = broker.topic().await;
        db.outboxd(&["migrate", "--schema", schema]).succeed().await;
        db.execute(&POLLED.replace("outbox", &format!("{schema}_outbox"))).await;
        db.execute(&format!("INSERT INTO {schema}_outbox (payload) VALUES ('\"{schema}\"')")).await;
        db.outboxd(&["adopt", &format!("{schema}_outbox"), "--schema", schema]).succeed().await;
        db.execute(&format!(r#"SELECT "{schema}".enqueue('placed', 'order', '1', '"{schema}"')"#)).await;
        let (destination, name) = (broker.destination("main"), &topic.name);
        let config =
            format!("[database]\nschema = '{schema}'\n{destination}[[routes]]\nto = ['main']\ntopic = '{name}'");
        services.push((schema, topic, db.relay(&config)));
    }
    for (schema, topic, _) in &services {
        let processed = format!("SELECT count(*) FROM \"{schema}\".events WHERE status = 'PROCESSED'");
        eventually("its events are delivered", async || db.value::<i64>(&processed).await == 2).await;
        let payloads: Vec<_> = broker.read(topic).await.iter().map(|message| message.text().replace('"', "")).collect();
        assert_eq!(payloads, [*schema; 2]);
    }
    db.outboxd(&["adopt", "user_outbox", "--schema", "billing"]).output().await.assert_fails(2, &["another schema"]);
    assert!(db.value::<bool>("SELECT to_regnamespace('outbox') IS NULL").await);
}
