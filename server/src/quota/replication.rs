//! Kafka's replication throttles: one budget for all of a broker's throttled replicas on one side.

use std::time::{Duration, Instant};

use super::budget::{Budget, Rule};

/// A fetch takes at most this much of the rate, and an idle broker may use as much at once.
const STEP: Duration = Duration::from_millis(250);

/// A batch that costs more than this is not paid for in full.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Each call names the rate, in bytes a second, so a new one applies at once.
pub struct ReplicationThrottle {
    budget: Budget,
    origin: Instant,
}

impl Default for ReplicationThrottle {
    fn default() -> ReplicationThrottle {
        ReplicationThrottle { budget: Budget::default(), origin: Instant::now() }
    }
}

impl ReplicationThrottle {
    /// How many bytes the next fetch may take, or how long it must wait.
    pub fn allowance(&self, rate: u64) -> Result<usize, Duration> {
        match self.budget.wait(&rule(rate), self.origin.elapsed()) {
            Duration::ZERO => Ok(((rate as f64 * STEP.as_secs_f64()) as usize).max(1)),
            wait => Err(wait),
        }
    }

    pub fn charge(&self, rate: u64, bytes: usize) {
        if bytes > 0 {
            self.budget.charge(&rule(rate), self.origin.elapsed(), bytes as u64);
        }
    }
}

fn rule(rate: u64) -> Rule {
    Rule { per_second: rate.max(1) as f64, burst: STEP, max_wait: MAX_WAIT }
}
