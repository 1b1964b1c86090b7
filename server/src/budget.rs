//! A shard's memory in reserved parts, so that waiting producers cannot lock out the requests that
//! would release them.

use tailrace_engine::local;
use tailrace_runtime::MemoryPool;

/// One shard's share of the budget.
#[derive(Clone)]
pub struct Budget {
    /// Large requests with records, until those are written, and the largest of any other kind.
    pub large_requests: MemoryPool,
    /// Small requests with records, which a slow sender of a large request must not hold up.
    pub small_appends: MemoryPool,
    /// Fetch requests, as they came.
    pub fetch_requests: MemoryPool,
    /// The other requests of running clients, as they came.
    pub control: MemoryPool,
    /// Those of operators' tools.
    pub admin_requests: MemoryPool,
    /// Produce requests, from when they are decoded until they are answered.
    pub produce_work: MemoryPool,
    /// The same for fetches, which may wait for records meanwhile.
    pub fetch_work: MemoryPool,
    /// The same for the other requests of running clients.
    pub client_work: MemoryPool,
    /// The same for those of operators' tools.
    pub admin_work: MemoryPool,
    /// What is remembered of consumers between their fetches.
    pub sessions: MemoryPool,
    /// Batches that were recompressed, until they are written.
    pub rewrites: MemoryPool,
    /// Large responses, apart from their records, until they are sent.
    pub responses: MemoryPool,
    /// The memory tail, cold reads and index pages: 45%.
    pub logs: local::Budget,
    /// What followers have fetched and not yet written.
    pub replication_bytes: usize,
}

impl Budget {
    /// Splits `shard_bytes` into its parts. If it `replicates`, a tenth is set aside for that first.
    pub fn new(shard_bytes: u64, replicates: bool) -> Budget {
        let replication_bytes = if replicates { shard_bytes / 10 } else { 0 };
        let percent = |share: u64| ((shard_bytes - replication_bytes) / 100 * share) as usize;
        Budget {
            replication_bytes: replication_bytes as usize,
            large_requests: MemoryPool::new(percent(17)),
            small_appends: MemoryPool::new(percent(10)),
            fetch_requests: MemoryPool::new(percent(1)),
            control: MemoryPool::new(percent(1)),
            admin_requests: MemoryPool::new(percent(1)),
            produce_work: MemoryPool::new(percent(3)),
            fetch_work: MemoryPool::new(percent(6)),
            client_work: MemoryPool::new(percent(2)),
            admin_work: MemoryPool::new(percent(2)),
            sessions: MemoryPool::new(percent(4)),
            rewrites: MemoryPool::new(percent(5)),
            responses: MemoryPool::new(percent(3)),
            logs: local::Budget::new(shard_bytes - replication_bytes),
        }
    }
}
