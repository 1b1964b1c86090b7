//! The raw result of one run of one scenario. Rates and ratios are derived from it.

use hdrhistogram::Histogram;
use serde::Serialize;

/// The share of its CPUs above which the load generator may be what limits a run.
const CLIENT_BOUND_SHARE: f64 = 0.85;
const MAX_JIT_SHARE: f64 = 0.05;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Sample {
    /// From the first request to the last response.
    pub seconds: f64,
    pub requests: u64,
    pub payload_bytes: u64,
    /// The run's batches in the segments of the brokers on this machine, every replica counted.
    pub stored_bytes: Option<u64>,
    pub latency_ms: Percentiles,
    /// For a client whose percentiles are too coarse to compare.
    pub mean_ms: Option<f64>,
    pub end_to_end_ms: Option<Percentiles>,
    /// The lower of the page cache's shares of the topic before and after the run.
    pub resident_share: Option<f64>,
    pub generator_cpu_s: f64,
    /// How much of its CPUs the load generator used, from 0 to 1.
    pub generator_busy_share: f64,
    /// Known when the broker is a process on this machine.
    pub cost: Option<Cost>,
}

impl Sample {
    pub fn is_client_bound(&self) -> bool {
        self.generator_busy_share > CLIENT_BOUND_SHARE
    }

    pub fn was_compiling(&self) -> bool {
        self.jit_share() > MAX_JIT_SHARE
    }

    /// How much of a JVM's CPU went on compiling; 0 for any other broker.
    pub fn jit_share(&self) -> f64 {
        self.cost.and_then(|cost| Some(cost.jit_cpu_s? / cost.process_cpu_s)).unwrap_or(0.0)
    }
}

/// What a run took from the machine, up to the end of the sync that follows it.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Cost {
    /// The process and the kernel's threads. Where those are hidden, the whole machine less the
    /// load generator.
    pub broker_cpu_s: f64,
    pub process_cpu_s: f64,
    pub kernel_threads_cpu_s: Option<f64>,
    /// The part of the process's time that a JVM spent compiling.
    pub jit_cpu_s: Option<f64>,
    /// The whole machine less the load generator. What exceeds `broker_cpu_s` is other programs.
    pub machine_cpu_s: f64,
    /// From the last response until the segments were complete and synced.
    pub sync_s: f64,
    pub rss_bytes: Option<u64>,
    pub disk_read_bytes: Option<u64>,
    /// By anything, to the block device under the data.
    pub device_written_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl Percentiles {
    pub fn in_ms(latency_ns: &Histogram<u64>) -> Self {
        let at = |quantile| latency_ns.value_at_quantile(quantile) as f64 / 1e6;
        Self { p50: at(0.5), p99: at(0.99), p99_9: at(0.999), max: at(1.0) }
    }
}
