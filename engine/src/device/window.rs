//! How many cold bytes a device may have in flight. Queue depth is what delays the live stream, and
//! I/O priorities do not help: see `kernel-notes/cold-reads.md`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The size of one cold read.
pub const PIECE_BYTES: usize = 256 << 10;

const MAX_PIECES: usize = 8;

/// The live stream counts as idle after this long without a write.
const IDLE_AFTER: Duration = Duration::from_millis(100);

/// The time between one more piece and the next, without and with a live stream.
const GROW_EVERY: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

/// How long the window stays at one piece after harm, if the live stream goes on.
const HOLD_FOR: Duration = Duration::from_millis(500);

/// An operation is harmed if it takes twice its usual time and this much more.
const SLACK: Duration = Duration::from_micros(300);

/// What the live stream has shown since the last adjustment.
#[derive(Clone, Copy)]
pub struct Signs {
    pub is_live: bool,
    pub is_harmed: bool,
}

pub struct Window {
    pieces: usize,
    changed: Instant,
    is_held: bool,
    last_live: Option<Instant>,
}

impl Window {
    pub fn new(now: Instant) -> Window {
        Window { pieces: 1, changed: now, is_held: false, last_live: None }
    }

    /// Called as each read ends. Returns the new size, if it may have changed.
    pub fn adjust(&mut self, now: Instant, signs: Signs) -> Option<usize> {
        if signs.is_live {
            self.last_live = Some(now);
        }
        let is_live = self.last_live.is_some_and(|at| now - at < IDLE_AFTER);
        let rest = if is_live && self.is_held { HOLD_FOR } else { GROW_EVERY[is_live as usize] };
        if signs.is_harmed {
            self.pieces = 1;
        } else if self.pieces < MAX_PIECES && now - self.changed >= rest {
            self.pieces += 1;
        } else {
            return None;
        }
        (self.changed, self.is_held) = (now, signs.is_harmed);
        Some(self.pieces * PIECE_BYTES)
    }
}

/// How long an operation takes with no cold read beside it. Learning from the others too would let a
/// long storm become the standard.
#[derive(Default)]
pub struct Usual {
    ns: AtomicU64,
}

impl Usual {
    pub fn is_known(&self) -> bool {
        self.ns.load(Relaxed) > 0
    }

    /// Two shards that do this at once lose a sample, which does not matter.
    pub fn learn(&self, took: Duration) {
        let took_ns = took.as_nanos() as u64;
        let learnt_ns = match self.ns.load(Relaxed) {
            0 => took_ns,
            // An outlier moves it only a little.
            usual_ns => (7 * usual_ns + took_ns.min(2 * usual_ns)) / 8,
        };
        self.ns.store(learnt_ns.max(1000), Relaxed);
    }

    pub fn is_harmed(&self, took: Duration) -> bool {
        took > 2 * Duration::from_nanos(self.ns.load(Relaxed)) + SLACK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size in pieces after each of `millis`, with signs from `signs(millisecond)`.
    fn sizes(millis: u64, signs: impl Fn(u64) -> (bool, bool)) -> Vec<usize> {
        let start = Instant::now();
        let mut window = Window::new(start);
        let step = |ms| {
            let (is_live, is_harmed) = signs(ms);
            window.adjust(start + Duration::from_millis(ms), Signs { is_live, is_harmed });
            window.pieces
        };
        (0..millis).map(step).collect()
    }

    #[test]
    fn window_opens_quickly_when_idle_and_slowly_beside_a_live_stream() {
        assert_eq!(sizes(20, |_| (false, false))[19], MAX_PIECES);
        let live = sizes(1000, |_| (true, false));
        assert_eq!((live[99], live[350], live[999]), (1, 4, MAX_PIECES));
    }

    #[test]
    fn harm_closes_the_window_to_one_piece_until_it_has_long_stopped() {
        let sizes = sizes(4000, |ms| (true, (1000..=2000).contains(&ms) && ms % 200 == 0));
        assert_eq!(sizes[999], MAX_PIECES);
        assert!(sizes[1000..2500].iter().all(|&pieces| pieces == 1));
        assert_eq!(sizes[3999], MAX_PIECES);
    }

    #[test]
    fn outlier_barely_moves_the_usual_time() {
        let usual = Usual::default();
        [1, 1, 5000, 1].into_iter().for_each(|ms| usual.learn(Duration::from_millis(ms)));
        assert!(!usual.is_harmed(Duration::from_millis(2)));
        assert!(usual.is_harmed(Duration::from_millis(3)));
    }
}
