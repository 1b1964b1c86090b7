//! The plain values that metadata is made of.
//!
//! Those that derive serde are stored under their field names: see [`super::encoding`] before
//! renaming one.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use tailrace_engine::LeaderEpoch;
use uuid::Uuid;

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

/// Where one partition lives and who leads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PartitionMeta {
    pub leader: Option<NodeId>,
    #[serde(with = "StoredEpoch")]
    pub leader_epoch: LeaderEpoch,
    /// Never empty. The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigOwner {
    Topic(TopicId),
    Broker(NodeId),
    /// The defaults of every broker.
    Cluster,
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
struct StoredEpoch(i32);

/// Stores an id in its text form.
pub(super) mod id_text {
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
