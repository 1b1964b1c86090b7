//! Opens a log's directory after a clean stop, a crash or a power cut. It blocks.
//!
//! | What is found | What happens |
//! |---|---|
//! | Bytes before the checkpoint | Trusted, and not read |
//! | A missing or implausible index, snapshot or epoch file | Rebuilt from the batches |
//! | An index that is not as the manifest lists it | The same |
//! | Damage before the checkpoint, or a listed segment that is short or missing | Kept, and named as a suspect |
//! | Damage past the checkpoint and before the synced mark | The same |
//! | Any other bad batch or gap past the checkpoint | The log ends there, and all after it is removed |
//! | No checkpoint that fits the files, as in a directory from Kafka | All but the last segment is trusted |
//! | A compacted segment that was being swapped in | The swap is finished |
//! | A read error | The open fails, and nothing is cut |
//!
//! When it returns, all that the log holds is durable.

mod cut;
mod expected;
mod replay;
mod synced_damage;
mod trusted;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use cut::{Cut, start_again};
use expected::Expected;
pub use replay::{Endings, Replay};
use tailrace_runtime::{DirEntry, Disk, OpenMode};

use super::segments::SegmentList;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::index::Which;
use crate::format::manifest::{Listed, Manifest};
use crate::format::names::{self, Kind};
use crate::format::producers::Producers;
use crate::format::segment::{MAX_SEGMENT_BYTES, Segment};
use crate::format::{Epochs, History, Scanner, swap, synced};
use crate::types::{Mark, Offset};

pub struct Recovered {
    pub list: SegmentList,
    pub producers: Producers,
    pub epochs: Epochs,
    pub point: RecoveryPoint,
    /// The segments that may be damaged.
    pub suspects: Vec<Offset>,
    pub dropped_below: Offset,
}

/// Where the next recovery would start.
pub struct RecoveryPoint {
    /// What the checkpoint file now says.
    pub checkpoint: Checkpoint,
    /// Its segment, as far as it trusts that.
    pub open: Listed,
    /// Snapshots that the next checkpoint replaces. Those at the start of a segment are kept.
    pub old_snapshots: Vec<Offset>,
    /// How many bytes lay past the checkpoint and were kept.
    pub scanned_bytes: u64,
}

struct Recovery<'a> {
    disk: &'a Disk,
    dir: &'a Path,
    index_interval_bytes: u32,
    now_ms: i64,
    /// Each segment's base offset and file size.
    sizes: BTreeMap<Offset, u64>,
    modified_ms: BTreeMap<Offset, i64>,
    snapshots: Vec<Offset>,
    /// The segments that have a `.txnindex`.
    with_aborts: BTreeSet<Offset>,
    expected: Expected,
    producers: Producers,
    epochs: Epochs,
    scanned_bytes: u64,
}

