//! Logs why connections were refused, without letting a flood of them fill the log.

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 20;

/// It has a lock, so each shard needs one of its own.
pub struct Refusals(Mutex<Window>);

struct Window {
    since: Instant,
    refusals: u64,
}

impl Refusals {
    pub fn new() -> Refusals {
        Refusals(Mutex::new(Window { since: Instant::now(), refusals: 0 }))
    }

    pub fn log(&self, line: fmt::Arguments<'_>) {
        let skipped = self.0.lock().unwrap_or_else(PoisonError::into_inner).count(Instant::now());
        match skipped {
            Some(0) => tracing::warn!("{line}"),
            Some(skipped) => tracing::warn!("{line} ({skipped} earlier refusals were not logged)"),
            None => {}
        }
    }
}

impl Window {
    /// If this refusal gets a line, how many got none since the last that did.
    fn count(&mut self, now: Instant) -> Option<u64> {
        let mut skipped = 0;
        if now.duration_since(self.since) >= WINDOW {
            skipped = self.refusals.saturating_sub(LINES_PER_WINDOW);
            *self = Window { since: now, refusals: 0 };
        }
        self.refusals += 1;
        (self.refusals <= LINES_PER_WINDOW).then_some(skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_gets_a_few_lines_and_the_next_line_counts_the_rest() {
        let since = Instant::now();
        let mut window = Window { since, refusals: 0 };
        assert_eq!((0..100).filter_map(|_| window.count(since)).count(), 20);
        assert_eq!(window.count(since + WINDOW), Some(80));
        assert_eq!(window.count(since + WINDOW), Some(0));
    }
}
