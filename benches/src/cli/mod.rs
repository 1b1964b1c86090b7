//! The command line, and the workloads that it asks for.

mod cluster_storm;
mod launch;
mod storm;
mod suite;
mod tiering;
mod values;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};

pub use self::cluster_storm::ClusterStormArgs;
pub use self::launch::{BrokerKind, LaunchArgs};
pub use self::storm::{StormArgs, Variant};
pub use self::suite::{Part, SuiteArgs};
pub use self::tiering::{StoreArgs, TieringArgs};
use self::values::{count, key_value, seconds};
use crate::cpus::Cpus;
use crate::limit::ServerArgs;
use crate::load::STAMP_BYTES;
use crate::scenario::{Scenario, Workload};

const MIB: u64 = 1024 * 1024;
/// Under the 1 MiB that brokers accept by default, with room for the batch's own overhead.
const MAX_BATCH_BYTES: u64 = 700_000;
/// Each connection keeps a built batch for each partition.
const MAX_PREBUILT_BYTES: u64 = 4096 * MIB;

/// A load generator for Kafka-protocol brokers
#[derive(Debug, Parser)]
#[command(name = "tailrace-bench", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Measure Tailrace beside Apache Kafka and a bare loop, and grade every target
    Suite(SuiteArgs),
    /// Measure a broker that is already running
    Run(RunArgs),
    /// Start Tailrace and Apache Kafka on the same CPUs, and measure them in turn
    Compare(CompareArgs),
    /// Start them likewise, and time a live stream while consumers replay history from the disk
    ColdStorm(StormArgs),
    /// Start four brokers of each, and time a replicated stream during a replay and a rebuild
    ClusterStorm(ClusterStormArgs),
    /// Start Tailrace and MinIO, and time a live stream while history is uploaded and replayed
    Tiering(TieringArgs),
    #[command(hide = true)]
    BareLoop(ServerArgs),
}

#[derive(Debug, Args)]
pub struct RunArgs {
    /// Any broker of the cluster
    #[arg(long, value_name = "HOST:PORT")]
    pub bootstrap: String,
    /// The broker's process on this machine, to report its CPU and memory
    #[arg(long, value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    pub broker_pid: Option<i32>,
    /// The broker's data directory, to confirm that hot data is in the page cache
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Replicas of each partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i16).range(1..))]
    pub replication_factor: i16,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Debug, Args)]
pub struct CompareArgs {
    #[command(flatten)]
    pub launch: LaunchArgs,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Debug, Args)]
pub struct CommonArgs {
    /// The scenarios to run, separated by commas [default: the first seven]
    #[arg(long, alias = "scenarios", value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Runs of each scenario on each broker [default: 3]
    #[arg(long, value_name = "N", value_parser = count(1, 1000))]
    repeats: Option<usize>,
    /// One short run of each scenario with no warm-up: a check, not a measurement
    #[arg(long)]
    pub quick: bool,
    /// CPUs for the load generator [default: those allowed, less the brokers' in `compare`]
    #[arg(long, value_name = "LIST")]
    pub generator_cpus: Option<Cpus>,
    /// Write the JSON here, instead of on the last line of the output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    #[command(flatten)]
    changes: WorkloadArgs,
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

impl CommonArgs {
    pub fn repeats(&self) -> usize {
        self.repeats.unwrap_or(if self.quick { 1 } else { 3 })
    }

    pub fn workloads(&self, by_default: &[Scenario]) -> Result<Vec<Workload>> {
        let scenarios = if self.scenario.is_empty() { by_default } else { &self.scenario };
        let workload = |&scenario: &Scenario| {
            let mut workload = Workload::standard(scenario);
            if self.quick {
                workload.shorten();
            }
            self.changes.apply(workload)
        };
        scenarios.iter().map(workload).collect()
    }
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
            workload.scenario
        );
        workload.topic.configs.extend(self.topic_config.iter().cloned());
        let batches = workload.producers.connections as u64 * workload.topic.partitions as u64;
        let prebuilt_bytes = batches * workload.batch_bytes.max(workload.record_bytes) as u64;
        ensure!(
            prebuilt_bytes <= MAX_PREBUILT_BYTES,
            "{} would hold {} MiB of prebuilt batches: use fewer connections or partitions",
            workload.scenario,
            prebuilt_bytes / MIB
        );
        Ok(workload)
    }
}
