//! Where a reader's log parts from its leader's, by leader epoch (KIP-101, 279, 320 and 595).

use kafka_protocol::ResponseError;
use tailrace_engine::{LeaderEpoch, Offset};

use super::driver::Log;

/// An epoch, and the offset after its last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// Why a leader cannot go on from where a reader is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The reader holds records that the leader does not. They agree no further than this.
    Diverged(EpochEnd),
    /// A follower asks for an offset that the log does not have, or cannot vouch for what it holds.
    OutOfRange,
    /// A follower asks for an offset below the local log, or the leader cannot vouch for what it holds
    /// there, and the remote store has earlier ones.
    Moved,
}

/// On the leader: whether a reader that has come to `offset` in `last_epoch` holds other records.
pub fn check_reader(
    offset: Offset,
    last_epoch: Option<LeaderEpoch>,
    log: &impl Log,
) -> Result<Option<EpochEnd>, ResponseError> {
    let Some(last_epoch) = last_epoch else { return Ok(None) };
    let (epoch, end) = log.end_of_epoch(last_epoch).ok_or(ResponseError::OffsetOutOfRange)?;
    // The epochs of deleted records are forgotten, so a reader among those is only out of range.
    let has_diverged = (epoch < last_epoch || end < offset) && offset >= log.bounds().earliest;
    Ok(has_diverged.then_some(EpochEnd { epoch, end }))
}

/// On the leader: whether it has deleted all that would show if a reader's records are its own. That is
/// so for one that ends just where the leader's local log begins, in an earlier epoch.
pub fn is_unverifiable(offset: Offset, last_epoch: Option<LeaderEpoch>, log: &impl Log) -> bool {
    offset == log.bounds().start
        && log.epoch_at(Offset(offset.0 - 1)).is_none()
        && last_epoch.is_some_and(|last| Some(last) < log.epoch_at(offset))
}

/// On the reader: where to cut. The next fetch may find that more must go.
pub fn cut_at(leaders: EpochEnd, log: &impl Log) -> Offset {
    log.end_of_epoch(leaders.epoch).map_or(leaders.end, |(_, own_end)| own_end.min(leaders.end))
}
