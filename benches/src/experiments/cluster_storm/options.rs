//! The options of `cluster-storm`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use crate::experiments::options::{LaunchArgs, phase_length};

#[derive(Debug, Args)]
pub struct ClusterStorm {
    /// The history, of which each broker holds a copy
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = value_parser!(u64).range(32..=1 << 24))]
    pub history_mib: u64,
    /// The length of the phase with no replay
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = phase_length)]
    pub quiet: Duration,
    /// The least time for which the replay is repeated, so that an ISR has time to shrink
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = phase_length)]
    pub hold: Duration,
    /// The time after which a replay or a rebuild counts as unfinished
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = phase_length)]
    pub limit: Duration,
    /// The live stream's rate
    #[arg(long, value_name = "MB/S", default_value_t = 5, value_parser = value_parser!(u32).range(1..=1000))]
    pub live_rate: u32,
    /// Copy what each broker printed into this directory
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}
