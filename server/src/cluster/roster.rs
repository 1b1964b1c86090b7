//! The quorum as its leader sees it.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::model::{Endpoint, NodeId, id_text};

/// What DescribeQuorum reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub leader: NodeId,
    pub term: u64,
    /// The index of the last committed entry.
    pub committed: u64,
    /// Both in order of id.
    pub voters: Vec<Member>,
    pub observers: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    #[serde(with = "id_text")]
    pub directory: Uuid,
    /// The index of the last entry that it is known to hold.
    pub matched: Option<u64>,
    /// When this leader last heard from it, in milliseconds since 1970.
    pub last_contact_ms: Option<i64>,
    /// Its controller listener.
    pub endpoint: Option<Endpoint>,
}
