//! The `tailrace` command.

mod config_check;
mod log_dump;
mod log_verify;
mod logging;
mod serve;
mod try_cluster;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The system allocator hands request buffers back to the kernel and faults them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A broker on io_uring that speaks the Kafka protocol.
#[derive(Parser)]
#[command(name = "tailrace", version)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Args),
    /// Run three brokers on loopback, for trying a cluster out, until SIGTERM or Ctrl-C
    TryCluster(try_cluster::Args),
    /// Work with settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Look at logs on disk
    #[command(subcommand)]
    Log(LogCommand),
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Print the effective settings on stdout, and what is wrong with them on stderr
    Check {
        /// A server.properties file
        file: PathBuf,
    },
}

#[derive(Subcommand)]
enum LogCommand {
    /// Check every batch and index under a directory, and write nothing
    Verify {
        /// A data directory or one partition's directory, of a broker that is not running
        dir: PathBuf,
    },
    /// Print the batches and records of a segment
    Dump {
        /// A .log file
        file: PathBuf,
        /// Print one JSON object for each batch
        #[arg(long)]
        json: bool,
    },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::TryCluster(args) => try_cluster::run(&args),
        Command::Config(ConfigCommand::Check { file }) => config_check::run(&file),
        Command::Log(LogCommand::Verify { dir }) => log_verify::run(&dir),
        Command::Log(LogCommand::Dump { file, json }) => log_dump::run(&file, json),
    };
    result.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        error.to_string().lines().for_each(|line| eprintln!("error: {line}"));
        ExitCode::FAILURE
    })
}
