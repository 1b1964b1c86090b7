//! How a Fetch request carries a damaged replica's wish.

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::Compacted;
use tailrace_metadata::replica::repair::Wish;
use tailrace_metadata::{BrokerEpoch, NodeId, PartitionKey};

use crate::replication::{MarkedFetch, tags};

const MARK: MarkedFetch = MarkedFetch("tailrace.repair");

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
            // So that a release which knows no repairs refuses it. Its gaps may be missing files.
            .with_current_leader_epoch(i32::MAX)
            .with_fetch_offset(self.wish.from.0)
            .with_log_start_offset(self.wish.end.0)
            .with_last_fetched_epoch(self.wish.last_epoch.map_or(-1, |it| it.0))
            .with_unknown_tagged_fields(tags::of_compacted(compacted));
        MARK.request((node, epoch), self.key, partition)
    }

    pub fn of(request: &FetchRequest) -> Option<RepairFetch> {
        let (key, partition) = MARK.partition(request)?;
        let wish = Wish {
            from: Offset(partition.fetch_offset),
            end: Offset(partition.log_start_offset.max(1)),
            last_epoch: Some(LeaderEpoch(partition.last_fetched_epoch)).filter(|it| it.0 >= 0),
            dropped_below: tags::compacted(&partition.unknown_tagged_fields).dropped_below,
        };
        Some(RepairFetch { key, wish })
    }
}
