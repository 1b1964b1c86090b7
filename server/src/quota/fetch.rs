//! `consumer_byte_rate` on one connection.
//!
//! A fetch that is throttled pays for its next one in advance, which gives it a place in line. So
//! connections that share a budget take turns, and one that has waited is not throttled again.

use std::time::{Duration, Instant};

use super::limit::Limit;

#[derive(Debug)]
pub struct FetchQuota {
    limit: Limit,
    /// What the next fetch has paid. It is let through.
    prepaid_bytes: Option<u64>,
    /// How much of that payment was forgiven.
    forgiven: Duration,
    /// The guess at the next response: the size of the last.
    expected_bytes: u64,
}

impl FetchQuota {
    pub(super) fn new(limit: Limit) -> FetchQuota {
        let expected_bytes = limit.step_bytes() as u64;
        FetchQuota { limit, prepaid_bytes: None, forgiven: Duration::ZERO, expected_bytes }
    }

    /// Before reading: the most that the fetch may ask for, or else how long it is throttled.
    pub fn admit(&mut self, now: Instant) -> Result<usize, Duration> {
        if self.prepaid_bytes.is_none() && !self.limit.wait(now).is_zero() {
            self.prepay(now, self.expected_bytes)?;
        }
        Ok(self.limit.step_bytes())
    }

    /// After reading: charges the records. If other connections have used up the budget meanwhile,
    /// they must not be sent, and the error says how long the fetch is throttled.
    pub fn settle(&mut self, now: Instant, size_bytes: usize) -> Result<(), Duration> {
        self.expected_bytes = size_bytes as u64;
        if self.prepaid_bytes.is_none() && size_bytes > 0 {
            self.prepay(now, size_bytes as u64)?;
        }
        self.charge(now, size_bytes);
        Ok(())
    }

    /// In place of `settle`, for records that are sent whatever the debt. The next fetch waits.
    pub fn charge(&mut self, now: Instant, size_bytes: usize) {
        let size_bytes = size_bytes as u64;
        self.expected_bytes = size_bytes;
        let prepaid_bytes = self.prepaid_bytes.take().unwrap_or(0);
        if size_bytes > prepaid_bytes {
            self.limit.charge(now, size_bytes - prepaid_bytes);
        } else if size_bytes < prepaid_bytes {
            self.limit.refund(prepaid_bytes - size_bytes, self.forgiven);
        }
    }

    fn prepay(&mut self, now: Instant, size_bytes: u64) -> Result<(), Duration> {
        let waits = self.limit.charge(now, size_bytes);
        (self.prepaid_bytes, self.forgiven) = (Some(size_bytes), waits.forgiven);
        if waits.before.is_zero() { Ok(()) } else { Err(waits.before) }
    }
}

impl Drop for FetchQuota {
    fn drop(&mut self) {
        if let Some(unused_bytes) = self.prepaid_bytes {
            self.limit.refund(unused_bytes, self.forgiven);
        }
    }
}
