//! The commands that talk to a cluster.

#[derive(clap::Subcommand)]
pub enum Command {}

#[derive(clap::Subcommand)]
pub enum ConfigCommand {}

pub fn run(command: Command) -> anyhow::Result<std::process::ExitCode> {
    match command {}
}

pub fn run_config(command: ConfigCommand) -> anyhow::Result<std::process::ExitCode> {
    match command {}
}
