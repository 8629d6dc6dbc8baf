//! An event's key and headers on the wire: written once, for every broker and for consumers.

mod decode;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use arrayvec::ArrayString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub use self::decode::decode;
#[cfg_attr(not(any(feature = "kafka", feature = "rabbitmq", feature = "redis")), allow(unused_imports))]
pub(crate) use self::decode::{is_scoped, missing_id, read, require_id};
use crate::Event;

/// The header that carries the event ID in every format.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The header that carries an adopted row's own ID when that is not a UUID.
pub const ORIGINAL_ID: &str = "original-id";

/// Which conventions a message follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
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
#[non_exhaustive]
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
#[non_exhaustive]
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

const AGGREGATE_ID: &str = "aggregate-id";
const NATIVE: [&str; 8] = [
    IDEMPOTENCY_KEY,
    "event-type",
    "aggregate-type",
    AGGREGATE_ID,
    "schema-version",
    "sequence",
    "content-type",
    "created-at",
];
const CLOUDEVENTS_PREFIXES: [&str; 3] = ["ce_", "cloudEvents_", "cloudEvents:"];
/// The extension by which a decoder tells the relay's CloudEvents from an event whose own headers look like one.
const RELAY_ATTRIBUTE: &str = "aggregatetype";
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
                // This format names the aggregate in the key. The header stands in where the key cannot be told from
                // the event ID, and keeps an own header of that name from naming another aggregate.
                let key = if transport == Transport::Amqp { &event.id } else { self.key(event) };
                if key == event.id || event.header(AGGREGATE_ID).is_some() {
                    standard(AGGREGATE_ID, &event.aggregate_id);
                }
            }
            Format::CloudEvents => {
                let prefix = transport.cloudevents_prefix();
                // The specification compares sequences as text. The largest has 19 digits.
                let sequence = format!("{sequence:0>19}");
                let by_aggregate = || format!("/{}", utf8_percent_encode(&event.aggregate_type, URI_RESERVED));
                let source = self.source.clone().unwrap_or_else(by_aggregate);
                let attributes = [
                    ("specversion", "1.0"),
                    ("id", &event.id),
                    ("source", &source),
                    ("type", &event.event_type),
                    ("subject", &event.aggregate_id),
                    ("time", &created_at),
                    ("sequence", &sequence),
                    (RELAY_ATTRIBUTE, &event.aggregate_type),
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
            let clashes = written.iter().any(|standard| standard.eq_ignore_ascii_case(name));
            if !clashes && !self.reserves(name, event, transport) {
                put(name, value);
            }
        }
    }

    /// Whether an own header must be left out although the format has written none of that name.
    fn reserves(&self, name: &str, event: &Event, transport: Transport) -> bool {
        let has_own = |name: &&str| *name == IDEMPOTENCY_KEY || event.header(name).is_some();
        let in_this_format = match self.format {
            Format::Native => false,
            // With every native header, the record would pass for a native one.
            Format::Debezium => {
                name == ORIGINAL_ID
                    || (name == "sequence" && NATIVE.iter().filter(|name| **name != AGGREGATE_ID).all(has_own))
            }
            // An empty aggregate ID has no `subject`, and must not get another.
            Format::CloudEvents => name.strip_prefix(transport.cloudevents_prefix()) == Some("subject"),
        };
        in_this_format
            || (transport == Transport::Redis && matches!(name, "key" | "payload"))
            || CLOUDEVENTS_PREFIXES.iter().any(|prefix| name.strip_prefix(prefix) == Some(RELAY_ATTRIBUTE))
    }
}

impl Transport {
    fn cloudevents_prefix(self) -> &'static str {
        if self == Self::Amqp { "cloudEvents_" } else { "ce_" }
    }
}
