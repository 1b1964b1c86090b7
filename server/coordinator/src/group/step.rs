//! [`Step`]: all that groups know of the world during one of the runner's steps, and all that they do to it.

use std::time::Duration;

use bytes::Bytes;
use tailrace_config::GroupConfig;
use tailrace_engine::BatchError;

use super::model::{JoinResult, SyncResult};
use super::record::{Record, Write};
use crate::machine::Context;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub min_session_timeout_ms: i64,
    pub max_session_timeout_ms: i64,
    pub initial_delay_ms: i64,
    pub retention_ms: i64,
    pub retention_check_ms: i64,
    pub max_members: usize,
    pub max_metadata_length: usize,
}

impl From<&GroupConfig> for Rules {
    fn from(config: &GroupConfig) -> Rules {
        // Small enough that adding it to a time cannot overflow.
        let millis = |duration: Duration| duration.as_millis().min(1 << 60) as i64;
        Rules {
            min_session_timeout_ms: millis(config.min_session_timeout),
            max_session_timeout_ms: millis(config.max_session_timeout),
            initial_delay_ms: millis(config.initial_rebalance_delay),
            retention_ms: millis(config.offsets_retention),
            retention_check_ms: millis(config.offsets_retention_check_interval).max(1),
            max_members: config.max_size,
            max_metadata_length: config.offset_metadata_max_bytes,
        }
    }
}

/// Names a request whose answer may come in a later step. Each gets exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);

/// No answer of a step may be sent before its records are committed.
pub struct Step {
    pub rules: Rules,
    /// For deadlines. It never jumps.
    pub now_ms: i64,
    /// For what is stored.
    pub wall_ms: i64,
    /// The most that one request may write.
    pub max_write_bytes: usize,
    /// How much more may be kept in memory.
    pub room_bytes: usize,
    /// What goes to the log first.
    writes: Vec<Write>,
    /// What follows it, outside any transaction.
    pub records: Vec<Record>,
    pub joins: Vec<(Ticket, JoinResult)>,
    pub syncs: Vec<(Ticket, SyncResult)>,
}

impl Step {
    /// One at time zero, with no limit on sizes.
    pub fn new(rules: Rules) -> Step {
        Step {
            rules,
            now_ms: 0,
            wall_ms: 0,
            max_write_bytes: usize::MAX,
            room_bytes: usize::MAX,
            records: Vec::new(),
            writes: Vec::new(),
            joins: Vec::new(),
            syncs: Vec::new(),
        }
    }

    pub fn begin(&mut self, context: Context) {
        self.now_ms = context.now_ms;
        self.wall_ms = context.wall_ms;
        self.max_write_bytes = context.max_write_bytes;
        self.room_bytes = context.room_bytes;
    }

    /// Adds a transaction's write, after the records so far.
    pub fn write(&mut self, write: Write) {
        self.writes.extend([Write::Plain(std::mem::take(&mut self.records)), write]);
    }

    pub fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        let last = Write::Plain(std::mem::take(&mut self.records));
        let mut batches = Vec::new();
        for write in std::mem::take(&mut self.writes).into_iter().chain([last]) {
            batches.extend(write.batches(self.wall_ms, self.max_write_bytes)?);
        }
        Ok(batches)
    }

    pub fn is_written(&self) -> bool {
        self.writes.is_empty() && self.records.is_empty()
    }

    pub fn after(&self, delay_ms: impl Into<i64>) -> i64 {
        self.now_ms + delay_ms.into().max(0)
    }
}
