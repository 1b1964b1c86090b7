//! The figures that an embedder can read with no HTTP listener.

/// The work of a broker's shards, from [`Broker::counters`](super::Broker::counters).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Record bytes sent by `sendfile` or `splice`.
    pub zero_copy_bytes: u64,
    /// Record bytes sent from a buffer.
    pub copied_bytes: u64,
    /// Batches written to logs.
    pub batches_appended: u64,
    /// Writes put on io_uring.
    pub ring_writes: u64,
    /// An upper bound on the submits that carried those writes.
    pub write_submits: u64,
    /// Syncs of log files.
    pub syncs: u64,
    /// Calls, replies and wakes that one shard posted to another.
    pub crossings: u64,
    /// Times that replication has looked at a replica.
    pub replica_looks: u64,
}

impl Counters {
    pub(super) fn plus(self, shard: &tailrace_runtime::Counters) -> Counters {
        Counters {
            zero_copy_bytes: self.zero_copy_bytes + shard.zero_copy_bytes.get(),
            copied_bytes: self.copied_bytes + shard.copied_bytes.get(),
            batches_appended: self.batches_appended + shard.batches_appended.get(),
            ring_writes: self.ring_writes + shard.ring_writes.get(),
            write_submits: self.write_submits + shard.write_submits.get(),
            syncs: self.syncs + shard.syncs.get(),
            crossings: self.crossings + shard.crossings.get(),
            replica_looks: self.replica_looks + shard.replica_looks.get(),
        }
    }
}
