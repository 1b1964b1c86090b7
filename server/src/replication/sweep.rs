//! Goes round partitions to which nothing seems to have happened.
//!
//! Retention, compaction and a failed disk tell no watcher, so they are found this way.

use std::time::{Duration, Instant};

const STEP_EVERY: Duration = Duration::from_millis(250);

/// A step takes this many, or as many more as make a round this many steps. A round must be well
/// within the minute for which a memory tail outlasts its last reader.
const STEP_PARTITIONS: usize = 64;
const MAX_STEPS: usize = 120;

pub struct Sweep {
    step_every: Duration,
    step_partitions: usize,
    stepped_at: Instant,
    next: usize,
}

impl Sweep {
    /// A few at a time, and all within 30 s.
    pub fn gradual(now: Instant) -> Sweep {
        Sweep { step_every: STEP_EVERY, step_partitions: STEP_PARTITIONS, stepped_at: now, next: 0 }
    }

    /// All at once.
    pub fn every(period: Duration, now: Instant) -> Sweep {
        Sweep { step_every: period, step_partitions: usize::MAX, stepped_at: now, next: 0 }
    }

    /// The indexes, below `count`, whose turn has come since the last call.
    pub fn advance(&mut self, now: Instant, count: usize) -> impl Iterator<Item = usize> + use<> {
        let steps = now.duration_since(self.stepped_at).div_duration_f32(self.step_every) as u32;
        self.stepped_at += self.step_every * steps;
        let step_partitions = self.step_partitions.max(count.div_ceil(MAX_STEPS));
        let taken = step_partitions.saturating_mul(steps as usize).min(count);
        let first = self.next;
        self.next = (first + taken) % count.max(1);
        (first..first + taken).map(move |at| at % count)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn round_takes_at_most_30_s_however_often_it_is_advanced() {
        for (count, calls) in [(0, 1), (5, 3000), (5000, 60), (100_000, 60), (100_000, 3000)] {
            let start = Instant::now();
            let mut sweep = Sweep::gradual(start);
            let times = (1..=calls).map(|call| start + Duration::from_secs(30) * call / calls);
            let seen = Vec::from_iter(times.flat_map(|now| sweep.advance(now, count)));
            assert!(seen.len() <= (count + MAX_STEPS).max(STEP_PARTITIONS * MAX_STEPS));
            assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from_iter(0..count));
        }
    }
}
