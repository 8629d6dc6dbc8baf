//! The few connections that the clones of a `Database` share.

use std::time::Duration;

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleError, RecycleResult};

use super::{
    connect::{Settings, connect},
    connection::Connection,
    errors::Failure,
};
use crate::{Error, Result, secret::Secret};

const MAX_CONNECTIONS: usize = 3;
/// A connection left unused for this long may have been dropped by a firewall without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Pool(managed::Pool<Connector>);

/// A connection that returns to the pool when dropped, unless it is in the middle of a call. Closing such a one is
/// what tells the server to stop.
pub(super) struct PooledConnection(Option<Object<Connector>>);

impl Pool {
    pub fn new(url: &Secret) -> Result<Self> {
        Settings::read(url)?;
        // The last used first, so that polls keep finding one backend with warm caches.
        let pool = managed::Pool::builder(Connector(url.clone())).max_size(MAX_CONNECTIONS).queue_mode(QueueMode::Lifo);
        pool.build().map(Self).map_err(Error::config)
    }

    pub async fn get(&self) -> Result<PooledConnection, Failure> {
        match self.0.get().await {
            Ok(connection) => Ok(PooledConnection(Some(connection))),
            Err(PoolError::Backend(error)) => Err(error),
            Err(_) => Err(Error::failed("the pool of database connections is closed").into()),
        }
    }

    pub fn close_idle(&self) {
        self.0.retain(|_, _| false);
    }
}

impl PooledConnection {
    pub fn connection(&mut self) -> &mut Connection {
        self.0.as_mut().expect("only closing takes the connection")
    }

    pub fn server_is_linux(&mut self) -> bool {
        self.connection().server.is_linux
    }

    pub fn close(mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        drop(self.0.take_if(|connection| !connection.is_idle()).map(Object::take));
    }
}

struct Connector(Secret);

impl managed::Manager for Connector {
    type Type = Connection;
    type Error = Failure;

    async fn create(&self) -> Result<Connection, Failure> {
        let connected = connect(&Settings::read_again(&self.0)?).await;
        // A short idle timeout can strike even before the first statement, and the caller then just tries again.
        connected.map_err(|error| if error.last.is_idle_timeout() { error.last } else { error.summary.into() })
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<Failure> {
        if metrics.last_used() > MAX_IDLE || connection.was_closed() {
            return Err(RecycleError::message("closed, or idle for too long"));
        }
        Ok(())
    }
}
