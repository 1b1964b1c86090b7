//! What a damaged replica asks of another, and how a Fetch request carries that.

use kafka_protocol::messages::FetchRequest;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{PartitionKey, TopicId};

/// The request's `rack_id`.
const MARK: &str = "tailrace.repair";

#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub key: PartitionKey,
    pub from: Offset,
    /// Where the damage ends, and the epoch of the offset before that. A replica which has that epoch
    /// there holds the same records.
    pub end: Offset,
    pub last_epoch: Option<LeaderEpoch>,
}

impl Wish {
    /// The most that one answer has, unless its first batch is larger.
    pub const STEP_BYTES: usize = 1 << 20;

    pub fn of(request: &FetchRequest) -> Option<Wish> {
        let topic = request.topics.first().filter(|_| *request.rack_id == *MARK)?;
        let partition = topic.partitions.first()?;
        Some(Wish {
            key: PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition },
            from: Offset(partition.fetch_offset),
            end: Offset(partition.log_start_offset.max(1)),
            last_epoch: Some(LeaderEpoch(partition.last_fetched_epoch)).filter(|it| it.0 >= 0),
        })
    }
}
