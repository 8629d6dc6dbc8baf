//! Logging a failure that repeats only once.

use std::collections::{BTreeMap, VecDeque};

use tracing::{info, warn};

use crate::{Error, Result};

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
