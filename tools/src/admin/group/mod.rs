//! `tailrace group`.

mod change;
pub mod commits;
mod description;
pub mod protocol;
pub mod rewind;
mod share;
mod view;

use anyhow::Result;

use super::offsets::POSITIONS;
use super::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List groups
    #[command(alias = "ls")]
    List,
    /// Show a group's state, members and offsets
    Describe { group: String },
    /// Show how far groups are behind in each partition
    Lag {
        /// [default: every group]
        groups: Vec<String>,
    },
    /// Move the offsets of a group that has no members
    #[command(after_help = POSITIONS)]
    Reset(change::Reset),
    /// Delete groups and their offsets, or only their offsets in one topic
    Delete(change::Delete),
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    match command {
        Command::List => view::list(session),
        Command::Describe { group } => view::describe(session, &group),
        Command::Lag { groups } => view::lag(session, groups),
        Command::Reset(args) => change::reset(session, args),
        Command::Delete(args) => change::delete(session, args),
    }
}
