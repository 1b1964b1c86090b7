//! The options of the commands that start brokers.

use std::path::PathBuf;

use clap::{Args, ValueEnum, value_parser};

use super::values::setting;
use crate::cpus::Cpus;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum BrokerKind {
    Tailrace,
    Kafka,
}

#[derive(Debug, Clone, Args)]
pub struct LaunchArgs {
    /// The brokers to measure
    #[arg(long, alias = "broker", value_delimiter = ',', default_value = "tailrace,kafka")]
    pub brokers: Vec<BrokerKind>,
    /// CPUs for the brokers, such as 0-3,8 [default: the first half of those allowed; cluster-storm: all]
    #[arg(long, value_name = "LIST")]
    pub broker_cpus: Option<Cpus>,
    /// Where the brokers' temporary directories go, on the disk to be measured
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    pub work_dir: PathBuf,
    /// The longest warm-up of a JVM for each scenario; 0 for no warm-up [default: 40; the storms: 80]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(..=3600))]
    pub max_warm_up: Option<u64>,
    /// The tailrace binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    pub tailrace_bin: Option<PathBuf>,
    /// A setting for Tailrace, such as tailrace.io.backend=epoll
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub tailrace_override: Vec<String>,
    /// A directory of Kafka's jars [default: fetch them]
    #[arg(long, value_name = "DIR")]
    pub kafka_jars: Option<PathBuf>,
    /// A setting for Kafka, such as num.io.threads=2
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub kafka_override: Vec<String>,
}
