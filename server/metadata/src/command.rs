//! The changes that the metadata log records, and what applying one gives back.
//!
//! A command carries every choice already made (ids, placement, limits), so replaying it gives the
//! same result on every node and in every release.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::acls::Acl;
use super::credentials::{CredentialChange, Hidden};
use super::error::Refusal;
use super::level::FeatureLevel;
use super::links::LinkChange;
use super::model::{
    BrokerMeta, BrokerStatus, ConfigChange, ConfigOwner, Growth, NodeId, PartitionKey,
    PartitionMeta, Topic, TopicId,
};
use super::quotas::QuotaChange;
use super::remote_segments::RemoteChange;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// A node has become the controller. The first such command also names the cluster, and gives its level.
    TakeOver {
        controller: NodeId,
        cluster_id: String,
        #[serde(default, skip_serializing_if = "FeatureLevel::is_first")]
        #[serde(deserialize_with = "FeatureLevel::read_supported")]
        feature_level: FeatureLevel,
    },
    /// Every node supports this level.
    RaiseFeatureLevel(#[serde(deserialize_with = "FeatureLevel::read_supported")] FeatureLevel),
    Decide(Decision),
    /// `partition_limit` bounds the cluster's total.
    CreateTopics {
        topics: Vec<Topic>,
        partition_limit: usize,
    },
    DeleteTopics {
        ids: Vec<TopicId>,
    },
    /// `node` has removed its files of these deleted topics.
    ForgetDeleted {
        node: NodeId,
        ids: Vec<TopicId>,
    },
    AllocateProducerIds {
        count: u32,
    },
    AddPartitions {
        growths: Vec<Growth>,
        partition_limit: usize,
    },
    /// Does nothing unless each owner still has what `expected` says.
    SetConfigs {
        changes: Vec<ConfigChange>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        expected: Vec<ConfigChange>,
    },
    /// `entity_limit` bounds how many entities have quotas, and `name_bytes_limit` their names.
    ChangeQuotas {
        changes: Vec<QuotaChange>,
        entity_limit: usize,
        #[serde(default)]
        name_bytes_limit: Option<usize>,
    },
    /// `user_limit` bounds how many users have credentials. The first `decoy_key` to come with one
    /// is kept.
    ChangeCredentials {
        changes: Vec<CredentialChange>,
        user_limit: usize,
        decoy_key: Hidden,
    },
    /// `count_limit` bounds how many ACLs there are, and `bytes_limit` their names.
    CreateAcls {
        acls: Vec<Acl>,
        count_limit: usize,
        bytes_limit: usize,
    },
    DeleteAcls {
        acls: Vec<Acl>,
    },
    /// Changes the remote segments, not the image. `object_limit` bounds how many objects are listed.
    ChangeRemote {
        changes: Vec<RemoteChange>,
        object_limit: usize,
    },
    ChangeLinks(Vec<LinkChange>),
}

/// The controller's changes to brokers and partitions. They are applied only if `number` is the next,
/// so a controller that has missed a decision cannot make one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub number: u64,
    /// `None` removes the broker.
    pub brokers: Vec<(NodeId, Option<(BrokerMeta, BrokerStatus)>)>,
    /// In order of key. Those of deleted topics are skipped.
    pub partitions: Vec<(PartitionKey, PartitionMeta)>,
}

impl Command {
    /// The level that a node must support to apply it. It is not logged in a cluster below that.
    pub fn level(&self) -> FeatureLevel {
        match self {
            Self::TakeOver { feature_level: level, .. } | Self::RaiseFeatureLevel(level) => *level,
            Self::CreateTopics { topics, .. } => {
                FeatureLevel::of_settings(topics.iter().map(|topic| &topic.configs))
            }
            Self::SetConfigs { changes, .. }
                if changes.iter().any(|it| matches!(it.owner, ConfigOwner::Group(_))) =>
            {
                FeatureLevel::CONSUMER_GROUPS
            }
            Self::SetConfigs { changes, .. } => {
                FeatureLevel::of_settings(changes.iter().map(|change| &change.configs))
            }
            Self::Decide(decision)
                if decision.partitions.iter().any(|it| !it.1.sick.is_empty()) =>
            {
                FeatureLevel::HEALING
            }
            Self::ChangeLinks(_) => FeatureLevel::LINKS,
            Self::Decide(_)
            | Self::DeleteTopics { .. }
            | Self::ForgetDeleted { .. }
            | Self::AllocateProducerIds { .. }
            | Self::AddPartitions { .. }
            | Self::ChangeQuotas { .. }
            | Self::ChangeCredentials { .. }
            | Self::CreateAcls { .. }
            | Self::DeleteAcls { .. }
            | Self::ChangeRemote { .. } => FeatureLevel::FIRST,
        }
    }

    /// Whether logging it twice does no harm.
    pub fn can_repeat(&self) -> bool {
        matches!(self, Self::AllocateProducerIds { .. } | Self::ForgetDeleted { .. })
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TakeOver { controller, .. } => write!(f, "make node {controller} the controller"),
            Self::RaiseFeatureLevel(level) => write!(f, "raise the feature level to {level}"),
            Self::Decide(Decision { brokers, partitions, .. }) => {
                write!(f, "change {} brokers and {} partitions", brokers.len(), partitions.len())
            }
            Self::CreateTopics { topics, .. } => write!(f, "create {} topics", topics.len()),
            Self::DeleteTopics { ids } => write!(f, "delete {} topics", ids.len()),
            Self::ForgetDeleted { node, ids } => {
                write!(f, "forget {} deleted topics on node {node}", ids.len())
            }
            Self::AllocateProducerIds { count } => write!(f, "allocate {count} producer ids"),
            Self::AddPartitions { growths, .. } => write!(f, "grow {} topics", growths.len()),
            Self::SetConfigs { changes, .. } => write!(f, "configure {} resources", changes.len()),
            Self::ChangeCredentials { changes, .. } => {
                write!(f, "change {} credentials", changes.len())
            }
            Self::ChangeRemote { changes, .. } => {
                write!(f, "change {} remote segments", changes.len())
            }
            Self::ChangeLinks(changes) => write!(f, "make {} changes to links", changes.len()),
            Self::CreateAcls { acls, .. } => write!(f, "create {} ACLs", acls.len()),
            Self::DeleteAcls { acls } => write!(f, "delete {} ACLs", acls.len()),
            Self::ChangeQuotas { changes, .. } => {
                write!(f, "change the quotas of {} entities", changes.len())
            }
        }
    }
}

pub type TopicResult = Result<Arc<Topic>, Refusal>;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// What the command was planned from has changed, so it did nothing.
    Stale,
    /// One result for each topic of the command, in its order.
    #[serde(serialize_with = "write_topics", deserialize_with = "read_topics")]
    Topics(Vec<TopicResult>),
    /// One result for each change of the command, in its order.
    Configs(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
}

fn write_topics<S: Serializer>(results: &[TopicResult], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(results.iter().map(Result::as_deref))
}

fn read_topics<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<TopicResult>, D::Error> {
    let results = Vec::<Result<Topic, Refusal>>::deserialize(from)?;
    Ok(results.into_iter().map(|result| result.map(Arc::new)).collect())
}
