//! A read, and its answer. The answer says where the bytes are and can cross to another shard, which
//! sends them.

use bytes::Bytes;
use tailrace_runtime::FileRange;

use crate::format::{Abort, Downloaded};
use crate::log::state::{Bounds, Visibility};
use crate::types::Offset;

/// What to read.
#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    /// The read starts with the batch that holds this offset, or the next one there is.
    pub offset: Offset,
    /// It returns whole batches up to this size.
    pub max_bytes: usize,
    /// Whether a first batch that is larger is returned all the same.
    pub at_least_one: bool,
    /// Where it must stop.
    pub visibility: Visibility,
    /// Whether the bytes will be copied anyway, which makes the memory tail better than the page cache.
    pub will_copy: bool,
}

impl ReadRequest {
    /// For committed batches, at least one, that will be sent without a copy.
    pub fn new(offset: Offset, max_bytes: usize) -> ReadRequest {
        let visibility = Visibility::HighWatermark;
        ReadRequest { offset, max_bytes, at_least_one: true, visibility, will_copy: false }
    }
}

/// Whole batches, from one segment.
pub enum Source {
    /// Slices of the memory tail, which stay charged to it while they live.
    Memory(Vec<Bytes>),
    /// Part of a segment, which stays readable if the segment is deleted.
    File(FileRange),
    /// Part of a segment that the cold lane has read.
    Staged(Staged),
    /// Part of a remote segment.
    Remote(Downloaded),
}

/// Batches in the cold lane's pool. Whoever cannot send them soon drops the copy, and keeps its [`Staged::place`].
pub struct Staged {
    /// The copy.
    pub pieces: Vec<Bytes>,
    /// Where it came from.
    pub range: FileRange,
    /// What a reader of all of it asks for next. `None` once it has been cut short.
    pub next_offset: Option<Offset>,
}

impl Staged {
    /// Where the pieces that it still has can be read again. That read fails if they have changed.
    pub fn place(&self) -> FileRange {
        self.range.in_place_of(&self.pieces)
    }

    pub(crate) fn truncate(&mut self, max_bytes: usize) {
        if max_bytes < self.range.size_bytes {
            (self.range.size_bytes, self.next_offset) = (max_bytes, None);
            truncate(&mut self.pieces, max_bytes);
        }
    }
}

fn truncate(slices: &mut Vec<Bytes>, mut room: usize) {
    slices.retain_mut(|slice| {
        slice.truncate(room);
        room -= slice.len();
        !slice.is_empty()
    });
}

impl Source {
    /// No batches.
    pub const EMPTY: Source = Source::Memory(Vec::new());

    /// The size of the batches.
    pub fn size_bytes(&self) -> usize {
        match self {
            Source::Memory(slices) => slices.iter().map(Bytes::len).sum(),
            Source::File(range) | Source::Staged(Staged { range, .. }) => range.size_bytes,
            Source::Remote(remote) => remote.size_bytes,
        }
    }

    /// Whether the batches took a read of a disk or of the remote store.
    pub fn is_cold(&self) -> bool {
        matches!(self, Source::Staged(_) | Source::Remote(_))
    }

    /// What a reader of cold batches asks for next, if that is known.
    pub fn next_offset(&self) -> Option<Offset> {
        match self {
            Source::Staged(it) => it.next_offset,
            Source::Remote(it) => it.next_offset,
            _ => None,
        }
    }
}

/// The answer to a [`ReadRequest`].
pub struct ReadPlan {
    /// The batches.
    pub source: Source,
    /// The size of the first of them, or 0.
    pub first_batch_bytes: usize,
    /// The log's offsets when the read began.
    pub bounds: Bounds,
    /// How many bytes a read with no size limit would give, or `u64::MAX` if waiting would bring
    /// this read no more, as at the end of a segment.
    pub available_bytes: u64,
    /// For [`Visibility::LastStable`]: the aborted transactions that may overlap the batches, by first offset.
    pub aborts: Vec<Abort>,
}

impl ReadPlan {
    pub(crate) fn empty(bounds: Bounds) -> ReadPlan {
        let (source, aborts) = (Source::EMPTY, Vec::new());
        ReadPlan { source, first_batch_bytes: 0, bounds, available_bytes: 0, aborts }
    }

    /// Cuts the plan down to `max_bytes`. It is left empty, or with at least one whole batch and
    /// perhaps the start of another, which Kafka's clients expect and drop.
    pub fn trim(&mut self, max_bytes: usize) {
        match &mut self.source {
            _ if max_bytes < self.first_batch_bytes => self.source = Source::EMPTY,
            Source::File(range) => range.size_bytes = range.size_bytes.min(max_bytes),
            Source::Memory(slices) => truncate(slices, max_bytes),
            Source::Staged(staged) => staged.truncate(max_bytes),
            Source::Remote(remote) if max_bytes < remote.size_bytes => {
                (remote.size_bytes, remote.next_offset) = (max_bytes, None);
                truncate(&mut remote.pieces, max_bytes);
            }
            Source::Remote(_) => {}
        }
    }
}