pub fn recover(
    disk: &Disk,
    dir: &Path,
    index_interval_bytes: u32,
    now_ms: i64,
) -> Result<Recovered> {
    let own = until_damage(Checkpoint::read(disk, dir), report)?;
    let manifest = until_damage(Manifest::read(disk, dir), report)?;
    let mut stored = own.or(manifest.as_ref().map(|it| it.checkpoint));
    let current = manifest.as_ref().filter(|it| stored.is_some_and(|own| it.covers(&own)));
    if let Some((stored, current)) = stored.as_mut().zip(current) {
        stored.log_start = stored.log_start.max(current.checkpoint.log_start);
    }
    if stored.is_none() {
        disk.create_dir(dir)?;
    }
    let entries = swap::finish_any(disk, dir)?;
    let (sizes, modified_ms, snapshots, producers, epochs, scanned_bytes) = Default::default();
    let mut recovery = Recovery {
        disk,
        dir,
        index_interval_bytes,
        now_ms,
        sizes,
        modified_ms,
        snapshots,
        with_aborts: BTreeSet::new(),
        expected: Expected::of(current, stored.as_ref()),
        producers,
        epochs,
        scanned_bytes,
    };
    let has_mark = entries.iter().any(|it| it.name == names::SYNCED);
    let indexes = recovery.sort_out(entries)?;
    if let Some(Checkpoint { mark, .. }) = stored {
        recovery.expected.restore_sealed((disk, dir), &mut recovery.sizes, mark.segment)?;
    }
    let synced = if has_mark { synced::read(disk, dir)? } else { None };
    let mut checkpoint = recovery.resume_point(stored, synced)?;
    recovery.sort_out_indexes(indexes)?;
    let is_foreign = stored.is_none_or(|stored| stored.mark != checkpoint.mark);
    let synced = synced.filter(|it| !is_foreign && *it > checkpoint.mark);
    match synced {
        Some(mark) => recovery.make_if_missing(mark.segment)?,
        // The scan may end the log before it.
        None if has_mark => synced::remove(disk, dir)?,
        None => {}
    }

    // A run that was killed may have left any of this in the page cache only. It is synced before it
    // is read, or a writeback could fail in between with no descriptor open to hear of it.
    let unsynced_from = if is_foreign { Offset(0) } else { checkpoint.mark.segment };
    for (&base, _) in recovery.sizes.range(unsynced_from..) {
        disk.open(&Kind::Log.path(dir, base), OpenMode::Read)?.sync()?;
    }

    let mut segments = recovery.load_trusted(&checkpoint)?;
    let mut open = Listed::of(&segments[segments.len() - 1]);
    recovery.load_history(&segments, checkpoint.mark.offset, current)?;
    let end = recovery.scan(&mut segments, checkpoint.mark, synced, is_foreign)?;

    for segment in &mut segments {
        segment.written_ms = recovery.modified_ms.get(&segment.base).copied().unwrap_or(now_ms);
        segment.opened_ms =
            segment.first_timestamp.filter(|&it| it >= 0).unwrap_or(segment.newest_ms());
    }

    disk.sync_dir(dir)?;

    let Recovery { sizes, snapshots, expected, producers, epochs, scanned_bytes, .. } = recovery;
    let mut old_snapshots: Vec<_> =
        snapshots.into_iter().filter(|it| !sizes.contains_key(it)).collect();
    checkpoint.log_start = checkpoint.log_start.clamp(segments[0].base, end.offset);
    if is_foreign {
        // Nothing else says how far to trust these files, and Kafka's may hold gaps that the next
        // recovery would take for the end. So the recovery point moves to the end now.
        checkpoint.mark = end;
        if end.offset > Offset(0) {
            for segment in &mut segments {
                let base = segment.base;
                segment.store_indexes(disk, |kind| kind.path(dir, base))?;
            }
            History::of(&producers, &epochs).write(disk, dir, end.offset)?;
            old_snapshots.extend((end.position > 0).then_some(end.offset));
        }
        checkpoint.index_entries =
            Which::BOTH.map(|which| segments[segments.len() - 1].indexes.count(which));
        open = Listed::of(&segments[segments.len() - 1]);
    }
    let suspects =
        Vec::from_iter(expected.suspects.into_iter().filter(|it| sizes.contains_key(it)));
    let sealed = segments.iter().take_while(|it| it.base < open.base).map(Listed::of);
    // With no manifest to say, any pass may have dropped some.
    let dropped_below = current.map_or(checkpoint.cleaned.to, |it| it.dropped_below);
    let found = Manifest {
        checkpoint,
        segments: sealed.chain([open]).collect(),
        damaged: suspects.clone(),
        dropped_below,
        epochs: epochs.clone(),
    };
    let is_listed = |it: &Manifest| {
        it.open(&checkpoint).is_some()
            && it.checkpoint.log_start <= checkpoint.log_start
            && it.segments == found.segments
    };
    if !manifest.as_ref().map_or(!found.lists_records(), is_listed) {
        found.write(disk, dir)?;
        disk.sync_dir(dir)?;
    }
    // A start that only the manifest has would go back if a full disk took that.
    if is_foreign || own.is_none_or(|own| own.log_start < checkpoint.log_start) {
        checkpoint.write(disk, dir)?;
    }
    let list = SegmentList::new(segments, checkpoint.log_start, end);
    let point = RecoveryPoint { checkpoint, open, old_snapshots, scanned_bytes };
    Ok(Recovered { list, producers, epochs, point, suspects, dropped_below })
}

fn report(damage: &Error) {
    tracing::error!("{damage}");
}

