//! All that the archiver needs of the broker that it runs in.

use std::rc::Rc;
use std::sync::Arc;

use tailrace_engine::LeaderEpoch;
use tailrace_engine::local::ShardLog;
use tailrace_metadata::{PartitionKey, TopicId};
use tailrace_runtime::ShardHandle;

use super::rules::Retention;

/// The logs that a broker leads.
pub trait LocalLogs: Send + Sync + 'static {
    /// A shard's own state.
    type Shard: 'static;

    fn shards(&self) -> &ShardHandle<Self::Shard>;

    /// Those of the topics that are tiered, or for which `has_remote_part` holds.
    fn led(&self, has_remote_part: impl Fn(TopicId) -> bool) -> Vec<LedPartition>;

    /// Called on the partition's shard. `None` unless it is in service, and still led in that epoch.
    fn log(shard: &Self::Shard, partition: &LedPartition) -> Option<Rc<ShardLog>>;
}

/// A partition that this broker leads, in one epoch.
#[derive(Clone)]
pub struct LedPartition {
    pub key: PartitionKey,
    pub epoch: LeaderEpoch,
    pub shard: usize,
    pub topic: Arc<LedTopic>,
}

pub struct LedTopic {
    pub name: String,
    /// `None` unless the topic is tiered.
    pub retention: Option<Retention>,
    /// Whether its sealed segments are to be uploaded.
    pub awaits_upload: bool,
}
