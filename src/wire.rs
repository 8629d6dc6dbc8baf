//! An event's key and headers on the wire: written once, for every broker and for consumers.

use std::fmt::Write;

use arrayvec::ArrayString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::{Error, Event, Result};

/// The header that carries the event ID in every format.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The header that carries an adopted row's own ID when that is not a UUID.
pub const ORIGINAL_ID: &str = "original-id";

/// Which conventions a message follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// `outboxd`'s own headers.
    #[default]
    Native,
    /// The records of Debezium's outbox event router.
    Debezium,
    /// CloudEvents 1.0 in binary mode.
    CloudEvents,
}

/// What the message key is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// The event ID.
    #[default]
    #[serde(alias = "id")]
    EventId,
    /// The aggregate ID, for compacted topics.
    AggregateId,
}

/// The protocol that carries a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Kafka record headers.
    Kafka,
    /// AMQP 0-9-1 headers.
    Amqp,
    /// Fields of a Redis stream entry.
    Redis,
}

/// How a route wraps its events.
#[derive(Clone, Debug, Default)]
pub struct Envelope {
    /// Which headers go with the event.
    pub format: Format,
    /// What the message key is.
    pub key: Key,
    /// The CloudEvents `source`; by default a slash and the aggregate type.
    pub source: Option<String>,
}

const NATIVE: [&str; 8] = [
    IDEMPOTENCY_KEY,
    "event-type",
    "aggregate-type",
    "aggregate-id",
    "schema-version",
    "sequence",
    "content-type",
    "created-at",
];
const CLOUDEVENTS_PREFIXES: [&str; 3] = ["ce_", "cloudEvents_", "cloudEvents:"];
const URI_RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

impl Envelope {
    /// The message key of `event`.
    pub fn key<'e>(&self, event: &'e Event) -> &'e str {
        match self.key {
            Key::EventId => &event.id,
            Key::AggregateId => &event.aggregate_id,
        }
    }

    /// Calls `put` with each header in order: the format's, then those of the event's own that clash with none.
    pub fn headers(&self, event: &Event, transport: Transport, mut put: impl FnMut(&str, &str)) {
        let mut written = Vec::new();
        let mut standard = |name: &str, value: &str| {
            put(name, value);
            if !event.headers.is_empty() {
                written.push(name.to_owned());
            }
        };
        let (mut version, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
        let version = version.format(event.schema_version);
        let sequence = sequence.format(event.sequence.unwrap_or_default());
        let mut created_at = ArrayString::<40>::new();
        // The longest timestamp has 33 characters.
        let _ = write!(created_at, "{}", event.created_at.unwrap_or_default());

        match self.format {
            Format::Native => {
                let Event { id, event_type, aggregate_type, aggregate_id, content_type, .. } = event;
                let values: [&str; 8] =
                    [id, event_type, aggregate_type, aggregate_id, version, sequence, content_type, &created_at];
                NATIVE.into_iter().zip(values).for_each(|(name, value)| standard(name, value));
            }
            Format::Debezium => {
                standard("id", event.header(ORIGINAL_ID).unwrap_or(&event.id));
                standard(IDEMPOTENCY_KEY, &event.id);
                if transport == Transport::Amqp {
                    // This format names the aggregate in the key, and an AMQP message has none.
                    standard("aggregate-id", &event.aggregate_id);
                }
            }
            Format::CloudEvents => {
                let prefix = if transport == Transport::Amqp { "cloudEvents_" } else { "ce_" };
                let by_aggregate = || format!("/{}", utf8_percent_encode(&event.aggregate_type, URI_RESERVED));
                let source = self.source.clone().unwrap_or_else(by_aggregate);
                let attributes = [
                    ("specversion", "1.0"),
                    ("id", &event.id),
                    ("source", &source),
                    ("type", &event.event_type),
                    ("subject", &event.aggregate_id),
                    ("time", &created_at),
                    ("sequence", sequence),
                    ("aggregatetype", &event.aggregate_type),
                    ("schemaversion", version),
                ];
                // The specification forbids an empty `subject`.
                for (name, value) in attributes.into_iter().filter(|&attribute| attribute != ("subject", "")) {
                    standard(&format!("{prefix}{name}"), value);
                }
                standard("content-type", &event.content_type);
                standard(IDEMPOTENCY_KEY, &event.id);
            }
        }

        for (name, value) in &event.headers {
            let clashes = written.iter().any(|standard| standard.eq_ignore_ascii_case(name))
                || (transport == Transport::Redis && matches!(name.as_str(), "key" | "payload"))
                || (self.format == Format::Debezium && name == ORIGINAL_ID);
            if !clashes {
                put(name, value);
            }
        }
    }
}

