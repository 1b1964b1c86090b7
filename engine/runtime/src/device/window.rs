//! How hard the cold lane may drive a device. I/O priorities do not help: see
//! `kernel-notes/cold-reads.md`.
//!
//! The live stream is harmed in two ways, and each has its cure. A deep queue slows most of its
//! operations, and then fewer pieces may be in flight. A cap, such as a cloud volume's or a CPU quota,
//! stalls a few of them for long at any depth, and then the cold lane must rest.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The size of one cold read.
pub const PIECE_BYTES: usize = 256 << 10;

const MAX_PIECES: usize = 8;

/// The live stream counts as idle after this long without a write.
const IDLE_AFTER: Duration = Duration::from_millis(100);

/// How often the window is judged, without and with a live stream.
const JUDGE_EVERY: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];

/// For how many judgements the window stays at one piece after harm, if the live stream goes on.
const HOLD_FOR: u8 = 5;

/// Beside a live stream, reads are admitted in the first part of each of these.
const CYCLE: Duration = Duration::from_millis(20);

/// The least that this part is, and what each judgement without a stall adds to it.
const MIN_BURST: Duration = Duration::from_millis(7);
const BURST_STEP: Duration = Duration::from_micros(40);

/// The most pieces, and the least such part, beside a journal. Each of its writes is up to three
/// operations in a row, an append may wait for two writes, and every operation queues behind the window.
const BESIDE_JOURNAL: (usize, Duration) = (2, Duration::from_millis(12));

/// An operation is slowed, or stalled, if it takes twice its usual time and this much more.
const SLOWED_BY: Duration = Duration::from_millis(1);
const STALLED_BY: Duration = Duration::from_millis(2);

/// What the live stream has shown since the last look.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    pub is_live: bool,
    pub is_journaled: bool,
    /// Of its operations that had a cold read beside them, how many were slowed and how many not.
    pub slowed: u32,
    pub unharmed: u32,
    pub has_stalled: bool,
}

pub struct Window {
    pieces: usize,
    burst: Duration,
    cycle_began: Instant,
    judged: Instant,
    held_for: u8,
    /// Since the last judgement.
    slowed: u32,
    unharmed: u32,
    last_live: Option<Instant>,
    last_journaled: Option<Instant>,
}

impl Window {
    pub fn new(now: Instant) -> Window {
        Window {
            pieces: 1,
            burst: MIN_BURST,
            cycle_began: now,
            judged: now,
            held_for: 0,
            slowed: 0,
            unharmed: 0,
            last_live: None,
            last_journaled: None,
        }
    }

    fn is_live(&self, now: Instant) -> bool {
        self.last_live.is_some_and(|at| now - at < IDLE_AFTER)
    }

    /// The most pieces, and the least burst.
    fn limits(&self, now: Instant) -> (usize, Duration) {
        let is_journaled = self.last_journaled.is_some_and(|at| now - at < IDLE_AFTER);
        if is_journaled { BESIDE_JOURNAL } else { (MAX_PIECES, MIN_BURST) }
    }

    /// Called as each read ends. Returns the new size, if it has changed.
    pub fn adjust(&mut self, now: Instant, signs: Signs) -> Option<usize> {
        if signs.is_live {
            self.last_live = Some(now);
        }
        if signs.is_journaled {
            self.last_journaled = Some(now);
        }
        let (max_pieces, min_burst) = self.limits(now);
        self.burst = if signs.has_stalled { min_burst } else { self.burst.max(min_burst) };
        self.slowed = self.slowed.saturating_add(signs.slowed);
        self.unharmed = self.unharmed.saturating_add(signs.unharmed);
        let (is_live, before) = (self.is_live(now), self.pieces);
        if now - self.judged < JUDGE_EVERY[usize::from(is_live)] && before <= max_pieces {
            return None;
        }
        if self.slowed > self.unharmed {
            (self.pieces, self.held_for) = (1, HOLD_FOR);
        } else if is_live && self.held_for > 0 {
            (self.pieces, self.held_for) = (before.min(max_pieces), self.held_for - 1);
        } else {
            self.pieces = max_pieces.min(2 * self.pieces);
        }
        if is_live {
            self.burst = CYCLE.min(self.burst + BURST_STEP);
        }
        (self.judged, self.slowed, self.unharmed) = (now, 0, 0);
        (self.pieces != before).then_some(self.pieces * PIECE_BYTES)
    }

