//! A segment's aborted transactions, by the offsets of their markers: Kafka's `.txnindex`.
//!
//! Only entries that have not reached their file yet are held here.

use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::Disk;

use super::index::{Entries, sum_of};
use super::manifest::Listed;
use super::names::Kind;
use crate::error::Result;
use crate::types::Offset;

const ENTRY_BYTES: usize = Kind::Aborts.entry_bytes();
const VERSION: i16 = 0;

/// The file is read, and checked, in pages of this many entries.
pub const PAGE_ENTRIES: usize = 90;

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
    /// [`sum_of`] each page of the file. Empty if the file is lost, so that no read of it passes.
    pub page_sums: Vec<u32>,
}

impl Aborts {
    pub fn none() -> Aborts {
        Aborts::stored(&[])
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

    /// Notes that the first `bytes` of the pending entries are in the file.
    pub fn note_stored(&mut self, bytes: usize) {
        let stored = self.entries.pending[..bytes].chunks_exact(ENTRY_BYTES);
        for (at, entry) in (self.entries.stored..).zip(stored) {
            if (at as usize).is_multiple_of(PAGE_ENTRIES) {
                self.page_sums.push(0);
            }
            if let Some(sum) = self.page_sums.get_mut(at as usize / PAGE_ENTRIES) {
                *sum = sum.wrapping_add(sum_of(Kind::Aborts, at, entry));
            }
        }
        self.entries.note_stored(bytes);
    }

    /// Those that a manifest lists, if the file has just them.
    pub fn load_listed(disk: &Disk, dir: &Path, listed: &Listed) -> Result<Option<Aborts>> {
        let [.., (count, sum)] = listed.indexes;
        if count == 0 {
            return Ok(Some(Aborts::none()));
        }
        let bytes = disk.read_file(&Kind::Aborts.path(dir, listed.base))?.unwrap_or_default();
        let aborts = bytes.get(..count as usize * ENTRY_BYTES).map(Aborts::stored);
        Ok(aborts.filter(|it| it.entries.sum() == sum))
    }

    /// For a segment whose file is wrong, and cannot be rebuilt.
    pub fn lost(listed: &Listed) -> Aborts {
        let [.., (count, stored_sum)] = listed.indexes;
        let entries = Entries { stored_sum, ..Entries::new(Kind::Aborts, count) };
        Aborts { entries, last: listed.last_abort, page_sums: Vec::new() }
    }

    pub fn are_lost(&self) -> bool {
        self.page_sums.len() < (self.entries.stored as usize).div_ceil(PAGE_ENTRIES)
    }

    /// Those of a sealed segment that no manifest lists. `None` if the file looks wrong.
    pub fn load(disk: &Disk, dir: &Path, base: Offset) -> Result<Option<Aborts>> {
        let bytes = disk.read_file(&Kind::Aborts.path(dir, base))?.unwrap_or_default();
        let aborts = bytes.len().is_multiple_of(ENTRY_BYTES).then(|| Aborts::stored(&bytes));
        Ok(aborts.filter(|it| it.last >= Some(base)))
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
        Ok(later
            .all(|it| it.abort.last >= end)
            .then(|| Aborts::stored(&bytes[..count * ENTRY_BYTES])))
    }

    fn stored(bytes: &[u8]) -> Aborts {
        let last =
            (bytes.len() / ENTRY_BYTES).checked_sub(1).and_then(|at| Entry::decode(bytes, at));
        let entries = Entries { pending: bytes.to_vec(), ..Entries::new(Kind::Aborts, 0) };
        let mut aborts =
            Aborts { entries, last: last.map(|it| it.abort.last), page_sums: Vec::new() };
        aborts.note_stored(bytes.len());
        aborts
    }
}
