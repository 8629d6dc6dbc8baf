//! How many replicas a write must reach.
//!
//! A primary cannot tell a replica that has died from one that has been promoted in its place, and in the second case
//! it is about to throw away whatever it takes. So a replica that has left is still expected for a while.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use redis::InfoDict;

use super::server::Address;
use crate::broker::locked;

/// It outlives connections, because a failover tends to break them, and the old primary may even come back.
static BY_ADDRESS: LazyLock<Mutex<HashMap<Address, Arc<Mutex<ExpectedReplicas>>>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
pub(super) struct ExpectedReplicas {
    count: usize,
    missing_since: Option<Instant>,
    /// The `run_id` of the process that last answered at this address, and when it did.
    process: Option<(String, Instant)>,
}

impl ExpectedReplicas {
    pub fn at(address: &Address) -> Arc<Mutex<Self>> {
        locked(&BY_ADDRESS).entry(address.clone()).or_default().clone()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Notes how many replicas are online now. One that is missing is expected for `hold`.
    pub fn observe(&mut self, online: usize, info: Option<&InfoDict>, hold: Duration) {
        if let Some(info) = info {
            self.recognise(info);
        }
        if online >= self.count || self.missing_since.get_or_insert_with(Instant::now).elapsed() >= hold {
            (self.count, self.missing_since) = (online, None);
        }
    }

    fn recognise(&mut self, info: &InfoDict) {
        let id: String = info.get("run_id").unwrap_or_default();
        let uptime = Duration::from_secs(info.get("uptime_in_seconds").unwrap_or(0));
        match self.process.replace((id.clone(), Instant::now())) {
            // A relay that has just started sees only the trace of a replica: a backlog. A server that was itself
            // promoted has one too, and a second offset.
            None if info.get("repl_backlog_active") == Some(1) && info.get("second_repl_offset") == Some(-1) => {
                self.count = self.count.max(1);
            }
            // This one ran beside the last, so the address has been moved to it: the failover is over. Uptime is
            // rounded to a second.
            Some((last, seen)) if last != id && uptime > seen.elapsed() + Duration::from_secs(1) => self.count = 0,
            _ => {}
        }
    }
}
