//! The commands that talk to a cluster in Kafka's protocol.

mod acl;
mod cluster;
mod config;
mod consume;
mod group;
mod layout;
mod link;
mod offsets;
mod options;
mod produce;
mod quota;
mod refusal;
mod report;
mod session;
mod terminal;
mod topic;
mod user;

use std::process::ExitCode;

pub use config::Command as ConfigCommand;
use options::Options;
use session::Session;

use crate::output::is_closed_pipe;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, list, describe, grow, trim and delete topics
    Topic(Family<topic::Command>),
    /// Write each line of the input to a topic as a record
    Produce(Single<produce::Args>),
    /// Print the records of topics
    Consume(Single<consume::Args>),
    /// Show consumer groups and their lag, and move or delete their offsets
    Group(Family<group::Command>),
    /// Show and set the quotas of users and clients
    Quota(Family<quota::Command>),
    /// Show and change who may do what
    Acl(Family<acl::Command>),
    /// Manage SCRAM users and their passwords
    User(Family<user::Command>),
    /// Show the brokers, the controller, the quorum and the cluster's health, and give up lost records
    Cluster(Family<cluster::Command>),
    /// Follow a running Kafka or Tailrace cluster with the same offsets, and take over from it
    Link(Family<link::Command>),
}

#[derive(clap::Args)]
pub struct Family<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Single<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    options: Options,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Topic(it) => connected(it.options, it.command, topic::run),
        Command::Produce(it) => connected(it.options, it.args, produce::run),
        Command::Consume(it) => connected(it.options, it.args, consume::run),
        Command::Group(it) => connected(it.options, it.command, group::run),
        Command::Quota(it) => connected(it.options, it.command, quota::run),
        Command::Acl(it) => connected(it.options, it.command, acl::run),
        Command::User(it) => connected(it.options, it.command, user::run),
        Command::Cluster(it) => connected(it.options, it.command, cluster::run),
        Command::Link(it) => connected(it.options, it.command, link::run),
    }
}

pub fn run_config(command: ConfigCommand) -> anyhow::Result<ExitCode> {
    match command {
        ConfigCommand::Get(it) => connected(it.options, it.args, config::get),
        ConfigCommand::Set(it) => connected(it.options, it.args, config::set),
        ConfigCommand::Unset(it) => connected(it.options, it.args, config::unset),
    }
}

fn connected<A>(
    options: Options,
    args: A,
    work: fn(&mut Session, A) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let mut session = Session::open(options)?;
    match work(&mut session, args) {
        // A closed pipe must not turn a failure into a success.
        Err(error) if session.has_failed && is_closed_pipe(&error) => {}
        outcome => outcome?,
    }
    Ok(if session.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
