//! The memory budget: one figure, split evenly over the shards and then into reserved parts, so
//! that waiting producers cannot lock out the requests that would release them.

mod pool;

use bytes::Bytes;
pub use pool::{Charge, MemoryPool};

use crate::device::Gate;

/// The least that one shard works with.
pub const MIN_SHARD_BYTES: u64 = 2 << 20;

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
    /// Recently appended batches.
    pub tail: MemoryPool,
    /// Records from the disk, from before they are read until they are sent.
    pub cold: Gate,
    /// Cached pages of index files.
    pub index_bytes: usize,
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
            tail: MemoryPool::new(percent(25)),
            cold: Gate::new(percent(15)),
            index_bytes: percent(5),
        }
    }
}

/// The budget when none is set: a 64th of what the process may use, from 64 MiB to 2 GiB.
/// The rest is worth more as page cache.
pub fn default_budget_bytes(available_bytes: u64) -> u64 {
    (available_bytes / 64).clamp(64 << 20, 2 << 30)
}

/// Shares `buffer`, and keeps `charge` until the last slice of it is gone.
pub fn charged(buffer: impl AsRef<[u8]> + Send + 'static, charge: Charge) -> Bytes {
    struct Owner<B> {
        buffer: B,
        _charge: Charge,
    }
    impl<B: AsRef<[u8]>> AsRef<[u8]> for Owner<B> {
        fn as_ref(&self) -> &[u8] {
            self.buffer.as_ref()
        }
    }
    Bytes::from_owner(Owner { buffer, _charge: charge })
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn slice_keeps_its_whole_allocation_charged() {
        let pool = MemoryPool::new(1000);
        let slice = charged(vec![0; 800], pool.try_charge(800).unwrap()).slice(..1);
        assert!(pool.try_charge(201).is_none());
        drop(slice);
        assert_eq!(pool.used_bytes(), 0);
    }

    #[test]
    fn small_charges_do_not_overtake_a_waiter() {
        let pool = MemoryPool::new(1000);
        let held = pool.try_charge(1).unwrap();
        let mut oversize = Box::pin(pool.charge(5000));
        assert!(oversize.as_mut().now_or_never().is_none());
        assert!(pool.try_charge(1).is_none());
        drop(held);
        drop(oversize.now_or_never().unwrap());
        assert!(pool.try_charge(1000).is_some());
    }

    #[test]
    fn cancelled_waiter_unblocks_the_pool() {
        let pool = MemoryPool::new(1000);
        let _held = pool.try_charge(500).unwrap();
        assert!(pool.charge(600).now_or_never().is_none());
        assert!(pool.try_charge(500).is_some());
    }
}
