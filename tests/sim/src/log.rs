//! A log in memory, which behaves as the engine's does, and what a crash leaves of it.

use tailrace_engine::format::Epochs;
use tailrace_engine::local::{Bounds, Commit, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica;

use crate::records::{Record, Records};

pub struct Log {
    pub records: Records,
    pub high_watermark: Offset,
    pub tiered: Option<Tiered>,
    commit: Commit,
    synced: Offset,
    /// The high watermark that a crash goes back to.
    checkpoint: Offset,
}

impl Default for Log {
    fn default() -> Log {
        Log {
            records: Records::default(),
            high_watermark: Offset(0),
            tiered: None,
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
        for mark in [&mut self.high_watermark, &mut self.synced, &mut self.checkpoint] {
            *mark = self.records.end().min(*mark);
        }
    }

    pub fn restart_at(&mut self, offset: Offset, history: Option<Epochs>) {
        self.records = Records::empty_at(offset, history.unwrap_or_default());
        (self.high_watermark, self.synced, self.checkpoint) = (offset, offset, offset);
    }

    /// Refused above the high watermark.
    pub fn delete_before(&mut self, offset: Offset) {
        if offset <= self.high_watermark {
            self.records.drop_before(offset);
            let earliest = replica::Log::bounds(self).earliest;
            self.records.epochs.truncate_before(earliest);
            (self.synced, self.checkpoint) = (self.synced.max(offset), self.checkpoint.max(offset));
        }
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpoint) = (self.end(), self.high_watermark);
    }

    /// Loses up to `count` records of the unsynced tail, and all that was in memory.
    pub fn reopen(&mut self, count: usize) {
        self.truncate_to(
            Offset(self.end().0.saturating_sub_unsigned(count as u64)).max(self.synced),
        );
        (self.high_watermark, self.commit, self.tiered) = (self.checkpoint, Commit::ByCaller, None);
    }
}
