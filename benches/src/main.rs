//! `tailrace-bench`: a load generator for any Kafka-protocol broker, and Tailrace measured beside
//! Apache Kafka. docs/benchmarks/README.md has the method.
//!
//! Each module uses only those above it:
//!
//! | Module | Owns |
//! |---|---|
//! | `load` | The clients |
//! | `measure` | What a run costs, read from outside the broker |
//! | `report` | Figures, medians, grades, text, charts and JSON |
//! | `workloads` | The scenarios, and their targets |
//! | `broker` | Tailrace, Kafka and the bare loop as processes |
//! | `experiments` | The commands: what each runs, and what it holds against which target |

mod broker;
mod cpus;
mod experiments;
mod interrupt;
mod load;
mod measure;
mod report;
mod sys;
mod wait;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::broker::bare_loop::{self, ServerArgs};
use crate::cpus::Cpus;
use crate::experiments::{
    ClusterStorm, ColdStorm, CommonArgs, Compare, Existing, Suite, Tiering, conduct,
};
use crate::interrupt::Interrupt;

/// A load generator for Kafka-protocol brokers
#[derive(Debug, Parser)]
#[command(name = "tailrace-bench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Measure Tailrace beside Apache Kafka and a bare loop, and grade every target
    Suite(Suite),
    /// Measure a broker that is already running
    Run(Existing),
    /// Start Tailrace and Apache Kafka on the same CPUs, and measure them in turn
    Compare(Compare),
    /// Start them likewise, and time a live stream while consumers replay history from the disk
    ColdStorm(ColdStorm),
    /// Start four brokers of each, and time a replicated stream during a replay and a rebuild
    ClusterStorm(ClusterStorm),
    /// Start Tailrace and MinIO, and time a live stream while history is uploaded and replayed
    Tiering(Tiering),
    #[command(hide = true)]
    BareLoop(ServerArgs),
}

fn main() -> ExitCode {
    match execute(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(Cli { command, common }: Cli) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    // Thousands of connections need more than the usual soft limit. The brokers inherit it.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    match command {
        Command::Suite(suite) => conduct(suite, &common, interrupt),
        Command::Run(existing) => conduct(existing, &common, interrupt),
        Command::Compare(compare) => conduct(compare, &common, interrupt),
        Command::ColdStorm(storm) => conduct(storm, &common, interrupt),
        Command::ClusterStorm(storm) => conduct(storm, &common, interrupt),
        Command::Tiering(tiering) => conduct(tiering, &common, interrupt),
        Command::BareLoop(args) => {
            Cpus::allowed()?.runtime()?.block_on(interrupt.guard(bare_loop::serve(&args)))
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_command_declares_an_option_twice() {
        super::Cli::command().debug_assert();
    }
}
