//! How busy a shard is: the time in the turns of its loop, and the longest recent turn.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The longest turn is kept for each period of this length, and for this many whole periods.
const PERIOD_NS: u64 = 10_000_000_000;
const PERIODS: u64 = 6;

/// Only the owning shard writes this. Any thread reads it, and reading changes nothing.
#[derive(Debug)]
pub struct LoopStats {
    origin: Instant,
    /// When the turn in progress began. 0 between turns.
    began_ns: AtomicU64,
    busy_ns: AtomicU64,
    /// The number of a period in the high half, and its longest turn in µs in the low half.
    longest: [AtomicU64; PERIODS as usize + 1],
}

impl Default for LoopStats {
    fn default() -> LoopStats {
        let (began_ns, busy_ns, longest) = Default::default();
        LoopStats { origin: Instant::now(), began_ns, busy_ns, longest }
    }
}

impl LoopStats {
    pub(crate) fn time<T>(&self, turn: impl FnOnce() -> T) -> T {
        let began_ns = self.now_ns();
        self.began_ns.store(began_ns, Relaxed);
        let output = turn();
        self.record(began_ns, self.now_ns());
        self.began_ns.store(0, Relaxed);
        output
    }

    /// The time in all the turns that have ended.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.busy_ns.load(Relaxed))
    }

    /// The longest turn that ended in the last 60 to 70 seconds, or that has not ended.
    pub fn longest(&self) -> Duration {
        self.longest_at(self.now_ns())
    }

    fn now_ns(&self) -> u64 {
        (self.origin.elapsed().as_nanos() as u64).max(1)
    }

    fn record(&self, began_ns: u64, ended_ns: u64) {
        let (length_ns, period) = (ended_ns.saturating_sub(began_ns), ended_ns / PERIOD_NS);
        self.busy_ns.store(self.busy_ns.load(Relaxed) + length_ns, Relaxed);
        let slot = &self.longest[period as usize % self.longest.len()];
        // A later period outranks whatever an earlier one left in the slot.
        let packed = period << 32 | (length_ns / 1000).min(u32::MAX.into());
        slot.store(slot.load(Relaxed).max(packed), Relaxed);
    }

    fn longest_at(&self, now_ns: u64) -> Duration {
        let slots = self.longest.iter().map(|slot| slot.load(Relaxed));
        let recent = slots.filter(|packed| (packed >> 32) + PERIODS >= now_ns / PERIOD_NS);
        let ended_us = recent.map(|packed| packed as u32).max().unwrap_or(0);
        let began_ns = Some(self.began_ns.load(Relaxed)).filter(|&it| it != 0);
        let running_ns = began_ns.map_or(0, |it| now_ns.saturating_sub(it));
        Duration::from_micros(ended_us.into()).max(Duration::from_nanos(running_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn longest_turn_is_kept_for_a_minute_however_often_it_is_read() {
        let turns = LoopStats::default();
        turns.record(7 * SECOND, 9 * SECOND);
        turns.record(30 * SECOND, 31 * SECOND);
        let longest_s = |at_s| turns.longest_at(at_s * SECOND).as_secs();
        assert_eq!([31, 31, 69, 70, 99, 100].map(longest_s), [2, 2, 2, 1, 1, 0]);
        turns.record(70 * SECOND, 70 * SECOND + 1000);
        assert_eq!((longest_s(71), turns.busy().as_secs()), (1, 3));
    }

    #[test]
    fn turn_that_has_not_ended_counts_as_a_stall() {
        let turns = LoopStats::default();
        let during = turns.time(|| turns.longest_at(turns.now_ns() + 500 * SECOND));
        assert!(during.as_secs() >= 500);
        assert_eq!(turns.longest_at(turns.now_ns() + 500 * SECOND), Duration::ZERO);
    }
}
