//! What an operator can see and do. The command line and the HTTP API both call these operations.
//!
//! No statement here reads more than a bounded part of a table, apart from a look-up by aggregate, which stays in
//! an index. Times are RFC 3339 text in UTC as the database gives them, which can also be `infinity`.

mod actions;
#[cfg(feature = "cli")]
pub(crate) mod adopt;
mod events;
mod filter;
mod recover;
mod scan;
mod status;

use std::{fmt, sync::Arc, time::Duration};

pub use actions::{Action, ActionRecord, Outcome, Progress, Request};
pub use events::{Content, Delivery, DeliveryState, EventDetail, EventSummary, Page};
pub use filter::{EventStatus, Filter};
use jiff::Timestamp;
pub use scan::Cursor;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
pub use status::{DestinationStatus, Failure, RelayStatus, Status};
use tokio::sync::Mutex;

use crate::{Error, Result, db::literal, store::Store};

/// The largest count that is always exact.
pub const EXACT_UP_TO: u64 = 100_000;

/// Plans must be good whether a table is empty, huge or never analysed, so all but index scans are switched off.
const SETTINGS: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC';";

/// The operations on one outbox. Clones take turns, so together they use one connection at a time and leave a relay
/// in the same process the other two.
#[derive(Clone)]
pub struct Admin {
    store: Store,
    turn: Arc<Mutex<()>>,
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
        Self { store, turn: Arc::default(), max_events: 1_000_000 }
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
        let now: Timestamp = self.read("SELECT to_json(now())").await?;
        let then = now.checked_sub(age).ok().filter(|then| *then >= YEAR_1);
        then.ok_or_else(|| Error::config("the age is too great: give one such as 30d"))
    }

    /// Runs a query. With sorting off, an `ORDER BY` picks the index.
    async fn read<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        self.call(&format!("SET LOCAL enable_sort = off; {sql}")).await
    }

    async fn call<T: DeserializeOwned>(&self, sql: &str) -> Result<T> {
        let _turn = self.turn.lock().await;
        self.store.database().json(&format!("{SETTINGS} {sql}")).await
    }

    fn sql(&self, template: &str, values: &[(&str, &str)]) -> String {
        self.store.schema().render(template, values)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exact { write!(f, "{}", self.value) } else { write!(f, "about {} (estimate)", self.value) }
    }
}

fn nullable(text: Option<&str>) -> String {
    text.map_or_else(|| "NULL".to_owned(), literal)
}

/// Numbers or UUIDs as an array constant.
fn array(items: impl IntoIterator<Item = impl fmt::Display> + Clone) -> String {
    format!("'{{{}}}'", crate::store::joined(items))
}
