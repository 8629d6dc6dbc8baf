//! The user's code, and the span that it runs in.

use std::{any::type_name, collections::HashSet, pin::Pin, slice};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use sqlx::PgConnection;
use tracing::{Instrument, Span};

use crate::{Event, scrub};

/// What a function for [`Handler::new`] or [`Handler::batch`] returns: write `Box::pin(async move { … })`.
pub type HandlerFuture<'a> = Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send + 'a>>;

type Function = dyn for<'a> Fn(&'a mut PgConnection, &'a [&'a Event]) -> HandlerFuture<'a> + Send + Sync;

/// An async function or closure whose future is `Send`, which a bound on `AsyncFn` cannot yet ask for. Every such
/// function has this trait.
pub trait HandlerFn<'a, Arguments> {
    #[doc(hidden)]
    fn start(self, transaction: &'a mut PgConnection, arguments: Arguments) -> HandlerFuture<'a>;
}

impl<'a, F, Running, A> HandlerFn<'a, (A,)> for F
where
    F: FnOnce(&'a mut PgConnection, A) -> Running,
    Running: Future<Output = anyhow::Result<()>> + Send + 'a,
{
    fn start(self, transaction: &'a mut PgConnection, (a,): (A,)) -> HandlerFuture<'a> {
        Box::pin(self(transaction, a))
    }
}

impl<'a, F, Running, A, B> HandlerFn<'a, (A, B)> for F
where
    F: FnOnce(&'a mut PgConnection, A, B) -> Running,
    Running: Future<Output = anyhow::Result<()>> + Send + 'a,
{
    fn start(self, transaction: &'a mut PgConnection, (a, b): (A, B)) -> HandlerFuture<'a> {
        Box::pin(self(transaction, a, b))
    }
}

/// A named function that gives events their effect, inside the transaction that claims them.
///
/// A closure is cloned for each call, so keep what is large in an `Arc`. Its error is stored and shown to operators,
/// so keep payloads out of your own text in it.
pub struct Handler {
    pub(super) consumer: String,
    pub(super) owner: Option<String>,
    pub(super) batch_size: usize,
    by_type: Vec<(String, Box<Function>)>,
    /// For the events of every other type.
    otherwise: Option<Box<Function>>,
}

impl Handler {
    /// A handler that gets every event, one per transaction.
    ///
    /// ```
    /// outboxd::inbox::Handler::from_fn("audit", async |tx, event| {
    ///     sqlx::query("INSERT INTO audit VALUES ($1)").bind(&event.id).execute(tx).await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn from_fn<F>(name: &str, function: F) -> Self
    where
        F: AsyncFn(&mut PgConnection, &Event) -> anyhow::Result<()> + Clone + Send + Sync + 'static,
        F: for<'a> HandlerFn<'a, (&'a Event,)>,
    {
        Self::new(name, move |transaction, event| function.clone().start(transaction, (event,)))
    }

    /// A handler that gets whatever is waiting, 1 to `max_events` per transaction. Events of one aggregate are in
    /// order within the slice. A batch that fails is split until the bad event has failed alone.
    pub fn from_batch_fn<F>(name: &str, max_events: u16, function: F) -> Self
    where
        F: AsyncFn(&mut PgConnection, &[&Event]) -> anyhow::Result<()> + Clone + Send + Sync + 'static,
        F: for<'a> HandlerFn<'a, (&'a [&'a Event],)>,
    {
        Self::batch(name, max_events, move |transaction, events| function.clone().start(transaction, (events,)))
    }

    /// A handler for just the event types that [`on`](Self::on) adds. It passes over the others.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct OrderPlaced {
    ///     total: i64,
    /// }
    ///
    /// outboxd::inbox::Handler::typed("invoice").on("order.placed", async |tx, event, order: OrderPlaced| {
    ///     let insert = sqlx::query("INSERT INTO invoices VALUES ($1, $2)");
    ///     insert.bind(&event.aggregate_id).bind(order.total).execute(tx).await?;
    ///     Ok(())
    /// });
    /// ```
    pub fn typed(name: &str) -> Self {
        Self { consumer: name.to_owned(), owner: None, batch_size: 1, by_type: Vec::new(), otherwise: None }
    }

    /// Gives the events of one type to `function`, with their JSON payload as a `T`. No payload counts as `null`, and
    /// one that is no `T` costs an attempt. The types of one handler share an order.
    #[must_use]
    pub fn on<T, F>(mut self, event_type: &str, function: F) -> Self
    where
        T: DeserializeOwned,
        F: AsyncFn(&mut PgConnection, &Event, T) -> anyhow::Result<()> + Clone + Send + Sync + 'static,
        F: for<'a> HandlerFn<'a, (&'a Event, T)>,
    {
        let decoding: Box<Function> = Box::new(move |transaction, events| {
            let payload = serde_json::from_slice(events[0].payload.as_deref().unwrap_or(b"null"));
            match payload.with_context(|| format!("the payload is no `{}`", type_name::<T>())) {
                Ok(payload) => function.clone().start(transaction, (events[0], payload)),
                Err(error) => Box::pin(async { Err(error) }),
            }
        });
        self.by_type.push((event_type.to_owned(), decoding));
        self
    }

    /// Like [`from_fn`](Self::from_fn), for a function that boxes its own future and need not be `Clone`.
    pub fn new(
        name: &str,
        function: impl for<'a> Fn(&'a mut PgConnection, &'a Event) -> HandlerFuture<'a> + Send + Sync + 'static,
    ) -> Self {
        Self::batch(name, 1, move |connection, events| function(connection, events[0]))
    }

    /// Like [`from_batch_fn`](Self::from_batch_fn), for a function that boxes its own future and need not be `Clone`.
    pub fn batch(
        name: &str,
        max_events: u16,
        function: impl for<'a> Fn(&'a mut PgConnection, &'a [&'a Event]) -> HandlerFuture<'a> + Send + Sync + 'static,
    ) -> Self {
        Self { batch_size: max_events.into(), otherwise: Some(Box::new(function)), ..Self::typed(name) }
    }

    /// Who to ask about this handler. Stored with its failures, and a label on its metrics.
    #[must_use]
    pub fn owner(mut self, owner: &str) -> Self {
        self.owner = Some(crate::inbox::database::storable(owner));
        self
    }

    /// Whether it has a function, and no event type has two.
    pub(super) fn is_complete(&self) -> bool {
        let types: HashSet<&str> = self.by_type.iter().map(|(event_type, _)| event_type.as_str()).collect();
        types.len() == self.by_type.len() && (self.otherwise.is_some() || !types.is_empty())
    }

    /// Handles at least one event. A panic becomes an error.
    pub(super) async fn call(&self, connection: &mut PgConnection, events: &[&Event]) -> anyhow::Result<()> {
        let call = self.call_by_type(connection, events).instrument(self.span(events));
        scrub::catch_panic(call).await.map_err(|reason| anyhow!(reason))?
    }

    async fn call_by_type(&self, connection: &mut PgConnection, events: &[&Event]) -> anyhow::Result<()> {
        let mut rest = events;
        while let Some(event) = rest.first() {
            let mut handled = 1;
            if let Some(function) = self.function_for(event) {
                function(connection, slice::from_ref(event)).await?;
            } else if let Some(function) = &self.otherwise {
                handled = rest.iter().take_while(|event| self.function_for(event).is_none()).count();
                function(connection, &rest[..handled]).await?;
            } else {
                // It may well be of a type that the handler wants, so passing over it could lose it.
                ensure!(!event.event_type.is_empty(), "the message has no event type, which a typed handler needs");
            }
            rest = &rest[handled..];
        }
        Ok(())
    }

    fn function_for(&self, event: &Event) -> Option<&Function> {
        self.by_type.iter().find(|(event_type, _)| *event_type == event.event_type).map(|(_, function)| &**function)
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
