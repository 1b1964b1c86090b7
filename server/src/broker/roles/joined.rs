//! What a node has once it has joined the quorum, whatever its role.

use std::sync::Arc;

use tailrace_config::Settings;
use tailrace_quorum::Cluster;
use tailrace_runtime::Alarm;
use uuid::Uuid;

use crate::broker::caller::Caller;
use crate::broker::http_port::HttpPort;
use crate::observe::Status;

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
