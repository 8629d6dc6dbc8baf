//! Logging failures without a line for each time that they happen.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use crate::{Error, Result};

const DEAD_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The database calls that are failing.
#[derive(Default)]
pub(super) struct ErrorLog {
    failing: BTreeMap<&'static str, Error>,
    logged: Logged,
}

/// The errors that have been logged since an outage began. A flapping server takes turns between a few.
#[derive(Clone, Default)]
pub(super) struct Logged(VecDeque<Error>);

impl Logged {
    pub fn is_new(&mut self, error: &Error) -> bool {
        let is_new = !self.0.contains(error);
        if is_new {
            self.0.push_front(error.clone());
            self.0.truncate(8);
        }
        is_new
    }
}

impl ErrorLog {
    /// Notes how the call to do `what` went, and passes its value on.
    pub fn note<T>(&mut self, what: &'static str, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => {
                if self.failing.remove(what).is_some() && self.failing.is_empty() {
                    self.logged = Logged::default();
                    info!("the database works again");
                }
                Some(value)
            }
            Err(error) => {
                if self.logged.is_new(&error) {
                    warn!(reason = error.to_string(), "cannot {what}; trying again");
                }
                self.failing.insert(what, error);
                None
            }
        }
    }

    /// Stops counting a call that is no longer made.
    pub fn forget(&mut self, what: &'static str) {
        self.failing.remove(what);
    }

    pub fn any(&self) -> Option<&Error> {
        self.failing.values().next()
    }
}

/// The deliveries that have become DEAD since the last line about that.
#[derive(Default)]
pub(super) struct DeadLog {
    count: usize,
    latest_reason: String,
    logged_at: Option<Instant>,
}

impl DeadLog {
    pub fn add(&mut self, count: usize, reason: String) {
        (self.count, self.latest_reason) = (self.count + count, reason);
    }

    /// Sums them up, unless that was done a moment ago.
    pub fn log(&mut self, now: Instant) {
        if self.count > 0 && self.logged_at.is_none_or(|at| at + DEAD_LOG_INTERVAL <= now) {
            let (count, reason) = (std::mem::take(&mut self.count), &self.latest_reason);
            warn!(count, reason, "events are DEAD; see `outboxd events list --status DEAD`");
            self.logged_at = Some(now);
        }
    }
}
