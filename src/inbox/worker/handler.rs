//! The user's code, and the span that it runs in.

use std::pin::Pin;

use sqlx::PgConnection;
use tracing::{Instrument, Span};

use crate::{Event, scrub};

/// What a handler returns: write `Box::pin(async move { … })`.
pub type HandlerFuture<'a> = Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send + 'a>>;

type Function = dyn for<'a> Fn(&'a mut PgConnection, &'a [&'a Event]) -> HandlerFuture<'a> + Send + Sync;

/// A named function that gives events their effect, inside the transaction that claims them.
///
/// Its error is stored and shown to operators, so keep payloads out of it.
pub struct Handler {
    pub(super) consumer: String,
    pub(super) owner: Option<String>,
    pub(super) batch_size: usize,
    function: Box<Function>,
}

impl Handler {
    /// A handler that gets one event per transaction.
    pub fn new(
        name: &str,
        function: impl for<'a> Fn(&'a mut PgConnection, &'a Event) -> HandlerFuture<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::batch(name, 1, move |connection, events| function(connection, events[0]))
    }

    /// A handler that gets whatever is waiting, 1 to `max_events` per transaction. Events of one aggregate are in
    /// order within the slice. A batch that fails is split until the bad event has failed alone.
    pub fn batch(
        name: &str,
        max_events: u16,
        function: impl for<'a> Fn(&'a mut PgConnection, &'a [&'a Event]) -> HandlerFuture<'a> + Send + Sync + 'static,
    ) -> Self {
        Self { consumer: name.to_owned(), owner: None, batch_size: max_events.into(), function: Box::new(function) }
    }

    /// Who to ask about this handler. Stored with its failures, and a label on its metrics.
    #[must_use]
    pub fn owner(mut self, owner: &str) -> Self {
        self.owner = Some(crate::inbox::database::storable(owner));
        self
    }

    /// Calls the function with at least one event. A panic becomes an error.
    pub(super) async fn call(&self, connection: &mut PgConnection, events: &[&Event]) -> anyhow::Result<()> {
        let call = async { (self.function)(connection, events).await }.instrument(self.span(events));
        scrub::catch_panic(call).await.map_err(anyhow::Error::msg)?
    }

    fn span(&self, events: &[&Event]) -> Span {
        let of_event = |event: &Event| {
            let (consumer, traceparent) = (&self.consumer, traceparent(event));
            tracing::info_span!("handle", consumer, event_id = event.id, event_type = event.event_type, traceparent)
        };
        if let [event] = events {
            return of_event(event);
        }
        let batch = tracing::info_span!("handle_batch", consumer = self.consumer, events = events.len());
        for event in events.iter().filter(|event| traceparent(event).is_some()) {
            batch.follows_from(of_event(event));
        }
        batch
    }
}

/// The event's W3C trace context, if it has the right shape.
fn traceparent(event: &Event) -> Option<&str> {
    event.header("traceparent").filter(|value| {
        value.split('-').map(str::len).eq([2, 32, 16, 2])
            && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
    })
}
