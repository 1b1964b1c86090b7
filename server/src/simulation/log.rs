//! A log in memory, with the engine's own record of epochs. Each record's value is unique.

use tailrace_engine::format::Epochs;
use tailrace_engine::local::Bounds;
use tailrace_engine::{LeaderEpoch, Offset};

use crate::replica::divergence::EpochEnd;

pub type Record = (LeaderEpoch, u32);

#[derive(Default)]
pub struct Log {
    pub values: Vec<u32>,
    pub high_watermark: usize,
    epochs: Epochs,
    synced: usize,
    /// The high watermark that a crash goes back to.
    checkpoint: usize,
}

impl Log {
    pub fn end(&self) -> Offset {
        Offset(self.values.len() as i64)
    }

    pub fn bounds(&self) -> Bounds {
        let high_watermark = Offset(self.high_watermark as i64);
        Bounds {
            earliest: Offset(0),
            start: Offset(0),
            last_stable: high_watermark,
            high_watermark,
            end: self.end(),
        }
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.at(Offset(self.end().0 - 1))
    }

    pub fn end_of(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        self.epochs.end_of(epoch, self.end())
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.assign(epoch, self.end());
    }

    pub fn append(&mut self, (epoch, value): Record) {
        self.begin_epoch(epoch);
        self.values.push(value);
    }

    pub fn read(&self, from: Offset, until: Offset) -> impl Iterator<Item = Record> {
        (from.0..until.0).map(|at| (self.epochs.at(Offset(at)).unwrap(), self.values[at as usize]))
    }

    pub fn commit_through(&mut self, offset: Offset) {
        self.high_watermark = self.high_watermark.max(offset.min(self.end()).0 as usize);
    }

    /// Durable at once, as in the engine.
    pub fn truncate_to(&mut self, offset: Offset) {
        self.values.truncate(offset.0 as usize);
        self.epochs.truncate_from(self.end());
        for mark in [&mut self.high_watermark, &mut self.synced, &mut self.checkpoint] {
            *mark = self.values.len().min(*mark);
        }
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpoint) = (self.values.len(), self.high_watermark);
    }

    /// Loses up to `records` of the unsynced tail.
    pub fn crash(&mut self, records: usize) {
        self.truncate_to(Offset(self.values.len().saturating_sub(records).max(self.synced) as i64));
        self.high_watermark = self.checkpoint;
    }
}