impl Recovery<'_> {
    /// Returns the indexes.
    fn sort_out(&mut self, entries: Vec<DirEntry>) -> Result<Vec<(Kind, Offset)>> {
        let mut indexes = Vec::new();
        for entry in entries.into_iter().filter(|entry| !entry.is_dir) {
            match names::parse(&entry.name) {
                Some((Kind::Log, base)) => {
                    self.sizes.insert(base, entry.size_bytes);
                    self.modified_ms.extend(entry.modified_ms.map(|it| (base, it)));
                }
                Some((Kind::Snapshot, offset)) => self.snapshots.push(offset),
                Some(index) => indexes.push(index),
                None if names::is_leftover(&entry.name) => {
                    self.disk.remove_file(&self.dir.join(entry.name))?;
                }
                None => {}
            }
        }
        Ok(indexes)
    }

    fn sort_out_indexes(&mut self, indexes: Vec<(Kind, Offset)>) -> Result<()> {
        for (kind, base) in indexes {
            if !self.sizes.contains_key(&base) {
                self.disk.remove_file(&kind.path(self.dir, base))?;
            } else if kind == Kind::Aborts {
                self.with_aborts.insert(base);
            }
        }
        Ok(())
    }

    /// Where trust ends and the scan starts. That segment exists, and is long enough.
    fn resume_point(
        &mut self,
        stored: Option<Checkpoint>,
        synced: Option<Mark>,
    ) -> Result<Checkpoint> {
        let base = match stored {
            None => self.sizes.keys().next_back().copied().unwrap_or_default(),
            Some(checkpoint @ Checkpoint { mark, .. }) => {
                let size = self.sizes.get(&mark.segment).copied();
                if size >= Some(mark.position) {
                    return Ok(checkpoint);
                }
                // The lost offsets are never given out again.
                let last = self.sizes.range(mark.offset..).next_back();
                let end = synced.map_or(mark.offset, |it| it.offset.max(mark.offset));
                let base = last.map_or(end, |(&base, _)| base);
                if base > mark.segment {
                    let (place, size_bytes) = ((self.disk, self.dir), mark.position.max(1));
                    self.expected.restore(place, &mut self.sizes, mark.segment, size_bytes)?;
                }
                base
            }
        };
        self.make_if_missing(base)?;
        Ok(Checkpoint {
            mark: Mark::start_of(base),
            index_entries: [0, 0],
            log_start: stored.map_or(Offset(0), |it| it.log_start),
            high_watermark: stored.map_or(Offset(0), |it| it.high_watermark),
            cleaned: Default::default(),
        })
    }

    fn make_if_missing(&mut self, base: Offset) -> Result<()> {
        if !self.sizes.contains_key(&base) {
            Segment::create_files(self.disk, self.dir, base)?;
            self.sizes.insert(base, 0);
        }
        Ok(())
    }

    fn replay(&self) -> Replay<'_> {
        Replay { disk: self.disk, dir: self.dir, now_ms: self.now_ms }
    }

    /// Finds the producers and epochs as they were at `offset`, where `segments` end.
    fn load_history(
        &mut self,
        segments: &[Segment],
        offset: Offset,
        manifest: Option<&Manifest>,
    ) -> Result<()> {
        while let Some(later) = self.snapshots.pop_if(|it| *it > offset) {
            self.disk.remove_file(&Kind::Snapshot.path(self.dir, later))?;
        }
        let mut producers_from = Offset(0);
        for &taken_at in self.snapshots.iter().rev() {
            if let Some(producers) = self.replay().snapshot(taken_at)? {
                (self.producers, producers_from) = (producers, taken_at);
                break;
            }
        }
        let path = self.dir.join(names::EPOCHS);
        let stored = self.disk.read_file(&path)?.and_then(|it| Epochs::decode(&it));
        let text = manifest.map(|it| it.epochs.encode());
        if let Some(text) =
            text.filter(|it| Some(it) != stored.as_ref().map(Epochs::encode).as_ref())
        {
            // Only other programs read it while there is a manifest, so a full disk may keep it as it is.
            let _ = self.disk.replace_file(&path, text.as_bytes());
        }
        let epochs = manifest.map(|it| it.epochs.clone()).or(stored);
        // A manifest is behind if the segment of its recovery point was lost.
        let known_to = manifest.map_or(offset, |it| it.checkpoint.mark.offset.min(offset));
        let epochs_from = if epochs.is_some() { known_to } else { Offset(0) };
        self.epochs = epochs.unwrap_or_default();
        self.epochs.truncate_from(epochs_from);
        if manifest.is_none() || epochs_from < offset {
            self.epochs.exact_from = offset;
        }

        let from = producers_from.min(epochs_from);
        let first = segments.partition_point(|it| it.base <= from).saturating_sub(1);
        for segment in segments[first..].iter().filter(|_| from < offset) {
            let mut scanner = self.scanner(segment.base, 0, segment.size_bytes)?;
            while let Some(header) = until_damage(scanner.next_header(), report)? {
                if header.base_offset() >= producers_from {
                    let marker = until_damage(scanner.marker(&header), report)?;
                    self.producers.apply(&header, marker, self.now_ms);
                }
                if header.base_offset() >= epochs_from {
                    self.epochs.assign(header.leader_epoch(), header.base_offset());
                }
            }
        }
        Ok(())
    }

    fn scanner(&self, base: Offset, from: u64, to: u64) -> Result<Scanner> {
        let file = self.disk.open(&Kind::Log.path(self.dir, base), OpenMode::Read)?;
        let to =
            if self.expected.suspects.contains(&base) { to.min(file.size_bytes()?) } else { to };
        Ok(Scanner::new(file, from, to))
    }

    /// Extends `segments` with all that is sound after `end`, or was `synced`, and removes the rest.
    fn scan(
        &mut self,
        segments: &mut Vec<Segment>,
        mut end: Mark,
        synced: Option<Mark>,
        allow_gaps: bool,
    ) -> Result<Mark> {
        let mut segment = segments.pop().unwrap_or_else(|| Segment::empty(end.segment));
        loop {
            let damage = self.scan_segment(&mut segment, &mut end, allow_gaps)?;
            if let Some(synced) = synced.filter(|&it| it > end)
                && self.pass_damage(&mut segment, &mut end, synced)?
            {
                continue;
            }
            if let Some(damage) = damage {
                tracing::warn!(
                    "{damage}; it is not known to have been synced, so the log ends there"
                );
            }
            let is_whole = self.sizes.get(&segment.base) == Some(&segment.size_bytes);
            let next = self.sizes.keys().find(|&&base| base > segment.base);
            if !is_whole || next != Some(&end.offset) {
                break;
            }
            segment.indexes.close_time_index();
            segments.push(std::mem::replace(&mut segment, Segment::empty(end.offset)));
            end = Mark::start_of(end.offset);
        }
        let later: Vec<Offset> =
            self.sizes.keys().copied().filter(|&base| base > segment.base).collect();
        for &base in &later {
            tracing::warn!(
                "removing {}: it is past the end of the log",
                Kind::Log.path(self.dir, base).display()
            );
            Segment::remove_files(self.disk, self.dir, base)?;
            self.sizes.remove(&base);
        }
        if self.sizes.get(&segment.base) != Some(&segment.size_bytes) {
            // Were the cut to outlive the removals, a later segment could look like the next one.
            self.disk.sync_dir(self.dir)?;
            self.disk
                .open(&Kind::Log.path(self.dir, segment.base), OpenMode::Write)?
                .cut_to(segment.size_bytes)?;
        }
        let first =
            until_damage(self.scanner(segment.base, 0, segment.size_bytes)?.next_header(), report)?;
        segment.first_timestamp = first.map(|header| header.max_timestamp());
        segments.push(segment);
        Ok(end)
    }

    /// Returns the damage that stopped it.
    fn scan_segment(
        &mut self,
        segment: &mut Segment,
        end: &mut Mark,
        allow_gaps: bool,
    ) -> Result<Option<Error>> {
        let has_aborts = self.with_aborts.contains(&segment.base);
        for entries in &segment.index_entries()[..if has_aborts { 3 } else { 2 }] {
            let file =
                self.disk.open(&entries.kind.path(self.dir, segment.base), OpenMode::Create)?;
            if file.size_bytes()? > entries.stored_bytes() {
                file.cut_to(entries.stored_bytes())?;
            }
        }
        let file_bytes = self.sizes.get(&segment.base).copied().unwrap_or_default();
        let mut scanner = self.scanner(segment.base, end.position, file_bytes)?.whole();
        let (now_ms, mut damage) = (self.now_ms, None);
        while let Some(header) =
            until_damage(next_sound(&mut scanner, segment, end.offset, allow_gaps), |it| {
                damage = Some(it.clone())
            })?
        {
            segment.add(&header, self.index_interval_bytes);
            let abort = self.producers.apply(&header, scanner.marker(&header)?, now_ms);
            abort.into_iter().for_each(|it| segment.aborts.add(it));
            self.epochs.note_batch(&header);
            self.scanned_bytes += header.size_bytes() as u64;
            (end.offset, end.position) = (header.last_offset().next(), segment.size_bytes);
        }
        Ok(damage)
    }
}

/// The next batch, if it is intact and belongs at `due`. The checksum does not cover the offset.
fn next_sound(
    scanner: &mut Scanner,
    segment: &Segment,
    due: Offset,
    allow_gaps: bool,
) -> Result<Option<BatchHeader>> {
    let Some(header) = scanner.next_header()? else { return Ok(None) };
    let (base, last) = (header.base_offset(), header.last_offset());
    let fits =
        segment.can_index(last) && last.next() > last && scanner.position() <= MAX_SEGMENT_BYTES;
    if !(base == due || allow_gaps && base > due) || last < base || !fits {
        return Err(
            scanner.damage(format!("a batch has offsets {base} to {last} where {due} is due"))
        );
    }
    scanner.with_verified(|_| Ok(Some(header)))
}

/// Treats damage as the end of the scan. Any other error says nothing about the bytes.
fn until_damage<T>(result: Result<Option<T>>, note: impl FnOnce(&Error)) -> Result<Option<T>> {
    match result {
        Err(damage @ Error::Corrupt { .. }) => {
            note(&damage);
            Ok(None)
        }
        other => other,
    }
}
