//! The metadata state machine: an image of the cluster, and how a command changes it.
//!
//! Nothing here reads a clock, draws a random number or does I/O. A clone shares its structure with
//! the original, so publishing one costs the same however many topics there are.

mod links;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;
use kafka_protocol::ResponseError;

use super::acls::Acls;
use super::command::{Command, Decision, Outcome, TopicResult};
use super::credentials::Credentials;
use super::error::Refusal;
use super::level::FeatureLevel;
use super::links::Link;
use super::model::{
    BrokerMeta, BrokerState, BrokerStatus, ConfigChange, ConfigOwner, Growth, NodeId, PartitionKey,
    PartitionMeta, Topic, TopicId,
};
use super::quotas::Quotas;

static NO_CONFIGS: BTreeMap<String, String> = BTreeMap::new();

/// The cluster's metadata at one point of its log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    feature_level: FeatureLevel,
    version: u64,
    cluster_id: String,
    controller: Option<NodeId>,
    brokers: OrdMap<NodeId, (BrokerMeta, BrokerStatus)>,
    /// How many of the controller's decisions have been applied.
    decisions: u64,
    by_name: OrdMap<Arc<str>, Arc<Topic>>,
    by_id: OrdMap<TopicId, Arc<Topic>>,
    /// Topic names by their [`collision_key`].
    by_collision_key: OrdMap<Arc<str>, Arc<str>>,
    partition_count: usize,
    /// For each deleted topic, its name and the nodes that may still hold its files. No set is empty.
    deleted: OrdMap<TopicId, (String, BTreeSet<NodeId>)>,
    next_producer_id: i64,
    /// Dynamic settings for one broker, or under `None` for all. No map is empty.
    broker_configs: OrdMap<Option<NodeId>, Arc<BTreeMap<String, String>>>,
    /// By group id. No map is empty.
    group_configs: OrdMap<Arc<str>, Arc<BTreeMap<String, String>>>,
    quotas: Quotas,
    credentials: Credentials,
    acls: Acls,
    links: OrdMap<u64, Arc<Link>>,
}

impl Image {
    /// Grows with every command but those for remote segments, across restarts too.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn feature_level(&self) -> FeatureLevel {
        self.feature_level
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub fn controller(&self) -> Option<NodeId> {
        self.controller
    }

