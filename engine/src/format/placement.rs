//! Whether a batch has the offsets and the epoch that it was stored with. Its checksum covers neither.
//!
//! A batch begins where the one before it ends, unless it follows a gap, and each one that does has an
//! entry in the offset index. So an offset cannot change unseen, even within a gap that compaction left.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::Path;

use tailrace_runtime::{Disk, File, IoOwner, OpenMode};

use super::epochs::Epochs;
use super::index::{Entry, Which};
use super::names::Kind;
use super::scan::Scanner;
use super::segment::Segment;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::types::Offset;

/// How much of an index a [`Walk`] holds.
const INDEX_STEP_BYTES: u64 = 64 << 10;

/// What is known of the offsets that a segment skips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gaps {
    /// Another program indexed it, so only the order of its offsets can be checked.
    Unknown = 0,
    /// It skips none before its last batch.
    Absent = 1,
    /// Each batch after one is in the offset index.
    Indexed = 2,
}

impl Gaps {
    pub fn from_code(code: u8) -> Option<Gaps> {
        [Gaps::Unknown, Gaps::Absent, Gaps::Indexed].get(usize::from(code)).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misplaced {
    #[error("the offsets are out of order")]
    Order,
    #[error("the batch has other offsets than it was written at")]
    Offsets,
    #[error("the batch has another epoch than it was written in")]
    Epoch,
    #[error("the batch and its index disagree")]
    Index,
}

impl Misplaced {
    /// For a reader. The index may be what is wrong, and then a retry soon succeeds.
    pub fn error(self, path: &Path, position: u64) -> Error {
        match self {
            Misplaced::Index => Error::doubt(path, format!("at byte {position} {self}")),
            _ => Error::corrupt(path, position, self),
        }
    }
}

/// What the batches of one segment are held against, in the order of their positions.
#[derive(Clone)]
pub struct Placement {
    base: Offset,
    gaps: Gaps,
    end: Offset,
    epochs: Epochs,
    /// The part of the offset index that has not been passed, if [`Placement::needs_index`].
    pub entries: VecDeque<Entry>,
}

impl Placement {
    /// For a segment whose offsets are all below `end`.
    pub fn of(segment: &Segment, end: Offset, epochs: &Epochs) -> Placement {
        let (base, gaps) = (segment.base, segment.gaps);
        let end = if gaps == Gaps::Unknown { end } else { end.min(segment.end) };
        Placement { base, gaps, end, epochs: epochs.covering(base..end), entries: VecDeque::new() }
    }

    /// For a segment whose index has proved to be damaged.
    pub fn without_index(segment: &Segment, end: Offset, epochs: &Epochs) -> Placement {
        Placement { gaps: Gaps::Unknown, ..Placement::of(segment, end, epochs) }
    }

    pub fn needs_index(&self) -> bool {
        self.gaps == Gaps::Indexed
    }

    /// Whether a batch that passes after a gap is surely in its place.
    pub fn is_exact(&self) -> bool {
        self.gaps != Gaps::Unknown
    }

    /// `due` is where the batch before this one ends, if the caller has seen that.
    pub fn check(
        &mut self,
        position: u64,
        header: &BatchHeader,
        due: Option<Offset>,
    ) -> Result<(), Misplaced> {
        let (base, due) = (header.base_offset(), if position == 0 { Some(self.base) } else { due });
        if base < due.unwrap_or(self.base) || header.last_offset() >= self.end {
            return Err(Misplaced::Order);
        }
        while self.entries.pop_front_if(|it| it.value < position as i64).is_some() {}
        let follows_gap = due.is_some_and(|due| base > due);
        match (self.gaps, self.entries.front().filter(|it| it.value == position as i64)) {
            (Gaps::Absent, _) if follows_gap => Err(Misplaced::Offsets),
            (Gaps::Indexed, None) if follows_gap => Err(Misplaced::Index),
            (Gaps::Indexed, Some(it)) if it.offset != header.last_offset() => Err(Misplaced::Index),
            _ if !self.epochs.admit(header) => Err(Misplaced::Epoch),
            _ => Ok(()),
        }
    }
}

/// A cold scan of a segment whose index is all in its file. It gives only batches that are in their
/// places. It blocks.
pub struct Walk {
    pub scanner: Scanner,
    disk: Disk,
    placement: Placement,
    /// With the part of it that has not been read.
    index: Option<(File, Range<u64>)>,
    due: Option<Offset>,
}

impl Walk {
    pub fn open(disk: &Disk, dir: &Path, placement: Placement, part: Range<u64>) -> Result<Walk> {
        let open = |kind: Kind| disk.open(&kind.path(dir, placement.base), OpenMode::Read);
        let file = open(Kind::Log)?;
        let scanner = Scanner::cold(disk, IoOwner::BACKGROUND, file, part.start, part.end);
        let mut index = None;
        if placement.needs_index() {
            let file = open(Kind::OffsetIndex)?;
            index = Some((file.clone(), 0..file.size_bytes()?));
        }
        Ok(Walk { scanner, disk: disk.clone(), placement, index, due: None })
    }

    pub fn next_header(&mut self) -> Result<Option<BatchHeader>> {
        let Some(header) = self.scanner.next_header()? else { return Ok(None) };
        let position = self.scanner.position();
        self.read_index_through(position)?;
        let placed = self.placement.check(position, &header, self.due);
        placed.map_err(|why| why.error(self.scanner.path(), position))?;
        self.due = Some(header.last_offset().next());
        Ok(Some(header))
    }

    fn read_index_through(&mut self, position: u64) -> Result<()> {
        let Some((file, unread)) = &mut self.index else { return Ok(()) };
        let Placement { base, entries, .. } = &mut self.placement;
        while !unread.is_empty() && entries.back().is_none_or(|it| it.value < position as i64) {
            let mut bytes = vec![0; (unread.end - unread.start).min(INDEX_STEP_BYTES) as usize];
            self.disk.read_cold(file, IoOwner::BACKGROUND, &mut bytes, unread.start)?;
            unread.start += bytes.len() as u64;
            *entries = (0..).map_while(|at| Which::Offsets.decode(&bytes, at, *base)).collect();
        }
        Ok(())
    }
}

impl Error {
    /// A file may be damaged, and a look at all of its segment will tell. Clients retry this.
    pub(crate) fn doubt(path: &Path, detail: String) -> Error {
        Error::io("check", path, io::Error::new(io::ErrorKind::InvalidData, detail))
    }

    pub(crate) fn is_doubt(&self) -> bool {
        matches!(self, Error::Io { action: "check", .. })
    }
}
