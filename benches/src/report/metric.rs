//! Every figure that a report derives from a sample, in the order that it shows them.

use crate::measure::Sample;

pub struct Metric {
    /// Its name in JSON.
    pub key: &'static str,
    pub label: &'static str,
    /// `None` where the run could not measure it.
    pub of: fn(&Sample) -> Option<f64>,
}

const fn metric(key: &'static str, label: &'static str, of: fn(&Sample) -> Option<f64>) -> Metric {
    Metric { key, label, of }
}

fn mb(sample: &Sample) -> f64 {
    sample.payload_bytes as f64 / 1e6
}

fn gb(sample: &Sample) -> f64 {
    sample.payload_bytes as f64 / 1e9
}

pub const METRICS: &[Metric] = &[
    metric("mb_per_s", "MB/s", |s| Some(mb(s) / s.seconds)),
    metric("requests_per_s", "requests/s", |s| Some(s.requests as f64 / s.seconds)),
    metric("mb_per_cpu_s", "MB per broker CPU-s", |s| Some(mb(s) / s.cost?.broker_cpu_s)),
    metric("requests_per_cpu_s", "requests per broker CPU-s", |s| {
        Some(s.requests as f64 / s.cost?.broker_cpu_s)
    }),
    metric("cpu_s_per_gb", "broker CPU-s per GB", |s| Some(s.cost?.broker_cpu_s / gb(s))),
    metric("process_cpu_s_per_gb", "  process only", |s| Some(s.cost?.process_cpu_s / gb(s))),
    metric("cpu_s_per_million_requests", "broker CPU-s per M requests", |s| {
        Some(s.cost?.broker_cpu_s * 1e6 / s.requests as f64)
    }),
    metric("mean_ms", "mean ms", |s| s.mean_ms),
    metric("p50_ms", "p50 ms", |s| s.is_timed().then_some(s.latency_ms.p50)),
    metric("p99_ms", "p99 ms", |s| s.is_timed().then_some(s.latency_ms.p99)),
    metric("p99_9_ms", "p99.9 ms", |s| s.is_timed().then_some(s.latency_ms.p99_9)),
    metric("end_to_end_p50_ms", "end-to-end p50 ms", |s| Some(s.end_to_end_ms?.p50)),
    metric("end_to_end_p99_ms", "end-to-end p99 ms", |s| Some(s.end_to_end_ms?.p99)),
    metric("end_to_end_p99_9_ms", "end-to-end p99.9 ms", |s| Some(s.end_to_end_ms?.p99_9)),
    metric("rss_mb", "RSS MB", |s| Some(s.cost?.rss_bytes? as f64 / 1e6)),
    metric("resident_percent", "in page cache %", |s| Some(s.resident_share? * 100.0)),
    metric("jit_percent", "JIT % of process CPU", |s| {
        s.cost?.jit_cpu_s.map(|_| s.jit_share() * 100.0)
    }),
    metric("generator_busy_percent", "load generator busy %", |s| {
        Some(s.generator_busy_share * 100.0)
    }),
];
