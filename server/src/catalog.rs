//! The immutable snapshot that requests are answered from: the metadata, with each topic's settings
//! resolved and its partitions placed on shards. A topic is in it only once its logs have been opened.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tailrace_config::{Settings, Throttled};
use tailrace_engine::batch::BatchRules;
use tailrace_engine::{LeaderEpoch, LogConfig};
use tailrace_metadata::{
    BrokerEpoch, Course, Image, NodeId, PartitionKey, Topic, TopicId, is_internal,
};
use tailrace_tiering::Retention;

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(StrBytes),
    Id(TopicId),
}

/// One of this broker's replicas, in a leader epoch.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub key: PartitionKey,
    pub shard: usize,
    pub epoch: LeaderEpoch,
}

pub struct TopicEntry {
    pub meta: Arc<Topic>,
    pub rules: BatchRules,
    pub log: LogConfig,
    /// `None` unless `remote.storage.enable` is set.
    pub tiering: Option<Retention>,
    /// Only the broker writes to it.
    pub is_internal: bool,
    /// Only its link writes to it, and its records go when they do at the source.
    pub is_linked: bool,
    /// Whether its `cleanup.policy` lets DeleteRecords drop records.
    pub may_delete: bool,
    /// `min.insync.replicas`, if it is set.
    pub min_isr: Option<usize>,
    pub throttled_leaders: Throttled,
    pub throttled_followers: Throttled,
    node: NodeId,
    /// Partitions go round the shards, starting here.
    first_shard: usize,
    shard_count: usize,
}

impl TopicEntry {
    pub fn new(
        meta: Arc<Topic>,
        settings: &Settings,
        first_shard: usize,
        shard_count: usize,
    ) -> TopicEntry {
        assert!(first_shard < shard_count, "topic {} starts on no shard", meta.name);
        let mut topic = settings.topic(&meta.configs);
        let is_internal = is_internal(&meta.name);
        topic.log.uses_reserve = is_internal;
        let following = meta.following();
        let is_linked = following.is_some();
        if is_linked {
            (topic.retention_ms, topic.retention_bytes) = (None, None);
            // What is left of these is the limit on the local copy of what has been uploaded.
            topic.log.retention.take_if(|_| !topic.log.awaits_upload);
            topic.log.retention_bytes.take_if(|_| !topic.log.awaits_upload);
        }
        // Records that are about to be cut must not supersede those that stay.
        if following.is_some_and(|it| it.courses.values().any(|it| *it == Course::Parting)) {
            topic.log.compaction = None;
        }
        let retention = Retention { ms: topic.retention_ms, bytes: topic.retention_bytes };
        TopicEntry {
            meta,
            rules: topic.rules,
            log: topic.log,
            tiering: topic.is_tiered.then_some(retention),
            is_internal,
            is_linked,
            may_delete: topic.delete || !topic.compact,
            min_isr: topic.min_insync_replicas,
            throttled_leaders: topic.throttled_leaders,
            throttled_followers: topic.throttled_followers,
            node: NodeId(settings.broker().node_id),
            first_shard,
            shard_count,
        }
    }

    pub fn first_shard(&self) -> usize {
        self.first_shard
    }

    /// Where the partition is, if this broker leads it in the epoch that the client believes in.
    pub fn place(&self, index: i32, believed: Option<LeaderEpoch>) -> Result<Place, ResponseError> {
        let partition = self.meta.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        match believed {
            Some(epoch) if epoch < partition.leader_epoch => Err(ResponseError::FencedLeaderEpoch),
            Some(epoch) if epoch > partition.leader_epoch => Err(ResponseError::UnknownLeaderEpoch),
            _ if partition.leader != Some(self.node) => Err(ResponseError::NotLeaderOrFollower),
            _ => self.replica(index).ok_or(ResponseError::NotLeaderOrFollower),
        }
    }

    /// Where this broker's replica of the partition is, if it has one.
    pub fn replica(&self, index: i32) -> Option<Place> {
        let partition = self.meta.partition(index).filter(|it| it.replicas.contains(&self.node))?;
        Some(Place {
            key: PartitionKey { topic: self.meta.id, index },
            shard: (self.first_shard + index as usize) % self.shard_count,
            epoch: partition.leader_epoch,
        })
    }

