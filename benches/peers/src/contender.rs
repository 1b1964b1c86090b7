//! The work that is timed, and who can do it.

use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Error, Result};

/// Each has one append in flight, and goes round the logs.
pub const WRITERS: usize = 64;
pub const VALUE_BYTES: usize = 1024;

pub trait Contender {
    /// Returns how many appends were made durable.
    fn append_until(&mut self, end: Instant) -> Result<u64>;

    /// Stops, and returns how many appends its logs hold.
    fn close(self: Box<Self>) -> Result<u64>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Log,
    ShardLog,
    Raft,
    RaftGathered,
    BareLoop,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Log, Self::ShardLog, Self::Raft, Self::RaftGathered, Self::BareLoop];

    pub fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::ShardLog => "shard-log",
            Self::Raft => "raft-engine",
            Self::RaftGathered => "raft-engine-gathered",
            Self::BareLoop => "bare-loop",
        }
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).context("no such contender")
    }
}

/// The logs that a writer appends to, in order and without end.
pub fn turns(writer: usize, logs: usize) -> impl Iterator<Item = usize> {
    (writer..).step_by(WRITERS).map(move |turn| turn % logs)
}

/// It cannot be compressed.
pub fn value() -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(VALUE_BYTES).collect()
}
