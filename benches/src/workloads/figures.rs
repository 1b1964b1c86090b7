//! The figures that a workload's sample gives, and the conditions under which they may mislead.

use crate::measure::Sample;
use crate::report::{Doubt, Figure, Run};

const MAX_CPUS_USED_BY_OTHERS: f64 = 0.1;
const MIN_RESIDENT_SHARE: f64 = 0.99;
const MIN_SHARE_OF_RATE: f64 = 0.95;
/// A window may end with a consumer's last, empty long poll.
const TRAILING_WAIT_S: f64 = 0.2;

pub const MB_PER_S: Figure = Figure::headline("mb_per_s", "MB/s");
pub const REQUESTS_PER_S: Figure = Figure::headline("requests_per_s", "requests/s");
pub const MB_PER_CPU_S: Figure = Figure::new("mb_per_cpu_s", "MB per broker CPU-s");
pub const REQUESTS_PER_CPU_S: Figure =
    Figure::new("requests_per_cpu_s", "requests per broker CPU-s");
pub const CPU_S_PER_GB: Figure = Figure::headline("cpu_s_per_gb", "broker CPU-s per GB");
const PROCESS_CPU: Figure = Figure::new("process_cpu_s_per_gb", "  process only");
const REQUEST_CPU: Figure =
    Figure::new("cpu_s_per_million_requests", "broker CPU-s per M requests");
pub const MEAN: Figure = Figure::new("mean_ms", "mean ms");
const P50: Figure = Figure::new("p50_ms", "p50 ms");
pub const P99: Figure = Figure::headline("p99_ms", "p99 ms");
const P99_9: Figure = Figure::new("p99_9_ms", "p99.9 ms");
pub const END_TO_END_P50: Figure = Figure::new("end_to_end_p50_ms", "end-to-end p50 ms");
pub const END_TO_END_P99: Figure = Figure::headline("end_to_end_p99_ms", "end-to-end p99 ms");
pub const END_TO_END_P99_9: Figure = Figure::new("end_to_end_p99_9_ms", "end-to-end p99.9 ms");
pub const RSS_MB: Figure = Figure::new("rss_mb", "RSS MB");
pub const DEVICE_BYTES: Figure = Figure::new("device_bytes_per_byte", "device bytes per byte");
pub const START: Figure = Figure::headline("start_s", "s to the first produce");
const RESIDENT: Figure = Figure::new("resident_percent", "in page cache %");
const JIT: Figure = Figure::headline("jit_percent", "JIT % of process CPU");
const GENERATOR_BUSY: Figure = Figure::new("generator_busy_percent", "load generator busy %");

/// `rate` is the one at which it was paced.
pub(super) fn of(sample: Sample, rate: Option<u32>, reads_from_cache: bool) -> Run {
    let Sample { seconds, cost, end_to_end_ms, .. } = sample;
    let mb = sample.payload_bytes as f64 / 1e6;
    let requests = sample.requests as f64;
    let cpu_s = cost.map(|cost| cost.broker_cpu_s);
    let latency_ms = Some(sample.latency_ms).filter(|ms| ms.max > 0.0);
    let mut run = Run::of([(MB_PER_S, mb / seconds), (REQUESTS_PER_S, requests / seconds)]);
    run.set(MB_PER_CPU_S, cpu_s.map(|cpu_s| mb / cpu_s));
    run.set(REQUESTS_PER_CPU_S, cpu_s.map(|cpu_s| requests / cpu_s));
    run.set(CPU_S_PER_GB, cpu_s.map(|cpu_s| cpu_s * 1e3 / mb));
    run.set(PROCESS_CPU, cost.map(|cost| cost.process_cpu_s * 1e3 / mb));
    run.set(REQUEST_CPU, cpu_s.map(|cpu_s| cpu_s * 1e6 / requests));
    run.set(MEAN, sample.mean_ms);
    run.set(P50, latency_ms.map(|ms| ms.p50));
    run.set(P99, latency_ms.map(|ms| ms.p99));
    run.set(P99_9, latency_ms.map(|ms| ms.p99_9));
    run.set(END_TO_END_P50, end_to_end_ms.map(|ms| ms.p50));
    run.set(END_TO_END_P99, end_to_end_ms.map(|ms| ms.p99));
    run.set(END_TO_END_P99_9, end_to_end_ms.map(|ms| ms.p99_9));
    run.set(RSS_MB, cost.and_then(|cost| Some(cost.rss_bytes? as f64 / 1e6)));
    let written_bytes = cost.and_then(|cost| cost.device_written_bytes);
    let bytes = written_bytes.zip(sample.stored_bytes);
    run.set(DEVICE_BYTES, bytes.map(|(written, stored)| written as f64 / stored as f64));
    run.set(RESIDENT, sample.resident_share.map(|share| share * 100.0));
    run.set(JIT, cost.and_then(|cost| cost.jit_cpu_s).map(|_| sample.jit_share() * 100.0));
    run.set(GENERATOR_BUSY, sample.generator_busy_share * 100.0);

    let was_crowded = cost.is_some_and(|cost| {
        cost.machine_cpu_s - cost.broker_cpu_s > MAX_CPUS_USED_BY_OTHERS * (seconds + cost.sync_s)
    });
    let hid_threads = cost.is_some_and(|cost| cost.kernel_threads_cpu_s.is_none());
    let was_cold = reads_from_cache && sample.resident_share < Some(MIN_RESIDENT_SHARE);
    let planned = rate.map(|rate| f64::from(rate) * (seconds - TRAILING_WAIT_S));
    let fell_behind = planned.is_some_and(|planned| requests < planned * MIN_SHARE_OF_RATE);
    let hidden = "kernel threads were hidden, so broker CPU is the machine's less the generator's";
    run.doubt_if(sample.was_compiling(), Doubt::grave("the JIT was still compiling"));
    run.doubt_if(was_crowded, Doubt::slight("other programs were using the CPUs"));
    run.doubt_if(hid_threads, Doubt::slight(hidden));
    run.doubt_if(was_cold, Doubt::grave("the data was not confirmed to be in the page cache"));
    run.doubt_if(fell_behind, Doubt::grave("the rate was not kept up"));
    run.sample = Some(sample);
    run
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Cost;
    use crate::workloads::Workload;

    fn run(scenario: &str) -> Run {
        let sample =
            Sample { seconds: 2.0, requests: 1000, payload_bytes: 6_000_000, ..Sample::default() };
        Workload::named(scenario).figures(sample)
    }

    #[test]
    fn figures_that_were_not_measured_are_left_out() {
        let figures = [MB_PER_S, CPU_S_PER_GB, P99].map(|figure| run("produce").get(figure));
        assert_eq!(figures, [Some(3.0), None, None]);
    }

    #[test]
    fn device_bytes_are_for_each_byte_stored_and_only_where_some_was() {
        let cost = Some(Cost { device_written_bytes: Some(3000), ..Cost::default() });
        let figures = [Some(2000), None].map(|stored_bytes| {
            of(Sample { cost, stored_bytes, ..Sample::default() }, None, false).get(DEVICE_BYTES)
        });
        assert_eq!(figures, [Some(1.5), None]);
    }

    #[test]
    fn run_that_missed_its_conditions_is_doubted() {
        let doubts = |scenario| serde_json::to_value(run(scenario)).unwrap()["doubts"].to_string();
        assert_eq!(doubts("produce"), "[]");
        assert!(doubts("hot-fetch").contains("page cache"));
        assert!(doubts("latency").contains("rate"));
    }
}
