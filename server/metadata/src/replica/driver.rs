//! What the machine needs from whoever runs it: the metadata, a look at the log, and actions done.

use kafka_protocol::ResponseError;
use tailrace_engine::local::{Bounds, Commit, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};

use super::tombstones::{Compacted, Floor};
use crate::model::{NodeId, PartitionMeta};

/// What the metadata and the topic's settings say of a replica.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'a> {
    pub meta: &'a PartitionMeta,
    pub min_isr: Option<usize>,
    /// Whether the follower's throttle applies while it catches up.
    pub is_throttled: bool,
    /// Whether records stay in the log until the remote store has them.
    pub awaits_upload: bool,
    /// Whether its records are copied from another cluster, with the epochs that they have there.
    pub is_linked: bool,
}

/// What a log knows with no I/O.
pub trait Log {
    fn bounds(&self) -> Bounds;

    /// The epoch that wrote `offset`.
    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch>;

    /// The latest epoch up to `epoch`, and where that ends. `None` for one that has not begun.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;

    /// What the remote store has of it.
    fn tiered(&self) -> Option<Tiered>;

    fn compacted(&self) -> Compacted;

    /// Whether it knows of records that it cannot read.
    fn is_damaged(&self) -> bool;

    /// The epoch of its last record.
    fn last_epoch(&self) -> Option<LeaderEpoch> {
        let bounds = self.bounds();
        self.epoch_at(Offset(bounds.end.0 - 1)).filter(|_| bounds.earliest < bounds.end)
    }
}

/// A log that can be acted on. `W` is its kind of [`Waiter`].
pub trait Driver<W>: Log {
    /// The log shows the result on return. It must not call the machine.
    fn act(&mut self, action: Action<W>);
}

/// Somebody who waits for records to be committed.
pub trait Waiter {
    fn has_given_up(&self) -> bool;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action<W> {
    /// Starts an epoch at the end of the log.
    BeginEpoch(LeaderEpoch),
    SetCommit(Commit),
    /// Raises the high watermark to this offset, or as near to it as the log can.
    CommitThrough(Offset),
    /// Tells compaction which tombstones to keep, and how far it is wanted.
    SetFloor(Floor),
    /// Ends the waits of fetches, which are to look for the leader.
    WakeReaders,
    Answer(W, Result<(), ResponseError>),
    Tell(News),
}

/// What a leader has to say to its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// It has a proposal, so the next review should not wait for its time.
    Proposed,
    Joined(NodeId),
    Left(NodeId, Departure),
}

/// Why a follower has left the ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// By this many offsets, if it has fetched.
    FellBehind(Option<i64>),
    LogOffline,
    /// Its disk is full, or hangs.
    Stalled,
    /// Its broker has stopped, restarted or been fenced.
    BrokerGone,
}
