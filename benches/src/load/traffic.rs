//! The load generator's clock, and the count of what its clients moved.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

const MAX_LATENCY_NS: u64 = 3_600_000_000_000;

/// Monotonic nanoseconds, comparable across the threads of this process.
pub fn now_ns() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// One request's or batch's latency, and when it was due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    pub due_ns: u64,
    pub latency_ns: u64,
}

/// Of the batches that were due in a window, however late they were answered.
pub fn quantile_ms(timings: &[Timing], window_ns: &Range<u64>, quantile: f64) -> Result<f64> {
    let due = timings.iter().filter(|timing| window_ns.contains(&timing.due_ns));
    let mut latencies_ns: Vec<_> = due.map(|timing| timing.latency_ns).collect();
    latencies_ns.sort_unstable();
    let rank = (latencies_ns.len() as f64 * quantile).ceil() as usize;
    Ok(*latencies_ns.get(rank.saturating_sub(1)).context("no batch was timed")? as f64 / 1e6)
}

/// Completed work and its latencies.
#[derive(Debug, Clone)]
pub struct Traffic {
    pub requests: u64,
    /// Record values only, with no protocol or batch overhead.
    pub payload_bytes: u64,
    /// Whole batches that were acknowledged: what one replica's segments come to hold.
    pub appended_bytes: u64,
    pub latency_ns: Histogram<u64>,
    /// Empty unless the clients were told to keep them.
    pub timings: Vec<Timing>,
}

impl Default for Traffic {
    fn default() -> Self {
        let latency_ns = Histogram::new_with_max(MAX_LATENCY_NS, 3).expect("the bounds are valid");
        Self { requests: 0, payload_bytes: 0, appended_bytes: 0, latency_ns, timings: Vec::new() }
    }
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.payload_bytes += other.payload_bytes;
        self.appended_bytes += other.appended_bytes;
        self.latency_ns += &other.latency_ns;
        self.timings.extend(&other.timings);
    }
}
