//! A log in memory, which behaves as the engine's does, and what a crash leaves of it.
//!
//! Every fourth record is a tombstone for the third before it, or as well the marker that aborts it. Compaction only notes what it has removed,
//! so that the audit can still compare whole logs.

use std::collections::BTreeSet;

use tailrace_engine::format::Epochs;
use tailrace_engine::local::{Bounds, Commit, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{self, Compacted};

use crate::records::{Record, Records};
use crate::repair::Damage;

const KEY_RECORDS: i64 = 4;

pub struct Log {
    pub records: Records,
    pub damage: Damage,
    pub high_watermark: Offset,
    pub tiered: Option<Tiered>,
    pub removed: BTreeSet<Offset>,
    pub tombstones_kept_from: Offset,
    compacted_to: Offset,
    pub dropped_below: Offset,
    /// What a crash leaves of that.
    stored_dropped_below: Offset,
    commit: Commit,
    synced: Offset,
    /// The high watermark that a crash goes back to.
    checkpoint: Offset,
}

impl Default for Log {
    fn default() -> Log {
        Log {
            records: Records::default(),
            damage: Damage::default(),
            high_watermark: Offset(0),
            tiered: None,
            removed: BTreeSet::new(),
            tombstones_kept_from: Offset(i64::MAX),
            compacted_to: Offset(0),
            dropped_below: Offset(0),
            stored_dropped_below: Offset(0),
            commit: Commit::ByCaller,
            synced: Offset(0),
            checkpoint: Offset(0),
        }
    }
}

impl replica::Log for Log {
    fn bounds(&self) -> Bounds {
        let (start, high_watermark) = (self.start(), self.high_watermark);
        let earliest = self.tiered.map_or(start, |it| it.start.min(start));
        Bounds { earliest, start, last_stable: high_watermark, high_watermark, end: self.end() }
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.records.epochs.at(offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.records.epochs.end_of(epoch, self.end())
    }

    fn tiered(&self) -> Option<Tiered> {
        self.tiered
    }

    fn compacted(&self) -> Compacted {
        Compacted { to: self.compacted_to, wanted: Offset(0), dropped_below: self.dropped_below }
    }

    fn is_damaged(&self) -> bool {
        self.damage.is_known()
    }
}

impl Log {
    pub fn start(&self) -> Offset {
        self.records.start()
    }

    pub fn end(&self) -> Offset {
        self.records.end()
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.records.epochs.assign(epoch, self.end());
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(record);
        self.set_commit(self.commit);
    }

    pub fn set_commit(&mut self, commit: Commit) {
        self.commit = commit;
        if commit == Commit::OnAppend {
            self.high_watermark = self.end();
        }
    }

    pub fn commit_through(&mut self, offset: Offset) {
        self.high_watermark = self.high_watermark.max(offset.min(self.end()));
    }

    /// Durable at once, as the next two are.
    pub fn truncate_to(&mut self, offset: Offset) {
        self.records.truncate_to(offset);
        for mark in [
            &mut self.high_watermark,
            &mut self.synced,
            &mut self.checkpoint,
            &mut self.compacted_to,
        ] {
            *mark = self.records.end().min(*mark);
        }
        self.removed.split_off(&self.records.end());
        self.damage.keep(self.start()..self.end());
    }

    pub fn restart_at(&mut self, offset: Offset, history: Option<Epochs>) {
        self.records = Records::empty_at(offset, history.unwrap_or_default());
        (self.high_watermark, self.synced, self.checkpoint) = (offset, offset, offset);
        (self.removed, self.compacted_to) = (BTreeSet::new(), Offset(0));
        self.damage = Damage::default();
    }

    /// Refused above the high watermark.
    pub fn delete_before(&mut self, offset: Offset) {
        if offset <= self.high_watermark {
            self.records.drop_before(offset);
            self.damage.keep(self.start()..self.end());
            let earliest = replica::Log::bounds(self).earliest;
            self.records.epochs.truncate_before(earliest);
            (self.synced, self.checkpoint) = (self.synced.max(offset), self.checkpoint.max(offset));
        }
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpoint) = (self.end(), self.high_watermark);
        self.stored_dropped_below = self.dropped_below;
    }

    /// One pass over all that is checkpointed. A tombstone outlasts the first that covers it.
    pub fn compact(&mut self) {
        let expired_before = self.compacted_to.min(self.tombstones_kept_from);
        if expired_before > self.stored_dropped_below {
            self.dropped_below = self.dropped_below.max(expired_before);
            self.stored_dropped_below = self.dropped_below;
        }
        for (value, tombstone) in deletions(self.start(), self.checkpoint) {
            self.removed.insert(value);
            self.removed.extend(Some(tombstone).filter(|&it| it < expired_before));
        }
        self.compacted_to = self.compacted_to.max(self.checkpoint);
    }

    /// A value that it holds, and whose tombstone it lacks.
    pub fn undeleted(&self) -> Option<Offset> {
        let mut lacked =
            deletions(self.start(), self.end()).filter(|it| self.removed.contains(&it.1));
        lacked.find(|it| !self.removed.contains(&it.0)).map(|(value, _)| value)
    }

    /// Loses up to `count` records of the unsynced tail, and all that was in memory.
    pub fn reopen(&mut self, count: usize) {
        self.truncate_to(
            Offset(self.end().0.saturating_sub_unsigned(count as u64)).max(self.synced),
        );
        // A copy of a compacted log asks for a pass at once. A crash before that is not modelled.
        let all = deletions(self.start(), self.end());
        if let Some((_, last)) = all.filter(|it| self.removed.contains(&it.1)).last() {
            self.checkpoint = self.checkpoint.max(last.next());
            self.synced = self.synced.max(self.checkpoint);
            self.stored_dropped_below = self.dropped_below;
            self.compact();
        }
        self.dropped_below = self.stored_dropped_below;
        (self.high_watermark, self.commit, self.tiered) = (self.checkpoint, Commit::ByCaller, None);
    }
}

/// Each value from `start` on with its tombstone, if that is before `end`.
fn deletions(start: Offset, end: Offset) -> impl Iterator<Item = (Offset, Offset)> {
    let values = (start.0..end.0 - (KEY_RECORDS - 1)).filter(|it| it % KEY_RECORDS == 0);
    values.map(|value| (Offset(value), Offset(value + KEY_RECORDS - 1)))
}
