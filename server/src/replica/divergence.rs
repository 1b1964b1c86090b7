//! Where a follower's log parts from its leader's, by leader epoch (KIP-101, 279 and 595).
//!
//! Each `end_of` gives a log's latest epoch up to the one asked for, and the offset where that ends.

use tailrace_engine::{LeaderEpoch, Offset};

pub type EpochEnd = (LeaderEpoch, Offset);

/// On the leader: its `end_of(last_epoch)`, if a reader that has come to `offset` in `last_epoch` holds
/// records that the leader does not.
pub fn detect(last_epoch: LeaderEpoch, offset: Offset, own: EpochEnd) -> Option<EpochEnd> {
    (own.0 < last_epoch || own.1 < offset).then_some(own)
}

/// On the follower: where to cut. The next fetch may find that more must go.
pub fn cut_at(
    (epoch, leaders_end): EpochEnd,
    end_of: impl FnOnce(LeaderEpoch) -> Option<EpochEnd>,
) -> Offset {
    end_of(epoch).map_or(leaders_end, |(_, own_end)| own_end.min(leaders_end))
}
