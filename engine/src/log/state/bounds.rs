//! A log's offsets, and how far into them a reader may see.

use crate::types::{LeaderEpoch, Offset};

/// How far a reader may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// All that is written: for followers.
    LogEnd,
    /// All that is committed.
    HighWatermark,
    /// All that is committed and precedes every undecided transaction.
    LastStable,
}

/// A log's offsets at one moment. Each is at least the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The first offset kept, here or in the remote store.
    pub earliest: Offset,
    /// The first offset kept here.
    pub start: Offset,
    /// See [`Visibility::LastStable`].
    pub last_stable: Offset,
    /// See [`Visibility::HighWatermark`].
    pub high_watermark: Offset,
    /// The offset that the next record will get.
    pub end: Offset,
}

impl Bounds {
    /// The first offset that such a reader may not see.
    pub fn limit(&self, visibility: Visibility) -> Offset {
        match visibility {
            Visibility::LogEnd => self.end,
            Visibility::HighWatermark => self.high_watermark,
            Visibility::LastStable => self.last_stable,
        }
    }
}

/// The part of a partition that is safely in the remote store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiered {
    /// Its first offset.
    pub start: Offset,
    /// The offset after its last.
    pub end: Offset,
    /// The epoch that wrote its last offset. A log that has another there holds other records.
    pub last_epoch: Option<LeaderEpoch>,
}
