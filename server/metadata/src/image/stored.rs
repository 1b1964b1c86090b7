//! An image as a snapshot holds it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Image;
use crate::acls::Acl;
use crate::credentials::{Credentials, Hidden, UserCredentials};
use crate::encoding;
use crate::level::FeatureLevel;
use crate::links::Link;
use crate::model::{BrokerMeta, BrokerStatus, NodeId, Topic, TopicId};
use crate::quotas::{QuotaEntity, QuotaValues};

impl Image {
    pub(crate) fn encode(&self) -> io::Result<Vec<u8>> {
        encoding::encode(&StoredImage {
            feature_level: self.feature_level,
            version: self.version,
            cluster_id: self.cluster_id.clone(),
            controller: self.controller,
            brokers: self.brokers().cloned().collect(),
            statuses: self.brokers.iter().map(|(node, (_, status))| (*node, *status)).collect(),
            decisions: Some(self.decisions).filter(|&count| count > 0),
            topics: self.topics().map(|topic| Cow::Borrowed(&**topic)).collect(),
            deleted: self
                .deleted
                .iter()
                .map(|(id, (name, nodes))| (*id, name.clone(), nodes.clone()))
                .collect(),
            next_producer_id: self.next_producer_id,
            broker_configs: self
                .broker_configs
                .iter()
                .map(|(node, configs)| (*node, BTreeMap::clone(configs)))
                .collect(),
            group_configs: self
                .group_configs
                .iter()
                .map(|(id, configs)| (id.to_string(), BTreeMap::clone(configs)))
                .collect(),
            quotas: self.quotas.iter().map(|(entity, it)| (entity.clone(), it.clone())).collect(),
            credentials: self
                .credentials
                .iter()
                .map(|(user, it)| (user.clone(), it.clone()))
                .collect(),
            decoy_key: self.credentials.decoy_key.clone(),
            acls: self.acls.iter().map(Cow::Borrowed).collect(),
            links: self.links().map(|link| Cow::Borrowed(&**link)).collect(),
        })
    }

    pub(crate) fn decode(bytes: &[u8]) -> io::Result<Self> {
        let stored: StoredImage<'_> = encoding::decode(bytes)?;
        let statuses = BTreeMap::from_iter(stored.statuses);
        let registered = |broker: BrokerMeta| match statuses.get(&broker.id) {
            Some(&status) => Ok((broker.id, (broker, status))),
            None => {
                let problem = format!("a snapshot has no status for broker {}", broker.id);
                Err(io::Error::new(io::ErrorKind::InvalidData, problem))
            }
        };
        let mut image = Self {
            feature_level: stored.feature_level,
            version: stored.version,
            cluster_id: stored.cluster_id,
            controller: stored.controller,
            brokers: stored.brokers.into_iter().map(registered).collect::<io::Result<_>>()?,
            decisions: stored.decisions.unwrap_or(0),
            deleted: stored
                .deleted
                .into_iter()
                .map(|(id, name, nodes)| (id, (name, nodes)))
                .collect(),
            next_producer_id: stored.next_producer_id,
            broker_configs: stored
                .broker_configs
                .into_iter()
                .map(|(node, configs)| (node, Arc::new(configs)))
                .collect(),
            group_configs: stored
                .group_configs
                .into_iter()
                .map(|(id, configs)| (Arc::<str>::from(id), Arc::new(configs)))
                .collect(),
            quotas: stored.quotas.into_iter().collect(),
            credentials: Credentials {
                users: stored.credentials.into_iter().collect(),
                decoy_key: stored.decoy_key,
            },
            acls: stored.acls.into_iter().map(Cow::into_owned).collect(),
            links: stored.links.into_iter().map(|it| (it.id, Arc::new(it.into_owned()))).collect(),
            ..Self::default()
        };
        for topic in stored.topics {
            image.put(topic.into_owned());
        }
        Ok(image)
    }
}

/// An image without its indexes.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredImage<'a> {
    /// It comes first, so that an older release meets it before any field that the level brought.
    #[serde(default, skip_serializing_if = "FeatureLevel::is_first")]
    #[serde(deserialize_with = "FeatureLevel::read_supported")]
    feature_level: FeatureLevel,
    version: u64,
    cluster_id: String,
    controller: Option<NodeId>,
    brokers: Vec<BrokerMeta>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "standings")]
    statuses: Vec<(NodeId, BrokerStatus)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decisions: Option<u64>,
    topics: Vec<Cow<'a, Topic>>,
    deleted: Vec<(TopicId, String, BTreeSet<NodeId>)>,
    next_producer_id: i64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    broker_configs: Vec<(Option<NodeId>, BTreeMap<String, String>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    group_configs: Vec<(String, BTreeMap<String, String>)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    quotas: Vec<(QuotaEntity, QuotaValues)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    credentials: Vec<(String, UserCredentials)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    decoy_key: Option<Hidden>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    acls: Vec<Cow<'a, Acl>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    links: Vec<Cow<'a, Link>>,
}
