//! What every broker gives to those who read from it.

use std::{ops::ControlFlow, time::Duration};

use async_trait::async_trait;

use crate::{Event, Result, wire};

/// What a worker reads.
pub(crate) struct Subscription {
    /// Kafka topics, Redis streams or RabbitMQ binding keys.
    pub topics: Vec<String>,
    /// The name of the consumer group or the queue.
    pub group: String,
    pub ordered: bool,
    /// How long a worker may be silent before another takes over its messages.
    pub takeover: Duration,
}

/// What acknowledges one message, to the consumer that fetched it.
pub(crate) type Receipt = u64;

/// One connection that reads a subscription. After any error it is closed and another is opened.
///
/// Order rests on one rule, which each broker keeps in its own way: an ordered consumer gets an aggregate's messages
/// in order and with no gaps, starting at or before the oldest unacknowledged one. A worker that has been replaced
/// can then only repeat its successor's work, and the claims sort that out.
#[async_trait]
pub(crate) trait Consumer: Send {
    /// Up to about `max` messages that are ready now.
    async fn fetch(&mut self, max: usize) -> Result<Vec<(Received, Receipt)>>;

    /// Waits until a fetch is worth trying. Unlike the other methods, it may be cancelled.
    async fn wait(&mut self);

    /// Receipts come in any order, each at most once.
    async fn acknowledge(&mut self, receipts: Vec<Receipt>) -> Result<()>;

    /// Called about twice a second, busy or not, to keep or take the worker's place.
    async fn check(&mut self) -> Result<Standing>;

    /// Hands the unacknowledged messages to the next worker.
    async fn close(self: Box<Self>);
}

pub(crate) struct Standing {
    /// False while other workers have all the work.
    pub active: bool,
    /// Messages not yet acknowledged, where the broker can tell.
    pub lag: Option<u64>,
}

/// Is called by `tail` with the position and the event of each message, until it breaks.
pub(crate) trait Show: FnMut(String, Result<Event>) -> Result<ControlFlow<()>> {}

impl<F: FnMut(String, Result<Event>) -> Result<ControlFlow<()>>> Show for F {}

pub(crate) type Headers = Vec<(String, String)>;

/// A message as any broker delivers it, before it is decoded.
#[derive(Default)]
pub(crate) struct Received {
    /// The Kafka topic, the routing key or the stream. Another producer's event ID may be unique only there.
    pub(crate) topic: String,
    pub(crate) headers: Headers,
    pub(crate) key: Option<String>,
    pub(crate) payload: Option<Vec<u8>>,
}

impl Received {
    pub(crate) fn decode(self) -> Result<Event> {
        wire::require_id(wire::read(&self.topic, self.headers, self.key.as_deref(), self.payload))
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        let headers: usize = self.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        headers + self.payload.as_ref().map_or(0, Vec::len)
    }
}

/// Bytes as text, or as hex digits if they are not UTF-8. A lossy conversion could make two binary IDs equal, and
/// the second event a repeat.
pub(crate) fn text(bytes: impl Into<Vec<u8>>) -> String {
    String::from_utf8(bytes.into()).unwrap_or_else(|error| hex::encode(error.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_ids_stay_distinct() {
        assert_ne!(text([0xfe, 1]), text([0xff, 1]));
    }
}