/// Decodes a message in any of the formats. `key` is the Kafka key, the AMQP `message_id` or the Redis `key` field.
///
/// # Errors
/// When no header carries an event ID. The key cannot stand in for one: it may be an aggregate ID, and
/// deduplicating on that would drop events.
pub fn decode(mut headers: Vec<(String, String)>, key: Option<&str>, payload: Option<Vec<u8>>) -> Result<Event> {
    let mut take = |name: &str| {
        let position = headers.iter().position(|(own, value)| own == name && !value.is_empty())?;
        Some(headers.remove(position).1)
    };
    let idempotency_key = take(IDEMPOTENCY_KEY);
    let content_type = take("content-type").unwrap_or_default();
    let mut field = |native: &str, attribute: &str| {
        take(native).or_else(|| CLOUDEVENTS_PREFIXES.iter().find_map(|prefix| take(&format!("{prefix}{attribute}"))))
    };
    let mut event = Event {
        event_type: field("event-type", "type").unwrap_or_default(),
        aggregate_type: field("aggregate-type", "aggregatetype").unwrap_or_default(),
        aggregate_id: field("aggregate-id", "subject").unwrap_or_default(),
        schema_version: field("schema-version", "schemaversion").and_then(|text| text.parse().ok()).unwrap_or(1),
        sequence: field("sequence", "sequence").and_then(|text| text.parse().ok()),
        created_at: field("created-at", "time").and_then(|text| text.parse().ok()),
        content_type,
        payload,
        ..Event::default()
    };
    // Debezium's format is the only one without a sequence. Its `id` header wins, so that an event is the same
    // event whether Debezium or `outboxd` sent it. In the other formats `id` is just one of the event's own.
    let debezium_id = if event.sequence.is_none() { field("id", "id") } else { None };
    // But a counter is unique only within its table, and a consumer of two tables would drop events as repeats.
    let is_counter = |id: &String| id.bytes().all(|byte| byte.is_ascii_digit());
    let debezium_id = debezium_id.filter(|id| idempotency_key.is_none() || !is_counter(id));
    event.id = debezium_id.or(idempotency_key).or_else(|| field("id", "id")).ok_or_else(|| {
        Error::failed("the message has no event ID: give it an `idempotency-key`, `ce_id` or `id` header")
    })?;
    if event.aggregate_id.is_empty() {
        event.aggregate_id = key.filter(|key| *key != event.id).unwrap_or_default().to_owned();
    }
    event.headers = headers;
    Ok(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event() -> Event {
        Event {
            id: "0190aaaa-0000-7000-8000-000000000001".into(),
            event_type: "order.placed".into(),
            aggregate_type: "sales order".into(),
            aggregate_id: "42".into(),
            schema_version: 3,
            sequence: Some(7),
            content_type: "application/json".into(),
            created_at: Some("2026-01-02T03:04:05.678Z".parse().unwrap()),
            headers: vec![("id".into(), "own".into()), ("tenant".into(), "a".into())],
            payload: Some(b"{}".to_vec()),
        }
    }

    fn encode(event: &Event, format: Format, transport: Transport) -> Vec<(String, String)> {
        let mut headers = Vec::new();
        let envelope = Envelope { format, ..Envelope::default() };
        envelope.headers(event, transport, |name, value| headers.push((name.to_owned(), value.to_owned())));
        headers
    }

    #[test]
    fn native_and_cloudevents_decode_to_the_same_event() {
        for format in [Format::Native, Format::CloudEvents] {
            for transport in [Transport::Kafka, Transport::Amqp, Transport::Redis] {
                let mut decoded = decode(encode(&event(), format, transport), None, event().payload).unwrap();
                decoded.headers.truncate(0);
                assert!(decoded == Event { headers: vec![], ..event() }, "{format:?} on {transport:?}");
            }
        }
    }

    #[test]
    fn debezium_names_the_aggregate_in_the_key() {
        let decoded = decode(encode(&event(), Format::Debezium, Transport::Kafka), Some("42"), None).unwrap();
        assert_eq!((decoded.id, decoded.aggregate_id), (event().id, event().aggregate_id));
    }

    #[test]
    fn a_counter_gives_way_to_the_idempotency_key() {
        let id_of = |original: &str| {
            let event = Event { headers: vec![(ORIGINAL_ID.into(), original.into())], ..event() };
            decode(encode(&event, Format::Debezium, Transport::Kafka), None, None).unwrap().id
        };
        assert_eq!((id_of("42"), id_of("cjld2cjxh0000")), (event().id, "cjld2cjxh0000".into()));
    }

    #[test]
    fn own_headers_that_clash_are_left_out() {
        let own = ["Event-Type", "key", "payload", "kept"].map(|name| (name.to_owned(), "x".to_owned()));
        let event = Event { headers: own.into(), ..event() };
        let names = |transport| -> Vec<String> {
            encode(&event, Format::Native, transport).into_iter().skip(NATIVE.len()).map(|(name, _)| name).collect()
        };
        assert_eq!(names(Transport::Redis), ["kept"]);
        assert_eq!(names(Transport::Kafka), ["key", "payload", "kept"]);
    }

    #[test]
    fn a_key_is_not_an_event_id() {
        assert!(decode(vec![], Some("42"), None).unwrap_err().to_string().contains("no event ID"));
    }
}
