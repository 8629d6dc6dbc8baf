//! The key, headers and properties that consumers rely on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::{
    scene,
    support::{Kind, on_each_broker},
};

on_each_broker!(a_message_carries_the_documented_key_and_headers, defaults_fill_in, own_headers_never_replace_ours);

async fn a_message_carries_the_documented_key_and_headers(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    db.execute(&format!(
        r#"INSERT INTO outbox.events
               (id, event_type, aggregate_type, aggregate_id, schema_version, payload_bytes, content_type, created_at, headers)
           VALUES ('0A1B2C3D4E5F4A6B8C7D9E0F1A2B3C4D', 'order.placed', '{}', '42', 3, 'abc', 'application/avro',
                   '2024-02-29 23:30:00.123456+05:30',
                   '{{"tenant": "acme", "count": 12345678901234567890.10, "flag": true, "list": [1], "nothing": null}}')"#,
        topic.aggregate_type
    ))
    .await;
    let _relay = db.relay(&broker.destination("main"));
    let message = broker.wait_for(&topic, 1).await.remove(0);

    let id = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d";
    assert_eq!((message.key.as_deref(), message.text()), (Some(id), "abc"));
    let mut headers: BTreeMap<_, _> = message.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(headers.len(), message.headers.len(), "a header is repeated: {message:?}");
    headers.remove("sequence").unwrap().parse::<u64>().unwrap();
    let expected = BTreeMap::from([
        ("idempotency-key", id),
        ("event-type", "order.placed"),
        ("aggregate-type", &topic.aggregate_type),
        ("aggregate-id", "42"),
        ("schema-version", "3"),
        ("content-type", "application/avro"),
        ("created-at", "2024-02-29T18:00:00.123456Z"),
        ("tenant", "acme"),
        ("count", "12345678901234567890.10"),
        ("flag", "true"),
        ("list", "[1]"),
    ]);
    assert_eq!(headers, expected);

    if kind == Kind::RabbitMq {
        let properties = message.properties.as_ref().unwrap();
        assert_eq!(properties.kind(), &Some("order.placed".into()));
        assert_eq!(properties.content_type(), &Some("application/avro".into()));
        assert_eq!(properties.timestamp(), &Some(1_709_229_600));
        assert_eq!(properties.delivery_mode(), &Some(2), "the message is not persistent");
    }
}

async fn defaults_fill_in(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let id = db.insert(&topic.event("42").json("1").headers(json!(null))).await;
    db.insert(&topic.event("42").bytes("2")).await;
    let _relay = db.relay(&broker.destination("main"));
    let messages = broker.wait_for(&topic, 2).await;

    assert_eq!(id.get_version_num(), 7);
    let each = |name| messages.iter().map(move |message| message.header(name).unwrap());
    assert!(each("content-type").eq(["application/json", "application/octet-stream"]));
    assert!(each("schema-version").eq(["1", "1"]));
    assert!(each("sequence").map(|number| number.parse::<u64>().unwrap()).is_sorted_by(|a, b| a < b));
    let stored: String =
        db.value(&format!("SELECT to_json(created_at) #>> '{{}}' FROM outbox.events WHERE id = '{id}'")).await;
    assert_eq!(each("created-at").next().unwrap().parse::<Timestamp>().unwrap(), stored.parse().unwrap());

    db.wait_for("PROCESSED", 2).await;
    let recorded =
        "SELECT bool_and(processed_at >= created_at AND attempts = 0 AND last_error IS NULL) FROM outbox.events";
    assert!(db.value::<bool>(recorded).await);
}

#[tokio::test]
async fn times_and_bytes_do_not_depend_on_how_the_database_prints_them() {
    let (db, broker, topic) = scene(Kind::Redis).await;
    for setting in ["bytea_output = escape", "datestyle = German", "timezone = 'Asia/Kolkata'"] {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name)).await;
    }
    let writable =
        ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.5Z", "1999-12-31T23:59:59.999999Z", "9999-12-30T00:00:00Z"];
    let unwritable = ["-infinity", "0001-12-31 23:59:59Z BC", "10000-01-01Z", "294276-12-31Z", "infinity"];
    for time in writable.iter().chain(&unwritable) {
        db.execute(&format!(
            r"INSERT INTO outbox.events (event_type, aggregate_type, aggregate_id, payload_bytes, created_at)
              VALUES ('dated', '{}', '{time}', '\x5c00ff41', '{time}')",
            topic.aggregate_type
        ))
        .await;
    }
    let _relay = db.relay(&format!("{}[retry]\nmax_attempts = 1", broker.destination("main")));
    db.wait_for("PROCESSED", writable.len()).await;
    db.wait_for("DEAD", unwritable.len()).await;

    let messages = broker.read(&topic).await;
    assert_eq!(messages.iter().map(|message| message.header("created-at").unwrap()).collect::<Vec<_>>(), writable);
    assert!(messages.iter().all(|message| message.payload.as_deref() == Some(b"\\\0\xffA")));
    let blamed = "SELECT aggregate_id FROM outbox.events WHERE last_error LIKE '%RFC 3339%' ORDER BY seq";
    assert_eq!(db.column::<String>(blamed).await, unwritable);
}

#[tokio::test]
async fn a_row_of_another_shape_is_refused_and_not_misread() {
    let (db, broker, topic) = scene(Kind::Redis).await;
    let definition: String = db.value("SELECT pg_get_functiondef('outbox.read_ready'::regproc)").await;
    assert!(definition.contains("SELECT e.ctid, "));
    db.execute(&definition.replace("SELECT e.ctid, ", "SELECT e.seq, ")).await;
    db.insert(&topic.event("42").bytes("abc")).await;
    let relay = db.relay(&broker.destination("main"));
    relay.wait_for_log("an event of an unknown shape").await;
    assert!(broker.read(&topic).await.is_empty());

    db.execute(&definition).await;
    assert_eq!(broker.wait_for(&topic, 1).await[0].text(), "abc");
}

async fn own_headers_never_replace_ours(kind: Kind) {
    let (db, broker, topic) = scene(kind).await;
    let own =
        json!({ "idempotency-key": "own", "event-type": "own", "sequence": "own", "key": "own", "payload": "own" });
    let id = db.insert(&topic.event("42").json("[1]").headers(own)).await;
    let _relay = db.relay(&broker.destination("main"));
    let message = broker.wait_for(&topic, 1).await.remove(0);

    assert_eq!((message.id(), message.key.clone(), message.text()), (id, Some(id.to_string()), "[1]"));
    let mut kept: Vec<_> = message.headers.iter().filter(|(_, value)| value == "own").map(|(name, _)| name).collect();
    kept.sort();
    let expected: &[&str] = if kind == Kind::Redis { &[] } else { &["key", "payload"] };
    assert_eq!(kept, expected);
}
