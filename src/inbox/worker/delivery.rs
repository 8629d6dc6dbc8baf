//! A message on its way through the worker.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{
    Event,
    broker::{Headers, Received},
    inbox::database::storable,
    wire,
};

pub(super) struct Delivery {
    pub(super) event: Event,
    /// The ID, the aggregate type and the aggregate ID as the inbox knows them. The ID is empty if there is none.
    pub(super) names: [String; 3],
    /// As they arrived, to be stored if the message fails or is held.
    pub(super) headers: Headers,
    /// Why it cannot be given to a handler.
    pub(super) undecodable: Option<String>,
    /// What the feed acknowledges it by. None if it comes from `inbox.failures`.
    pub(super) ticket: Option<u64>,
}

impl Delivery {
    pub(super) fn new(message: Received, ticket: Option<u64>) -> Self {
        let Received { topic, headers, key, payload } = message;
        // Without an ID it may still name an aggregate, whose later events must wait for it.
        let event = wire::read(&topic, headers.clone(), key.as_deref(), payload);
        let undecodable = event.id.is_empty().then(|| wire::missing_id().to_string());
        let names = [&event.id, &event.aggregate_type, &event.aggregate_id].map(|name| storable(name));
        Self { event, names, headers, undecodable, ticket }
    }

    /// Deliveries in one lane run one after another. A collision costs only some concurrency.
    pub(super) fn lane(&self) -> u64 {
        let [id, aggregate_type, aggregate_id] = &self.names;
        let mut hasher = DefaultHasher::new();
        (aggregate_type, if aggregate_id.is_empty() { id } else { aggregate_id }).hash(&mut hasher);
        hasher.finish()
    }
}
