//! Where a damaged replica gets the records of a hole, whatever its role and the others'.
//!
//! Two logs that have the same epoch at an offset have the same records up to there. So a replica
//! takes only what it once held itself, and a repair needs no leader.

use std::ops::Range;

use tailrace_engine::{LeaderEpoch, Offset};

use super::driver::Log;
use crate::model::{NodeId, PartitionMeta};

/// The other replicas, in the order in which to ask them. Those that are well come first, and of
/// them the followers, whose disks serve no client.
pub fn donors(meta: &PartitionMeta, node: NodeId) -> Vec<NodeId> {
    let mut others = Vec::from_iter(meta.replicas.iter().copied().filter(|&it| it != node));
    others.sort_by_key(|&it| {
        (meta.ailment(it).is_some(), !meta.isr.contains(&it), meta.leader == Some(it))
    });
    others
}

/// What the remote store can give from the start of `wanted`, or else where it has records again.
pub fn stored_part(wanted: &Range<Offset>, log: &impl Log) -> Result<Range<Offset>, Offset> {
    let tiered = log.tiered().filter(|it| wanted.start < it.end);
    match tiered.filter(|it| agrees(log, it.end, it.last_epoch)) {
        None => Err(wanted.end),
        Some(tiered) if wanted.start < tiered.start => Err(tiered.start),
        Some(tiered) => Ok(wanted.start..tiered.end),
    }
}

fn agrees(log: &impl Log, end: Offset, last_epoch: Option<LeaderEpoch>) -> bool {
    end <= log.bounds().end && log.epoch_at(Offset(end.0 - 1)) == last_epoch
}

/// What a damaged replica asks of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    pub from: Offset,
    /// A later offset, and the epoch just before it, which the other must have there too.
    pub end: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    /// The asker lacks tombstones below this. A copy that is not compacted so far could bring back what they deleted.
    pub dropped_below: Offset,
}

/// Why a replica has nothing for a [`Wish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Its log starts here.
    StartsAt(Offset),
    /// Its own hole ends here.
    DamagedUntil(Offset),
    /// It ends too soon, has another epoch, or is not compacted enough. The next wish may do.
    Differs,
}

impl Wish {
    /// To be tried in turn. The second is for a compacted gap, which replicas may give different epochs.
    /// The third is for a replica that ends, or parts from this one, inside the hole.
    pub fn all(wanted: &Range<Offset>, log: &impl Log) -> [Wish; 3] {
        [wanted.end, log.bounds().high_watermark.max(wanted.end), wanted.start.next()].map(|end| {
            Wish {
                from: wanted.start,
                end,
                last_epoch: log.epoch_at(Offset(end.0 - 1)),
                dropped_below: log.compacted().dropped_below,
            }
        })
    }

    /// For the replica that is asked. Ask again after the read, during which the log may be cut.
    pub fn check(&self, holes: &[Range<Offset>], log: &impl Log) -> Result<(), Lack> {
        let start = log.bounds().start;
        if self.from < start {
            return Err(Lack::StartsAt(start));
        }
        if let Some(hole) = holes.iter().find(|it| it.contains(&self.from)) {
            return Err(Lack::DamagedUntil(hole.end));
        }
        if self.from < self.dropped_below && log.compacted().to < self.dropped_below {
            return Err(Lack::Differs);
        }
        agrees(log, self.end, self.last_epoch).then_some(()).ok_or(Lack::Differs)
    }

    /// For the replica that asked: whether a batch of the answer, which ends with `last`, is one of its own.
    pub fn admits(&self, last: Offset, epoch: LeaderEpoch, log: &impl Log) -> bool {
        last < self.end || agrees(log, last.next(), Some(epoch))
    }
}
