//! What one segment's files hold, and the blocking calls that make, load and remove them.

use std::path::{Path, PathBuf};

use tailrace_runtime::{Disk, File, OpenMode};

use super::aborts::Aborts;
use super::index::{Entries, Indexes, Which};
use super::manifest::Listed;
use super::names::Kind;
use super::placement::Gaps;
use crate::batch::BatchHeader;
use crate::error::Result;
use crate::types::Offset;

/// Indexes hold positions, and offsets from the base, in 31 bits.
pub const MAX_SEGMENT_BYTES: u64 = i32::MAX as u64;

#[derive(Clone, Debug)]
pub struct Segment {
    pub base: Offset,
    /// The whole batches that readers may be shown. A write in flight lies past this.
    pub size_bytes: u64,
    pub gaps: Gaps,
    /// The offset after its last batch, unless its gaps are unknown.
    pub end: Offset,
    pub indexes: Indexes,
    pub aborts: Aborts,
    /// What the span of its timestamps is counted from. Only the active segment needs it.
    pub first_timestamp: Option<i64>,
    /// When its first and last batches were appended, by the clock or as near as recovery can tell.
    pub opened_ms: i64,
    pub written_ms: i64,
}

impl Segment {
    pub fn empty(base: Offset) -> Segment {
        Segment {
            base,
            size_bytes: 0,
            gaps: Gaps::Absent,
            end: base,
            indexes: Indexes::empty(base),
            aborts: Aborts::none(),
            first_timestamp: None,
            opened_ms: 0,
            written_ms: 0,
        }
    }

    /// The time of its newest record, or of its last write if no record has one.
    pub fn newest_ms(&self) -> i64 {
        Some(self.indexes.max_timestamp()).filter(|&it| it >= 0).unwrap_or(self.written_ms)
    }

    /// Whether the indexes can name this batch's offsets.
    pub fn can_index(&self, last_offset: Offset) -> bool {
        last_offset.0.checked_sub(self.base.0).is_some_and(|it| (0..=i32::MAX.into()).contains(&it))
    }

    /// Takes in the batch that now ends the file.
    pub fn add(&mut self, header: &BatchHeader, index_interval_bytes: u32) {
        let follows_gap = self.gaps != Gaps::Unknown && header.base_offset() > self.end;
        if follows_gap {
            self.gaps = Gaps::Indexed;
        } else if header.base_offset() < self.end {
            // One of the two is damaged, and the other's entry could vouch for it.
            self.gaps = Gaps::Unknown;
        }
        self.end = header.last_offset().next();
        self.indexes.add(self.size_bytes, header, index_interval_bytes, follows_gap);
        self.size_bytes += header.size_bytes() as u64;
        self.first_timestamp.get_or_insert(header.max_timestamp());
    }

    /// Of the offset index, the time index and the aborted transactions.
    pub fn index_entries(&self) -> [&Entries; 3] {
        let [offsets, times] = Which::BOTH.map(|which| self.indexes.entries(which));
        [offsets, times, &self.aborts.entries]
    }

    /// Notes that the first `bytes` of an index's pending entries are in its file.
    pub fn note_stored(&mut self, kind: Kind, bytes: usize) {
        match Which::BOTH.into_iter().find(|it| it.kind() == kind) {
            Some(which) => self.indexes.note_stored(which, bytes),
            None => self.aborts.note_stored(bytes),
        }
    }

    /// Writes and syncs the pending entries of a segment that nothing else is using.
    pub fn store_indexes(&mut self, disk: &Disk, path: impl Fn(Kind) -> PathBuf) -> Result<()> {
        self.indexes.close_time_index();
        for at in 0..if self.aborts.count() > 0 { 3 } else { 2 } {
            let entries = self.index_entries()[at];
            let mode = if entries.stored > 0 { OpenMode::Create } else { OpenMode::Replace };
            let file = disk.open(&path(entries.kind), mode)?;
            file.write_all_at(&entries.pending, entries.stored_bytes())?;
            file.sync()?;
            self.note_stored(entries.kind, entries.pending.len());
        }
        Ok(())
    }

