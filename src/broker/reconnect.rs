//! Connecting again and again, for relays and workers alike. A broker is never given up on.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};

use super::{Destination, Publisher};
use crate::{
    Error, Result,
    finding::{Finding, Severity},
};

/// Jitter may double it.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What is remembered from one connection to a broker to the next.
pub(crate) struct Reconnect {
    pauses: ExponentialBackoff,
    attempt_began: Instant,
    /// Set once the broker's durability has been looked at.
    warned: Arc<OnceCell<()>>,
}

impl Reconnect {
    pub fn new() -> Self {
        Self { pauses: pauses(), attempt_began: Instant::now(), warned: Arc::default() }
    }

    /// Waits after a connection has failed or ended. The pauses grow for as long as attempts end quickly.
    pub async fn pause(&mut self) {
        if self.attempt_began.elapsed() > LONGEST_PAUSE {
            self.pauses = pauses();
        }
        sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        self.attempt_began = Instant::now();
    }

    /// Connects to the destination `name` to publish. The first time, it also logs the broker's settings that put
    /// acknowledged events at risk, without making the events wait for that.
    pub async fn connect(&self, name: &str, destination: &Destination) -> Result<Arc<dyn Publisher>> {
        let publisher = super::connect(destination).await?;
        let (warned, name, destination) = (self.warned.clone(), name.to_owned(), destination.clone());
        tokio::spawn(async move {
            // If the broker does not answer, it is asked again at the next connect.
            let _ = warned.get_or_try_init(|| warn_of_losses(&name, &destination)).await;
        });
        Ok(publisher)
    }
}

fn pauses() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_delay(LONGEST_PAUSE);
    pauses.with_jitter().without_max_times().build()
}

async fn warn_of_losses(name: &str, destination: &Destination) -> Result<(), Error> {
    for Finding { severity, problem, fix } in super::durability(destination).await? {
        if severity != Severity::Unchecked {
            tracing::warn!(destination = name, problem, fix, "the broker may forget events that it has acknowledged");
        }
    }
    Ok(())
}
