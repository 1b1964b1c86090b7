//! The options that several commands have, and the parsers of their values.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, value_parser};

use crate::broker::{BrokerKind, Launch, fetch_kafka};
use crate::cpus::Cpus;
use crate::load::{STAMP_BYTES, StreamSpec, TailSpec};
use crate::workloads::{MIB, SCENARIOS, Scenario, Workload};

/// Under the 1 MiB that brokers accept by default, with room for the batch's own overhead.
const MAX_BATCH_BYTES: u64 = 700_000;
/// Each connection keeps a built batch for each partition.
const MAX_PREBUILT_BYTES: u64 = 4096 * MIB;

// Of every command.
#[derive(Debug, Args)]
#[command(next_help_heading = "Every command")]
pub struct CommonArgs {
    /// CPUs for the load generator [default: those allowed, less the brokers' own]
    #[arg(long, global = true, value_name = "LIST")]
    pub generator_cpus: Option<Cpus>,
    /// Write the JSON here, instead of on the last line of the output
    #[arg(long, global = true, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

// Of the commands that start Tailrace.
#[derive(Debug, Clone, Args)]
pub struct HostArgs {
    /// CPUs for the brokers, such as 0-3,8 [default: the first half of those allowed; cluster-storm: all]
    #[arg(long, value_name = "LIST")]
    pub broker_cpus: Option<Cpus>,
    /// Where the brokers' temporary directories go, on the disk to be measured
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    pub work_dir: PathBuf,
    /// The tailrace binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    tailrace_bin: Option<PathBuf>,
    /// A setting for Tailrace, such as tailrace.io.backend=epoll
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub tailrace_override: Vec<String>,
}

impl HostArgs {
    /// The command line's settings win over `defaults`.
    pub fn tailrace(&self, cpus: &Cpus, defaults: &[&str]) -> Result<Launch> {
        let beside = || std::env::current_exe().map(|this| this.with_file_name("tailrace"));
        let binary = self.tailrace_bin.as_ref().map_or_else(beside, std::path::absolute)?;
        ensure!(
            binary.is_file(),
            "there is no {}: run `cargo build --release`, or pass --tailrace-bin",
            binary.display()
        );
        Ok(self.launch(BrokerKind::Tailrace, binary, over(defaults, &self.tailrace_override), cpus))
    }

    fn launch(
        &self,
        kind: BrokerKind,
        program: PathBuf,
        overrides: Vec<String>,
        cpus: &Cpus,
    ) -> Launch {
        Launch {
            kind,
            program,
            overrides,
            cpus: cpus.clone(),
            parent_dir: self.work_dir.clone(),
            has_tls: false,
            has_metrics: false,
            adjustment: None,
        }
    }
}

// Of the commands that start Kafka too.
#[derive(Debug, Clone, Args)]
pub struct LaunchArgs {
    /// The brokers to measure
    #[arg(long, alias = "broker", value_delimiter = ',', default_value = "tailrace,kafka")]
    pub brokers: Vec<BrokerKind>,
    #[command(flatten)]
    pub host: HostArgs,
    /// The longest warm-up of a JVM for each scenario; 0 for no warm-up [default: 40; the storms: 80]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(..=3600))]
    max_warm_up: Option<u64>,
    /// A directory of Kafka's jars [default: fetch them]
    #[arg(long, value_name = "DIR")]
    kafka_jars: Option<PathBuf>,
    /// A setting for Kafka, such as num.io.threads=2
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    kafka_override: Vec<String>,
}

impl LaunchArgs {
    pub fn kafka_jars(&self) -> Result<PathBuf> {
        self.kafka_jars.clone().map_or_else(fetch_kafka, Ok)
    }

    /// The command line's settings win over `defaults`.
    pub fn of(&self, kind: BrokerKind, cpus: &Cpus, defaults: &[&str]) -> Result<Launch> {
        if kind == BrokerKind::Tailrace {
            return self.host.tailrace(cpus, defaults);
        }
        Ok(self.host.launch(kind, self.kafka_jars()?, over(defaults, &self.kafka_override), cpus))
    }

    pub fn warm_up_limit(&self, usual_s: u64) -> Duration {
        Duration::from_secs(self.max_warm_up.unwrap_or(usual_s))
    }
}

fn over(defaults: &[&str], given: &[String]) -> Vec<String> {
    defaults.iter().map(|&setting| setting.to_owned()).chain(given.iter().cloned()).collect()
}

// Of `cold-storm` and `tiering`.
#[derive(Debug, Args)]
pub struct LiveArgs {
    /// The length of a phase with nothing beside the live stream
    #[arg(long, value_name = "SECONDS", default_value = "4", value_parser = phase_length)]
    pub quiet: Duration,
    /// The live stream's rate
    #[arg(long, value_name = "MB/S", default_value_t = 20, value_parser = value_parser!(u32).range(1..=1000))]
    pub live_rate: u32,
    /// The live stream's producers
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count(1, 256))]
    connections: usize,
}