    /// Makes the three files, empty and not yet durable, and returns the log file.
    pub fn create_files(disk: &Disk, dir: &Path, base: Offset) -> Result<File> {
        for which in Which::BOTH {
            disk.open(&which.kind().path(dir, base), OpenMode::Replace)?;
        }
        Ok(disk.open(&Kind::Log.path(dir, base), OpenMode::Replace)?)
    }

    pub fn remove_files(disk: &Disk, dir: &Path, base: Offset) -> Result<()> {
        Ok(Kind::OF_A_SEGMENT
            .iter()
            .try_for_each(|kind| disk.remove_file(&kind.path(dir, base)))?)
    }

    /// Loads the synced first `size_bytes` of a segment from the ends of its indexes, which hold
    /// `counts` entries for that part, or nothing else if `None`. Indexes that look wrong give `None`.
    pub fn load(
        disk: &Disk,
        dir: &Path,
        base: Offset,
        size_bytes: u64,
        counts: Option<[u32; 2]>,
    ) -> Result<Option<Segment>> {
        let (mut stored, mut last) = ([0; 2], [None; 2]);
        for which in Which::BOTH {
            let file = match disk.open(&which.kind().path(dir, base), OpenMode::Read) {
                Err(error) if error.is_not_found() => return Ok(None),
                other => other?,
            };
            let (file_bytes, entry_bytes) = (file.size_bytes()?, which.entry_bytes() as u64);
            let used_bytes =
                counts.map_or(file_bytes, |it| u64::from(it[which as usize]) * entry_bytes);
            if used_bytes > file_bytes
                || !used_bytes.is_multiple_of(entry_bytes)
                || used_bytes > size_bytes
            {
                return Ok(None);
            }
            let mut bytes = vec![0; used_bytes.min(entry_bytes) as usize];
            file.read_exact_at(&mut bytes, used_bytes.saturating_sub(entry_bytes))?;
            let entry = which.decode(&bytes, 0, base);
            // Kafka pads an open index with zeros.
            let plausible = match (which, entry) {
                (Which::Offsets, None) => true,
                (Which::Times, None) => size_bytes == 0,
                (Which::Offsets, Some(it)) => {
                    (it.offset, it.value) > (base, 0) && (0..size_bytes as i64).contains(&it.value)
                }
                (Which::Times, Some(it)) => it.offset >= base && it.value > 0,
            };
            if !plausible {
                return Ok(None);
            }
            (stored[which as usize], last[which as usize]) =
                ((used_bytes / entry_bytes) as u32, entry);
        }
        let indexes = Indexes::stored(base, stored, last);
        let gaps = if size_bytes == 0 { Gaps::Absent } else { Gaps::Unknown };
        Ok(Some(Segment { size_bytes, gaps, indexes, ..Segment::empty(base) }))
    }

    /// One that has been loaded, if the ends of its indexes are as `listed`.
    pub fn if_listed(mut self, listed: &Listed) -> Option<Segment> {
        for which in Which::BOTH {
            let (count, sum) = listed.indexes[which as usize];
            (self.indexes.count(which) == count)
                .then(|| self.indexes.set_stored_sum(which, sum))?;
        }
        (self.gaps, self.end) = (listed.gaps, listed.end);
        (self.indexes.max_timestamp() == listed.max_timestamp).then_some(self)
    }

    /// Replaces the offset index and the time index with entries that are all pending.
    pub fn replace_indexes(&mut self, disk: &Disk, dir: &Path) -> Result<()> {
        self.indexes.close_time_index();
        for which in Which::BOTH {
            let pending = &self.indexes.entries(which).pending;
            disk.replace_file(&which.kind().path(dir, self.base), pending)?;
            self.indexes.note_stored(which, pending.len());
        }
        Ok(())
    }
}