    /// In order of id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &BrokerMeta> {
        self.brokers.values().map(|(broker, _)| broker)
    }

    pub fn broker(&self, node: NodeId) -> Option<&BrokerMeta> {
        self.brokers.get(&node).map(|(broker, _)| broker)
    }

    /// `None` unless the broker is registered.
    pub fn status(&self, node: NodeId) -> Option<BrokerStatus> {
        self.brokers.get(&node).map(|(_, status)| *status)
    }

    pub fn is_active(&self, node: NodeId) -> bool {
        self.status(node).is_some_and(|it| it.state == BrokerState::Active)
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionMeta> {
        self.topic_by_id(key.topic)?.partition(key.index)
    }

    pub(super) fn decisions(&self) -> u64 {
        self.decisions
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    /// [`Image::topic`], with the refusal for a topic that does not exist.
    pub fn named(&self, name: &str) -> Result<&Arc<Topic>, Refusal> {
        self.topic(name).ok_or_else(|| {
            Refusal::new(ResponseError::UnknownTopicOrPartition, "There is no such topic.")
        })
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// In order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// In order of name, from `first` on.
    pub fn topics_from(&self, first: &str) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.range(Arc::<str>::from(first)..).map(|(_, topic)| topic)
    }

    /// The topics whose deletion is committed and whose files may still exist.
    pub fn deleted(&self) -> impl ExactSizeIterator<Item = (TopicId, &str)> {
        self.deleted.iter().map(|(&id, (name, _))| (id, name.as_str()))
    }

    /// The topics whose deletion is committed, and whose files `node` has yet to remove.
    pub fn deleted_on(&self, node: NodeId) -> impl Iterator<Item = (TopicId, &str)> {
        let held = self.deleted.iter().filter(move |(_, (_, holders))| holders.contains(&node));
        held.map(|(&id, (name, _))| (id, name.as_str()))
    }

    /// The dynamic settings of one broker, or with `None` the defaults for all.
    pub fn broker_configs(&self, node: Option<NodeId>) -> &BTreeMap<String, String> {
        self.broker_configs.get(&node).map_or(&NO_CONFIGS, |configs| configs)
    }

    /// A group's own settings.
    pub fn group_configs(&self, id: &str) -> &BTreeMap<String, String> {
        self.group_configs.get(id).map_or(&NO_CONFIGS, |configs| configs)
    }

    /// The ids of the groups that have any, in order.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.group_configs.keys()
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn apply(&mut self, command: Command) -> Outcome {
        self.version += 1;
        match command {
            Command::TakeOver { controller, cluster_id, feature_level } => {
                self.controller = Some(controller);
                if self.cluster_id.is_empty() {
                    self.cluster_id = cluster_id;
                    self.feature_level = feature_level;
                }
                Outcome::Done
            }
            Command::RaiseFeatureLevel(level) => {
                self.feature_level = self.feature_level.max(level);
                Outcome::Done
            }
            Command::Decide(decision) => Outcome::Configs(vec![self.decide(decision)]),
            Command::CreateTopics { topics, partition_limit } => Outcome::Topics(
                topics.into_iter().map(|topic| self.create(topic, partition_limit)).collect(),
            ),
            Command::DeleteTopics { ids } => {
                Outcome::Topics(ids.into_iter().map(|id| self.delete(id)).collect())
            }
            Command::ForgetDeleted { node, ids } => {
                ids.into_iter().for_each(|id| self.forget(id, node));
                Outcome::Done
            }
            Command::AllocateProducerIds { count } => {
                let first = self.next_producer_id;
                self.next_producer_id = first.saturating_add(count.into());
                Outcome::ProducerIds(first..self.next_producer_id)
            }
            Command::AddPartitions { growths, partition_limit } => {
                let grow = |growth: Growth| {
                    self.existing(growth.topic)?.check_own()?;
                    self.grow(growth, partition_limit)
                };
                Outcome::Topics(growths.into_iter().map(grow).collect())
            }
            Command::SetConfigs { expected, .. } if !expected.iter().all(|it| self.has(it)) => {
                Outcome::Stale
            }
            Command::SetConfigs { changes, .. } => {
                Outcome::Configs(changes.into_iter().map(|change| self.configure(change)).collect())
            }
            Command::ChangeCredentials { changes, user_limit, decoy_key } => Outcome::Configs(
                changes
                    .into_iter()
                    .map(|change| self.credentials.apply(change, user_limit, &decoy_key))
                    .collect(),
            ),
            Command::CreateAcls { acls, count_limit, bytes_limit } => Outcome::Configs(
                acls.into_iter().map(|acl| self.acls.add(acl, count_limit, bytes_limit)).collect(),
            ),
            Command::ChangeLinks(changes) => Outcome::Configs(
                changes.into_iter().map(|change| self.change_link(change)).collect(),
            ),
            Command::ChangeRemote { .. } => Outcome::Stale,
            Command::DeleteAcls { acls } => {
                acls.iter().for_each(|acl| self.acls.remove(acl));
                Outcome::Done
            }
            Command::ChangeQuotas { changes, entity_limit, name_bytes_limit } => Outcome::Configs(
                changes
                    .into_iter()
                    .map(|change| self.quotas.apply(change, entity_limit, name_bytes_limit))
                    .collect(),
            ),
        }
    }

    pub(super) fn check_name_is_free(&self, name: &str) -> Result<(), Refusal> {
        match self.by_collision_key.get(collision_key(name).as_str()) {
            None => Ok(()),
            Some(other) if **other == *name => Err(Refusal::new(
                ResponseError::TopicAlreadyExists,
                format!("Topic '{name}' already exists."),
            )),
            Some(other) => Err(Refusal::new(
                ResponseError::InvalidTopicException,
                format!("Topic '{name}' collides with '{other}': '.' and '_' count as the same."),
            )),
        }
    }

    /// Checks what another command may have changed since this topic was planned, then adds it.
    pub(super) fn create(&mut self, topic: Topic, partition_limit: usize) -> TopicResult {
        self.check_name_is_free(&topic.name)?;
        if self.by_id.contains_key(&topic.id) || self.deleted.contains_key(&topic.id) {
            let message = format!("Topic id {} is already in use.", topic.id);
            return Err(Refusal::new(ResponseError::UnknownServerError, message));
        }
        self.check_room(topic.partitions.len(), partition_limit)?;
        Ok(self.put(topic))
    }

    /// Like [`Image::create`], for new partitions of a topic.
    pub(super) fn grow(&mut self, growth: Growth, partition_limit: usize) -> TopicResult {
        let mut topic = Topic::clone(&*self.existing(growth.topic)?);
        if topic.partitions.len() != growth.first {
            let message = format!("The topic now has {} partitions.", topic.partitions.len());
            return Err(Refusal::new(ResponseError::InvalidPartitions, message));
        }
        self.check_room(growth.partitions.len(), partition_limit)?;
        topic.partitions.extend(growth.partitions);
        Ok(self.put(topic))
    }

    /// All of an owner's dynamic settings, if it exists.
    pub fn configs(&self, owner: &ConfigOwner) -> Option<&BTreeMap<String, String>> {
        Some(match owner {
            ConfigOwner::Topic(id) => &self.topic_by_id(*id)?.configs,
            ConfigOwner::Broker(node) => self.broker_configs(Some(*node)),
            ConfigOwner::Group(id) => self.group_configs(id),
            ConfigOwner::Cluster => self.broker_configs(None),
        })
    }

    /// Whether `change` would leave everything as it is.
    pub fn has(&self, change: &ConfigChange) -> bool {
        self.configs(&change.owner) == Some(&change.configs)
    }

    fn configure(&mut self, ConfigChange { owner, configs }: ConfigChange) -> Result<(), Refusal> {
        let node = match owner {
            ConfigOwner::Topic(id) => {
                let topic = self.topic_by_id(id).ok_or_else(|| {
                    Refusal::new(ResponseError::UnknownTopicOrPartition, "The topic was deleted.")
                })?;
                self.put(Topic { configs, ..Topic::clone(topic) });
                return Ok(());
            }
            ConfigOwner::Group(id) => {
                match configs.is_empty() {
                    true => self.group_configs.remove(id.as_str()),
                    false => self.group_configs.insert(id.into(), Arc::new(configs)),
                };
                return Ok(());
            }
            ConfigOwner::Broker(node) => Some(node),
            ConfigOwner::Cluster => None,
        };
        if configs.is_empty() {
            self.broker_configs.remove(&node);
        } else {
            self.broker_configs.insert(node, Arc::new(configs));
        }
        Ok(())
    }

    fn check_room(&self, added: usize, partition_limit: usize) -> Result<(), Refusal> {
        if self.partition_count + added > partition_limit {
            let message = format!(
                "The cluster has {} partitions and may have at most {partition_limit}.",
                self.partition_count
            );
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }

    pub(super) fn existing(&self, id: TopicId) -> TopicResult {
        self.topic_by_id(id).cloned().ok_or_else(|| {
            Refusal::new(ResponseError::UnknownTopicId, format!("No topic has the id {id}."))
        })
    }

    /// For planning: a copy that has this topic too.
    pub fn with_topic(&self, topic: Topic) -> Image {
        let mut image = self.clone();
        image.put(topic);
        image
    }

    /// Adds a topic, or replaces the one with its id and name.
    fn put(&mut self, topic: Topic) -> Arc<Topic> {
        let topic = Arc::new(topic);
        let name: Arc<str> = topic.name.as_str().into();
        self.by_collision_key.insert(collision_key(&name).into(), name.clone());
        self.by_name.insert(name, topic.clone());
        let replaced = self.by_id.insert(topic.id, topic.clone());
        self.partition_count += topic.partitions.len();
        self.partition_count -= replaced.map_or(0, |old| old.partitions.len());
        topic
    }

    fn delete(&mut self, id: TopicId) -> TopicResult {
        let topic = self.existing(id)?;
        self.by_id.remove(&id);
        self.by_name.remove(topic.name.as_str());
        self.by_collision_key.remove(collision_key(&topic.name).as_str());
        self.partition_count -= topic.partitions.len();
        let holders = topic.partitions.iter().flat_map(|partition| &partition.replicas);
        self.deleted.insert(id, (topic.name.clone(), holders.copied().collect()));
        Ok(topic)
    }

    fn forget(&mut self, id: TopicId, node: NodeId) {
        let Some((_, holders)) = self.deleted.get_mut(&id) else { return };
        holders.remove(&node);
        if holders.is_empty() {
            self.deleted.remove(&id);
        }
    }

    fn decide(
        &mut self,
        Decision { number, brokers, partitions }: Decision,
    ) -> Result<(), Refusal> {
        if number != self.decisions + 1 {
            return Err(Refusal::new(ResponseError::NotController, "Another decision came first."));
        }
        self.decisions = number;
        for (node, registered) in brokers {
            match registered {
                Some(registered) => _ = self.brokers.insert(node, registered),
                None => {
                    self.brokers.remove(&node);
                    self.deleted.clone().keys().for_each(|&id| self.forget(id, node));
                }
            }
        }
        for changes in partitions.chunk_by(|a, b| a.0.topic == b.0.topic) {
            let Some(topic) = self.topic_by_id(changes[0].0.topic) else { continue };
            let mut topic = Topic::clone(topic);
            for (key, changed) in changes {
                if let Some(partition) = topic.partitions.get_mut(key.index as usize) {
                    partition.clone_from(changed);
                }
            }
            self.put(topic);
        }
        Ok(())
    }
}

/// Kafka's metric names turn `.` into `_`, so it lets no two topics differ only in those.
fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}
