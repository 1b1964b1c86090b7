//! What groups are asked and what they answer, free of the wire's versions.
//!
//! The `Bytes` in a request may be slices of its frame. A group copies those that it keeps.

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::codec::Text;
use crate::txn::Producer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    /// Waiting for members to join.
    PreparingRebalance,
    /// Waiting for the leader's assignment.
    CompletingRebalance,
    /// The members or topics of a consumer group have changed since its target assignment was made.
    Assigning,
    /// Some member of a consumer group has not reached its part of the target assignment.
    Reconciling,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Empty => "Empty",
            State::PreparingRebalance => "PreparingRebalance",
            State::CompletingRebalance => "CompletingRebalance",
            State::Assigning => "Assigning",
            State::Reconciling => "Reconciling",
            State::Stable => "Stable",
        }
    }
}

/// Who a request says that it is from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// Empty until the group has given it one.
    pub member_id: Text,
    /// A static member's own name, which outlives its process.
    pub instance_id: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Bytes,
}

#[derive(Clone, Debug)]
pub struct Join {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: Text,
    /// In order of preference.
    pub protocols: Vec<Protocol>,
    /// Makes a new member's id unique.
    pub nonce: uuid::Uuid,
    /// Whether the client understands being sent back for a second try with an id.
    pub can_retry_with_id: bool,
    /// Whether the client understands being leader without assigning.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: Text,
    pub generation: i32,
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    pub leader: Text,
    pub skip_assignment: bool,
    /// Each member and its metadata. Only the leader is told.
    pub members: Vec<(Identity, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinRefusal {
    pub code: ResponseError,
    pub member_id: Text,
}

impl From<ResponseError> for JoinRefusal {
    fn from(code: ResponseError) -> JoinRefusal {
        JoinRefusal { code, member_id: Text::default() }
    }
}

pub type JoinResult = Result<Joined, JoinRefusal>;

#[derive(Clone, Debug, Default)]
pub struct SyncRequest {
    pub identity: Identity,
    pub generation: i32,
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(Text, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: Option<Text>,
    pub protocol: Option<Text>,
    pub assignment: Bytes,
}

pub type SyncResult = Result<Synced, ResponseError>;

#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub identity: Identity,
    /// Or the member epoch. `None` from a client that is not a member.
    pub generation: Option<i32>,
    /// Whether the request is too old to be told of a stale member epoch.
    pub predates_member_epochs: bool,
    /// Set if the offsets count only once this producer's transaction commits.
    pub producer: Option<Producer>,
    /// Replaces the broker's retention for these offsets.
    pub retention_ms: Option<i64>,
    pub offsets: Vec<OffsetToCommit>,
}

#[derive(Clone, Debug)]
pub struct OffsetToCommit {
    pub topic: Text,
    pub partition: i32,
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub metadata: Text,
}

/// In place of a leader epoch, it marks an offset that a link has copied. Clients are told of no epoch.
pub const COPIED_EPOCH: i32 = i32::MIN;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: Option<i32>,
    pub metadata: Text,
    pub committed_at_ms: i64,
    pub expires_at_ms: Option<i64>,
}

/// A topic's partitions, each with its offset if it has one.
pub type TopicOffsets = (Text, Vec<(i32, Option<Committed>)>);

/// A member, as it is stored and described.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSummary {
    pub identity: Identity,
    pub client_id: Text,
    pub client_host: Text,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// For the group's protocol.
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: State,
    pub protocol_type: Option<Text>,
    /// The protocol, and the members' metadata and assignments, are shown only in a stable group.
    pub protocol: Option<Text>,
    pub members: Vec<MemberSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: Text,
    /// Kafka's name for its kind.
    pub kind: &'static str,
    pub state: State,
    pub protocol_type: Option<Text>,
}
