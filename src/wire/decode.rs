//! From a message back to its event.
//!
//! An event's own headers may have any name, that of another format's header too. So the format is recognised first,
//! and only then are its headers read.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{AGGREGATE_ID, CLOUDEVENTS_PREFIXES, IDEMPOTENCY_KEY, NATIVE, RELAY_ATTRIBUTE};
use crate::{Error, Event, Result};

const SCOPED: &str = "scoped:";

/// Decodes a message in any of the formats. `key` is the Kafka key, the AMQP `message_id` or the Redis `key` field.
///
/// # Errors
/// When no header carries an event ID. The key cannot stand in for one: it may be an aggregate ID, and
/// deduplicating on that would drop events.
pub fn decode(headers: Vec<(String, String)>, key: Option<&str>, payload: Option<Vec<u8>>) -> Result<Event> {
    require_id(read("", headers, key, payload))
}

pub(crate) fn require_id(event: Event) -> Result<Event> {
    if event.id.is_empty() { Err(missing_id()) } else { Ok(event) }
}

pub(crate) fn missing_id() -> Error {
    Error::failed("the message has no event ID").with_remedy("give it an `idempotency-key`, `ce_id` or `id` header")
}

/// As much of the event as a message from `topic` carries. Its ID may be empty.
pub(crate) fn read(topic: &str, headers: Vec<(String, String)>, key: Option<&str>, payload: Option<Vec<u8>>) -> Event {
    let mut headers = Headers(headers);
    let layout = Layout::of(&headers);
    let idempotency_key = headers.take(IDEMPOTENCY_KEY);
    let id_header = layout.id_header();
    let producer_id = id_header.as_deref().and_then(|name| headers.get(name)).map(str::to_owned);

    let mut field = |native, attribute| layout.take(&mut headers, native, attribute);
    let mut event = Event {
        event_type: field("event-type", "type").unwrap_or_default(),
        schema_version: field("schema-version", "schemaversion").and_then(|text| text.parse().ok()).unwrap_or(1),
        created_at: field("created-at", "time").and_then(|text| text.parse().ok()),
        payload,
        ..Event::default()
    };
    let key = key.filter(|key| Some(*key) != idempotency_key.as_deref());
    let key_unless_id = key.filter(|key| Some(*key) != producer_id.as_deref()).map(str::to_owned);
    event.aggregate_id = if layout == Layout::Debezium {
        // Order rests on the key alone here, so an own `aggregate-type` or `sequence` stays an own header.
        key_unless_id.or_else(|| headers.take(AGGREGATE_ID)).or(key.map(str::to_owned))
    } else {
        event.aggregate_type = field("aggregate-type", RELAY_ATTRIBUTE).unwrap_or_default();
        event.sequence = field("sequence", "sequence").and_then(|text| text.parse().ok());
        field(AGGREGATE_ID, "subject").or(key_unless_id)
    }
    .unwrap_or_default();
    event.content_type = headers.take("content-type").unwrap_or_default();

    event.id = match (producer_id.clone(), idempotency_key) {
        (None, idempotency_key) => idempotency_key.unwrap_or_default(),
        (Some(id), Some(idempotency_key)) if is_counter(&id) || event.sequence.is_some() => idempotency_key,
        // Debezium's `id` wins, so that an event is the same event whether Debezium or the relay sent it.
        (Some(id), _) => match layout {
            Layout::Debezium if is_counter(&id) => scoped(&format!("{topic}/{}", event.aggregate_id), &id),
            Layout::OtherCloudEvents(prefix) if uuid::Uuid::try_parse(&id).is_err() => {
                scoped(headers.get(&format!("{prefix}source")).unwrap_or_default(), &id)
            }
            _ => id,
        },
    };
    // Where the event's ID is not the producer's, a handler can still find that one among the headers.
    if let Some(name) = id_header.filter(|_| producer_id.as_ref() == Some(&event.id)) {
        headers.take(&name);
    }
    event.headers = headers.0;
    event
}

