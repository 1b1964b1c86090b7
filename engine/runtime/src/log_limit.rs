//! Keeps a fault that repeats, or a flood of clients, from filling the log.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Logs a bounded number of lines in each period, and no line twice. The first line of a period says
/// how many found no room in the one before.
pub struct LogLimit {
    period: Duration,
    max_lines: usize,
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    since: Option<Instant>,
    logged: HashSet<String>,
    skipped: u64,
}

/// 64 lines a minute, which suits peers that try again several times a second.
impl Default for LogLimit {
    fn default() -> LogLimit {
        LogLimit::new(64, Duration::from_secs(60))
    }
}

impl LogLimit {
    /// Allows `max_lines` in each `period`.
    pub fn new(max_lines: usize, period: Duration) -> LogLimit {
        LogLimit { period, max_lines, window: Mutex::default() }
    }

    /// Logs `line` as a warning, if the limit allows.
    pub fn warn(&self, line: impl Display) {
        if let Some(line) = self.admit(line, Instant::now()) {
            tracing::warn!("{line}");
        }
    }

    /// What to log for `line`, if anything.
    pub fn admit(&self, line: impl Display, now: Instant) -> Option<String> {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let mut skipped = 0;
        if window.since.is_none_or(|since| now.duration_since(since) >= self.period) {
            skipped = window.skipped;
            *window = Window { since: Some(now), ..Window::default() };
        }
        if window.logged.len() >= self.max_lines {
            window.skipped += 1;
            return None;
        }
        let line = line.to_string();
        window.logged.insert(line.clone()).then(|| match skipped {
            0 => line,
            _ => format!("{line} ({skipped} earlier lines like it were not logged)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(10);

    #[test]
    fn flood_gets_a_few_lines_and_the_next_line_counts_the_rest() {
        let (limit, now) = (LogLimit::new(20, PERIOD), Instant::now());
        assert_eq!((0..100).filter_map(|client| limit.admit(client, now)).count(), 20);
        let next = limit.admit("a", now + PERIOD);
        assert_eq!(next.unwrap(), "a (80 earlier lines like it were not logged)");
        assert_eq!(limit.admit("b", now + PERIOD).unwrap(), "b");
    }

    #[test]
    fn line_that_repeats_is_logged_once_in_a_period() {
        let (limit, now) = (LogLimit::new(20, PERIOD), Instant::now());
        assert_eq!((0..100).filter_map(|_| limit.admit("a", now)).count(), 1);
        assert_eq!(limit.admit("a", now + PERIOD).unwrap(), "a");
    }
}
