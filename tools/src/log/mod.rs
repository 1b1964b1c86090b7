//! `tailrace log`: the commands that work on a data directory's files, with no broker.

mod dump;
pub mod journals;
mod replay;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check every batch, index and journal under a directory, and write nothing
    Verify {
        /// A data directory, or one partition's directory or segment, of a broker that is not running
        path: PathBuf,
    },
    /// Print the batches and records of a segment, with those that only the journal has
    Dump {
        /// A .log file or a partition's directory; or a data directory, for all that its journals hold
        path: PathBuf,
        /// Print one JSON object for each batch
        #[arg(long)]
        json: bool,
    },
    /// Complete the segments from the journals that a crash left, as a start would
    Replay {
        /// A data directory of a broker that is not running
        dir: PathBuf,
        /// Give up the records that cannot be read, or whose partition has gone
        #[arg(long)]
        skip_damage: bool,
    },
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Verify { path } => verify::run(&path),
        Command::Dump { path, json } => dump::run(&path, json),
        Command::Replay { dir, skip_damage } => replay::run(&dir, skip_damage),
    }
}
