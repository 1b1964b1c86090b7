//! `producer_byte_rate` on one connection.
//!
//! A produce is stored first, and its connection is muted after. That would not hold a client that
//! reconnects, so a connection's first produce takes a place in line if the budget is in debt.

use std::time::{Duration, Instant};

use super::limit::Limit;

#[derive(Debug)]
pub struct ProduceQuota {
    limit: Limit,
    is_first: bool,
    queued: Option<Queued>,
}

/// A request that is charged and not yet stored.
#[derive(Debug)]
struct Queued {
    size_bytes: u64,
    forgiven: Duration,
    paid_at: Instant,
}

impl ProduceQuota {
    pub(super) fn new(limit: Limit) -> ProduceQuota {
        ProduceQuota { limit, is_first: true, queued: None }
    }

    /// Before storing: how long the request must wait.
    pub fn admit(&mut self, now: Instant, size_bytes: u64) -> Duration {
        if !std::mem::take(&mut self.is_first) || self.limit.wait(now).is_zero() {
            return Duration::ZERO;
        }
        let waits = self.limit.charge(now, size_bytes);
        self.queued =
            Some(Queued { size_bytes, forgiven: waits.forgiven, paid_at: now + waits.after });
        waits.before
    }

    /// After storing: how long the client is throttled.
    pub fn settle(&mut self, now: Instant, size_bytes: u64) -> Duration {
        match self.queued.take() {
            Some(queued) => queued.paid_at.saturating_duration_since(now),
            None => self.limit.charge(now, size_bytes).after,
        }
    }
}

impl Drop for ProduceQuota {
    fn drop(&mut self) {
        if let Some(unstored) = &self.queued {
            self.limit.refund(unstored.size_bytes, unstored.forgiven);
        }
    }
}
