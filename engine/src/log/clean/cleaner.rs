//! The work of one compaction pass, on a thread that may block: find each key's latest offset, then
//! copy segments without the records that it supersedes. It holds the key map and one batch.
//!
//! An aborted transaction's records all go. A marker goes like a tombstone, once its transaction has no batch left.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tailrace_runtime::{Disk, File, IoOwner, OpenMode};

use crate::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES, Record};
use crate::error::{Error, Result};
use crate::format::aborts::Entry;
use crate::format::index::Which;
use crate::format::names::Kind;
use crate::format::placement::{Placement, Walk};
use crate::format::segment::Segment;
use crate::format::{Abort, Scanner, swap};
use crate::types::Offset;

/// A slot of the key map: a 128-bit hash, an offset and a control byte.
const SLOT_BYTES: usize = 25;
const WRITE_BYTES: usize = 1 << 20;

/// A sealed segment.
#[derive(Clone)]
pub struct Input {
    pub base: Offset,
    pub size_bytes: u64,
    pub placement: Placement,
}

pub struct Pass {
    pub dir: Arc<Path>,
    pub cancelled: Arc<AtomicBool>,
    pub now_ms: i64,
    /// The delete horizon for the tombstones that this pass is the first to see.
    pub horizon_ms: i64,
    pub index_interval_bytes: u32,
    pub uses_reserve: bool,
    /// The last offset of each remembered producer. Its batch is kept, for the sequence number.
    pub producer_ends: HashSet<Offset>,
    /// Tombstones and markers from here on stay past their horizon.
    pub kept_from: Offset,
    /// The last offset of the first batch that stayed for that reason.
    pub first_held: OnceLock<Offset>,
    pub keys: KeyMap,
    /// Where each aborted transaction begins, by its producer and the offset of its marker.
    pub aborts: BTreeMap<(i64, Offset), Offset>,
    /// The producers with a batch that has been kept since their last marker.
    pub unfinished: Mutex<HashSet<i64>>,
}

/// The latest offset of each key in a range of the log.
#[derive(Default)]
pub struct KeyMap {
    /// Two keyed hashes, so that nobody can make two keys look alike.
    hashers: [RandomState; 2],
    latest: HashMap<[u64; 2], Offset, rustc_hash::FxBuildHasher>,
    /// Where the range ends. Records from here on are left alone.
    pub end: Offset,
}

impl KeyMap {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }
}

/// What became of a run of segments.
pub struct Cleaned {
    /// `None` if it is one segment and nothing in it would change.
    pub segment: Option<Segment>,
    /// When the first of its remaining tombstones may go.
    pub next_horizon_ms: Option<i64>,
}

