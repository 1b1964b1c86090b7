//! A segment's aborted transactions, by the offsets of their markers: Kafka's `.txnindex`.
//!
//! Only entries that have not reached their file yet are held here.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::{Disk, OpenMode};

use super::index::Entries;
use super::names::Kind;
use crate::error::Result;
use crate::types::Offset;

const ENTRY_BYTES: usize = Kind::Aborts.entry_bytes();
const VERSION: i16 = 0;

/// A transaction that was aborted in one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort {
    /// Its producer.
    pub producer_id: i64,
    /// The offset of its first record.
    pub first: Offset,
    /// The offset of its marker.
    pub last: Offset,
}

impl Abort {
    /// Whether a reader of these offsets must know of it.
    pub fn overlaps(&self, offsets: &Range<Offset>) -> bool {
        self.last >= offsets.start && self.first < offsets.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub abort: Abort,
    /// Every transaction that began below this had ended by this marker. That ends a search.
    pub stable: Offset,
}

impl Entry {
    /// Entry number `at` of `bytes`, if it is plausible.
    pub fn decode(bytes: &[u8], at: usize) -> Option<Entry> {
        let mut bytes = bytes.chunks_exact(ENTRY_BYTES).nth(at)?;
        let (version, producer_id) = (bytes.get_i16(), bytes.get_i64());
        let [first, last, stable] = [(); 3].map(|()| Offset(bytes.get_i64()));
        (version == VERSION && first < last)
            .then_some(Entry { abort: Abort { producer_id, first, last }, stable })
    }
}

#[derive(Clone, Debug)]
pub struct Aborts {
    pub entries: Entries,
    /// The offset of the last marker.
    pub last: Option<Offset>,
}

impl Aborts {
    pub fn none() -> Aborts {
        Aborts::stored(0, None)
    }

    pub fn count(&self) -> usize {
        self.entries.count() as usize
    }

    pub fn add(&mut self, Entry { abort, stable }: Entry) {
        let pending = &mut self.entries.pending;
        pending.put_i16(VERSION);
        for field in [abort.producer_id, abort.first.0, abort.last.0, stable.0] {
            pending.put_i64(field);
        }
        self.last = Some(abort.last);
    }

    /// Those of a sealed segment, from the end of its file. `None` if that looks wrong.
    pub fn load(disk: &Disk, dir: &Path, base: Offset) -> Result<Option<Aborts>> {
        let file = disk.open(&Kind::Aborts.path(dir, base), OpenMode::Read)?;
        let (size_bytes, mut bytes) = (file.size_bytes()?, [0; ENTRY_BYTES]);
        if size_bytes == 0 || !size_bytes.is_multiple_of(ENTRY_BYTES as u64) {
            return Ok(None);
        }
        file.read_exact_at(&mut bytes, size_bytes - ENTRY_BYTES as u64)?;
        let last = Entry::decode(&bytes, 0).map(|it| it.abort.last).filter(|&it| it >= base);
        Ok(last.map(|_| Aborts::stored((size_bytes / ENTRY_BYTES as u64) as usize, last)))
    }

    /// Those before a checkpoint at `end`. What follows them in the file was never synced, so
    /// `None` if one of them comes after an entry that is implausible.
    pub fn load_before(
        disk: &Disk,
        dir: &Path,
        base: Offset,
        end: Offset,
    ) -> Result<Option<Aborts>> {
        let bytes = disk.read_file(&Kind::Aborts.path(dir, base))?.unwrap_or_default();
        let (mut count, mut last) = (0, None);
        while let Some(next) = Entry::decode(&bytes, count).map(|it| it.abort.last)
            && (last.map_or(base, Offset::next)..end).contains(&next)
        {
            (count, last) = (count + 1, Some(next));
        }
        let mut later =
            (count..bytes.len() / ENTRY_BYTES).filter_map(|at| Entry::decode(&bytes, at));
        Ok(later.all(|it| it.abort.last >= end).then(|| Aborts::stored(count, last)))
    }

    fn stored(count: usize, last: Option<Offset>) -> Aborts {
        Aborts { entries: Entries::new(Kind::Aborts, count as u32), last }
    }
}
