//! Finding events and looking at one.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Admin, Count, Cursor, EXACT_UP_TO, EventStatus, Filter};
use crate::Result;

const MAX_PAGE: usize = 1000;
const MAX_USES: usize = 20;
/// After this long a search hands back what it has, with a cursor.
const SEARCH_TIME: Duration = Duration::from_millis(500);

/// An event without its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventSummary {
    /// The event ID.
    pub id: Uuid,
    /// Tells the uses of one ID apart.
    pub sequence: i64,
    /// Where it stands.
    pub status: EventStatus,
    /// Cut to 1,024 characters, as are the aggregate's type and ID.
    pub event_type: String,
    /// The kind of thing that it is about.
    pub aggregate_type: String,
    /// The thing that it is about.
    pub aggregate_id: String,
    /// When it was written.
    pub created_at: String,
    /// When it is due, if it was delayed or resent.
    pub deliver_at: Option<String>,
    /// When it became PROCESSED or DISCARDED.
    pub finished_at: Option<String>,
    /// How often it was rejected, at its worst destination.
    pub attempts: i32,
    /// Why it failed, waits or was discarded.
    pub last_error: Option<String>,
    /// The destinations that have acknowledged it.
    pub delivered_to: Vec<String>,
}

/// Part of a listing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// Undelivered events, newest first, then finished ones, last finished first.
    pub events: Vec<EventSummary>,
    /// Where to go on, unless the search is complete. A short or empty page can have one.
    pub next: Option<Cursor>,
}

/// One use of an ID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventDetail {
    /// What a listing shows.
    #[serde(flatten)]
    pub summary: EventSummary,
    /// The version of its payload's schema.
    pub schema_version: i32,
    /// As the writer gave it.
    pub content_type: Option<String>,
    /// Which limit it is past, if any. Its content is then never loaded.
    pub too_large: Option<String>,
    /// The destinations at which it is held or DEAD.
    pub deliveries: Vec<Delivery>,
    /// Only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
}

/// What an event carries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content {
    /// Its own headers, as JSON text.
    pub headers: Option<String>,
    /// The text of `payload`, exactly as written.
    pub payload: Option<String>,
    /// `payload_bytes`, in hexadecimal.
    pub payload_hex: Option<String>,
}

/// An event at a destination that still lacks it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// `None` when no route matches.
    pub destination: Option<String>,
    /// Where it is going.
    pub topic: String,
    /// The owner of its route.
    pub owner: Option<String>,
    /// Why it has not gone.
    pub state: DeliveryState,
    /// How often it was rejected there.
    pub attempts: i32,
    /// When it may go, unless it is DEAD or held.
    pub next_try_at: Option<String>,
    /// The last failure.
    pub reason: Option<String>,
    /// The event at the head of its line.
    pub held_by: Option<Uuid>,
    /// How many events wait behind it.
    pub holding: Count,
    /// The first few of those.
    pub holding_next: Vec<Uuid>,
}

/// Why a delivery has not gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    /// It goes as soon as the destination and topic are available.
    Waiting,
    /// It was rejected, and has attempts left.
    Retrying,
    /// It is behind an earlier event of its aggregate.
    Held,
    /// It has no attempts left.
    Dead,
}

impl Admin {
    /// Up to `limit` matching events, at most 1,000, from the start or from an earlier page's `next`.
    ///
    /// # Errors
    /// When the filter is not valid or the database fails.
    pub async fn list(&self, filter: &Filter, after: Option<Cursor>, limit: usize) -> Result<Page> {
        filter.check()?;
        let mut scan = self.operations.summaries(filter);
        scan.next = after.or(scan.next);

        let (limit, started, mut events) = (limit.clamp(1, MAX_PAGE), Instant::now(), Vec::new());
        while scan.next.is_some() && events.len() < limit && started.elapsed() < SEARCH_TIME {
            events.extend(scan.step::<EventSummary>(limit - events.len()).await?);
        }
        if events.is_empty() && scan.next.is_none() {
            self.check_destination(filter).await?;
        }
        Ok(Page { events, next: scan.next })
    }

    /// The uses of an ID, the latest first, at most 20. Empty when the ID is unknown.
    ///
    /// # Errors
    /// When the database fails.
    pub async fn show(&self, id: Uuid, with_content: bool) -> Result<Vec<EventDetail>> {
        self.operations.show(id, with_content, EXACT_UP_TO, MAX_USES).await
    }
}
