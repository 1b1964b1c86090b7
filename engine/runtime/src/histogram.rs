//! Durations, counted in fixed buckets that any thread may add to or read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const BOUNDS_US: [u64; 17] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// One decade of [`FINE_BOUNDS_US`], in steps of about 12%.
const DECADE: [u64; 20] = [
    100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800,
    900,
];

const FINE_BOUNDS_US: [u64; 81] = {
    let (mut bounds, mut at) = ([0; _], 0);
    while at < bounds.len() {
        bounds[at] = DECADE[at % DECADE.len()] * 10_u64.pow((at / DECADE.len()) as u32);
        at += 1;
    }
    bounds
};

/// See the module. By default its buckets reach from 50 µs to 10 s.
#[derive(Debug)]
pub struct Histogram<const BOUNDS: usize = { BOUNDS_US.len() }> {
    bounds_us: &'static [u64; BOUNDS],
    counts: [AtomicU64; BOUNDS],
    beyond: AtomicU64,
    /// Nanoseconds would wrap in weeks, with thousands of fetches waiting at once.
    sum_us: AtomicU64,
}

/// From 100 µs to 1 s, with bounds close enough to read a quantile off them.
pub type FineHistogram = Histogram<{ FINE_BOUNDS_US.len() }>;

impl Default for Histogram {
    fn default() -> Self {
        Self::new(&BOUNDS_US)
    }
}

impl Default for FineHistogram {
    fn default() -> Self {
        Self::new(&FINE_BOUNDS_US)
    }
}

impl<const BOUNDS: usize> Histogram<BOUNDS> {
    fn new(bounds_us: &'static [u64; BOUNDS]) -> Self {
        let counts = [const { AtomicU64::new(0) }; BOUNDS];
        Histogram { bounds_us, counts, beyond: 0.into(), sum_us: 0.into() }
    }

    /// Counts one duration.
    pub fn record(&self, duration: Duration) {
        let ns = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let bucket = self.bounds_us.partition_point(|bound_us| bound_us * 1000 < ns);
        self.counts.get(bucket).unwrap_or(&self.beyond).fetch_add(1, Ordering::Relaxed);
        self.sum_us.fetch_add(ns.saturating_add(500) / 1000, Ordering::Relaxed);
    }

    /// The upper bound of each bucket but the last, which has none.
    pub fn bounds_us(&self) -> &'static [u64] {
        self.bounds_us
    }

    /// How many fell in each bucket, and in none before it.
    pub fn counts(&self) -> Vec<u64> {
        self.counts.iter().chain([&self.beyond]).map(|it| it.load(Ordering::Relaxed)).collect()
    }

    /// All of them together.
    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.sum_us.load(Ordering::Relaxed))
    }
}
