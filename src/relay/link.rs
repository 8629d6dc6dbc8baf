//! Keeping one destination connected.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{SetOnce, mpsc::UnboundedSender},
    time::sleep,
};

use crate::{
    Error, Error as Reason, Result,
    broker::{Batch, Limits, Outcome as Answer, Publisher, Reconnect},
    config::Destination,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Where a destination's connections come from.
pub(super) enum Source {
    Broker(Box<Destination>),
    Handler(Arc<dyn Publisher>),
}

/// A live connection.
pub(super) struct Link {
    publisher: Arc<dyn Publisher>,
    broken: SetOnce<Error>,
}

/// A destination's position, and its connection or why it has none.
pub(super) type LinkChange = (usize, Result<Arc<Link>, Reason>);

impl Source {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Broker(destination) => destination.kind(),
            Self::Handler(_) => "handler",
        }
    }

    /// Connects, and connects again whenever the connection fails, for as long as anybody listens.
    pub async fn keep_connected(self, position: usize, changes: UnboundedSender<LinkChange>) {
        let mut reconnect = Reconnect::new();
        while !changes.is_closed() {
            let connected = match &self {
                Self::Broker(destination) => reconnect.connect(destination.kind(), destination).await,
                Self::Handler(handler) => Ok(handler.clone()),
            };
            let error = match connected {
                Ok(publisher) => {
                    let link = Arc::new(Link { publisher, broken: SetOnce::new() });
                    let _ = changes.send((position, Ok(link.clone())));
                    link.failure().await
                }
                Err(error) => error,
            };
            let _ = changes.send((position, Err(error)));
            reconnect.pause().await;
        }
    }
}

impl Link {
    pub fn limits(&self) -> Limits {
        self.publisher.limits()
    }

    /// Sends a batch. Whatever happens, every message has an answer when this ends.
    pub async fn publish(&self, batch: Arc<Batch>) {
        match self.publisher.publish(&batch).await {
            Ok(()) => batch.answer_rest(&Answer::Unavailable(Error::failed("the broker's answer was incomplete"))),
            Err(error) => {
                batch.answer_rest(&Answer::Unavailable(error.clone()));
                let _ = self.broken.set(error);
            }
        }
    }

    async fn failure(&self) -> Error {
        let checks = async {
            loop {
                sleep(CHECK_INTERVAL).await;
                if let Err(error) = self.publisher.check().await {
                    return error;
                }
            }
        };
        tokio::select! {
            error = checks => error,
            error = self.broken.wait() => error.clone(),
        }
    }
}