impl LiveArgs {
    pub fn stream(&self) -> StreamSpec {
        let Self { live_rate: mb_per_s, connections, .. } = *self;
        StreamSpec { mb_per_s, connections, tails: &[TailSpec::TIMED] }
    }
}

// Of `run` and `compare`.
#[derive(Debug, Args)]
pub struct ScenarioArgs {
    /// The scenarios to run, separated by commas [default: produce, produce-multi, unbatched,
    /// hot-fetch, latency, and in `compare` tls-produce and tls-fetch]
    #[arg(long, alias = "scenarios", value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Runs of each scenario on each broker [default: 3]
    #[arg(long, value_name = "N", value_parser = count(1, 1000))]
    repeats: Option<usize>,
    /// One short run of each scenario with no warm-up: a check, not a measurement
    #[arg(long)]
    pub quick: bool,
    #[command(flatten)]
    changes: WorkloadArgs,
}

impl ScenarioArgs {
    pub fn repeats(&self) -> usize {
        self.repeats.unwrap_or(if self.quick { 1 } else { 3 })
    }

    /// Those that were asked for, or else those of the default ones that it `can_run`.
    pub fn workloads(&self, can_run: impl Fn(&Scenario) -> bool) -> Result<Vec<Workload>> {
        let usual = SCENARIOS.iter().copied().filter(|usual| usual.is_default && can_run(usual));
        let chosen = if self.scenario.is_empty() { usual.collect() } else { self.scenario.clone() };
        let workload = |scenario| {
            let mut workload = Workload::standard(scenario);
            if self.quick {
                workload.shorten();
            }
            self.changes.apply(workload)
        };
        chosen.into_iter().map(workload).collect()
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Changes to every scenario")]
struct WorkloadArgs {
    /// The length of a run
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<f64>,
    /// A run stops writing after this much, even with time left
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(1..=1 << 30))]
    max_mib: Option<u64>,
    /// Partitions of the topic
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..=100_000))]
    partitions: Option<i32>,
    /// Connections to each leader
    #[arg(long, value_name = "N", value_parser = count(1, 10_000))]
    connections: Option<usize>,
    /// Unanswered produce requests on each connection
    #[arg(long, value_name = "N", value_parser = count(1, 5))]
    in_flight: Option<usize>,
    /// Batches in a produce request, each for a different partition
    #[arg(long, value_name = "N", value_parser = count(1, 100_000))]
    batches_per_request: Option<usize>,
    /// The size of a record's value
    #[arg(long, value_name = "BYTES", value_parser = count(STAMP_BYTES as u64, MAX_BATCH_BYTES))]
    record_bytes: Option<usize>,
    /// The size of a batch's values; a batch holds at least one record
    #[arg(long, value_name = "BYTES", value_parser = count(0, MAX_BATCH_BYTES))]
    batch_bytes: Option<usize>,
    /// Produce open loop, at this many requests a second
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    rate: Option<u32>,
    /// A setting for the topic, such as flush.messages=1
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    topic_config: Vec<(String, String)>,
}

impl WorkloadArgs {
    fn apply(&self, mut workload: Workload) -> Result<Workload> {
        fn set<T>(field: &mut T, value: Option<T>) {
            value.into_iter().for_each(|value| *field = value);
        }
        set(&mut workload.seconds, self.duration);
        set(&mut workload.max_payload_bytes, self.max_mib.map(|mib| mib * MIB));
        set(&mut workload.topic.partitions, self.partitions);
        set(&mut workload.producers.connections, self.connections);
        set(&mut workload.producers.in_flight, self.in_flight);
        set(&mut workload.producers.batches_per_request, self.batches_per_request);
        set(&mut workload.record_bytes, self.record_bytes);
        set(&mut workload.batch_bytes, self.batch_bytes);
        set(&mut workload.requests_per_second, self.rate.map(Some));
        ensure!(
            !workload.scenario.is_kafkas() || self.rate.is_none(),
            "{} runs one of Kafka's tools, which takes no --rate",
            workload.name()
        );
        workload.topic.configs.extend(self.topic_config.iter().cloned());
        let batches = workload.producers.connections as u64 * workload.topic.partitions as u64;
        let prebuilt_bytes = batches * workload.batch_bytes.max(workload.record_bytes) as u64;
        ensure!(
            prebuilt_bytes <= MAX_PREBUILT_BYTES,
            "{} would hold {} MiB of prebuilt batches: use fewer connections or partitions",
            workload.name(),
            prebuilt_bytes / MIB
        );
        Ok(workload)
    }
}

pub fn count(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min..=max)
}

pub fn seconds(text: &str) -> Result<f64> {
    let seconds = text.parse()?;
    ensure!((0.01..=86_400.0).contains(&seconds), "expected from 0.01 to 86400 seconds");
    Ok(seconds)
}

fn setting(text: &str) -> Result<String> {
    key_value(text).map(|_| text.to_owned())
}

fn key_value(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn phase_length(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.2..=600.0).contains(&seconds), "expected from 0.2 to 600 seconds");
    Ok(Duration::from_secs_f64(seconds))
}
