//! Watching a stream without joining a group, so that real consumers lose nothing.

use super::{
    consume::{entry, failed},
    settings::Redis,
    topology::Primaries,
};
use crate::{
    Error, Result,
    broker::{Received, Show},
};

pub(crate) async fn tail(redis: &Redis, topic: &str, from_start: bool, mut show: impl Show) -> Result<()> {
    let mut connection = Primaries::find(redis).await?.connection_for(topic).await?;
    let mut read = async |command: &str, from: &str, to: &str, count: usize| {
        let mut range = redis::cmd(command);
        range.arg(topic).arg(from).arg(to).arg("COUNT").arg(count);
        let entries: redis::Value = range.query_async(&mut connection).await.map_err(failed)?;
        Ok::<Vec<_>, Error>(entries.into_sequence().unwrap_or_default().into_iter().filter_map(entry).collect())
    };
    let newest = if from_start { None } else { read("XREVRANGE", "+", "-", 1).await?.pop() };
    let mut last = newest.map_or_else(|| "0-0".to_owned(), |(_, id)| id);
    loop {
        let entries = read("XRANGE", &format!("({last}"), "+", 100).await?;
        if entries.is_empty() {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        for (message, id) in entries {
            if show(id.clone(), Received { topic: topic.to_owned(), ..message }.decode())?.is_break() {
                return Ok(());
            }
            last = id;
        }
    }
}
