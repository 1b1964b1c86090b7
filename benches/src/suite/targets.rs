//! The rows that set Tailrace beside Kafka and the bare loop, and their targets.

use anyhow::Result;

use super::grade::Bound::{self, AtLeast, AtMost};
use super::grade::Grade;
use crate::compare::Arena;
use crate::report::{Report, Runs, Spread};
use crate::scenario::Scenario::{self, *};
use crate::scenario::Workload;

/// In the order of running. Each of the last two needs other brokers.
pub const SCENARIOS: [Scenario; 14] = [
    Produce,
    Unbatched,
    Lz4,
    Zstd,
    HotFetch,
    TlsFetch,
    FanOut,
    Tailed,
    ManyPartitions,
    KafkaProducer,
    KafkaConsumer,
    KafkaLatency,
    Flush,
    Replicated,
];

/// A key of the report's metrics, and its unit.
type Figure = (&'static str, &'static str);

const MB_PER_CPU: Figure = ("mb_per_cpu_s", "MB per CPU-s");
const REQUESTS_PER_CPU: Figure = ("requests_per_cpu_s", "requests per CPU-s");
const REQUESTS: Figure = ("requests_per_s", "requests/s");
const MB: Figure = ("mb_per_s", "MB/s");
const P99: Figure = ("end_to_end_p99_ms", "ms");
const P99_9: Figure = ("end_to_end_p99_9_ms", "ms");
const RSS: Figure = ("rss_mb", "MB");

#[derive(Clone, Copy)]
enum Beside {
    Kafka,
    Limit,
}

#[rustfmt::skip]
const TARGETS: [(&str, Scenario, Figure, Beside, Bound); 15] = [
    ("Produce", Produce, MB_PER_CPU, Beside::Kafka, AtLeast(2.0)),
    ("Produce, beside the bare loop", Produce, MB_PER_CPU, Beside::Limit, AtLeast(0.7)),
    ("Unbatched", Unbatched, REQUESTS_PER_CPU, Beside::Kafka, AtLeast(4.0)),
    ("1,000 partitions", ManyPartitions, MB_PER_CPU, Beside::Kafka, AtLeast(3.0)),
    ("lz4", Lz4, MB_PER_CPU, Beside::Kafka, AtLeast(1.5)),
    ("zstd", Zstd, MB_PER_CPU, Beside::Kafka, AtLeast(1.5)),
    ("flush.messages=1", Flush, REQUESTS, Beside::Kafka, AtLeast(2.0)),
    ("Hot fetch", HotFetch, MB_PER_CPU, Beside::Kafka, AtLeast(1.2)),
    ("Hot fetch, beside the bare loop", HotFetch, MB_PER_CPU, Beside::Limit, AtLeast(0.85)),
    ("100 tail consumers", FanOut, MB_PER_CPU, Beside::Kafka, AtLeast(3.0)),
    ("TLS fetch", TlsFetch, MB_PER_CPU, Beside::Kafka, AtLeast(2.0)),
    ("Three replicas", Replicated, MB_PER_CPU, Beside::Kafka, AtLeast(2.0)),
    ("End-to-end p99", Tailed, P99, Beside::Kafka, AtMost(0.5)),
    ("End-to-end p99.9", Tailed, P99_9, Beside::Kafka, AtMost(0.33)),
    ("RSS, with 1,000 partitions", ManyPartitions, RSS, Beside::Kafka, AtMost(0.15)),
];

const PEAK_RUNS: usize = 3;

const START: Bound = AtMost(0.05);

const CONFIRMATIONS: [(&str, Scenario, Figure); 5] = [
    ("ProducerPerformance", KafkaProducer, MB_PER_CPU),
    ("ProducerPerformance, its own rate", KafkaProducer, MB),
    ("ConsumerPerformance", KafkaConsumer, MB_PER_CPU),
    ("ConsumerPerformance, its own rate", KafkaConsumer, MB),
    ("EndToEndLatency, mean", KafkaLatency, ("mean_ms", "ms")),
];

/// Kafka's thread pools, sized for its CPUs. Its defaults cost it more CPU on one, and hold it back
/// on many. A handler is held through an fsync, so with those each partition gets one.
pub fn kafka_threads(workload: &Workload, cpus: usize) -> Vec<String> {
    let syncing = if workload.scenario == Flush { workload.topic.partitions as usize } else { 0 };
    vec![
        format!("num.network.threads={cpus}"),
        format!("num.io.threads={}", syncing.max(2 * cpus)),
        format!("num.replica.fetchers={}", cpus.div_ceil(4)),
    ]
}

/// Finds Kafka's peak rate with a consumer at the tail, and sets the workload to half of it.
pub async fn halve_the_peak(arena: &mut Arena<'_>, workload: &mut Workload) -> Result<()> {
    let mut rates = Vec::new();
    for _ in 0..PEAK_RUNS {
        let peak = arena.try_on_last(workload).await?;
        if peak.is_client_bound() {
            arena.warn(format!("{}: the client limited the peak", workload.scenario));
        }
        rates.push(peak.requests as f64 / peak.seconds);
    }
    let rate = Spread::of(rates).map_or(1, |it| ((it.median / 2.0) as u32).max(1));
    eprintln!("{}: half of the peak is {rate} requests/s", workload.scenario);
    workload.requests_per_second = Some(rate);
    arena.warm_up(workload).await
}

/// `starts` has each broker's start times, Tailrace's first.
pub fn grade(report: &Report, starts: &[(&str, Vec<f64>)]) -> Vec<Grade> {
    let target = |(name, scenario, figure, beside, bound)| {
        row(report, name, scenario, figure, beside, Some(bound))
    };
    let times = [0, 1].map(|side| starts.get(side).and_then(|it| Spread::of(it.1.clone())));
    let start = Grade::new("Start to first produce", "s", times, Some(START));
    TARGETS.into_iter().filter_map(target).chain(start).collect()
}

pub fn confirm(report: &Report) -> Vec<Grade> {
    let row = |(name, scenario, figure)| row(report, name, scenario, figure, Beside::Kafka, None);
    CONFIRMATIONS.into_iter().filter_map(row).collect()
}

fn row(
    report: &Report,
    name: &str,
    scenario: Scenario,
    (key, unit): Figure,
    beside: Beside,
    bound: Option<Bound>,
) -> Option<Grade> {
    let result = report.scenarios.iter().find(|it| it.workload.scenario == scenario)?;
    let yardstick = match beside {
        Beside::Kafka => result.brokers.get(1),
        Beside::Limit => result.limit.as_ref(),
    };
    let sides = [result.brokers.first()?, yardstick?];
    let is_client_bound = sides.iter().any(|it| it.client_bound_runs * 2 > it.samples.len());
    let spreads = sides.map(|runs: &Runs| runs.summary.get(key).copied());
    let is_doubtful = sides.iter().any(|it| it.is_doubtful(&result.workload));
    let grade = Grade::new(name, unit, spreads, bound)?;
    let is_met = grade.is_met.filter(|_| !is_doubtful);
    Some(Grade { is_client_bound, is_doubtful, is_met, ..grade })
}
