//! What stays the same throughout a history.

use std::time::Duration;

use tailrace_metadata::{NodeId, PartitionKey, TopicId};
use uuid::Uuid;

pub const TOPIC: TopicId = TopicId(Uuid::from_u128(7));

/// Time passes in rounds of this length.
pub const ROUND: Duration = Duration::from_millis(100);
pub const SESSION: Duration = Duration::from_millis(500);
pub const MAX_LAG: Duration = Duration::from_millis(400);

pub fn key(partition: usize) -> PartitionKey {
    PartitionKey { topic: TOPIC, index: partition as i32 }
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub brokers: i32,
    pub partitions: usize,
    pub replicas: i32,
    /// No broker's `min.insync.replicas` is ever lower, and nor is the replication factor.
    pub min_isr: usize,
    pub allows_unclean: bool,
    pub is_tiered: bool,
    /// How many write transactions.
    pub producers: i64,
    pub flaw: Option<Flaw>,
}

/// A safeguard that the harness defeats, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Followers cut at their high watermark, and not by epoch.
    TruncatesToWatermark,
    /// Followers cut only when they are past the leader's end.
    IgnoresEpochs,
    /// Leaders commit with an ISR of any size.
    IgnoresMinIsr,
    /// A broker that crashed says that it stopped cleanly.
    ClaimsCleanStop,
    /// A proposal to add a follower counts for its later registrations too.
    IgnoresBrokerEpoch,
    /// Consumers keep only an offset.
    ConsumerIgnoresEpochs,
}

impl Setup {
    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    pub fn followers_ignore_epochs(&self) -> bool {
        matches!(self.flaw, Some(Flaw::IgnoresEpochs | Flaw::TruncatesToWatermark))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.brokers).map(NodeId)
    }
}
