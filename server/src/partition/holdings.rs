//! What the disk forecast asks of a shard. It yields as it goes, and touches no disk.

use tailrace_engine::local::Footprint;
use tokio::task::coop::consume_budget;

use super::catalog::PartitionKey;
use super::host::Partitions;

pub struct Holdings {
    /// Each log that is not empty, with the index of its directory.
    pub logs: Vec<(PartitionKey, usize, Footprint)>,
    /// When this shard next checks retention.
    pub next_check_ms: i64,
}

impl Partitions {
    pub async fn holdings(&self) -> Holdings {
        let mut logs = Vec::new();
        for (key, replica) in self.open_replicas() {
            logs.extend(replica.log.footprint().map(|it| (key, replica.dir, it)));
            consume_budget().await;
        }
        Holdings { logs, next_check_ms: self.context.next_check_ms() }
    }
}
