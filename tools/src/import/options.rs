//! What to import, and where to.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// A directory of the stopped Kafka. Repeat it for each of log.dirs and metadata.log.dir
    #[arg(long, value_name = "KAFKA_LOG_DIR", required = true)]
    pub from: Vec<PathBuf>,
    /// The new data directory, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Kafka's server.properties, for its retention defaults and to import ACLs and credentials.
    /// Add to it what Kafka was given by --override or the environment
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Import tiered topics without the records that are only in the remote store
    #[arg(long)]
    pub local_only: bool,
    /// Read and check everything, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}
