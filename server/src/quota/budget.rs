//! A token bucket in one atomic word, which any thread may charge. It reads no clock.
//! `server/tests/loom.rs` checks this file.
//!
//! The word is the time at which all that was charged will have been paid for at the quota's rate.
//! A client may be up to the burst ahead of that. Beyond it, it waits. Times count from any fixed start.

use std::time::Duration;

use super::sync::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    /// Above zero.
    pub per_second: f64,
    /// How much of the rate an idle client may use at once.
    pub burst: Duration,
    /// Debt beyond this is forgiven.
    pub max_wait: Duration,
}

impl Rule {
    fn cost_ns(&self, amount: u64) -> u64 {
        (amount as f64 * 1e9 / self.per_second).round() as u64
    }

    fn wait(&self, paid_at_ns: u64, now: Duration) -> Duration {
        Duration::from_nanos(paid_at_ns).saturating_sub(now + self.burst).min(self.max_wait)
    }
}

/// How long it takes for the client to be within its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waits {
    /// Without this charge: the time until its turn.
    pub before: Duration,
    pub after: Duration,
    /// The part of the cost that lay beyond the longest wait, and was not added.
    pub forgiven: Duration,
}

/// The word guards no other memory, so every access is relaxed.
#[derive(Debug, Default)]
pub struct Budget {
    paid_at_ns: AtomicU64,
}

impl Budget {
    pub fn charge(&self, rule: &Rule, now: Duration, amount: u64) -> Waits {
        let (cost_ns, latest_ns) = (rule.cost_ns(amount), nanos(now + rule.burst + rule.max_wait));
        // Another thread's clock may be ahead, and what it charged must stand.
        let charged =
            |old: u64| old.max(nanos(now)).saturating_add(cost_ns).min(latest_ns).max(old);
        let old = self.update(charged);
        let added_ns = charged(old).saturating_sub(old.max(nanos(now)));
        Waits {
            before: rule.wait(old, now),
            after: rule.wait(charged(old), now),
            forgiven: Duration::from_nanos(cost_ns.saturating_sub(added_ns)),
        }
    }

    /// Gives back what was charged and not used, less what was `forgiven` of that charge. Returns
    /// how much of `forgiven` is left.
    pub fn refund(&self, rule: &Rule, amount: u64, forgiven: Duration) -> Duration {
        let cost = Duration::from_nanos(rule.cost_ns(amount));
        self.update(|old| old.saturating_sub(nanos(cost.saturating_sub(forgiven))));
        forgiven.saturating_sub(cost)
    }

    pub fn wait(&self, rule: &Rule, now: Duration) -> Duration {
        rule.wait(self.paid_at_ns.load(Ordering::Relaxed), now)
    }

    /// Whether a new budget would behave the same.
    pub fn is_paid(&self, now: Duration) -> bool {
        self.paid_at_ns.load(Ordering::Relaxed) <= nanos(now)
    }

    /// Returns the value that was replaced.
    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        let (word, relaxed) = (&self.paid_at_ns, Ordering::Relaxed);
        word.fetch_update(relaxed, relaxed, |old| Some(change(old))).unwrap_or_else(|old| old)
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
