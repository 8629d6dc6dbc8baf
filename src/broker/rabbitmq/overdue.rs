//! Messages that the broker has, or will have, but has not confirmed in time.
//!
//! Sending one again would repeat it in the healthy queues that share its routing key. So its channel is kept open,
//! its routing key waits, and a confirm that comes in the end answers the relay's next try.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashSet;

use super::confirms::{Confirms, Verdict};
use crate::{
    broker::{
        Message,
        late::{Fingerprint, LateAcks},
    },
    wire::Transport,
};

/// After this long a confirm is taken to be lost, and the message is sent again.
const PATIENCE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Overdue {
    channels: Vec<OverdueChannel>,
    most_channels: usize,
    routing_keys: HashSet<Arc<str>>,
    pub acknowledged: LateAcks,
}

struct OverdueChannel {
    confirms: Confirms,
    /// The position, routing key and fingerprint of each message with no verdict.
    messages: Vec<(usize, Arc<str>, Fingerprint)>,
    since: Instant,
}

impl Overdue {
    pub fn new(most_channels: usize) -> Self {
        Self { most_channels, ..Self::default() }
    }

    /// Goes on waiting for these messages, each with its position in `confirms`.
    pub fn keep<'a>(&mut self, confirms: Confirms, messages: impl Iterator<Item = (usize, &'a Message)>) {
        if self.channels.len() < self.most_channels {
            let messages = messages.map(|(at, it)| (at, it.topic.clone(), Fingerprint::of(it, Transport::Amqp)));
            self.channels.push(OverdueChannel { confirms, messages: messages.collect(), since: Instant::now() });
        }
    }

    /// Takes in the confirms that have come.
    pub fn update(&mut self) {
        self.channels.retain_mut(|OverdueChannel { confirms, messages, since }| {
            let verdicts = confirms.verdicts();
            for (position, _, message) in messages.extract_if(.., |(position, ..)| verdicts[*position].is_some()) {
                if verdicts[position] == Some(Verdict::Taken) {
                    self.acknowledged.insert(message);
                }
            }
            !confirms.are_finished() && since.elapsed() < PATIENCE
        });
        let messages = self.channels.iter().flat_map(|channel| &channel.messages);
        self.routing_keys = messages.map(|(_, routing_key, _)| routing_key.clone()).collect();
    }

    /// Whether a message with this routing key was still unconfirmed at the last update.
    pub fn holds(&self, routing_key: &str) -> bool {
        self.routing_keys.contains(routing_key)
    }
}
