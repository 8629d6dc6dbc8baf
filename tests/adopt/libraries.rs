//! The tables of well-known libraries.

use crate::fixture::{adopt, events, paste, refused, with_table};

const EVENT: &str = "concat_ws(' ', event_type, aggregate_type, payload, convert_from(payload_bytes, 'UTF8'))";
const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[tokio::test]
async fn debezium_with_its_trace_column() {
    let db = with_table(
        "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255),
             aggregateid varchar(255), type varchar(255), timestamp timestamptz DEFAULT now(), payload varchar(8000),
             tracingspancontext varchar(256))",
    )
    .await;
    assert!(adopt(&db, &[]).await.contains("Debezium"));
    db.execute(&format!(
        r"INSERT INTO outbox (aggregatetype, aggregateid, type, payload, tracingspancontext) VALUES
          ('order', '1', 'a', '1', E'#Mon Jan 04 2027\r\ntracestate=k\\=v\r\ntraceparent={TRACE}\r\n'), ('order', '1', 'a', '2', NULL)"
    ))
    .await;
    assert_eq!(
        events(&db, "headers ->> 'traceparent', ' ', headers ->> 'tracestate'").await,
        [&format!("{TRACE} k=v"), " "]
    );
}

#[tokio::test]
async fn spring_modulith() {
    for second_version in
        ["", ", status text DEFAULT 'PUBLISHED', completion_attempts int, last_resubmission_date timestamptz"]
    {
        let db = with_table(&format!(
            "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), listener_id text, serialized_event text,
                 completion_date timestamptz, event_type text DEFAULT 'shop.Placed', publication_date timestamptz DEFAULT now()
                 {second_version});
             INSERT INTO outbox VALUES (DEFAULT, 'mail', '1', now()), (DEFAULT, 'mail', '2', NULL), (DEFAULT, 'stock', '2', NULL)"
        ))
        .await;
        let refusal = refused(&db, &[], &["--unordered", "--in-order"]).await;
        assert!(refusal.stdout.contains("one event per listener"), "{}", refusal.stdout);
        adopt(&db, &["--unordered", "--where", "listener_id = 'mail'"]).await;
        db.execute("INSERT INTO outbox VALUES (DEFAULT, 'mail', '3'), (DEFAULT, 'stock', '3')").await;
        assert_eq!(events(&db, "payload, headers ->> 'listener-id'").await, ["2mail", "3mail"]);
    }
}

