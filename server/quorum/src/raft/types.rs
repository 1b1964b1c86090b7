//! The types that openraft is instantiated with.

use std::fmt;

use openraft::EmptyNode;
use serde::{Deserialize, Serialize};
use tailrace_metadata::{Command, NodeId, Outcome, format_id, id_text};
use uuid::Uuid;

/// A member of the quorum. A node that loses its disk has forgotten its votes and its log, so it
/// comes back as another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RaftId {
    pub node: NodeId,
    #[serde(with = "id_text")]
    pub directory: Uuid,
}

impl fmt::Display for RaftId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} (directory {})", self.node, format_id(self.directory))
    }
}

openraft::declare_raft_types!(
    pub Types: D = Command, R = Outcome, NodeId = RaftId, Node = EmptyNode
);

pub type Entry = openraft::type_config::alias::EntryOf<Types>;
pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
pub type Membership = openraft::Membership<RaftId, EmptyNode>;
pub type SnapshotMeta = openraft::type_config::alias::SnapshotMetaOf<Types>;
/// Its data is an encoded image.
pub type Snapshot = openraft::type_config::alias::SnapshotOf<Types, Vec<u8>>;