impl Pass {
    fn check_cancelled(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Error::Closed) } else { Ok(()) }
    }

    /// The aborted transaction that a batch or a marker belongs to.
    fn abort_of(&self, header: &BatchHeader) -> Option<Abort> {
        let (producer_id, offset) = (header.producer_id(), header.base_offset());
        let (&(id, last), &first) = self.aborts.range((producer_id, offset)..).next()?;
        let belongs = header.is_transactional() && id == producer_id && first <= offset;
        belongs.then_some(Abort { producer_id, first, last })
    }

    fn each_batch(
        &self,
        disk: &Disk,
        inputs: &[Input],
        mut visit: impl FnMut(&mut Scanner, BatchHeader) -> Result<bool>,
    ) -> Result<()> {
        for Input { size_bytes, placement, .. } in inputs {
            let mut walk = Walk::open(disk, &self.dir, placement.clone(), 0..*size_bytes)?;
            while let Some(header) = walk.next_header()? {
                self.check_cancelled()?;
                if !visit(&mut walk.scanner, header)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Maps the keys from `from` to `to`, or as far as `map_bytes` reaches.
    pub fn map_keys(
        &mut self,
        disk: &Disk,
        inputs: &[Input],
        from: Offset,
        to: Offset,
        map_bytes: usize,
    ) -> Result<()> {
        // The table has a power of two of slots, and fills seven eighths of them.
        let max_keys = (1usize << (map_bytes / SLOT_BYTES).max(8).ilog2()) / 8 * 7;
        let mut keys = KeyMap { end: to, ..KeyMap::default() };
        keys.latest.reserve(max_keys.min(to.0.abs_diff(from.0) as usize));
        self.each_batch(disk, inputs, |scanner, header| {
            if header.last_offset() < from
                || header.is_control()
                || self.abort_of(&header).is_some()
            {
                return Ok(true);
            }
            scanner.with_verified(|batch| {
                for record in batch.records()?.iter() {
                    let Record { offset, key: Some(key), .. } = record? else { continue };
                    let hash = keys.hash(key);
                    if offset < from {
                        continue;
                    } else if let Some(latest) = keys.latest.get_mut(&hash) {
                        *latest = offset;
                    } else if keys.latest.len() < max_keys {
                        keys.latest.insert(hash, offset);
                    } else {
                        keys.end = offset;
                        return Ok(false);
                    }
                }
                Ok(true)
            })
        })?;
        self.keys = keys;
        Ok(())
    }

    /// Writes the drafts of the one segment that replaces `inputs`. With `is_last`, their last batch
    /// is kept even if empty, so that a reader can get past the offsets that it covered.
    pub fn clean(&self, disk: &Disk, inputs: &[Input], is_last: bool) -> Result<Cleaned> {
        let base = inputs[0].base;
        let mut draft = Draft {
            pass: self,
            disk,
            file: None,
            segment: Segment::empty(base),
            buffer: Vec::new(),
        };
        // One that another program has indexed needs an index that shows its gaps.
        let mut has_changed = inputs.len() > 1 || !inputs[0].placement.is_exact();
        let mut next_horizon_ms = None;
        let mut remaining_bytes: u64 = inputs.iter().map(|input| input.size_bytes).sum();
        let mut unfinished = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner);
        let mut stables = Stables::new(self);
        self.each_batch(disk, inputs, |scanner, header| {
            remaining_bytes -= header.size_bytes() as u64;
            let must_stay = is_last && remaining_bytes == 0
                || self.producer_ends.contains(&header.last_offset());
            scanner.with_verified(|batch| {
                let is_needed = header.is_control() && unfinished.remove(&header.producer_id());
                let Filtered { rewritten, kept, horizon_ms } = self.filter(batch, is_needed)?;
                let is_dropped = kept == 0 && !must_stay;
                if !header.is_control() {
                    if header.is_transactional() && !is_dropped {
                        unfinished.insert(header.producer_id());
                    }
                } else if let Some(abort) =
                    self.abort_of(&header).filter(|it| kept > 0 && it.last == header.base_offset())
                {
                    draft.segment.aborts.add(Entry { abort, stable: stables.at(abort.last) });
                }
                has_changed |= is_dropped || rewritten.is_some();
                next_horizon_ms = next_horizon_ms.into_iter().chain(horizon_ms).min();
                match &rewritten {
                    _ if is_dropped => {}
                    // Until something changes, the draft is the old file, and nothing is written.
                    _ if !has_changed => draft.segment.add(&header, self.index_interval_bytes),
                    Some((header, body)) => draft.add(header, body),
                    None => draft.add(&header, &batch.as_bytes()[HEADER_BYTES..]),
                }
                Ok(())
            })?;
            if draft.buffer.len() >= WRITE_BYTES {
                draft.write()?;
            }
            if draft.segment.indexes.entries(Which::Offsets).pending.len() >= WRITE_BYTES {
                draft.store_indexes()?;
            }
            Ok(true)
        })?;
        let segment = if has_changed { Some(draft.finish()?) } else { None };
        Ok(Cleaned { segment, next_horizon_ms })
    }

    /// `is_needed` says of a marker that its transaction still has a batch.
    fn filter(&self, batch: Batch<'_>, is_needed: bool) -> Result<Filtered, BatchError> {
        let header = batch.header();
        if is_needed || header.base_offset() >= self.keys.end {
            let kept = header.record_count().max(1);
            return Ok(Filtered { rewritten: None, kept, horizon_ms: None });
        }
        let (is_marker, is_aborted) = (header.is_control(), self.abort_of(header).is_some());
        let is_due = header.delete_horizon().is_some_and(|horizon_ms| horizon_ms <= self.now_ms);
        let is_past_horizon = is_due && header.last_offset() < self.kept_from;
        let keep = |record: &Record<'_>| {
            let is_latest = |key| {
                self.keys.latest.get(&self.keys.hash(key)).is_none_or(|&it| it <= record.offset)
            };
            if is_marker {
                return !is_past_horizon;
            }
            record.offset >= self.keys.end
                || !is_aborted
                    && record.key.is_some_and(is_latest)
                    && (record.value.is_some() || !is_past_horizon)
        };
        let records = batch.records()?;
        let (mut kept, mut has_tombstone) = (0, false);
        for record in records.iter() {
            let record = record?;
            if keep(&record) {
                (kept, has_tombstone) =
                    (kept + 1, has_tombstone || is_marker || record.value.is_none());
            }
        }
        if is_due && has_tombstone {
            self.first_held.get_or_init(|| header.last_offset());
        }
        // Its clock starts only when the values before a tombstone are gone, which takes the whole
        // batch being in the map.
        let is_mapped = header.last_offset() < self.keys.end;
        let stamp = (has_tombstone && is_mapped && header.delete_horizon().is_none())
            .then_some(self.horizon_ms);
        let rewritten = (kept != header.record_count() || stamp.is_some())
            .then(|| records.rewrite(keep, stamp));
        let horizon_ms = stamp.or(header.delete_horizon()).filter(|_| has_tombstone);
        Ok(Filtered { rewritten: rewritten.transpose()?, kept, horizon_ms })
    }
}

