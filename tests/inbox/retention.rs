//! How long claims are kept.

use std::time::Duration;

use crate::{
    scene::{CONSUMER, Scene},
    support::{Kind, eventually},
};

const LEFT: &str = "SELECT event_id FROM inbox.claims ORDER BY 1";

#[tokio::test]
async fn no_purge_and_no_default_shortens_a_stated_retention() {
    let scene = Scene::new(Kind::Redis).await;
    let db = &scene.db;
    let add = async |consumer: &str, days: u32| {
        db.execute(&format!(
            "INSERT INTO inbox.claims VALUES ('{consumer}', '{days}', now() - interval '{days} days')"
        ))
        .await;
    };
    let purge_with_a_worker = async |days: Option<u64>, left: &[&str]| {
        let mut worker = scene.worker_with(|it| it.retention = days.map(|days| Duration::from_hours(days * 24)));
        eventually("the worker has purged", async || db.column::<String>(LEFT).await == left).await;
        worker.kill().await;
    };
    add(CONSUMER, 200).await;
    add(CONSUMER, 400).await;
    purge_with_a_worker(Some(365), &["200"]).await;
    add(CONSUMER, 400).await;
    purge_with_a_worker(None, &["200"]).await;

    db.execute(&format!(
        "SELECT inbox.finish_effect(idempotency_key, attempt, 'DONE') FROM inbox.begin_effect('{CONSUMER}', '200', 'pay');
         UPDATE inbox.effects SET updated_at = now() - interval '200 days'"
    ))
    .await;
    for arguments in [&["inbox", "purge"][..], &["inbox", "purge", "--older-than", "1d"]] {
        add("other", 100).await;
        let said = db.outboxd(arguments).succeed().await;
        assert_eq!(said, format!("\"{CONSUMER}\" keeps its claims for 365 days.\nRows purged: 1\n"));
    }
    let named = db.outboxd(&["inbox", "purge", "--older-than", "1d", "--consumer", CONSUMER]);
    named.output().await.assert_fails(1, &["365 days", "keep_claims"]);
    assert_eq!(db.value::<i64>(&format!("SELECT inbox.purge('0 s', consumer => '{CONSUMER}')")).await, 0);

    // A shorter one that is stated does count, and so does withdrawing it.
    add(CONSUMER, 100).await;
    purge_with_a_worker(Some(150), &["100"]).await;
    db.execute(&format!("SELECT inbox.keep_claims('{CONSUMER}', NULL); SELECT inbox.purge()")).await;
    assert!(db.column::<String>(LEFT).await.is_empty());
}
