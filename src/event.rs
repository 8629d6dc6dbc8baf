//! The event, as handlers get it and as consumers decode it.

use std::fmt;

use jiff::Timestamp;

/// One event.
///
/// A field that the message did not carry is empty or `None`: Debezium's format, for one, has no event type.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Event {
    /// The idempotency key: a lower-case UUID from `outboxd`, any text from other producers. Where a producer's ID is
    /// unique only within its source or topic, this is `scoped:SCOPE:ID`.
    pub id: String,
    /// What happened, such as `order.placed`.
    pub event_type: String,
    /// The kind of thing that it happened to, such as `order`.
    pub aggregate_type: String,
    /// Which one it happened to.
    pub aggregate_id: String,
    /// The version of the payload's schema.
    pub schema_version: i32,
    /// Rises within an aggregate, with gaps. A resend keeps it, and has the header `resent`.
    pub sequence: Option<i64>,
    /// The payload's media type.
    pub content_type: String,
    /// When the event was written, or the time that its writer supplied.
    pub created_at: Option<Timestamp>,
    /// The event's own headers.
    pub headers: Vec<(String, String)>,
    /// The payload, byte for byte as it was written.
    pub payload: Option<Vec<u8>>,
}

impl Event {
    /// The value of one of the event's own headers, such as `traceparent`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

// Written by hand so that logging an event cannot leak its payload or header values.
impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("id", &self.id)
            .field("event_type", &self.event_type)
            .field("aggregate_type", &self.aggregate_type)
            .field("aggregate_id", &self.aggregate_id)
            .field("sequence", &self.sequence)
            .finish_non_exhaustive()
    }
}