    /// How long a read that is ready to begin must wait.
    pub fn rest(&mut self, now: Instant) -> Duration {
        if now - self.cycle_began >= CYCLE {
            self.cycle_began = now;
        }
        let spent = now - self.cycle_began;
        if spent >= self.burst && self.is_live(now) { CYCLE - spent } else { Duration::ZERO }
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

    /// Whether an operation that `took` so long was slowed, and whether it was stalled.
    pub fn judge(&self, took: Duration) -> (bool, bool) {
        let excess = took.saturating_sub(2 * Duration::from_nanos(self.ns.load(Relaxed)));
        (excess > SLOWED_BY, excess > STALLED_BY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Signs =
        Signs { is_live: false, is_journaled: false, slowed: 0, unharmed: 0, has_stalled: false };
    const FINE: Signs = Signs { is_live: true, unharmed: 1, ..IDLE };
    const SLOWED: Signs = Signs { is_live: true, slowed: 1, ..IDLE };
    const STALLED: Signs = Signs { has_stalled: true, ..SLOWED };

    /// For each of `millis`, the size in pieces and whether a read could begin.
    fn run(millis: u64, signs: impl Fn(u64) -> Signs) -> (Vec<usize>, Vec<bool>) {
        let start = Instant::now();
        let mut window = Window::new(start);
        let step = |ms| {
            let now = start + Duration::from_millis(ms);
            window.adjust(now, signs(ms));
            (window.pieces, window.rest(now).is_zero())
        };
        (0..millis).map(step).unzip()
    }

    /// The percentage of the second from `from_ms` in which reads could begin.
    fn open_percent(is_open: &[bool], from_ms: usize) -> usize {
        is_open[from_ms..][..1000].iter().filter(|it| **it).count() / 10
    }

    #[test]
    fn idle_device_is_opened_at_once_and_never_rested() {
        let (pieces, is_open) = run(1000, |_| IDLE);
        assert_eq!((pieces[10], open_percent(&is_open, 0)), (MAX_PIECES, 100));
    }

    #[test]
    fn slowed_stream_closes_the_window_to_one_piece_until_it_has_long_recovered() {
        let (pieces, _) = run(4000, |ms| if (1000..2000).contains(&ms) { SLOWED } else { FINE });
        assert_eq!((pieces[99], pieces[999]), (1, MAX_PIECES));
        assert!(pieces[1100..2500].iter().all(|&pieces| pieces == 1));
        assert_eq!(pieces[3999], MAX_PIECES);
    }

    #[test]
    fn rests_end_beside_an_unharmed_stream_and_one_stall_brings_them_back() {
        let (pieces, is_open) = run(42_000, |ms| if ms == 40_000 { STALLED } else { FINE });
        let percents = [0, 39_000, 40_020].map(|from_ms| open_percent(&is_open, from_ms));
        assert!(matches!(percents, [35..=40, 100, 35..=40]), "{percents:?}");
        assert!(pieces[1000..].iter().all(|&pieces| pieces == MAX_PIECES));
    }

    #[test]
    fn journal_narrows_the_window_at_once_and_shortens_the_rests() {
        let journaled = Signs { is_journaled: true, ..FINE };
        let (pieces, is_open) =
            run(3000, |ms| if (1000..2000).contains(&ms) { journaled } else { IDLE });
        assert!(pieces[1000..2000].iter().all(|&pieces| pieces == 2));
        assert!((60..=65).contains(&open_percent(&is_open, 1000)));
        assert_eq!((pieces[999], pieces[2200]), (MAX_PIECES, MAX_PIECES));
    }

    #[test]
    fn outlier_barely_moves_the_usual_time() {
        let usual = Usual::default();
        [1, 1, 5000, 1].into_iter().for_each(|ms| usual.learn(Duration::from_millis(ms)));
        let verdicts = [3, 4, 5].map(|ms| usual.judge(Duration::from_millis(ms)));
        assert_eq!(verdicts, [(false, false), (true, false), (true, true)]);
    }
}
