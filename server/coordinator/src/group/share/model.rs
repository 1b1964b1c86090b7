//! What share groups are asked, what they answer, and what they keep of each member.

use std::collections::BTreeSet;
use std::sync::Arc;

use tailrace_metadata::{Image, PartitionKey};

use crate::codec::Text;
use crate::group::consumer::Partitions;
use crate::group::model::State;

/// A field that is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ShareHeartbeat {
    pub member_id: Text,
    /// 0 to join, and -1 to leave.
    pub epoch: i32,
    pub client_id: Text,
    pub client_host: Text,
    pub rack_id: Option<Text>,
    pub topics: Option<Arc<BTreeSet<Text>>>,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShareMetadata {
    pub rack_id: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub topics: Arc<BTreeSet<Text>>,
}

/// What a member has been told.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShareAssignment {
    pub epoch: i32,
    /// Still good in a heartbeat, since the answer with the newer one may have been lost.
    pub previous_epoch: i32,
    pub partitions: Arc<Partitions>,
}

#[derive(Clone, Debug, Default)]
pub struct ShareMember {
    pub metadata: ShareMetadata,
    pub assignment: ShareAssignment,
}

pub struct ShareDescription {
    pub state: State,
    pub epoch: i32,
    pub members: Vec<(Text, ShareMember)>,
    /// It has the names of the topics.
    pub image: Arc<Image>,
}

/// What a group needs of the share coordinators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateWork {
    /// Those states that do not exist yet.
    Create(Vec<PartitionKey>),
    Delete(Vec<PartitionKey>),
}
