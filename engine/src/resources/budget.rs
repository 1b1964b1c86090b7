//! The memory that one shard's logs may hold.

use tailrace_runtime::{FairSemaphore, MemoryPool};

/// The logs' part of one shard's memory.
#[derive(Clone)]
pub struct Budget {
    /// Recently appended batches.
    pub tail: MemoryPool,
    /// Records from the disk, from before they are read until they are sent.
    pub cold: FairSemaphore,
    /// Cached pages of index files.
    pub index_bytes: usize,
}

impl Budget {
    /// Takes 45% of `shard_bytes`. The rest is left for what the caller holds, such as requests.
    pub fn new(shard_bytes: u64) -> Budget {
        let percent = |share: u64| (shard_bytes / 100 * share) as usize;
        Budget {
            tail: MemoryPool::new(percent(25)),
            cold: FairSemaphore::new(percent(15)),
            index_bytes: percent(5),
        }
    }
}
