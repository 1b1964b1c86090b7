//! The plain values that metadata is made of.
//!
//! Those that derive serde are stored under their field names: see [`super::encoding`] before
//! renaming one.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use tailrace_config::default_min_isr;
use tailrace_engine::LeaderEpoch;
use uuid::Uuid;

use crate::links::TopicLink;

/// A broker's `node.id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub i32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells a topic from earlier ones of the same name. Displays as Kafka prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(#[serde(with = "id_text")] pub Uuid);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_id(self.0))
    }
}

/// A new id for a topic, directory or cluster.
///
/// Its version bits keep it clear of the small values that Kafka reserves. Its text never starts
/// with `-`, which command-line tools would take for a flag.
pub fn random_id() -> Uuid {
    loop {
        let id = Uuid::new_v4();
        if !format_id(id).starts_with('-') {
            return id;
        }
    }
}

/// Kafka's text form of an id: 22 characters of base64url.
pub fn format_id(id: Uuid) -> String {
    URL_SAFE_NO_PAD.encode(id.as_bytes())
}

/// The inverse of [`format_id`].
pub fn parse_id(text: &str) -> Option<Uuid> {
    Uuid::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()
}

/// Names one registration of a broker. Each is higher than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BrokerEpoch(pub i64);

/// A partition, of one topic among all that have had its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionKey {
    pub topic: TopicId,
    pub index: i32,
}

/// Where one partition lives and who leads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionMeta {
    /// Always in `isr`.
    pub leader: Option<NodeId>,
    #[serde(with = "StoredEpoch")]
    pub leader_epoch: LeaderEpoch,
    /// Never empty. The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    /// The replicas that the high watermark waits for.
    pub isr: Vec<NodeId>,
    /// Rises with every change.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub version: u64,
    /// Replicas that left `isr` when it was too small to commit anything more, and so hold every
    /// committed record (KIP-966).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<NodeId>,
    /// Replicas that were `eligible` until they came back from a crash, which may have cost them
    /// their unsynced tail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_known: Vec<NodeId>,
    /// Replicas whose broker cannot use its log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offline: Vec<NodeId>,
    /// The replicas that cancelling a reassignment would drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<NodeId>,
    /// The replicas that finishing it will drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<NodeId>,
    /// The replicas that are unfit to lead while another is fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sick: Vec<(NodeId, Ailment)>,
}

/// What is wrong with a replica that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ailment {
    /// It cannot read some of its records.
    Damaged,
    /// The same, and the operator lets it go on without those that no other copy has.
    GivenUp,
    /// Its disk has no room.
    Full,
    /// Its disk does not answer.
    Hung,
}

impl Ailment {
    /// What its broker calls it.
    pub fn as_reported(self) -> Ailment {
        if self == Ailment::GivenUp { Ailment::Damaged } else { self }
    }
}