    /// The partitions of which this broker has a replica.
    pub fn replicas(&self) -> impl Iterator<Item = Place> {
        (0..self.meta.partitions.len() as i32).filter_map(|index| self.replica(index))
    }

    /// The partitions that this broker leads.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        (0..self.meta.partitions.len() as i32).filter_map(|index| self.place(index, None).ok())
    }
}

#[derive(Clone)]
pub struct Catalog {
    pub image: Arc<Image>,
    /// With the dynamic values in force.
    pub settings: Arc<Settings>,
    pub partition_count: usize,
    /// This process's registration. `None` if another has taken its place, and then it has no roles.
    pub own_epoch: Option<BrokerEpoch>,
    topics: imbl::HashMap<TopicId, Arc<TopicEntry>>,
    offline: imbl::HashSet<PartitionKey>,
}

impl Catalog {
    /// One with no topics open yet.
    pub fn new(image: Arc<Image>, settings: Arc<Settings>) -> Catalog {
        Catalog {
            image,
            settings,
            partition_count: 0,
            own_epoch: None,
            topics: imbl::HashMap::new(),
            offline: imbl::HashSet::new(),
        }
    }

    /// Whether this broker's replica is out of service: its directory failed, or it would not open.
    pub fn is_offline(&self, topic: TopicId, index: i32) -> bool {
        self.offline.contains(&PartitionKey { topic, index })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<TopicEntry>> {
        self.topics.values()
    }

    pub fn entry(&self, id: TopicId) -> Option<&Arc<TopicEntry>> {
        self.topics.get(&id)
    }

    pub fn topic(&self, topic: &TopicRef) -> Result<&Arc<TopicEntry>, ResponseError> {
        match topic {
            TopicRef::Name(name) => {
                let entry = self.image.topic(name).and_then(|topic| self.topics.get(&topic.id));
                entry.ok_or(ResponseError::UnknownTopicOrPartition)
            }
            TopicRef::Id(id) => self.topics.get(id).ok_or(ResponseError::UnknownTopicId),
        }
    }

    /// Adds a topic, or replaces its entry. An open log cannot change shards.
    pub fn insert(&mut self, entry: Arc<TopicEntry>) {
        if let Some(known) = self.topics.insert(entry.meta.id, entry.clone()) {
            assert_eq!(known.first_shard, entry.first_shard, "topic {} moved", entry.meta.name);
        }
    }

    /// Drops the topics that `image` lacks.
    pub fn drop_deleted(&mut self, image: &Image) {
        self.topics.retain(|&id, _| image.topic_by_id(id).is_some());
    }

    pub fn set_offline(&mut self, keys: impl IntoIterator<Item = PartitionKey>) {
        self.offline.extend(keys);
    }

    pub fn clear_offline(&mut self, key: PartitionKey) {
        self.offline.remove(&key);
    }

    /// Takes on `image`, once there is an entry for each of its topics and for no other.
    pub fn advance_to(&mut self, image: Arc<Image>) {
        assert_eq!(self.topics.len(), image.topics().count(), "the catalog has other topics");
        debug_assert!(
            image.topics().all(|it| self.entry(it.id).is_some_and(|e| Arc::ptr_eq(&e.meta, it))),
            "the catalog has a stale entry"
        );
        self.partition_count = image.topics().map(|topic| topic.partitions.len()).sum();
        self.image = image;
    }
}

/// The catalog that one shard answers from. The parts that need it each hold a clone.
#[derive(Clone)]
pub struct CurrentCatalog(Rc<RefCell<Rc<Catalog>>>);

impl CurrentCatalog {
    pub fn new(catalog: Catalog) -> CurrentCatalog {
        CurrentCatalog(Rc::new(RefCell::new(Rc::new(catalog))))
    }

    pub fn get(&self) -> Rc<Catalog> {
        self.0.borrow().clone()
    }

    pub fn set(&self, catalog: Catalog) {
        self.0.replace(Rc::new(catalog));
    }
}
