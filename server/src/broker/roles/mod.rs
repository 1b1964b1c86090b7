//! What a node does between joining the quorum and leaving it, by its `process.roles`.

mod broker;
mod controller;

use std::sync::Arc;

pub use broker::{ShardSetup, broker};
pub use controller::controller;
use tailrace_config::Settings;
use tailrace_quorum::Cluster;
use tailrace_runtime::Alarm;
use uuid::Uuid;

use super::caller::Caller;
use super::http_port::HttpPort;
use crate::observe::Status;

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
