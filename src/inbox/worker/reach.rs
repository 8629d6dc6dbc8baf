//! Whether the worker still reaches its database. One that does not must leave its messages to a standby.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// Since when the database has left every question unanswered.
#[derive(Default)]
pub(super) struct DatabaseReach(watch::Sender<Option<Instant>>);

impl DatabaseReach {
    pub(super) fn asked(&self) {
        self.0.send_modify(|since| _ = since.get_or_insert_with(Instant::now));
    }

    pub(super) fn answered(&self) {
        self.0.send_if_modified(|since| since.take().is_some());
    }

    pub(super) fn is_lost_for(&self, limit: Duration) -> bool {
        self.0.borrow().is_some_and(|since| since.elapsed() >= limit)
    }

    /// Waits until the database is no longer lost for that long.
    pub(super) async fn regained(&self, limit: Duration) {
        let mut changes = self.0.subscribe();
        while self.is_lost_for(limit) && changes.changed().await.is_ok() {}
    }
}
