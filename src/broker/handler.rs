//! An async function in place of a broker.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::timeout;

use super::{Batch, Limits, Outcome, Publisher};
use crate::{Error, Event, Result, Unavailable, scrub};

const CONCURRENCY: usize = 16;
const DEADLINE: Duration = Duration::from_secs(30);

pub(crate) struct Handler(Box<dyn Fn(Arc<Event>) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>);

impl Handler {
    pub fn new<F>(handle: impl Fn(Arc<Event>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        Self(Box::new(move |event| handle(event).boxed()))
    }

    async fn call(&self, event: &Arc<Event>) -> Outcome {
        let call = scrub::catch_panic(async { (self.0)(event.clone()).await });
        let reason = match timeout(DEADLINE, call).await {
            Ok(Ok(Ok(()))) => return Outcome::Acked,
            Ok(Ok(Err(error))) if Unavailable::is_in(&error) => {
                return Outcome::Unavailable(Error::failed(scrub::reason(&error)));
            }
            Ok(Ok(Err(error))) => format!("the handler failed: {}", scrub::reason(&error)),
            Ok(Err(panicked)) => panicked,
            Err(_) => format!("the handler took longer than {} s", DEADLINE.as_secs()),
        };
        Outcome::Rejected(Error::failed(reason))
    }
}

#[async_trait]
impl Publisher for Handler {
    fn limits(&self) -> Limits {
        Limits { batches: CONCURRENCY, deadline: DEADLINE + Duration::from_secs(1), ..Limits::ONE_AT_A_TIME }
    }

    async fn publish(&self, batch: &Arc<Batch>) -> Result<()> {
        for (index, message) in batch.messages.iter().enumerate() {
            batch.answer(index, self.call(&message.event).await);
        }
        Ok(())
    }

    async fn check(&self) -> Result<()> {
        Ok(())
    }
}
