//! Remote segments: the layout of their objects, and what a log knows of them. The store itself, and
//! the record of what it holds, are the broker's. docs/reference/formats.md has the layout.

mod index;
mod layout;
mod source;

pub use index::{CHUNK_BYTES, Chunk, ChunkIndex};
pub use layout::{Flaw, History, Layout, Section};
pub use source::{Downloaded, Object};

use crate::types::{LeaderEpoch, Offset};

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
