//! `cold_byte_rate`. It delays single reads and never the connection, whose hot partitions go on.

use std::time::{Duration, Instant};

use super::limit::Limit;

/// A client's limit on bytes from the disk. The default is no limit, which costs nothing.
#[derive(Clone, Debug, Default)]
pub struct ColdQuota(pub(super) Option<Limit>);

impl ColdQuota {
    /// The most that one read should take.
    pub fn step_bytes(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, Limit::step_bytes)
    }

    /// Charges `bytes` now, and returns how long to wait before reading them.
    pub fn reserve(&self, bytes: usize) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |it| it.charge(Instant::now(), bytes as u64).after)
    }

    /// Gives back bytes that were reserved and not read.
    pub fn refund(&self, bytes: usize) {
        if let Some(limit) = &self.0 {
            limit.refund(bytes as u64);
        }
    }
}
