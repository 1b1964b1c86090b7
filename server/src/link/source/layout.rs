//! The source's brokers, topics and leaders.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::messages::MetadataRequest;
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{Operation, TopicId};
use tokio::time::Instant;

use super::{Address, Asked, Source};

pub struct Layout {
    /// When it was asked for.
    pub asked_at: Instant,
    pub cluster: String,
    pub brokers: HashMap<i32, Address>,
    /// Those that the link's user may describe.
    pub topics: BTreeMap<String, SourceTopic>,
}

pub struct SourceTopic {
    /// Nil in a cluster that gives topics no ids.
    pub id: TopicId,
    pub is_internal: bool,
    pub replication_factor: usize,
    /// By partition number.
    pub partitions: Vec<SourcePartition>,
    /// A bit for each operation that the link's user may do, if that was asked.
    operations: i32,
}

#[derive(Clone, Copy)]
pub struct SourcePartition {
    pub leader: Option<i32>,
    pub epoch: LeaderEpoch,
}

impl SourceTopic {
    pub fn forbids(&self, operation: Operation) -> bool {
        self.operations != i32::MIN && self.operations & 1 << operation as i32 == 0
    }

    pub fn highest_epoch(&self) -> LeaderEpoch {
        self.partitions.iter().map(|it| it.epoch).max().unwrap_or(LeaderEpoch(0))
    }
}

impl Layout {
    /// The broker that leads a partition, and its epoch.
    pub fn leader(&self, topic: &str, index: i32) -> Option<(&Address, LeaderEpoch)> {
        let partition = self.topics.get(topic)?.partitions.get(index as usize)?;
        Some((self.brokers.get(&partition.leader?)?, partition.epoch))
    }
}

impl Source {
    /// It fails if the source is another cluster than `expected`.
    pub async fn layout(&self, expected: Option<&str>, with_rights: bool) -> Asked<Layout> {
        let request = MetadataRequest::default()
            .with_topics(None)
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(with_rights);
        let asked_at = Instant::now();
        let response = self.call_any(&request, i16::MAX).await?;
        let cluster = response.cluster_id.ok_or("the source does not say which cluster it is")?;
        if let Some(expected) = expected.filter(|it| **it != *cluster) {
            return Err(format!(
                "the source's address leads to cluster {cluster}, not to {expected}"
            ));
        }
        let brokers = response.brokers.iter();
        let brokers: HashMap<_, _> =
            brokers.map(|it| (it.node_id.0, (it.host.to_string(), it.port as u16))).collect();
        self.learn_brokers(brokers.values());
        let topics = response.topics.into_iter().filter_map(|mut topic| {
            topic.partitions.sort_by_key(|it| it.partition_index);
            let is_whole = (0..).zip(&topic.partitions).all(|(at, it)| it.partition_index == at);
            let partitions = topic.partitions.iter().map(|it| SourcePartition {
                leader: Some(it.leader_id.0).filter(|&id| id >= 0),
                epoch: LeaderEpoch(it.leader_epoch),
            });
            let found = SourceTopic {
                id: TopicId(topic.topic_id),
                is_internal: topic.is_internal,
                replication_factor: topic.partitions.first()?.replica_nodes.len(),
                partitions: partitions.collect(),
                operations: topic.topic_authorized_operations,
            };
            Some((topic.name.filter(|_| is_whole)?.to_string(), found))
        });
        Ok(Layout { asked_at, cluster: cluster.to_string(), topics: topics.collect(), brokers })
    }
}
