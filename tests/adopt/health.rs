//! A broken adoption shows wherever operators look, and a relay finishes an interrupted backfill.

use crate::{
    backfill::stalled_in_the_copy,
    fixture::{POLLED, adopt, events, problem, rows, with_table},
    support::{Broker, Kind, eventually, unique},
};

#[tokio::test]
async fn status_and_doctor_show_it_until_it_is_repaired() {
    let db = with_table(POLLED).await;
    adopt(&db, &[]).await;
    db.execute("ALTER TABLE outbox RENAME payload TO body; INSERT INTO outbox (body) VALUES ('1')").await;
    let warning = "the adoption of public.outbox needs repair: its column payload has been renamed";
    let (status, doctor) = (db.outboxd(&["status"]).succeed().await, db.outboxd(&["doctor"]).output().await);
    for shown in [&status, &doctor.stdout] {
        assert!(shown.contains(warning) && shown.contains("run `outboxd adopt public.outbox`"), "{shown}");
    }
    assert_eq!(doctor.code, Some(1));
    let status = db.outboxd(&["status", "--json"]).json().await;
    assert_eq!((&status["pending"]["value"], &status["adoptions"][0]["kept"]), (&1.into(), &1.into()));
    assert!(status["oldest_pending_age_seconds"].as_f64() > Some(0.0));

    adopt(&db, &[]).await;
    assert!(!db.outboxd(&["status"]).succeed().await.contains("repair"));
    db.outboxd(&["doctor"]).succeed().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_relay_with_the_least_grants_finishes_an_interrupted_backfill() {
    let (db, broker, role) = (with_table(POLLED).await, Broker::new(Kind::Redis), unique("relay"));
    let topic = broker.topic().await;
    db.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD 'p'; INSERT INTO outbox (payload) VALUES ('1')")).await;
    db.outboxd(&["migrate", "--grant", &format!("relay={role}")]).succeed().await;
    let as_relay = |args: &[&str]| db.outboxd(args).env("DATABASE_URL", db.url_as(&role, "p"));

    let (mut adoption, gate) = stalled_in_the_copy(&db, &["--delete"]).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('2')").await;
    assert_eq!(problem(&db).await, "", "one that is under way is no problem");
    adoption.kill().await;
    db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'",
    )
    .await;
    eventually("it shows as interrupted", async || problem(&db).await.contains("interrupted")).await;
    gate.commit().await.unwrap();
    assert_eq!(as_relay(&["status", "--json"]).json().await["pending"]["value"], 1);

    let config = format!("{}[[routes]]\nto = ['main']\ntopic = '{}'", broker.destination("main"), topic.name);
    let mut relay = as_relay(&["run"]).config(config).spawn();
    let is_done = "SELECT stage = 'forwarding' FROM outbox.adoptions";
    eventually("the backfill has finished", async || db.value::<bool>(is_done).await).await;
    db.execute("INSERT INTO outbox (payload) VALUES ('3')").await;
    let messages = broker.wait_for(&topic, 3).await;
    assert_eq!(messages.iter().map(|message| message.text()).collect::<Vec<_>>(), ["1", "2", "3"]);
    assert_eq!((events(&db, "id").await.len(), rows(&db, "true").await, problem(&db).await), (3, 0, String::new()));
    relay.stop().await;
    db.execute(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
}
