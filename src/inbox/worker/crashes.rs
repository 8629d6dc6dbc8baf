//! Finding the message that ends the process, by an abort or by exhausting its memory.
//!
//! Nothing can be recorded after such an end, so an attempt is recorded before it starts, in `inbox.attempts`:
//!
//! ```text
//! recorded ──the process ends──▶ suspect, runs alone ──it ends again──▶ one attempt spent
//! ```
//!
//! A record costs a transaction, so a busy worker makes few. That is enough, because a message that has ended a worker
//! is among the first that the next one gets, and a new worker records everything.

use std::sync::{Mutex, PoisonError};

use tokio::{
    sync::{RwLock, RwLockReadGuard, RwLockWriteGuard},
    time::Instant,
};
use uuid::Uuid;

/// How many messages a new or rested worker handles with their attempts recorded.
const BURST: f64 = 200.0;
/// How many a second it goes on recording after that.
const PER_SECOND: f64 = 20.0;

/// One for the whole process, because any worker's handler can end it.
static HANDLERS: RwLock<()> = RwLock::const_new(());

/// Leave to run a handler, until it is dropped.
#[expect(dead_code, reason = "a guard is only held")]
pub(super) enum Permit {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
}

impl Permit {
    pub(super) async fn acquire(alone: bool) -> Self {
        if alone { Self::Alone(HANDLERS.write().await) } else { Self::Shared(HANDLERS.read().await) }
    }
}

/// Decides which attempts are recorded, with a token bucket.
pub(super) struct AttemptLog {
    /// Tells this worker's records from those of other workers.
    pub(super) worker: Uuid,
    /// The tokens, and when they were counted.
    bucket: Mutex<(f64, Instant)>,
}

impl AttemptLog {
    pub(super) fn new() -> Self {
        Self { worker: Uuid::new_v4(), bucket: Mutex::new((BURST, Instant::now())) }
    }

    pub(super) fn is_recording(&self) -> bool {
        self.add(0.0) > 0.0
    }

    /// Only committed messages are paid for. So a worker that crashes has either made progress or left a record.
    pub(super) fn spend(&self, messages: usize) {
        self.add(-(messages as f64));
    }

    /// Where there is one suspect, there may be more.
    pub(super) fn refill(&self) {
        self.add(f64::INFINITY);
    }

    fn add(&self, change: f64) -> f64 {
        let mut bucket = self.bucket.lock().unwrap_or_else(PoisonError::into_inner);
        let (tokens, counted) = *bucket;
        let earned = counted.elapsed().as_secs_f64() * PER_SECOND;
        *bucket = (((tokens + earned).min(BURST) + change).clamp(-BURST, BURST), Instant::now());
        bucket.0
    }
}
