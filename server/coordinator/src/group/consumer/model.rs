//! What consumer groups are asked, what they answer, and what they keep of each member.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tailrace_config::Assignor;
use tailrace_metadata::{Image, PartitionKey, TopicId};

use crate::codec::Text;
use crate::group::model::{Identity, Protocol, State};

pub type Partitions = BTreeSet<PartitionKey>;

/// Each topic with its partitions. Those of one topic must come together.
pub fn by_topic<'a>(all: impl IntoIterator<Item = &'a PartitionKey>) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for key in all {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == key.topic => indexes.push(key.index),
            _ => topics.push((key.topic, vec![key.index])),
        }
    }
    topics
}

/// A field that is `None` has not changed since the member's last heartbeat.
#[derive(Clone, Debug, Default)]
pub struct ConsumerHeartbeat {
    pub identity: Identity,
    /// 0 to join, -1 to leave, and -2 for a static member to leave and keep its place.
    pub epoch: i32,
    pub client_id: Text,
    pub client_host: Text,
    pub rack_id: Option<Text>,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<Arc<BTreeSet<Text>>>,
    /// A regular expression. An empty one is none.
    pub pattern: Option<Text>,
    pub assignor: Option<Text>,
    /// What the member is reading.
    pub owned: Option<Arc<Partitions>>,
    /// Whether the group may ask for its expression to be matched against newer metadata.
    pub may_rematch: bool,
    /// An expression that the group has asked to have matched, and the result.
    pub matches: Option<(Text, Matches)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeartbeatAnswer {
    pub member_id: Text,
    pub epoch: i32,
    /// 0 for a member that has left.
    pub interval_ms: i32,
    /// `None` if the member knows it.
    pub assignment: Option<Partitions>,
}

pub enum Progress {
    Answered(HeartbeatAnswer),
    /// The heartbeat must come again, with this expression matched.
    Unmatched(Unmatched),
}

pub struct Unmatched {
    pub pattern: Text,
    pub image: Arc<Image>,
    pub wall_ms: i64,
    /// Those in older metadata, with which the group can go on.
    pub old_matches: Option<Matches>,
}

/// The topics that a regular expression matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matches {
    pub topics: Arc<BTreeSet<Text>>,
    /// Of the metadata.
    pub version: i64,
    pub matched_at_ms: i64,
}

/// An epoch as it is stored: the group's with the hash of its topics, or the assignment's with its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub epoch: i32,
    pub detail: i64,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberMetadata {
    pub instance_id: Option<Text>,
    pub rack_id: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub topics: Arc<BTreeSet<Text>>,
    /// Never empty.
    pub pattern: Option<Text>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Text>,
    /// Set if it speaks the classic protocol.
    pub classic: Option<ClassicMetadata>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassicMetadata {
    pub session_timeout_ms: i32,
    /// In order of preference. Never empty.
    pub protocols: Vec<Protocol>,
}

/// Numbered as it is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemberState {
    /// It has all of its target, as that was in its epoch.
    #[default]
    Stable = 0,
    /// It stays in its epoch until it says that it has given some partitions up.
    Unrevoked = 1,
    /// Others have yet to give up some partitions of its target.
    Unreleased = 2,
}

/// How far a member has come towards its target. Each partition has the epoch in which it got it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Current {
    pub epoch: i32,
    /// Still good in a heartbeat, since the answer with the newer one may have been lost.
    pub previous_epoch: i32,
    pub state: MemberState,
    pub assigned: BTreeMap<PartitionKey, i32>,
    /// It has been told to give these up, and has not said that it has.
    pub revoking: BTreeMap<PartitionKey, i32>,
}

impl Current {
    /// The partitions that no other member may be given.
    pub fn held(&self) -> impl Iterator<Item = &PartitionKey> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn held_since(&self, key: &PartitionKey) -> Option<i32> {
        self.assigned.get(key).or_else(|| self.revoking.get(key)).copied()
    }
}

pub struct ConsumerDescription {
    pub state: State,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: Assignor,
    pub members: Vec<DescribedMember>,
    /// It has the names of the topics.
    pub image: Arc<Image>,
}

pub struct DescribedMember {
    pub id: Text,
    pub metadata: MemberMetadata,
    pub epoch: i32,
    /// With those that it has yet to give up.
    pub held: Partitions,
    pub target: Partitions,
}
