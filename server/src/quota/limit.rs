//! One quota as a connection holds it: the shared budget, and the rule to charge it by.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::{Budget, Rule, Waits};

/// A read takes at most this much of the rate, so that the readers of one budget take short turns.
const STEP: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Limit {
    pub rule: Rule,
    pub budget: Arc<Budget>,
    /// Where the budget's times count from.
    pub origin: Instant,
    /// Whether the table was full, so that strangers share the budget.
    pub is_overflow: bool,
}

impl Limit {
    pub fn charge(&self, now: Instant, amount: u64) -> Waits {
        self.budget.charge(&self.rule, now.duration_since(self.origin), amount)
    }

    pub fn refund(&self, amount: u64, forgiven: Duration) -> Duration {
        self.budget.refund(&self.rule, amount, forgiven)
    }

    pub fn wait(&self, now: Instant) -> Duration {
        self.budget.wait(&self.rule, now.duration_since(self.origin))
    }

    /// The most that one read should take. Never zero.
    pub fn step_bytes(&self) -> usize {
        ((self.rule.per_second * STEP.as_secs_f64()) as usize).max(1)
    }
}
