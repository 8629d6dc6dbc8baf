//! One status query for all who ask at about the same time.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep, timeout_at},
};

use crate::{
    Error, Result,
    admin::{Admin, Status},
};

/// A query that takes longer counts as failed, so a scrape ends inside Prometheus's timeout and no figure is old.
const DEADLINE: Duration = Duration::from_secs(4);
/// How long an answer is used again. However fast requests come, the database gets this rest between queries.
const REUSE: Duration = Duration::from_secs(1);

pub(super) struct SharedStatus {
    admin: Admin,
    latest: Mutex<Option<Query>>,
}

/// The channel closes when the answer is too old to use.
#[derive(Clone)]
struct Query {
    answer: watch::Receiver<Option<Result<Arc<Status>>>>,
    deadline: Instant,
}

impl SharedStatus {
    pub fn new(admin: Admin) -> Self {
        Self { admin, latest: Mutex::default() }
    }

    /// The state of the outbox as of the last few seconds, or an error. Never an earlier answer.
    pub async fn get(&self) -> Result<Arc<Status>> {
        let Query { mut answer, deadline } = {
            let mut latest = self.latest.lock().await;
            latest.take_if(|query| query.answer.has_changed().is_err());
            latest.get_or_insert_with(|| self.ask()).clone()
        };
        let answer = timeout_at(deadline, answer.wait_for(Option::is_some)).await;
        answer.ok().and_then(|answer| answer.ok()?.clone()).unwrap_or_else(|| {
            Err(Error::failed(format!("the database did not give the status within {} s", DEADLINE.as_secs())))
        })
    }

    /// The query is a task of its own: a call that is cancelled, as when a client hangs up, costs a connection.
    fn ask(&self) -> Query {
        let ((sender, answer), admin) = (watch::channel(None), self.admin.clone());
        let deadline = Instant::now() + DEADLINE;
        tokio::spawn(async move {
            let status = admin.status().await.map(Arc::new);
            if Instant::now() <= deadline {
                sender.send_replace(Some(status));
            }
            sleep(REUSE).await;
        });
        Query { answer, deadline }
    }
}
