//! `cold_byte_rate`. It delays single reads and never the connection, whose hot partitions go on.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::limit::Limit;

/// A client's limit on bytes from the disk. The default is no limit, which costs nothing.
#[derive(Clone, Debug, Default)]
pub struct ColdQuota {
    limit: Option<Limit>,
    /// What was forgiven of the reservations since the budget was last out of debt.
    forgiven: Cell<Duration>,
}

impl ColdQuota {
    pub(super) fn new(limit: Option<Limit>) -> ColdQuota {
        ColdQuota { limit, forgiven: Cell::default() }
    }

    /// The most that one read should take.
    pub fn step_bytes(&self) -> usize {
        self.limit.as_ref().map_or(usize::MAX, Limit::step_bytes)
    }

    /// Charges `bytes` now, and returns how long to wait before reading them.
    pub fn reserve(&self, bytes: usize) -> Duration {
        let Some(limit) = &self.limit else { return Duration::ZERO };
        let waits = limit.charge(Instant::now(), bytes as u64);
        let earlier = if waits.before.is_zero() { Duration::ZERO } else { self.forgiven.get() };
        self.forgiven.set(earlier.saturating_add(waits.forgiven));
        waits.after
    }

    /// Gives back bytes that were reserved and not read.
    pub fn refund(&self, bytes: usize) {
        if let Some(limit) = &self.limit {
            self.forgiven.update(|forgiven| limit.refund(bytes as u64, forgiven));
        }
    }
}
