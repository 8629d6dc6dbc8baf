//! What happened to a delivery, which is one event on its way to one destination.

use crate::Error;

/// Brokers give an outcome, the relay decides what follows from it, and the store records it.
///
/// Operators see deliveries grouped by their error, so an error holds nothing that varies between events that failed
/// for the same cause, such as a size or a duration.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "kafka", feature = "rabbitmq", feature = "redis")), allow(dead_code))]
pub(crate) enum Outcome {
    /// The broker acknowledged this very message.
    Acked,
    /// Nobody took it, and the destination is set to allow that.
    Dropped(Error),
    /// It failed by its own fault, which costs an attempt.
    Rejected(Error),
    /// It failed together with others, and any of them may be to blame. It is sent again by itself.
    Suspect(Error),
    /// It cannot go just now, though others on its topic may.
    Later(Error),
    /// Nothing can go to its topic now.
    TopicUnavailable(Error),
    /// The destination has said that it takes nothing now. The message may have arrived all the same.
    Unavailable(Error),
    /// The connection ended or fell silent before the answer came. The message may have arrived, and it may even be
    /// the cause.
    Disconnected(Error),
    /// It was not sent, because it has to wait for an earlier event of its aggregate or for its turn.
    NotSent,
}

impl Outcome {
    /// Why the delivery did not go, where there is a reason to give.
    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Acked | Self::NotSent => None,
            Self::Dropped(error)
            | Self::Rejected(error)
            | Self::Suspect(error)
            | Self::Later(error)
            | Self::TopicUnavailable(error)
            | Self::Unavailable(error)
            | Self::Disconnected(error) => Some(error),
        }
    }
}