/// For each marker, in order, the offset below which every aborted transaction has ended.
struct Stables {
    /// The first offset and marker of each, the earliest last.
    open: Vec<(Offset, Offset)>,
}

impl Stables {
    fn new(pass: &Pass) -> Stables {
        let mut open = Vec::from_iter(pass.aborts.iter().map(|(&(_, last), &first)| (first, last)));
        open.sort_unstable_by(|a, b| b.cmp(a));
        Stables { open }
    }

    fn at(&mut self, marker: Offset) -> Offset {
        while self.open.pop_if(|it| it.1 <= marker).is_some() {}
        self.open.last().map_or(marker.next(), |it| it.0.min(marker.next()))
    }
}

struct Filtered {
    /// `None` if the batch stays as it is.
    rewritten: Option<(BatchHeader, Vec<u8>)>,
    kept: i32,
    horizon_ms: Option<i64>,
}

struct Draft<'a> {
    pass: &'a Pass,
    disk: &'a Disk,
    /// Made by the first write.
    file: Option<File>,
    segment: Segment,
    /// The end of the segment, not yet written.
    buffer: Vec<u8>,
}

impl Draft<'_> {
    fn add(&mut self, header: &BatchHeader, body: &[u8]) {
        self.segment.add(header, self.pass.index_interval_bytes);
        self.buffer.extend_from_slice(header.as_bytes());
        self.buffer.extend_from_slice(body);
    }

    fn write(&mut self) -> Result<File> {
        let position = self.segment.size_bytes - self.buffer.len() as u64;
        let file = self.file.take().map_or_else(|| self.start_file(position), Ok)?;
        self.put(&file, &self.buffer, position)?;
        self.buffer.clear();
        Ok(self.file.insert(file).clone())
    }

    /// Makes the file, with the first `unchanged_bytes` of the old one.
    fn start_file(&self, unchanged_bytes: u64) -> Result<File> {
        let (dir, base) = (&self.pass.dir, self.segment.base);
        let old = self.disk.open(&Kind::Log.path(dir, base), OpenMode::Read)?;
        let file = self.disk.open(&swap::draft_path(dir, base, Kind::Log), OpenMode::Replace)?;
        let mut piece = Vec::new();
        for position in (0..unchanged_bytes).step_by(WRITE_BYTES) {
            self.pass.check_cancelled()?;
            piece.resize(WRITE_BYTES.min((unchanged_bytes - position) as usize), 0);
            self.disk.read_cold(&old, IoOwner::BACKGROUND, &mut piece, position)?;
            self.put(&file, &piece, position)?;
        }
        Ok(file)
    }

    fn put(&self, file: &File, bytes: &[u8], position: u64) -> Result<()> {
        if !bytes.is_empty() {
            self.disk.admit_blocking(bytes.len() as u64, self.pass.uses_reserve)?;
            file.write_all_at(bytes, position)?;
            file.start_writeback(position, bytes.len() as u64);
        }
        Ok(())
    }

    fn store_indexes(&mut self) -> Result<()> {
        let (dir, base) = (&self.pass.dir, self.segment.base);
        self.segment.store_indexes(self.disk, |kind| swap::draft_path(dir, base, kind))
    }

    fn finish(mut self) -> Result<Segment> {
        self.write()?.sync()?;
        self.store_indexes()?;
        Ok(self.segment)
    }
}
