//! The part of a log that was just written.

use std::cell::Cell;

use crate::types::Mark;

/// What was written in the last one or two periods. A period also ends once `PERIOD_BYTES` have been
/// written in it.
#[derive(Default)]
pub struct Recent<const PERIOD_MS: i64, const PERIOD_BYTES: u64> {
    /// When and where the last period and the current one began.
    starts: Cell<[Option<(i64, Mark)>; 2]>,
    period_bytes: Cell<u64>,
}

impl<const PERIOD_MS: i64, const PERIOD_BYTES: u64> Recent<PERIOD_MS, PERIOD_BYTES> {
    /// Takes in a write of `bytes` at `start`.
    pub fn note_write(&self, now_ms: i64, start: Mark, bytes: u64) {
        let [_, current] = self.starts.get();
        if current.is_none_or(|(at_ms, _)| now_ms - at_ms >= PERIOD_MS)
            || self.period_bytes.get() >= PERIOD_BYTES
        {
            self.starts.set([current, Some((now_ms, start))]);
            self.period_bytes.set(0);
        }
        self.period_bytes.update(|sum| sum + bytes);
    }

    pub fn clear(&self) {
        self.starts.take();
    }

    /// Where the recent part begins, if there is one.
    pub fn start(&self, now_ms: i64) -> Option<Mark> {
        let mut starts = self.starts.get().into_iter().flatten();
        starts.find(|(at_ms, _)| now_ms - at_ms < 2 * PERIOD_MS).map(|(_, start)| start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_MS: i64 = 15_000;

    #[test]
    fn recent_part_is_bounded_in_time_and_in_size() {
        for (step_ms, step_bytes, least_steps) in [(1000, 1, 15), (1, 1 << 20, 128)] {
            let recent = Recent::<PERIOD_MS, { 128 << 20 }>::default();
            for step in 0..1000 {
                let start = Mark { position: step as u64, ..Mark::default() };
                recent.note_write(step * step_ms, start, step_bytes);
                let steps = step - recent.start(step * step_ms).unwrap().position as i64;
                assert!((least_steps.min(step)..=2 * least_steps).contains(&steps));
            }
            assert_eq!(recent.start(1000 * step_ms + 2 * PERIOD_MS), None);
        }
    }
}