/// What `min.insync.replicas`, set or not, comes to among this many replicas.
pub(super) fn min_isr_among(replicas: usize, configured: Option<usize>) -> usize {
    configured.unwrap_or(default_min_isr(replicas)).min(replicas).max(1)
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl PartitionMeta {
    /// A partition with no records, led by the first of `isr`.
    pub fn new(replicas: Vec<NodeId>, isr: Vec<NodeId>) -> PartitionMeta {
        PartitionMeta {
            leader: isr.first().copied(),
            leader_epoch: LeaderEpoch(0),
            replicas,
            isr,
            version: 0,
            eligible: Vec::new(),
            last_known: Vec::new(),
            offline: Vec::new(),
            adding: Vec::new(),
            removing: Vec::new(),
            sick: Vec::new(),
        }
    }

    /// What the controller keeps true: there is a leader if and only if there is an ISR, which it is in,
    /// and no replica is trusted in two ways.
    pub(super) fn is_sound(&self) -> bool {
        let trusted = || self.isr.iter().chain(&self.eligible).chain(&self.last_known);
        self.leader.map_or(self.isr.is_empty(), |leader| self.isr.contains(&leader))
            && trusted().all(|node| self.replicas.contains(node))
            && trusted().enumerate().all(|(at, node)| !trusted().take(at).any(|it| it == node))
    }

    pub fn ailment(&self, node: NodeId) -> Option<Ailment> {
        self.sick.iter().find(|it| it.0 == node).map(|it| it.1)
    }

    /// Whether the replica takes no writes for now.
    pub fn is_stalled(&self, node: NodeId) -> bool {
        matches!(self.ailment(node), Some(Ailment::Full | Ailment::Hung))
    }

    /// Whether consumers may read from this follower.
    pub fn is_fit_to_serve(&self, node: NodeId) -> bool {
        self.isr.contains(&node) && self.ailment(node).is_none()
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// Whether every replica that held all its committed records has lost them. It then has no leader
    /// until an unclean election gives those records up.
    pub fn is_lost(&self) -> bool {
        self.isr.is_empty() && self.eligible.is_empty() && self.last_known.is_empty()
    }

    /// Its replicas, but for those that a reassignment is adding.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len() - self.adding.len()
    }

    /// What `min.insync.replicas` comes to here.
    pub fn min_isr(&self, configured: Option<usize>) -> usize {
        min_isr_among(self.replication_factor(), configured)
    }

    /// Whether records may be committed. The controller's promise to `eligible` replicas counts too,
    /// so nothing is lost if its `min.insync.replicas` is not the leader's.
    pub fn can_commit(&self, configured_min_isr: Option<usize>) -> bool {
        self.isr.len() >= self.min_isr(configured_min_isr)
            && self.eligible.is_empty()
            && self.last_known.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    /// Only the settings that override the broker's.
    pub configs: BTreeMap<String, String>,
    /// Indexed by partition number.
    pub partitions: Vec<PartitionMeta>,
    /// Set if its records are, or were, copied from another cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<TopicLink>>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionMeta> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// That of its first partition, which is what Kafka's tools show.
    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, PartitionMeta::replication_factor)
    }

    /// Each partition, with its key.
    pub fn keyed(&self) -> impl Iterator<Item = (PartitionKey, &PartitionMeta)> {
        (0..).map(|index| PartitionKey { topic: self.id, index }).zip(&self.partitions)
    }
}

/// The address that clients of one listener are told to use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerMeta {
    pub id: NodeId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
}

/// What the controller has made of a broker's registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerStatus {
    pub epoch: BrokerEpoch,
    /// Drawn at each start of the process.
    #[serde(with = "id_text")]
    pub incarnation: Uuid,
    /// The id of its first data directory.
    #[serde(with = "id_text")]
    pub directory: Uuid,
    pub state: BrokerState,
    /// The version of the image in which `state` was decided.
    pub since: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerState {
    /// It may lead and be in sync, and clients are told of it.
    Active,
    /// It is starting, or its heartbeats have stopped.
    Fenced,
    /// It has shut down. Only a new registration brings it back.
    Stopped,
}

/// A topic that a client asks for, with defaults resolved and settings validated.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i16,
    /// Replicas by partition number. If not empty, it replaces the two counts.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub configs: BTreeMap<String, String>,
}

/// A client's wish for a topic to have `total` partitions.
#[derive(Clone, Debug)]
pub struct MorePartitions {
    pub name: String,
    pub total: i32,
    /// The replicas of each new partition. `None` leaves them to the controller.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

/// New partitions of a topic, numbered from `first`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Growth {
    pub topic: TopicId,
    pub first: usize,
    pub partitions: Vec<PartitionMeta>,
}

/// What dynamic settings belong to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigOwner {
    Topic(TopicId),
    Broker(NodeId),
    /// The defaults of every broker.
    Cluster,
    /// By its id. The group need not exist.
    Group(String),
}

/// All the dynamic settings that an owner is to have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigChange {
    pub owner: ConfigOwner,
    pub configs: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LeaderEpoch")]
pub(super) struct StoredEpoch(i32);

/// Stores an id in its text form.
pub mod id_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use uuid::Uuid;

    pub fn serialize<S: Serializer>(id: &Uuid, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::format_id(*id))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Uuid, D::Error> {
        let text = String::deserialize(deserializer)?;
        super::parse_id(&text).ok_or_else(|| D::Error::custom(format!("{text:?} is not an id")))
    }
}
