//! Keeps a fault that repeats, or a flood of clients, from filling the log.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Logs a bounded number of lines in each period, and by default no line twice. The first line of a
/// period says how many found no room in the one before.
///
/// Once a period is full, a line is refused without the lock and is never formatted. So shards may
/// share one that logs [repeats](LogLimit::with_repeats), since any flood fills that.
pub struct LogLimit {
    period: Duration,
    max_lines: usize,
    logs_repeats: bool,
    window: Mutex<Window>,
    created: Instant,
    /// The end of the last period that filled, counted from `created`.
    full_until_ns: AtomicU64,
    skipped: AtomicU64,
}

#[derive(Default)]
struct Window {
    since: Option<Instant>,
    logged: Vec<String>,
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
        LogLimit {
            period,
            max_lines,
            logs_repeats: false,
            window: Mutex::default(),
            created: Instant::now(),
            full_until_ns: AtomicU64::new(0),
            skipped: AtomicU64::new(0),
        }
    }

    /// Counts a line that repeats like any other, for a log in which each event matters.
    #[must_use]
    pub fn with_repeats(self) -> LogLimit {
        LogLimit { logs_repeats: true, ..self }
    }

    /// Logs `line` as a warning, if the limit allows.
    pub fn warn(&self, line: impl Display) {
        if let Some(line) = self.admit(line, Instant::now()) {
            tracing::warn!("{line}");
        }
    }

    /// What to log for `line`, if anything.
    pub fn admit(&self, line: impl Display, now: Instant) -> Option<String> {
        let age_ns = |at: Instant| at.duration_since(self.created).as_nanos() as u64;
        if age_ns(now) < self.full_until_ns.load(Relaxed) {
            self.skipped.fetch_add(1, Relaxed);
            return None;
        }
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let mut skipped = 0;
        match window.since.filter(|&since| now.duration_since(since) < self.period) {
            None => {
                skipped = self.skipped.swap(0, Relaxed);
                *window = Window { since: Some(now), logged: Vec::new() };
            }
            Some(since) if window.logged.len() >= self.max_lines => {
                self.full_until_ns.store(age_ns(since + self.period), Relaxed);
                self.skipped.fetch_add(1, Relaxed);
                return None;
            }
            Some(_) => {}
        }
        let line = line.to_string();
        if !self.logs_repeats && window.logged.contains(&line) {
            return None;
        }
        window.logged.push(line.clone());
        Some(match skipped {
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
    fn flood_of_one_line_is_refused_without_the_lock_if_repeats_count() {
        let (limit, now) = (LogLimit::new(20, PERIOD).with_repeats(), Instant::now());
        assert_eq!((0..100).filter_map(|_| limit.admit("a", now)).count(), 20);
        let _held = limit.window.lock();
        assert_eq!(limit.admit("a", now), None);
    }

    #[test]
    fn line_that_repeats_is_logged_once_in_a_period() {
        let (limit, now) = (LogLimit::new(20, PERIOD), Instant::now());
        assert_eq!((0..100).filter_map(|_| limit.admit("a", now)).count(), 1);
        assert_eq!(limit.admit("a", now + PERIOD).unwrap(), "a");
    }
}