#[tokio::test]
async fn masstransit() {
    let db = with_table(
        r#"CREATE TABLE outbox ("Body" text, "EnqueueTime" timestamptz, "SequenceNumber" bigserial PRIMARY KEY,
             "SentTime" timestamptz NOT NULL DEFAULT now(), "Headers" text, "Properties" text, "InboxMessageId" uuid,
             "InboxConsumerId" uuid, "OutboxId" uuid, "MessageId" uuid NOT NULL DEFAULT gen_random_uuid(),
             "ContentType" varchar(256) DEFAULT 'application/vnd.masstransit+json', "CorrelationId" uuid,
             "MessageType" text DEFAULT 'urn:message:Shop:Placed;urn:message:Shop:IEvent', "ExpirationTime" timestamptz,
             "DestinationAddress" varchar(256) DEFAULT 'rabbitmq://broker/Shop:Placed?bind=true');
           INSERT INTO outbox VALUES ('{"message": 1}')"#,
    )
    .await;
    assert!(adopt(&db, &["--in-order"]).await.contains("envelope"));
    db.execute(r#"INSERT INTO outbox VALUES ('{"message": 2}', now() + '1 h')"#).await;
    let names = "urn:message:Shop:Placed Shop.Placed";
    assert_eq!(events(&db, EVENT).await, [1, 2].map(|n| format!(r#"{names} {{"message": {n}}}"#)));
    assert_eq!(events(&db, "stage, content_type").await[1], "delayedapplication/vnd.masstransit+json");
    assert_eq!(events(&db, "id").await, db.column::<String>(r#"SELECT "MessageId"::text FROM outbox"#).await);
}

#[tokio::test]
async fn cap() {
    let db = with_table(
        r#"CREATE TABLE outbox ("Id" bigint PRIMARY KEY, "Content" text, "StatusName" varchar(50) DEFAULT 'Scheduled',
             "Version" varchar(20) DEFAULT 'v1', "Name" varchar(200) DEFAULT 'order.placed', "Retries" int DEFAULT 0,
             "Added" timestamp DEFAULT timezone('Asia/Tokyo', now()), "ExpiresAt" timestamp);
           CREATE TABLE received (LIKE outbox, "Group" varchar(200));
           INSERT INTO outbox VALUES (1, '{"Value": 1}', 'Succeeded'), (2, '{"Headers": {"cap-msg-id": "2"}, "Value": {"b":  2}}', 'Failed')"#,
    )
    .await;
    db.outboxd(&["adopt", "received"]).output().await.assert_fails(2, &["consumed", "published"]);
    refused(&db, &["--unordered"], &["--time-zone"]).await;
    adopt(&db, &["--unordered", "--time-zone", "Asia/Tokyo"]).await;
    db.execute(r#"INSERT INTO outbox VALUES (3, '{"Headers": {"cap-delaytime": "1.02:00:00.5000000"}, "Value": 3}')"#)
        .await;
    assert_eq!(events(&db, "payload, headers ->> 'cap-msg-id'").await, [r#"{"b":  2}2"#, "3"]);
    assert_eq!(events(&db, "round(extract(epoch FROM deliver_at - now()) / 3600)").await, ["", "26"]);
}

#[tokio::test]
async fn wolverine_cannot_be_relayed() {
    let db = with_table(
        "CREATE TABLE outbox (id uuid PRIMARY KEY, owner_id int, destination varchar, deliver_by timestamptz, body bytea,
             attempts int, message_type varchar)",
    )
    .await;
    refused(&db, &["--unordered"], &["Wolverine", "binary envelope", "outbox.enqueue"]).await;
}

#[tokio::test]
async fn eventuate() {
    let db = with_table(
        r#"CREATE TABLE outbox (id varchar(1000) PRIMARY KEY, payload text, published smallint DEFAULT 0,
             destination text DEFAULT 'shop.Order', message_partition smallint, creation_time bigint DEFAULT 1767323045000,
             headers text DEFAULT '{"PARTITION_ID": "7", "event-type": "shop.Placed"}');
           INSERT INTO outbox VALUES ('a', '1'), ('b', '2')"#,
    )
    .await;
    refused(&db, &[], &["may never set it", "--undelivered"]).await;
    db.execute("UPDATE outbox SET published = 1 WHERE id = 'a'").await;
    adopt(&db, &[]).await;
    db.execute("INSERT INTO outbox VALUES ('c', '3'), ('d', '4'); INSERT INTO outbox VALUES ('e', '5', 1)").await;
    assert_eq!(events(&db, EVENT).await, [2, 3, 4].map(|n| format!("shop.Placed shop.Order {n}")));
    assert_eq!(events(&db, "aggregate_id, ' ', created_at AT TIME ZONE 'UTC'").await[0], "7 2026-01-02 03:04:05");
}

#[tokio::test]
async fn watermill() {
    let columns = r#"payload json, metadata json, "offset" serial, uuid varchar(36) DEFAULT gen_random_uuid(),
                     created_at timestamptz DEFAULT now()"#;
    let db = with_table(&format!(
        r#"CREATE TABLE watermill_orders ({columns}, acked boolean NOT NULL DEFAULT false, PRIMARY KEY ("offset"));
           INSERT INTO watermill_orders (payload, metadata, acked) VALUES ('1', NULL, true), ('2', '{{"name": "Placed"}}', false);
           CREATE TABLE outbox ({columns}, transaction_id xid8 DEFAULT pg_current_xact_id(), PRIMARY KEY (transaction_id, "offset"));
           INSERT INTO outbox VALUES ('3'), ('4'); CREATE TABLE offsets AS SELECT 1 AS offset_acked"#
    ))
    .await;
    db.outboxd(&["adopt", "watermill_orders", "--in-order"]).succeed().await;
    refused(&db, &["--in-order"], &["table of offsets", "--undelivered"]).await;
    adopt(&db, &["--in-order", "--undelivered", r#""offset" > (SELECT offset_acked FROM public.offsets)"#]).await;
    db.execute("UPDATE offsets SET offset_acked = 100; INSERT INTO outbox VALUES ('5')").await;
    assert_eq!(events(&db, EVENT).await, ["Placed orders 2", "outbox outbox 4", "outbox outbox 5"]);
}

#[tokio::test]
async fn symfony_messenger() {
    let db = with_table(
        r#"CREATE TABLE outbox (body text, queue_name varchar(190), delivered_at timestamp(0),
             available_at timestamp(0) DEFAULT now(), id bigserial PRIMARY KEY, headers text DEFAULT '[]',
             created_at timestamp(0) DEFAULT now());
           INSERT INTO outbox VALUES ('O:1', 'default', now(), now()), ('O:2', 'failed', NULL, now()),
               ('O:3', 'default', NULL, now() + '1 day')"#,
    )
    .await;
    let refusal = refused(&db, &[], &["--in-order", "--time-zone"]).await;
    assert!(paste(&db, &refusal).await.contains("only PHP can read"));
    db.execute(r#"INSERT INTO outbox (body, queue_name, headers) VALUES ('4', 'default', '{"type": "Placed"}')"#).await;
    assert_eq!(events(&db, EVENT).await, ["default default O:1", "default default O:3", "Placed default 4"]);
    assert_eq!(events(&db, "stage").await, ["ready", "delayed", "ready"]);
}

#[tokio::test]
async fn entity_framework() {
    let db = with_table(
        r#"CREATE TABLE outbox (content jsonb, processed_on_utc timestamp, id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
             type text DEFAULT 'Placed', occurred_on_utc timestamp DEFAULT now(), error text);
           INSERT INTO outbox VALUES ('{"orderId": 1}', now()), ('{"orderId": 2}', NULL)"#,
    )
    .await;
    adopt(&db, &["--aggregate-id", "content->>'orderId'"]).await;
    db.execute(r#"INSERT INTO outbox VALUES ('{"orderId": 3}', NULL), ('{"orderId": 4}', now())"#).await;
    assert_eq!(events(&db, "aggregate_type, aggregate_id").await, ["Placed2", "Placed3"]);
}
