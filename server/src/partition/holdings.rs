//! What the disk forecast asks of a shard. It yields as it goes, and touches no disk.

use tailrace_engine::local::Footprint;
use tailrace_metadata::PartitionKey;
use tokio::task::coop::consume_budget;

use crate::shard::Shard;

pub struct Holdings {
    /// Each log that is not empty, with the index of its directory.
    pub logs: Vec<(PartitionKey, usize, Footprint)>,
    /// When this shard next checks retention.
    pub next_check_ms: i64,
}

pub async fn holdings(shard: &Shard) -> Holdings {
    let mut logs = Vec::new();
    for (key, replica) in shard.replicas.open() {
        logs.extend(replica.log.footprint().map(|it| (key, replica.dir, it)));
        consume_budget().await;
    }
    Holdings { logs, next_check_ms: shard.logs.next_check_ms() }
}
