//! An async function in place of a broker.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::timeout;

use super::{Batch, Limits, Outcome, Publisher};
use crate::{Event, Result};

const CONCURRENCY: usize = 16;
const DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_REASON: usize = 1000;

pub(crate) struct Handler(Box<dyn Fn(Arc<Event>) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>);

impl Handler {
    pub fn new<F>(handle: impl Fn(Arc<Event>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self(Box::new(move |event| handle(event).boxed()))
    }
}

#[async_trait]
impl Publisher for Handler {
    fn limits(&self) -> Limits {
        Limits { batches: CONCURRENCY, deadline: DEADLINE + Duration::from_secs(1), ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        for (index, message) in batch.messages.iter().enumerate() {
            let call = AssertUnwindSafe(async { (self.0)(message.event.clone()).await }).catch_unwind();
            let failure = match timeout(DEADLINE, call).await {
                Ok(Ok(Ok(()))) => None,
                Ok(Ok(Err(error))) => Some(format!("the handler failed: {:.LONGEST_REASON$}", format!("{error:#}"))),
                // A panic's message often prints the value at fault.
                Ok(Err(_)) => Some("the handler panicked".to_owned()),
                Err(_) => Some(format!("the handler took longer than {} s", DEADLINE.as_secs())),
            };
            batch.answer(
                index,
                failure.map_or(Outcome::Acked, |reason| Outcome::Rejected(crate::Error::failed(reason))),
            );
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        Ok(())
    }
}
