//! A Redis stream.

use anyhow::Result;
use async_trait::async_trait;
use outboxd::{
    Event,
    wire::{Envelope, Transport},
};
use redis::{AsyncCommands, AsyncConnectionConfig, aio::MultiplexedConnection};
use tokio::sync::mpsc::UnboundedSender;

use super::Client;
use crate::{support::PATIENCE, workload::Arrival};

pub struct Redis {
    stream: String,
    address: String,
    connection: MultiplexedConnection,
}

impl Redis {
    pub async fn connect(address: &str, stream: &str) -> Result<Self> {
        let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
        let info = redis::IntoConnectionInfo::into_connection_info(address)?.set_tcp_settings(tcp);
        let patient = AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(None);
        let connection = redis::Client::open(info)?.get_multiplexed_async_connection_with_config(&patient).await?;
        Ok(Self { stream: stream.into(), address: address.into(), connection })
    }
}

#[async_trait]
impl Client for Redis {
    async fn count(&self) -> Result<u64> {
        Ok(self.connection.clone().xlen(&self.stream).await?)
    }

    async fn publish(&self, events: &[Event]) -> Result<()> {
        let mut pipeline = redis::Pipeline::with_capacity(events.len());
        for event in events {
            let mut add = redis::Cmd::with_capacity(23, 400 + event.payload.as_ref().map_or(0, Vec::len));
            add.arg("XADD").arg(&self.stream).arg("*").arg("key").arg(&event.id);
            Envelope::default().headers(event, Transport::Redis, |name, value| _ = add.arg(name).arg(value));
            add.arg("payload").arg(event.payload.as_deref());
            pipeline.add_command(add);
        }
        Ok(pipeline.exec_async(&mut self.connection.clone()).await?)
    }

    async fn consume(&self, arrivals: UnboundedSender<Arrival>) -> Result<()> {
        type Entries = Vec<(String, Vec<Vec<u8>>)>;
        // A connection of its own, because a blocked read holds up every other command.
        let mut connection = Self::connect(&self.address, &self.stream).await?.connection;
        let mut last = "0-0".to_owned();
        loop {
            let mut read = redis::cmd("XREAD");
            read.arg("COUNT").arg(200).arg("BLOCK").arg(0).arg("STREAMS").arg(&self.stream).arg(&last);
            let streams: Vec<(String, Entries)> = read.query_async(&mut connection).await?;
            for (id, fields) in streams.into_iter().flat_map(|(_, entries)| entries) {
                let payload = fields.chunks(2).find(|pair| pair[0] == b"payload").map_or(&[][..], |pair| &pair[1]);
                // Two of the fields are not headers: `key` and `payload`.
                arrivals.send(Arrival::now(payload, (fields.len() / 2).saturating_sub(2))?)?;
                last = id;
            }
        }
    }
}
