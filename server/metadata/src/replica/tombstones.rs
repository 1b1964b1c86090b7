//! When a tombstone or a transaction's marker may go: once every replica has compacted past it.
//!
//! Until then some replica has the older value, and whoever copies that must get the tombstone too.
//! Each follower tells its leader what it has [`Compacted`], and is told the [`Floor`]. One that says
//! nothing, as an older release does, counts as having compacted nothing.

use tailrace_engine::Offset;
use tailrace_engine::local::Bounds;

use super::driver::{Action, Driver};

/// How far one replica's compaction has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compacted {
    pub to: Offset,
    /// The end of a tombstone that it keeps only for the others' sake, or 0.
    pub wanted: Offset,
    /// It may lack tombstones below this, and has none of the values that they deleted.
    pub dropped_below: Offset,
}

impl Compacted {
    /// What a follower with these bounds tells its leader.
    ///
    /// A commit marker goes once its own log has no record of the transaction, though another replica
    /// may still have one that is superseded. A follower that has copied such a record needs the marker
    /// from the same log. So while a transaction may be open, it vouches for nothing past its end.
    pub(super) fn reported(self, log: Bounds) -> Compacted {
        match log.last_stable < log.end {
            true => Compacted { dropped_below: self.dropped_below.min(log.end), ..self },
            false => self,
        }
    }
}

/// What a leader makes of all its replicas' compaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floor {
    /// Tombstones and markers from here on stay. It falls when a replica is added, or a new leader has
    /// yet to hear from one.
    pub kept_from: Offset,
    /// Those below this may have gone, here or from a log that this one copied.
    pub dropped_below: Offset,
    /// A log that is not compacted to here is due for a roll and a pass, however little of it is dirty. An idle one
    /// would otherwise hold the others' tombstones for ever.
    pub wanted: Offset,
}

impl Floor {
    /// That of a log with no other replica.
    pub(super) const NONE: Floor =
        Floor { kept_from: Offset(i64::MAX), dropped_below: Offset(0), wanted: Offset(0) };

    pub(super) fn among(own: Compacted, others: impl Iterator<Item = Compacted>) -> Floor {
        let own = Floor { kept_from: own.to, wanted: own.wanted, ..Floor::default() };
        others.fold(own, |floor, other| Floor {
            kept_from: floor.kept_from.min(other.to),
            wanted: floor.wanted.max(other.wanted),
            ..floor
        })
    }

    /// Gives the log the `next` one.
    pub(super) fn move_to<W>(&mut self, next: Floor, driver: &mut impl Driver<W>) {
        let dropped_below = driver.compacted().dropped_below.max(next.dropped_below);
        let next = Floor { dropped_below, wanted: next.wanted.max(dropped_below), ..next };
        if std::mem::replace(self, next) != next {
            driver.act(Action::SetFloor(next));
        }
    }

    /// Keeps every tombstone, until a leader has heard from all replicas.
    pub(super) fn hold_all<W>(&mut self, driver: &mut impl Driver<W>) {
        self.move_to(Floor::default(), driver);
    }
}
