//! What brokers ask of the controller. Any call may be repeated, delayed or lost without harm.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::Refusal;
use crate::model::{Ailment, BrokerEpoch, BrokerMeta, NodeId, PartitionKey, id_text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Register(Registration),
    Heartbeat(Heartbeat),
    /// The broker is stopping, and hands over all that it leads.
    Leave(NodeId, BrokerEpoch),
    Report(ReplicaReport),
    Sick(SickReport),
    /// What the broker's clock reads, in milliseconds since 1970. Answered with [`Reply::Time`].
    Clock(NodeId, i64),
    /// Answered for each partition.
    Elect(Election, Vec<PartitionKey>),
    /// New replicas, or `None` to cancel. Answered for each partition.
    Reassign(Vec<(PartitionKey, Option<Vec<NodeId>>)>),
    /// The broker is gone for good, so no election waits for it.
    Unregister(NodeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub broker: BrokerMeta,
    #[serde(with = "id_text")]
    pub incarnation: Uuid,
    #[serde(with = "id_text")]
    pub directory: Uuid,
    /// The epoch in which it last synced every log and stopped.
    pub stopped_cleanly_in: Option<BrokerEpoch>,
    /// Makes it active with no heartbeat. For a lone broker, whose logs nobody can wait for.
    pub is_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
    /// The version of the image that its logs match. `None` until they are open.
    pub version: Option<u64>,
}

/// What a broker's replicas have to say that the metadata does not show yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaReport {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
    pub proposals: Vec<(PartitionKey, Proposal)>,
    /// For partitions with no leader.
    pub ends: Vec<(PartitionKey, LogEnd)>,
    /// Replicas that have gone offline (true), or come back.
    pub offline: Vec<(PartitionKey, bool)>,
}

/// The replicas of one broker that have fallen sick, or with `None` are well again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SickReport {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
    pub changes: Vec<(PartitionKey, Option<Ailment>)>,
}

/// A leader's wish for the ISR. Granted or not, it raises the partition's version, which is how the
/// leader knows that no copy of it can take effect later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub version: u64,
    pub change: IsrChange,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IsrChange {
    /// It caught up in this epoch, which says nothing of a later one (KIP-903).
    Add(NodeId, BrokerEpoch),
    Remove(Vec<NodeId>),
}

/// How much a replica holds. Of two that were last in sync, the greater has all that the other committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// The partition's epoch, which has no leader, when the log was looked at.
    pub seen_in: i32,
    /// The epoch of its last record.
    pub last_epoch: Option<i32>,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Election {
    Preferred,
    Unclean,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// An image of this version shows all that was decided.
    pub version: u64,
    pub reply: Result<Reply, Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Registered(BrokerEpoch),
    /// A time that most brokers' clocks have reached, once enough of them have said.
    Time(Option<i64>),
    Each(Vec<Result<(), Refusal>>),
}
