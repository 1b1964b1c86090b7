//! The `tailrace` command.

mod admin;
mod config_check;
mod content;
mod disk;
mod doctor;
mod http;
mod import;
mod log;
mod logging;
mod output;
mod serve;
mod top;
mod try_cluster;
mod units;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    #[command(flatten)]
    Admin(admin::Command),
    /// Watch a broker's shards, latency, bytes by source and cold readers
    Top(top::Args),
    /// Say when each volume fills, and what each topic holds
    Disk(disk::Args),
    /// Check that this host suits a broker, and say how to fix what does not
    Doctor(doctor::Args),
    /// Copy a stopped single-node Kafka's data into a new data directory
    Import(import::Options),
    /// Work with settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Check, print or complete logs on disk
    #[command(subcommand)]
    Log(log::Command),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum ConfigCommand {
    #[command(flatten)]
    Live(admin::ConfigCommand),
    /// Print the effective settings on stdout, and what is wrong with them on stderr
    Check {
        /// A server.properties file
        file: PathBuf,
    },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::TryCluster(args) => try_cluster::run(&args),
        Command::Admin(command) => admin::run(command),
        Command::Top(args) => top::run(args),
        Command::Disk(args) => disk::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Import(args) => import::run(args),
        Command::Completions { shell } => completions(shell),
        Command::Config(ConfigCommand::Live(command)) => admin::run_config(command),
        Command::Config(ConfigCommand::Check { file }) => config_check::run(&file),
        Command::Log(command) => log::run(command),
    };
    result.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        for line in explain(&error).lines() {
            let _ = writeln!(std::io::stderr(), "error: {}", output::plain(line));
        }
        ExitCode::FAILURE
    })
}

/// An error and its causes, but for those that it already quotes.
fn explain(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "tailrace", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
