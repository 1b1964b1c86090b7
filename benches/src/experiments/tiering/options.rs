//! The options of `tiering`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use crate::cpus::Cpus;
use crate::experiments::options::{HostArgs, LiveArgs, count, phase_length};

#[derive(Debug, Args)]
pub struct Tiering {
    /// Runs, each with a new broker and a new history
    #[arg(long, alias = "runs", value_name = "N", default_value_t = 3, value_parser = count(1, 100))]
    pub repeats: usize,
    /// The size of a segment of the history
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u64).range(4..=2047))]
    pub segment_mib: u64,
    /// The segments of the history
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = count(1, 500))]
    pub segments: usize,
    /// The time after which an upload, a replay or a download fails the benchmark
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = phase_length)]
    pub limit: Duration,
    #[command(flatten)]
    pub live: LiveArgs,
    #[command(flatten)]
    pub host: HostArgs,
    #[command(flatten)]
    pub store: StoreArgs,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The store")]
pub struct StoreArgs {
    /// The minio binary [default: fetch it]
    #[arg(long, value_name = "FILE")]
    pub minio_bin: Option<PathBuf>,
    /// Where MinIO's temporary directory goes, best off the broker's disk
    #[arg(long, value_name = "DIR", default_value = "/dev/shm")]
    pub minio_dir: PathBuf,
    /// CPUs for MinIO [default: all those allowed]
    #[arg(long, value_name = "LIST")]
    pub minio_cpus: Option<Cpus>,
    /// Use this bucket and no MinIO, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    #[arg(long, value_name = "s3://BUCKET/PREFIX", requires = "store_endpoint")]
    #[arg(conflicts_with_all = ["minio_bin", "minio_dir", "minio_cpus"])]
    pub store_url: Option<String>,
    /// Where that bucket is served, with its name in the path
    #[arg(long, value_name = "URL", requires = "store_url")]
    pub store_endpoint: Option<String>,
}