/// An ID that is unique only within `scope`, made unique everywhere. The SQL function `inbox.unscoped` undoes it.
fn scoped(scope: &str, id: &str) -> String {
    const SEPARATORS: &AsciiSet = &CONTROLS.add(b':').add(b'%');
    format!("{SCOPED}{}:{id}", utf8_percent_encode(scope, SEPARATORS))
}

#[cfg_attr(not(any(feature = "kafka", feature = "rabbitmq", feature = "redis")), allow(dead_code))]
pub(crate) fn is_scoped(id: &str) -> bool {
    id.starts_with(SCOPED)
}

/// A counter is unique only within its table.
fn is_counter(id: &str) -> bool {
    id.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit())
}

/// Where a message has its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Native,
    /// The relay's CloudEvents, with the prefix of their headers.
    CloudEvents(&'static str),
    /// Another producer's, which may lack any extension.
    OtherCloudEvents(&'static str),
    Debezium,
    /// No format in full, so every name that one of them uses counts.
    Unknown,
}

impl Layout {
    fn of(headers: &Headers) -> Self {
        let (idempotency_key, id) = (headers.get(IDEMPOTENCY_KEY), headers.get("id"));
        let mut cloudevents = CLOUDEVENTS_PREFIXES.into_iter().filter_map(|prefix| {
            let id = headers.attribute(prefix, "id").filter(|id| !id.is_empty())?;
            Some((prefix, id))
        });
        let is_relays = |&(prefix, id): &(&str, &str)| {
            Some(id) == idempotency_key && headers.attribute(prefix, RELAY_ATTRIBUTE).is_some()
        };
        if let Some((prefix, _)) = cloudevents.clone().find(is_relays) {
            return Self::CloudEvents(prefix);
        }
        if NATIVE.iter().all(|name| headers.0.iter().any(|(own, _)| own == name)) {
            return Self::Native;
        }
        match (cloudevents.next(), id) {
            (Some((prefix, _)), None) => Self::OtherCloudEvents(prefix),
            // The relay's Debezium records have an idempotency key, and Debezium's own can only copy `id` to `ce_id`.
            (Some((prefix, other)), Some(id)) if idempotency_key.is_none() && id != other => {
                Self::OtherCloudEvents(prefix)
            }
            (_, Some(_)) => Self::Debezium,
            (None, None) => Self::Unknown,
        }
    }

    /// The header with the producer's ID for the event, beside any `idempotency-key`.
    fn id_header(self) -> Option<String> {
        match self {
            Self::CloudEvents(prefix) | Self::OtherCloudEvents(prefix) => Some(format!("{prefix}id")),
            Self::Debezium => Some("id".to_owned()),
            Self::Native | Self::Unknown => None,
        }
    }

    /// Takes the field that has this native name and this CloudEvents attribute.
    fn take(self, headers: &mut Headers, native: &str, attribute: &str) -> Option<String> {
        match self {
            Self::Native => headers.take(native),
            Self::CloudEvents(prefix) => headers.take(&format!("{prefix}{attribute}")),
            Self::OtherCloudEvents(prefix) => {
                headers.take(&format!("{prefix}{attribute}")).or_else(|| headers.take(native))
            }
            Self::Debezium | Self::Unknown => headers.take(native).or_else(|| {
                CLOUDEVENTS_PREFIXES.iter().find_map(|prefix| headers.take(&format!("{prefix}{attribute}")))
            }),
        }
    }
}

/// The headers that have not yet become a field.
struct Headers(Vec<(String, String)>);

impl Headers {
    /// An empty value counts as none.
    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, value)| own == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    fn attribute(&self, prefix: &str, attribute: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.strip_prefix(prefix) == Some(attribute)).map(|(_, value)| value.as_str())
    }

    /// Like `get`, and removes the header.
    fn take(&mut self, name: &str) -> Option<String> {
        let position = self.0.iter().position(|(own, value)| own == name && !value.is_empty())?;
        Some(self.0.remove(position).1)
    }
}
