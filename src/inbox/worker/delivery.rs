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
    pub(super) names: Names,
    /// As they arrived, to be stored if the message fails or is held.
    pub(super) headers: Headers,
    /// Why it cannot be given to a handler.
    pub(super) undecodable: Option<String>,
    /// What the feed acknowledges it by. None if it comes from `inbox.failures`.
    pub(super) ticket: Option<u64>,
}

/// An event and its aggregate as the inbox knows them.
pub(super) struct Names {
    /// Empty if the message has none.
    pub(super) event_id: String,
    pub(super) aggregate_type: String,
    pub(super) aggregate_id: String,
}

impl Delivery {
    pub(super) fn new(message: Received, ticket: Option<u64>) -> Self {
        let Received { topic, headers, key, payload } = message;
        // Without an ID it may still name an aggregate, whose later events must wait for it.
        let event = wire::read(&topic, headers.clone(), key.as_deref(), payload);
        let undecodable = event.id.is_empty().then(|| wire::missing_id().to_string());
        let names = Names {
            event_id: storable(&event.id),
            aggregate_type: storable(&event.aggregate_type),
            aggregate_id: storable(&event.aggregate_id),
        };
        Self { event, names, headers, undecodable, ticket }
    }

    /// A message that `inbox.failures` has under these names.
    pub(super) fn stored(names: Names, headers: Headers, payload: Option<Vec<u8>>) -> Self {
        let message = Received { key: Some(names.aggregate_id.clone()), headers, payload, ..Received::default() };
        let mut delivery = Self::new(message, None);
        // The topic is not stored, and an ID's scope may have come from it.
        if wire::is_scoped(&delivery.event.id) {
            delivery.event.id.clone_from(&names.event_id);
        }
        Self { names, ..delivery }
    }

    /// Deliveries with one hash run one after another. A collision costs only some concurrency.
    pub(super) fn aggregate_hash(&self) -> u64 {
        let Names { event_id, aggregate_type, aggregate_id } = &self.names;
        let mut hasher = DefaultHasher::new();
        (aggregate_type, if aggregate_id.is_empty() { event_id } else { aggregate_id }).hash(&mut hasher);
        hasher.finish()
    }
}
