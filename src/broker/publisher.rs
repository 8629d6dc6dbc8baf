//! What every broker gives to the relay. A publisher encodes, sends and classifies; none retries or counts.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::Batch;
use crate::Result;

/// How long a publish may stay silent.
pub(crate) const PUBLISH_DEADLINE: Duration = Duration::from_secs(7);

/// A connection to a destination.
#[async_trait]
pub(crate) trait Publisher: Send + Sync {
    fn limits(&self) -> Limits;

    /// Sends the messages and answers for each, as early as it can.
    ///
    /// An error says that the connection is of no more use, and stands for every answer not given.
    async fn publish(&self, batch: &Arc<Batch>) -> Result<()>;

    /// Checks, within a deadline and without publishing, that the connection is still of use.
    async fn check(&self) -> Result<()>;
}

/// How a publisher wants to be fed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Messages in one batch.
    pub batch: usize,
    /// Batches under way at once.
    pub batches: usize,
    /// Whether a batch may hold several messages of one aggregate and topic. That is safe only where a failure
    /// provably takes the later ones with it.
    pub chains: bool,
    /// After this long, a batch and its connection are given up.
    pub deadline: Duration,
    /// How long an acknowledgement may take even when the broker is idle. It is no sign of overload.
    pub delay: Duration,
}

impl Limits {
    pub const ONE_AT_A_TIME: Self = Self {
        batch: 1,
        batches: 1,
        chains: false,
        deadline: PUBLISH_DEADLINE.saturating_add(Duration::from_secs(1)),
        delay: Duration::ZERO,
    };
}
