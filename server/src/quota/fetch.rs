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
    /// The guess at the next response: the size of the last.
    expected_bytes: u64,
}

impl FetchQuota {
    pub(super) fn new(limit: Limit) -> FetchQuota {
        FetchQuota { expected_bytes: limit.step_bytes() as u64, prepaid_bytes: None, limit }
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
        let size_bytes = size_bytes as u64;
        self.expected_bytes = size_bytes;
        if self.prepaid_bytes.is_none() && size_bytes > 0 {
            self.prepay(now, size_bytes)?;
        }
        let prepaid_bytes = self.prepaid_bytes.take().unwrap_or(0);
        if size_bytes > prepaid_bytes {
            self.limit.charge(now, size_bytes - prepaid_bytes);
        } else if size_bytes < prepaid_bytes {
            self.limit.refund(prepaid_bytes - size_bytes);
        }
        Ok(())
    }

    fn prepay(&mut self, now: Instant, size_bytes: u64) -> Result<(), Duration> {
        self.prepaid_bytes = Some(size_bytes);
        let wait = self.limit.charge(now, size_bytes).before;
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }
}

impl Drop for FetchQuota {
    fn drop(&mut self) {
        if let Some(unused_bytes) = self.prepaid_bytes {
            self.limit.refund(unused_bytes);
        }
    }
}
