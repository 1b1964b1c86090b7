//! A Fetch of one partition that asks a broker for something else than a follower does. Its `rack_id`
//! says what.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tailrace_metadata::{BrokerEpoch, NodeId, PartitionKey, TopicId};

pub struct MarkedFetch(pub &'static str);

impl MarkedFetch {
    pub fn request(
        &self,
        (node, epoch): (NodeId, BrokerEpoch),
        key: PartitionKey,
        partition: FetchPartition,
    ) -> FetchRequest {
        let partitions = vec![partition.with_partition(key.index)];
        let topic = FetchTopic::default().with_topic_id(key.topic.0).with_partitions(partitions);
        let asker =
            ReplicaState::default().with_replica_id(BrokerId(node.0)).with_replica_epoch(epoch.0);
        FetchRequest::default()
            .with_rack_id(self.0.into())
            .with_replica_state(asker)
            .with_topics(vec![topic])
    }

    /// `None` if the request has another mark.
    pub fn partition<'a>(
        &self,
        request: &'a FetchRequest,
    ) -> Option<(PartitionKey, &'a FetchPartition)> {
        let topic = request.topics.first().filter(|_| *request.rack_id == *self.0)?;
        let partition = topic.partitions.first()?;
        Some((
            PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition },
            partition,
        ))
    }
}
