//! What a node does between joining the quorum and leaving it, by its `process.roles`.

mod broker;
mod controller;

use std::net::SocketAddr;
use std::sync::Arc;

pub use broker::broker;
pub use controller::controller;
use tailrace_config::Settings;
use tailrace_quorum::Cluster;
use tailrace_runtime::{Alarm, ShardHandle};
use uuid::Uuid;

use super::caller::{Caller, Started};
use super::error::Error;
use super::http_port::HttpPort;
use crate::observe::Status;
use crate::shard::Shard;

/// What a node has once it has joined the quorum, whatever its role.
#[derive(Clone, Copy)]
pub struct Joined<'a> {
    pub settings: &'a Arc<Settings>,
    /// Of the directory that holds the metadata store.
    pub directory_id: Uuid,
    pub cluster: &'a Cluster,
    pub status: &'a Status,
    pub http: &'a HttpPort,
    pub caller: &'a Caller,
    pub alarm: &'a Alarm,
}

impl Joined<'_> {
    /// What the caller is told once the node serves.
    fn started(
        self,
        listeners: Vec<(String, SocketAddr)>,
        shards: Option<ShardHandle<Shard>>,
    ) -> Result<Started, Error> {
        Ok(Started {
            address: listeners.first().ok_or_else(|| Error::new("there is no listener"))?.1,
            listeners,
            http_address: self.http.address(),
            shards,
            #[cfg(test)]
            runtimes: [tokio::runtime::Handle::current(), self.cluster.runtime().clone()],
        })
    }
}
