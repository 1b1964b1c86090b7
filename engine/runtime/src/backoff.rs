//! Pauses that double with each failure in a row.

use std::time::Duration;

/// How long to wait before trying again.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    last: Duration,
}

impl Backoff {
    /// Pauses start at `first`, and none is longer than `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff { first, longest, last: Duration::ZERO }
    }

    /// Counts a failure, and returns the pause that follows it.
    pub fn fail(&mut self) -> Duration {
        self.last = self.last.saturating_mul(2).max(self.first).min(self.longest);
        self.last
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.last = Duration::ZERO;
    }

    /// Whether the pauses have stopped growing.
    pub fn is_at_longest(&self) -> bool {
        self.last == self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_until_a_success() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
        assert_eq!([(); 5].map(|()| backoff.fail().as_secs()), [1, 2, 4, 5, 5]);
        assert!(backoff.is_at_longest());
        backoff.reset();
        assert_eq!(backoff.fail().as_secs(), 1);
    }
}
