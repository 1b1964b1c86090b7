//! What each shard counts as it works.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::loop_stats::LoopStats;

/// A total that one thread raises and any thread reads.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Only the owning shard calls this, so it needs no atomic addition.
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Ordering::Relaxed);
    }

    /// The total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A level that one thread sets and any thread reads.
#[derive(Debug, Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    /// Replaces the level.
    pub fn set(&self, level: u64) {
        self.0.store(level, Ordering::Relaxed);
    }

    /// The level now.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// One shard's counters, on cache lines of their own.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    /// Record bytes sent by `sendfile` or `splice`.
    pub zero_copy_bytes: Counter,
    /// Record bytes sent from a buffer.
    pub copied_bytes: Counter,
    /// Record bytes fetched from the memory tail.
    pub memory_bytes: Counter,
    /// Record bytes fetched from the page cache.
    pub page_cache_bytes: Counter,
    /// Record bytes fetched from a disk.
    pub disk_bytes: Counter,
    /// Record bytes fetched from the remote store.
    pub remote_bytes: Counter,
    /// Bytes whose checksums the scrubber has checked.
    pub scrubbed_bytes: Counter,
    /// Damaged ranges that it has found.
    pub damaged_ranges: Counter,
    /// Batches written.
    pub batches_appended: Counter,
    /// Their size.
    pub bytes_appended: Counter,
    /// Writes put on the ring.
    pub ring_writes: Counter,
    /// Loop turns that put a write on the ring. The ring is submitted only between turns, so this
    /// is an upper bound on the submits that carried writes.
    pub write_submits: Counter,
    /// Syncs of log files.
    pub syncs: Counter,
    /// Calls, replies and wakes posted to other shards.
    pub crossings: Counter,
    /// Times that replication has looked at a replica, to fetch for it, to serve it or to review it.
    pub replica_looks: Counter,
    /// The turns of its loop.
    pub turns: LoopStats,
}
