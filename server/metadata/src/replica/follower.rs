//! What a follower does with its leader's answer, and the work on its log that is under way.
//!
//! That work outlives the role, so the machine keeps it apart from any.

use tailrace_engine::local::Bounds;
use tailrace_engine::{LeaderEpoch, Offset};

use super::divergence::{Mismatch, cut_at};
use super::driver::{Action, Driver, Log};
use super::tombstones::{Compacted, Floor};

/// Where a follower is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub leader_epoch: LeaderEpoch,
    pub start: Offset,
    pub end: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    pub compacted: Compacted,
}

/// A leader's answer to a fetch, but for the records.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub mismatch: Option<Mismatch>,
    /// The first offset that the leader keeps. With [`Mismatch::Moved`], that it keeps locally.
    pub start: Offset,
    pub high_watermark: Offset,
    pub floor: Floor,
    /// Where the first batch starts, if there is one.
    pub first_batch: Option<Offset>,
}

/// An append or a cut is a change to the log. It has begun when it is returned, and
/// `Machine::on_changed` must follow, however it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    /// Write the answer's batches. An empty log that starts inside the first restarts where that does.
    /// One that may have missed a marker restarts where it is.
    Append {
        restart_at: Option<Offset>,
    },
    Cut(Cut),
    /// Find where a remote segment ends, from this offset on, and tell `Machine::on_restart_point`. No
    /// change has begun, since an election must not wait for the store.
    FindRestartPoint(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    Truncate(Offset),
    /// Drop every record, and go on from here.
    Restart(Offset),
    /// The same, with the epochs and producers that the remote store has for this offset.
    RestartAfterRemote(Offset),
}

/// Checks that each batch of an answer can follow the one before.
///
/// A leader that has since been deposed may have cut its file under the response, and filled it again.
pub struct Sequence {
    leader_epoch: LeaderEpoch,
    next: Offset,
    least_epoch: Option<LeaderEpoch>,
    /// An empty log may start inside its first batch.
    is_empty: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the leader sent offset {0} in epoch {1}, which cannot come next")]
pub struct OutOfOrder(Offset, LeaderEpoch);

impl Sequence {
    pub fn after(asked: Position) -> Sequence {
        let Position { leader_epoch, start, end, last_epoch, .. } = asked;
        Sequence { leader_epoch, next: end, least_epoch: last_epoch, is_empty: start == end }
    }

    /// `base` and `last` are the batch's first and last offsets.
    pub fn admit(
        &mut self,
        base: Offset,
        last: Offset,
        epoch: LeaderEpoch,
    ) -> Result<(), OutOfOrder> {
        let is_next = base >= self.next || (self.is_empty && last >= self.next);
        // Batches from before Kafka had epochs have -1.
        let is_older = epoch.0 >= 0 && Some(epoch) < self.least_epoch;
        if !is_next || is_older || epoch > self.leader_epoch {
            return Err(OutOfOrder(base, epoch));
        }
        self.next = last.next();
        self.least_epoch = self.least_epoch.max(Some(epoch));
        self.is_empty = false;
        Ok(())
    }
}

#[derive(Default)]
pub struct Copier {
    under_way: Option<Change>,
    /// The start that the log is to reach, while it drops the records that its leader has.
    trimming_to: Option<Offset>,
}

enum Change {
    /// With the answer that brought the batches.
    Append(Answer),
    Cut,
}

impl Copier {
    pub fn is_changing(&self) -> bool {
        self.under_way.is_some()
    }

    pub fn is_trimming(&self) -> bool {
        self.trimming_to.is_some()
    }

    /// Whether an answer to `asked` still applies to a follower that is at `now`. Its start may have moved,
    /// and its compaction gone on.
    pub fn is_current(&self, asked: Position, now: Position) -> bool {
        !self.is_changing()
            && Position { start: asked.start, compacted: asked.compacted, ..now } == asked
    }

    /// The answer must be current.
    pub fn react(&mut self, answer: Answer, log: &impl Log) -> Reaction {
        let bounds = log.bounds();
        let cut = match answer.mismatch {
            None => {
                self.begin(Change::Append(answer));
                return Reaction::Append { restart_at: restart_point(answer, bounds) };
            }
            Some(Mismatch::Moved) => return Reaction::FindRestartPoint(answer.start),
            Some(Mismatch::OutOfRange) => Cut::Restart(answer.start),
            Some(Mismatch::Diverged(leaders)) => match cut_at(leaders, log) {
                // It may have dropped what the leader still has, and the store no longer does.
                at if at < bounds.start => Cut::Restart(at.min(answer.start).max(Offset(0))),
                at => Cut::Truncate(at),
            },
        };
        self.begin(Change::Cut);
        Reaction::Cut(cut)
    }

    pub fn restart_after_remote(&mut self, offset: Offset) -> Cut {
        self.begin(Change::Cut);
        Cut::RestartAfterRemote(offset)
    }

    pub fn begin_cut(&mut self) {
        self.begin(Change::Cut);
    }

    fn begin(&mut self, change: Change) {
        assert!(self.under_way.replace(change).is_none(), "a log has one change at a time");
    }

    /// Returns a start to trim the log to, unless a trim is under way and will go on to it.
    pub fn on_changed<W>(&mut self, driver: &mut impl Driver<W>) -> Option<Offset> {
        let ended = self.under_way.take().expect("only a change that has begun can end");
        let Change::Append(answer) = ended else { return None };
        driver.act(Action::CommitThrough(answer.high_watermark));
        let bounds = driver.bounds();
        let start = answer.start.min(bounds.high_watermark);
        (start > bounds.start && self.trimming_to.replace(start).is_none()).then_some(start)
    }

    pub fn on_trimmed(&mut self, start: Offset) -> Option<Offset> {
        assert!(self.trimming_to.is_some(), "only a trim that has begun can end");
        self.trimming_to.take_if(|wanted| *wanted == start);
        self.trimming_to
    }
}

/// Where an empty log must start again, before it takes the batches of this answer.
fn restart_point(answer: Answer, log: Bounds) -> Option<Offset> {
    let base = answer.first_batch?;
    // A transaction stays open when its records are deleted, and no bound shows that. The leader may
    // have dropped its marker.
    let may_miss_marker =
        log.earliest == log.end && Offset(0) < log.end && log.end < answer.floor.dropped_below;
    (base < log.end || may_miss_marker).then_some(base.min(log.end))
}
