//! What an operator can see and do. The command line and the HTTP API both call these operations.
//!
//! Times are RFC 3339 text in UTC as the database gives them, which can also be `infinity`.

mod actions;
#[cfg(feature = "cli")]
pub(crate) mod adopt;
mod events;
mod recover;
mod status;

use std::{fmt, time::Duration};

pub use actions::{Action, ActionRecord, Outcome, Progress, Request};
pub use events::{Delivery, DeliveryState, EventDetail, EventSummary, Page};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use status::{DestinationStatus, Failure, RelayStatus, Status};

pub use crate::store::{
    adoption::AdoptionStatus,
    operating::{Cursor, EventStatus, Filter},
};
use crate::{
    Error, Result,
    store::{Store, operating::Operations},
};

/// The largest count that is always exact.
pub const EXACT_UP_TO: u64 = 100_000;

/// The operations on one outbox. Clones take turns, and so use one connection at a time.
#[derive(Clone)]
pub struct Admin {
    operations: Operations,
    max_events: usize,
}

/// A number of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// The number, or an estimate of it.
    pub value: u64,
    /// False for an estimate.
    pub exact: bool,
}

impl Admin {
    /// Operates on `store`, through its connections.
    pub fn new(store: Store) -> Self {
        Self { operations: Operations::new(store), max_events: 1_000_000 }
    }

    /// Sets how many events one replay or discard may select, a million by default. Each takes 40 bytes of memory.
    #[must_use]
    pub fn with_max_events(self, max_events: usize) -> Self {
        Self { max_events, ..self }
    }

    /// The time `age` ago, by the database's clock.
    ///
    /// # Errors
    /// When the database fails, or that time is before the year 1.
    pub async fn ago(&self, age: Duration) -> Result<Timestamp> {
        const YEAR_1: Timestamp = Timestamp::constant(-62_135_596_800, 0);
        let now = self.operations.now().await?;
        let then = now.checked_sub(age).ok().filter(|then| *then >= YEAR_1);
        then.ok_or_else(|| Error::config("the age is too great: give one such as 30d"))
    }

    /// Call it when `filter` has matched nothing: a mistyped destination must not pass for one with no events.
    async fn check_destination(&self, filter: &Filter) -> Result<()> {
        let Some(name) = &filter.destination else { return Ok(()) };
        let Some(known) = self.operations.other_destinations(name).await? else { return Ok(()) };
        let error = Error::config(format!("no relay of this outbox has had a destination called `{name}`"));
        Err(if known.is_empty() {
            error
        } else {
            error.with_remedy(format!("there are {}", crate::finding::listed(known)))
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exact { write!(f, "{}", self.value) } else { write!(f, "about {} (estimate)", self.value) }
    }
}
