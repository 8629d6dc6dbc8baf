//! Waiting for new entries. The script that takes them cannot block, so an XREAD, which takes nothing, blocks for it.

use std::{collections::HashMap, task::Poll};

use futures_util::{FutureExt, future::BoxFuture};
use redis::{RedisError, RedisResult, cluster_routing::Slot};

use super::{connection::Connection, consume::failed, topology::Primaries};
use crate::Result;

/// Well within the time after which a connection counts as silent.
const BLOCK_MILLIS: u32 = 2000;

pub(super) struct Arrivals {
    readers: Vec<Reader>,
    error: Option<RedisError>,
}

/// A connection for streams that one command may name together.
struct Reader {
    connection: Connection,
    streams: Vec<String>,
    /// The read that the server is blocked in. It outlives a wait that is cancelled.
    blocked: Option<BoxFuture<'static, RedisResult<()>>>,
}

impl Arrivals {
    pub async fn open(primaries: &Primaries, streams: &[String]) -> Result<Self> {
        let mut by_slot = HashMap::<_, Vec<String>>::new();
        for stream in streams {
            by_slot.entry(primaries.is_cluster().then(|| Slot::for_key(stream))).or_default().push(stream.clone());
        }
        let mut readers = Vec::new();
        for streams in by_slot.into_values() {
            readers.push(Reader {
                connection: primaries.server_of(&streams[0])?.open().await?,
                streams,
                blocked: None,
            });
        }
        Ok(Self { readers, error: None })
    }

    /// Ends when one of these streams may have an entry after its ID, or on an error. It may be cancelled.
    pub async fn wait(&mut self, positions: &[(&str, &str)]) {
        for reader in self.readers.iter_mut().filter(|reader| reader.blocked.is_none()) {
            let own = positions.iter().copied().filter(|(name, _)| reader.streams.iter().any(|own| own == name));
            let (names, ids): (Vec<_>, Vec<_>) = own.unzip();
            if !names.is_empty() {
                let (mut read, mut connection) = (redis::cmd("XREAD"), reader.connection.clone());
                read.arg("COUNT").arg(1).arg("BLOCK").arg(BLOCK_MILLIS).arg("STREAMS").arg(names).arg(ids);
                reader.blocked = Some(async move { read.exec_async(&mut connection).await }.boxed());
            }
        }
        let first = std::future::poll_fn(|cx| {
            for reader in &mut self.readers {
                if let Some(Poll::Ready(reply)) = reader.blocked.as_mut().map(|read| read.poll_unpin(cx)) {
                    reader.blocked = None;
                    return Poll::Ready(reply);
                }
            }
            Poll::Pending
        });
        match first.await {
            Err(error) if error.code() == Some("NOPERM") => {
                tracing::warn!("this Redis user may not run XREAD, so the worker looks for entries twice a second");
                self.readers.clear();
            }
            reply => self.error = reply.err(),
        }
    }

    /// Fails if the last wait did.
    pub fn check(&mut self) -> Result<()> {
        self.error.take().map(failed).map_or(Ok(()), Err)
    }
}
