//! How a Fetch request carries a damaged replica's wish.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ReplicaState};
use kafka_protocol::messages::{BrokerId, FetchRequest};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::Compacted;
use tailrace_metadata::replica::repair::Wish;
use tailrace_metadata::{BrokerEpoch, NodeId, PartitionKey, TopicId};

use crate::replication::tags;

/// The request's `rack_id`.
const MARK: &str = "tailrace.repair";

#[derive(Clone, Copy, Debug)]
pub struct RepairFetch {
    pub key: PartitionKey,
    pub wish: Wish,
}

impl RepairFetch {
    /// The most that one answer has, unless its first batch is larger.
    pub const STEP_BYTES: usize = 1 << 20;

    /// The first that carries the asker's broker epoch.
    pub const VERSION: i16 = 15;

    pub fn request(&self, node: NodeId, epoch: BrokerEpoch) -> FetchRequest {
        let compacted =
            Compacted { dropped_below: self.wish.dropped_below, ..Compacted::default() };
        let partition = FetchPartition::default()
            .with_partition(self.key.index)
            // So that a release which knows no repairs refuses it. Its gaps may be missing files.
            .with_current_leader_epoch(i32::MAX)
            .with_fetch_offset(self.wish.from.0)
            .with_log_start_offset(self.wish.end.0)
            .with_last_fetched_epoch(self.wish.last_epoch.map_or(-1, |it| it.0))
            .with_unknown_tagged_fields(tags::of_compacted(compacted));
        let topic =
            FetchTopic::default().with_topic_id(self.key.topic.0).with_partitions(vec![partition]);
        let asker =
            ReplicaState::default().with_replica_id(BrokerId(node.0)).with_replica_epoch(epoch.0);
        FetchRequest::default()
            .with_rack_id(MARK.into())
            .with_replica_state(asker)
            .with_topics(vec![topic])
    }

    pub fn of(request: &FetchRequest) -> Option<RepairFetch> {
        let topic = request.topics.first().filter(|_| *request.rack_id == *MARK)?;
        let partition = topic.partitions.first()?;
        let key = PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition };
        let wish = Wish {
            from: Offset(partition.fetch_offset),
            end: Offset(partition.log_start_offset.max(1)),
            last_epoch: Some(LeaderEpoch(partition.last_fetched_epoch)).filter(|it| it.0 >= 0),
            dropped_below: tags::compacted(&partition.unknown_tagged_fields).dropped_below,
        };
        Some(RepairFetch { key, wish })
    }
}
