//! Messages on their way to a broker, and the answers on their way back.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::mpsc::UnboundedSender;

use crate::{Event, outcome::Outcome, wire::Envelope};

/// What the relay knows a message by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub destination: usize,
    pub slot: usize,
}

pub(crate) struct Message {
    pub ticket: Ticket,
    pub event: Arc<Event>,
    pub topic: Arc<str>,
    pub envelope: Arc<Envelope>,
    /// It must be sent so that a failure can be nobody else's. Such a message is the only one in its batch.
    pub alone: bool,
    /// It must fail if the message before it does. Only a publisher that takes chains gets such a message.
    pub follows: bool,
}

/// Messages for one destination. Each is answered exactly once: the first answer counts.
pub(crate) struct Batch {
    pub messages: Vec<Message>,
    answered: Vec<AtomicBool>,
    /// Bounded by the number of messages that the relay holds.
    answers: UnboundedSender<(Ticket, Outcome)>,
}

impl Batch {
    pub fn new(messages: Vec<Message>, answers: UnboundedSender<(Ticket, Outcome)>) -> Arc<Self> {
        let answered = messages.iter().map(|_| AtomicBool::new(false)).collect();
        Arc::new(Self { messages, answered, answers })
    }

    /// Answers for the message at `index`. Any thread may call it, and it never blocks.
    pub fn answer(&self, index: usize, answer: Outcome) {
        if self.answered[index].swap(true, Ordering::AcqRel) {
            return;
        }
        // Nobody listens once the relay has stopped.
        let _ = self.answers.send((self.messages[index].ticket, answer));
    }

    pub fn is_answered(&self, index: usize) -> bool {
        self.answered[index].load(Ordering::Acquire)
    }

    /// Answers for every message that has no answer yet.
    pub fn answer_rest(&self, answer: &Outcome) {
        (0..self.messages.len()).for_each(|index| self.answer(index, answer.clone()));
    }

    /// The positions of the messages, grouped by topic and in order within each.
    pub fn by_topic(&self) -> Vec<(&Arc<str>, Vec<usize>)> {
        let mut topics = foldhash::HashMap::<&Arc<str>, Vec<usize>>::default();
        for (index, message) in self.messages.iter().enumerate() {
            topics.entry(&message.topic).or_default().push(index);
        }
        topics.into_iter().collect()
    }
}
