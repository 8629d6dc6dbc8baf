//! Putting messages on a broker directly, so that a test can send what the relay never would.

use futures_util::future::join_all;
use lapin::types::{AMQPValue, FieldTable};
use outboxd::{
    Event,
    wire::{Envelope, Transport},
};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use crate::support::{Broker, Kind, Topic};

/// A new event of this order.
pub fn event(order: impl ToString) -> Event {
    Event {
        id: uuid::Uuid::new_v4().to_string(),
        event_type: "order.changed".into(),
        aggregate_type: "order".into(),
        aggregate_id: order.to_string(),
        schema_version: 1,
        sequence: Some(1),
        content_type: "application/json".into(),
        created_at: Some(jiff::Timestamp::now()),
        headers: Vec::new(),
        payload: Some(br#"{"card": "4111-secret"}"#.to_vec()),
    }
}

/// Sends the events in order, and waits for the broker's acknowledgements.
pub async fn publish(broker: &Broker, topic: &Topic, envelope: &Envelope, events: &[Event]) {
    publish_with(broker, topic, events, |event, transport| {
        let mut headers = Vec::new();
        envelope.headers(event, transport, |name, value| headers.push((name.to_owned(), value.to_owned())));
        // On Kafka the key picks the partition here, and that must be the aggregate's.
        let key = if transport == Transport::Kafka { &event.aggregate_id } else { envelope.key(event) };
        (key.to_owned(), headers)
    })
    .await;
}

/// Like [`publish`], with the key and the headers that `encode` gives.
pub async fn publish_with(
    broker: &Broker,
    topic: &Topic,
    events: &[Event],
    encode: impl Fn(&Event, Transport) -> (String, Vec<(String, String)>),
) {
    let name = topic.name.as_str();
    match broker.kind {
        Kind::Kafka => {
            let producer: FutureProducer = broker.kafka_client().set("enable.idempotence", "true").create().unwrap();
            let reports = events.iter().map(|event| {
                let (key, pairs) = encode(event, Transport::Kafka);
                let add = |headers: OwnedHeaders, (key, value): &(String, String)| {
                    headers.insert(Header { key, value: Some(value) })
                };
                let headers = pairs.iter().fold(OwnedHeaders::new(), add);
                let mut record = FutureRecord::to(name).key(&key).headers(headers);
                record.payload = event.payload.as_ref();
                producer.send_result(record).map_err(|(error, _)| error).unwrap()
            });
            assert!(join_all(reports).await.into_iter().all(|report| report.unwrap().is_ok()));
        }
        Kind::RabbitMq => {
            let send = async |channel: &lapin::Channel| {
                channel.confirm_select(<_>::default()).await.unwrap();
                let mut confirms = Vec::new();
                for event in events {
                    let mut headers = FieldTable::default();
                    for (name, value) in encode(event, Transport::Amqp).1 {
                        headers.insert(name.into(), AMQPValue::LongString(value.into()));
                    }
                    let properties = lapin::BasicProperties::default().with_headers(headers).with_delivery_mode(2);
                    let body = event.payload.as_deref().unwrap_or_default();
                    let sent = channel.basic_publish("amq.topic".into(), name.into(), <_>::default(), body, properties);
                    confirms.push(sent.await.unwrap());
                }
                assert!(join_all(confirms).await.into_iter().all(|confirm| confirm.unwrap().is_ack()));
            };
            broker.with_channel(send).await;
        }
        Kind::Redis => {
            let mut pipeline = redis::pipe();
            for event in events {
                let (key, headers) = encode(event, Transport::Redis);
                pipeline.cmd("XADD").arg(name).arg("*").arg("key").arg(key).arg(headers);
                pipeline.arg(event.payload.as_ref().map(|payload| ("payload", payload)));
            }
            pipeline.exec_async(&mut broker.redis_connection().await).await.unwrap();
        }
    }
}
