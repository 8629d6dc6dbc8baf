//! Acknowledgements that came after the relay had been told to try again.
//!
//! The broker has such a message, so the next try is answered from here, and nobody gets the message twice.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::Message;
use crate::wire::Transport;

/// How long an acknowledgement is kept for a try that may never come, as for an event that has been discarded.
const KEPT_FOR: Duration = Duration::from_mins(10);

/// Stands for all that a broker gets of a message, so that an event edited in the meantime is sent again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(Message { event, envelope, topic, .. }: &Message, transport: Transport) -> Self {
        let mut digest = Sha256::new();
        let mut add = |part: &[u8]| {
            digest.update(part.len().to_le_bytes());
            digest.update(part);
        };
        for text in [&**topic, &*event.id, &*event.event_type, &*event.content_type, envelope.key(event)] {
            add(text.as_bytes());
        }
        envelope.headers(event, transport, |name, value| {
            add(name.as_bytes());
            add(value.as_bytes());
        });
        event.payload.iter().for_each(|payload| add(payload));
        Self(digest.finalize().into())
    }
}

#[derive(Default)]
pub(super) struct LateAcks(HashMap<Fingerprint, Instant>);

impl LateAcks {
    pub fn insert(&mut self, message: Fingerprint) {
        self.0.insert(message, Instant::now());
    }

    /// Whether the broker has acknowledged this message. Each acknowledgement answers one try.
    pub fn take(&mut self, message: &Message, transport: Transport) -> bool {
        !self.0.is_empty() && self.0.remove(&Fingerprint::of(message, transport)).is_some()
    }

    pub fn expire(&mut self) {
        self.0.retain(|_, since| since.elapsed() < KEPT_FOR);
    }
}
