//! Keeping one destination connected.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{SetOnce, mpsc::UnboundedSender},
    time::sleep,
};

use crate::{
    Error, Result,
    broker::{Batch, Destination, Limits, Publisher, Reconnect},
    outcome::Outcome,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Where a destination's connections come from.
pub(super) enum Connector {
    Broker(Box<Destination>),
    Handler(Arc<dyn Publisher>),
}

/// A live connection.
pub(super) struct Connection {
    publisher: Arc<dyn Publisher>,
    broken: SetOnce<Error>,
}

/// A destination's position, and its connection or why it has none.
pub(super) type ConnectionChange = (usize, Result<Arc<Connection>>);

impl Connector {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Broker(destination) => destination.kind(),
            Self::Handler(_) => "handler",
        }
    }

    /// Where its events end up, with no login.
    pub fn address(&self) -> Result<String> {
        match self {
            Self::Broker(destination) => destination.address(),
            Self::Handler(_) => Ok("a handler".into()),
        }
    }

    /// Connects, and connects again whenever the connection fails, for as long as anybody listens.
    pub async fn keep_connected(self, position: usize, name: Arc<str>, changes: UnboundedSender<ConnectionChange>) {
        let mut reconnect = Reconnect::new();
        while !changes.is_closed() {
            let connected = match &self {
                Self::Broker(destination) => reconnect.connect(&name, destination).await,
                Self::Handler(handler) => Ok(handler.clone()),
            };
            let error = match connected {
                Ok(publisher) => {
                    let connection = Arc::new(Connection { publisher, broken: SetOnce::new() });
                    let _ = changes.send((position, Ok(connection.clone())));
                    connection.failure().await
                }
                Err(error) => error,
            };
            let _ = changes.send((position, Err(error)));
            reconnect.pause().await;
        }
    }
}

impl Connection {
    pub fn limits(&self) -> Limits {
        self.publisher.limits()
    }

    /// Sends a batch. Whatever happens, every message has an answer when this ends. The publisher keeps the deadline,
    /// because only it can tell a silent broker from a slow one.
    pub async fn publish(&self, batch: Arc<Batch>) {
        match self.publisher.publish(&batch).await {
            Ok(()) => batch.answer_rest(&Outcome::Unavailable(Error::failed("the broker's answer was incomplete"))),
            Err(error) => {
                batch.answer_rest(&Outcome::Disconnected(error.clone()));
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
