//! The broker's budgets. One outlives its connections until it is paid, so reconnecting gains nothing.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tailrace_metadata::QuotaKind;

use super::budget::{Budget, Rule};
use super::limit::Limit;
use super::precedence::Term;

/// While this many are in use, further clients under a default share one budget of each kind.
pub const MAX_BUDGETS: usize = 65_536;

/// The longest throttle of a byte rate.
pub const MAX_WAIT: Duration = Duration::from_secs(300);

pub const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// It has a lock, so it is for the control threads and not for shards.
pub struct Budgets {
    origin: Instant,
    burst: Duration,
    /// Names can be long, so a term is known by its hash, under a key that clients cannot know.
    hasher: RandomState,
    overflow: [Arc<Budget>; 4],
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    budgets: HashMap<u64, Arc<Budget>>,
    swept_at: Duration,
}

impl Budgets {
    pub fn new(origin: Instant, burst: Duration) -> Budgets {
        let (hasher, overflow, table) = Default::default();
        Budgets { origin, burst, hasher, overflow, table }
    }

    pub(super) fn limit(&self, now: Instant, term: &Term) -> Limit {
        let (value, burst) = (term.value.get(), self.burst);
        let rule = match term.kind {
            // In nanoseconds. As in Kafka the wait is short, since it also holds up heartbeats.
            QuotaKind::RequestPercentage => {
                Rule { per_second: value * 1e7, burst, max_wait: burst }
            }
            _ => Rule { per_second: value, burst, max_wait: MAX_WAIT },
        };
        let budget = self.budget(now.duration_since(self.origin), term);
        let is_overflow = budget.is_none();
        let budget = budget.unwrap_or_else(|| self.overflow[term.kind as usize].clone());
        Limit { rule, budget, origin: self.origin, is_overflow }
    }

    fn budget(&self, now: Duration, term: &Term) -> Option<Arc<Budget>> {
        let key = self.hasher.hash_one(term);
        let table = &mut *self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if now >= table.swept_at + SWEEP_EVERY {
            // `get_mut` succeeds only for the last holder, and then sees all that the others charged.
            table.budgets.retain(|_, it| !Arc::get_mut(it).is_some_and(|it| it.is_paid(now)));
            table.swept_at = now;
        }
        let fits =
            term.is_named || table.budgets.len() < MAX_BUDGETS || table.budgets.contains_key(&key);
        fits.then(|| table.budgets.entry(key).or_default().clone())
    }
}
