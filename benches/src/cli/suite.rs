//! The options of `suite`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::launch::LaunchArgs;
use super::values::{count, seconds};
use crate::cpus::Cpus;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// The workloads that have a target, and the start
    Targets,
    /// Kafka's own tools as the clients
    Tools,
    /// Tailrace alone: most of the traffic on one partition
    Skew,
    /// Tailrace alone: two shards beside one
    Shards,
    /// Tailrace alone: ten times the partitions, connections and bytes, and then idle
    Scale,
    /// Tailrace alone: a long run with segments rolling and retention deleting
    Soak,
}

#[derive(Debug, Args)]
pub struct SuiteArgs {
    #[command(flatten)]
    pub launch: LaunchArgs,
    /// The parts to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Runs of each workload on each broker [default: 5]
    #[arg(long, value_name = "N", value_parser = count(1, 1000))]
    repeats: Option<usize>,
    /// One short run of everything with no warm-up: a check, not a measurement
    #[arg(long)]
    pub quick: bool,
    /// The length of the soak [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    soak: Option<f64>,
    /// CPUs for the load generator [default: those allowed, less the brokers']
    #[arg(long, value_name = "LIST")]
    pub generator_cpus: Option<Cpus>,
    /// Write the JSON here, instead of on the last line of the output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Draw the charts in this directory
    #[arg(long, value_name = "DIR")]
    pub charts: Option<PathBuf>,
}

impl SuiteArgs {
    pub fn has(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }

    pub fn repeats(&self) -> usize {
        self.repeats.unwrap_or(if self.quick { 1 } else { 5 })
    }

    pub fn soak_seconds(&self) -> f64 {
        self.soak.unwrap_or(if self.quick { 30.0 } else { 1800.0 })
    }
}
