//! The options of `cold-storm`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

use crate::experiments::options::{LaunchArgs, LiveArgs, count, phase_length};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Variant {
    /// Latency, quiet and in the storm, with the tail left in the page cache
    Cached,
    /// The same with the tail evicted
    Evicted,
    /// `cached` with flush.messages=1
    FlushCached,
    /// `evicted` with flush.messages=1
    FlushEvicted,
    /// The replay with no live stream, beside a bare loop
    Idle,
    /// With --tls: latency, quiet and while 256 clients connect over and over
    Handshakes,
    /// Tailrace: a client with 30 connections beside one with 2
    Fairness,
    /// Tailrace: page cache, memory and the tail's disk reads
    Footprint,
    /// `footprint` on epoll
    FootprintEpoll,
    /// `footprint` with cachestat denied
    FootprintNoCachestat,
}

impl Variant {
    pub const LATENCY: [Self; 4] =
        [Self::Cached, Self::Evicted, Self::FlushCached, Self::FlushEvicted];
    pub const FOOTPRINT: [Self; 3] =
        [Self::Footprint, Self::FootprintEpoll, Self::FootprintNoCachestat];

    pub fn flushes(self) -> bool {
        matches!(self, Self::FlushCached | Self::FlushEvicted)
    }

    pub fn evicts_tail(self) -> bool {
        matches!(self, Self::Evicted | Self::FlushEvicted) || Self::FOOTPRINT.contains(&self)
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

#[derive(Debug, Args)]
pub struct ColdStorm {
    /// The variants to run, separated by commas [default: all]
    #[arg(long, alias = "variant", value_delimiter = ',')]
    variants: Vec<Variant>,
    /// Have every client use TLS
    #[arg(long)]
    pub tls: bool,
    /// Runs of each variant on each broker
    #[arg(long, alias = "runs", value_name = "N", default_value_t = 5, value_parser = count(1, 100))]
    pub repeats: usize,
    /// The history that each broker holds
    #[arg(long, value_name = "MIB", default_value_t = 8192, value_parser = value_parser!(u64).range(32..=1 << 24))]
    pub history_mib: u64,
    /// The length of a storm; the other replays take 75% of it
    #[arg(long, value_name = "SECONDS", default_value = "4", value_parser = phase_length)]
    pub storm: Duration,
    #[command(flatten)]
    pub live: LiveArgs,
    /// The replay's consumer_byte_rate in Kafka's second storm; 0 for no such storm
    #[arg(long, value_name = "MB/S", default_value_t = 100)]
    pub quota: u32,
    /// Keep the brokers' data here instead of under --work-dir, and use the history that is there
    #[arg(long, value_name = "DIR")]
    pub keep: Option<PathBuf>,
    /// Plot latency over time here
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

impl ColdStorm {
    /// Those of `among` that were asked for.
    pub fn chosen(&self, among: &[Variant]) -> Vec<Variant> {
        let is_chosen = |v: &&Variant| match self.variants.is_empty() {
            true => self.tls || **v != Variant::Handshakes,
            false => self.variants.contains(v),
        };
        among.iter().filter(is_chosen).copied().collect()
    }

    /// The length of a replay whose latencies are not needed.
    pub fn short_storm(&self) -> Duration {
        self.storm.mul_f64(0.75)
    }
}
