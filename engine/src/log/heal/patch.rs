//! Writes a copy of a segment in which one hole is filled, and puts that in its place.
//!
//! Replicas roll and compact at different offsets, so a hole is filled by offsets and not by bytes.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, Disk, File, IoOwner, OpenMode};

use super::markers::Around;
use super::owed::Owed;
use super::strays::Taken;
use crate::batch::{BatchError, BatchHeader, HEADER_BYTES, Marker, ValidBatch};
use crate::error::{Error, Result};
use crate::format::index::Which;
use crate::format::names::{self, Kind};
use crate::format::placement::Gaps;
use crate::format::segment::MAX_SEGMENT_BYTES;
use crate::log::lifecycle::Parts;
use crate::log::segments::Damaged;
use crate::resources::FileKey;
use crate::types::Offset;

const COPY_STEP_BYTES: u64 = 1 << 20;

/// The repair of one hole. A log has one at a time, and stays as it is until [`Patch::finish`].
pub struct Patch {
    parts: Rc<Parts>,
    /// Of the segment's file. The positions hold for as long as this does.
    key: FileKey,
    hole: Damaged,
    next: Offset,
    /// The size of the copy, once it has been begun.
    size_bytes: Option<u64>,
    /// Stand-ins for what is still lost, to be written before the next batch.
    skipped: Vec<Bytes>,
    is_whole: bool,
    taken: Taken,
    /// From the first batches on.
    owed: Option<Owed>,
}

impl Patch {
    pub(crate) fn begin(parts: &Rc<Parts>, offsets: &Range<Offset>) -> Result<Patch> {
        let (segments, list) = (parts.state.segments(), parts.state.list());
        let found = list.holes().find(|(_, hole)| hole.offsets.end == offsets.end);
        let (base, hole) = found.ok_or_else(|| list.out_of_range(offsets.start))?;
        Ok(Patch {
            parts: parts.clone(),
            key: segments.file_key(base, Kind::Log),
            next: hole.offsets.start.max(list.start()).min(hole.offsets.end),
            hole: hole.clone(),
            size_bytes: None,
            skipped: Vec::new(),
            is_whole: true,
            taken: Taken::default(),
            owed: None,
        })
    }

    /// The offsets that are still to come.
    pub fn wanted(&self) -> Range<Offset> {
        self.next..self.hole.offsets.end
    }

    /// Takes what a sound copy gave for a read from the start of [`Patch::wanted`]. Batches past the
    /// hole show that the rest of it is a gap.
    pub async fn add(&mut self, batches: &[ValidBatch]) -> Result<()> {
        let mut owed = match self.owed.take() {
            Some(owed) => owed,
            None => Owed::of(self.around()).await?,
        };
        let added = self.add_owing(batches, &mut owed).await;
        self.owed = Some(owed);
        added
    }

    async fn add_owing(&mut self, batches: &[ValidBatch], owed: &mut Owed) -> Result<()> {
        let (mut taken, mut next, end) = (Vec::new(), self.next, self.hole.offsets.end);
        for it in
            batches.iter().filter(|it| it.header.is_control() && it.header.base_offset() < end)
        {
            owed.note_marker(&it.header, &it.body);
        }
        for ValidBatch { header, body, .. } in batches {
            let is_first = self.size_bytes.is_none() && self.is_whole && taken.is_empty();
            let least = if is_first { self.hole.offsets.start } else { next };
            for (offset, marker) in
                owed.fill(self.around(), next..header.base_offset().min(end)).await?
            {
                taken.push(self.stand_in(marker, offset)?);
            }
            if header.base_offset() >= end {
                next = end;
                break;
            }
            if header.base_offset() < least
                || !(next..end).contains(&header.last_offset())
                || !self.has_own_epoch(header)
            {
                return Err(BatchError::Invalid("it does not fit the hole").into());
            }
            next = header.last_offset().next();
            taken.push(match owed.in_place_of(header, body) {
                Some(marker) => self.stand_in(marker, header.base_offset())?,
                None => (*header, body.clone()),
            });
        }
        taken.iter().for_each(|(header, body)| self.taken.note(header, body));
        if !taken.is_empty() {
            let pieces = |(header, body): (BatchHeader, _)| {
                [Bytes::copy_from_slice(header.as_bytes()), body]
            };
            self.write(taken.into_iter().flat_map(pieces).collect()).await?;
        }
        self.next = next;
        Ok(())
    }

    fn has_own_epoch(&self, header: &BatchHeader) -> bool {
        let epochs = self.parts.state.epochs();
        epochs.at(header.last_offset()).is_none_or(|it| it >= header.leader_epoch())
            && epochs.admit(header)
    }

    /// Leaves the offsets before `offset` lost, since no copy at hand has them.
    pub fn skip_to(&mut self, offset: Offset) {
        let offset = offset.min(self.hole.offsets.end);
        if offset > self.next {
            self.taken.note_lost_from(self.next);
            let mut header = self.filler(offset);
            header.spoil(HEADER_BYTES as u64);
            self.skipped = vec![Bytes::copy_from_slice(header.as_bytes())];
            (self.next, self.is_whole) = (offset, false);
        }
    }

    /// Goes on without the hole's records. A transaction that ended among them gets a marker again: an
    /// abort, unless it is known not to have been one.
    pub async fn give_up(mut self) -> Result<()> {
        let mut pieces = Vec::new();
        for (offset, marker) in self.around().stand_ins(self.wanted()).await? {
            let (header, body) = self.stand_in(marker, offset)?;
            pieces.extend([Bytes::copy_from_slice(header.as_bytes()), body]);
            self.next = offset.next();
        }
        if !self.wanted().is_empty() {
            pieces.push(Bytes::copy_from_slice(self.filler(self.hole.offsets.end).as_bytes()));
        }
        self.write(pieces).await?;
        self.next = self.hole.offsets.end;
        self.finish().await.map(drop)
    }

    fn around(&self) -> Around<'_> {
        Around { parts: &self.parts, base: self.key.base, hole: &self.hole }
    }

    fn stand_in(&self, marker: Marker, offset: Offset) -> Result<(BatchHeader, Bytes)> {
        let batch = marker.build(self.parts.timestamp_ms(self.key.base))?;
        Ok((self.parts.placed(BatchHeader::parse(&batch)?, offset), batch.slice(HEADER_BYTES..)))
    }

    fn filler(&self, end: Offset) -> BatchHeader {
        self.parts.filler(self.key.base, end)
    }

    fn check_same(&self) -> Result<()> {
        let segments = self.parts.state.segments();
        let is_same = segments.file_key(self.key.base, Kind::Log) == self.key;
        segments.check().and(if is_same { Ok(()) } else { Err(Error::Closed) })
    }

    /// The copy is begun with the first write, so a repair that finds no source costs nothing.
    async fn write(&mut self, pieces: Vec<Bytes>) -> Result<()> {
        self.check_same()?;
        let position = match self.size_bytes {
            Some(size_bytes) => size_bytes,
            None => self.copy(0..self.hole.positions.start, None).await?,
        };
        let bytes = [std::mem::take(&mut self.skipped), pieces].concat().concat();
        self.size_bytes = Some(position + bytes.len() as u64);
        let uses_reserve = self.parts.state.config().uses_reserve;
        let write = move |disk: &Disk, dir: &Path| {
            disk.admit_blocking(bytes.len() as u64, uses_reserve)?;
            let draft = disk.open(&draft_path(dir), OpenMode::Write)?;
            draft.write_all_at(&bytes, position)?;
            // Before it is closed, or a failure to write it back could go unseen.
            Ok(draft.sync()?)
        };
        self.parts.state.segments().run(BlockingPool::Repair, write).await
    }

    /// Copies part of the segment to `to` in the copy, or into a new one. Returns the copy's size.
    async fn copy(&self, from: Range<u64>, to: Option<u64>) -> Result<u64> {
        let (segments, base) = (self.parts.state.segments(), self.key.base);
        let size_bytes = to.unwrap_or(0) + (from.end - from.start);
        if size_bytes > MAX_SEGMENT_BYTES {
            let (size_bytes, limit_bytes) = (size_bytes as usize, MAX_SEGMENT_BYTES as usize);
            return Err(BatchError::TooLarge { size_bytes, limit_bytes }.into());
        }
        let old = segments.file_through(base, from.end, BlockingPool::Repair).await?;
        let uses_reserve = self.parts.state.config().uses_reserve;
        let (bridges, unreadable) = self.other_holes(&from);
        let copy = move |disk: &Disk, dir: &Path| {
            let mode = to.map_or(OpenMode::Replace, |_| OpenMode::Write);
            let (draft, mut buffer) = (disk.open(&draft_path(dir), mode)?, Vec::new());
            // What a short file lacks is another hole, and stays one.
            let end = from.end.min(old.size_bytes()?);
            for position in (from.start..end).step_by(COPY_STEP_BYTES as usize) {
                buffer.resize((end - position).min(COPY_STEP_BYTES) as usize, 0);
                read_around(disk, &old, (&mut buffer, position), &unreadable)?;
                let at = to.unwrap_or(0) + (position - from.start);
                disk.admit_blocking(buffer.len() as u64, uses_reserve)?;
                draft.write_all_at(&buffer, at)?;
                draft.start_writeback(at, buffer.len() as u64);
            }
            for (position, header) in bridges {
                draft.write_all_at(header.as_bytes(), to.unwrap_or(0) + (position - from.start))?;
            }
            Ok(draft.cut_to(size_bytes)?)
        };
        segments.run(BlockingPool::Repair, copy).await.map(|()| size_bytes)
    }

    /// Of the holes within `positions`: a header for each that is damaged, by which the new index gets
    /// past it, and where they all are.
    fn other_holes(&self, positions: &Range<u64>) -> (Vec<(u64, BatchHeader)>, Vec<Range<u64>>) {
        let (list, mut bridges) = (self.parts.state.list(), self.parts.bridges(self.key.base));
        bridges.retain(|it| positions.contains(&it.0));
        let all = list.holes_in(self.key.base).map(|it| it.positions.clone());
        (bridges, all.filter(|it| positions.contains(&it.start)).collect())
    }

    /// Leaves out what compaction had kept from this log. False if the patch gains nothing, or must wait.
    async fn remove_strays(&mut self) -> Result<bool> {
        let (state, positions) = (self.parts.state.clone(), self.hole.positions.clone());
        let part = positions.start..self.size_bytes.expect("the copy has been begun");
        let (is_compacted, is_as_it_was) =
            (state.config().compaction.is_some(), self.is_whole && part == positions);
        let may_have_strays = state.list().get(self.key.base).map(|it| match it.gaps {
            Gaps::Indexed => is_compacted || !is_as_it_was,
            Gaps::Absent => is_compacted && !is_as_it_was,
            Gaps::Unknown => is_compacted,
        })?;
        let Some(owed) = self.owed.take() else { return Ok(true) };
        if is_compacted && !is_as_it_was && owed.is_in_doubt() {
            return Ok(false);
        } else if !may_have_strays && owed.needless.is_empty() {
            return Ok(true);
        }
        let taken =
            if may_have_strays { std::mem::take(&mut self.taken) } else { Taken::default() };
        let strays = taken.strays(self.around(), is_as_it_was).await?;
        let is_decided = strays.are_decided();
        let remove = move |disk: &Disk, dir: &Path| {
            strays.remove_from(&disk.open(&draft_path(dir), OpenMode::Write)?, part, &owed.needless)
        };
        let (size_bytes, has_sound) = state.segments().run(BlockingPool::Repair, remove).await?;
        self.size_bytes = Some(size_bytes);
        let gains = has_sound || self.is_whole && is_decided;
        self.is_whole &= is_decided;
        Ok(gains)
    }

    /// Puts the copy in the segment's place, with what is still wanted left lost. Returns false if that
    /// would change nothing. Appends and reads wait while the segment is indexed again.
    pub async fn finish(mut self) -> Result<bool> {
        if self.size_bytes.is_none() && !(self.is_whole && self.wanted().is_empty()) {
            return Ok(false);
        }
        self.skip_to(self.hole.offsets.end);
        self.write(Vec::new()).await?;
        if !self.remove_strays().await? {
            return Ok(false);
        }
        let (parts, base) = (self.parts.clone(), self.key.base);
        if parts.state.list().end().segment == base {
            let mut end = parts.appender.lock().await;
            self.check_same()?;
            if parts.state.list().end().segment == base {
                parts.appender.roll(&mut end).await?;
            }
        }
        let rest = self.hole.positions.end..parts.state.list().get(base)?.size_bytes;
        let size_bytes = self.copy(rest, self.size_bytes).await?;

        let can_replay = self.is_whole && self.around().can_replay().await?;
        let mut paused = parts.settle(base).await?;
        self.check_same()?;
        // The other copy may have records that this one had compacted away.
        let mut cleaned = parts.flusher.checkpoint().cleaned;
        cleaned.to = cleaned.to.min(self.hole.offsets.start.max(parts.state.dropped_below()));
        paused.checkpoint.note_cleaned(cleaned).await?;
        let mut manifest = paused.checkpoint.manifest(None);
        let at = manifest.segments.iter().position(|it| it.base == base);
        let at = at.expect("a sealed segment is listed once the log is checkpointed");
        if can_replay && parts.state.list().holes_in(base).count() == 1 {
            // So that its aborted transactions are worked out from what it now holds.
            manifest.segments.remove(at);
        } else {
            manifest.segments[at].size_bytes = size_bytes;
        }
        let install = move |disk: &Disk, dir: &Path| {
            for which in Which::BOTH {
                disk.remove_file(&which.kind().path(dir, base))?;
            }
            disk.sync_dir(dir)?;
            disk.rename(&draft_path(dir), &Kind::Log.path(dir, base))?;
            disk.sync_dir(dir)?;
            manifest.write(disk, dir)?;
            Ok(disk.sync_dir(dir)?)
        };
        self.size_bytes = None;
        parts.rewrite_in_place(paused, install).await.map(|()| true)
    }

    /// Removes the copy that a repair which failed has left.
    pub(crate) async fn clear_up(parts: &Parts) -> Result<()> {
        parts.state.segments().check()?;
        let remove = |disk: &Disk, dir: &Path| Ok(disk.remove_file(&draft_path(dir))?);
        parts.state.segments().run(BlockingPool::Repair, remove).await
    }
}

/// Fills `buffer` from `position`, with zeros for what the disk will not give within `holes`.
fn read_around(
    disk: &Disk,
    file: &File,
    (buffer, position): (&mut [u8], u64),
    holes: &[Range<u64>],
) -> Result<()> {
    let read =
        |part: &mut [u8], at| Ok::<_, Error>(disk.read_cold(file, IoOwner::CATCH_UP, part, at)?);
    match read(buffer, position) {
        Err(error) if error.is_media_error() => {}
        result => return result,
    }
    let (mut at, end) = (position, position + buffer.len() as u64);
    while at < end {
        let hole = holes.iter().find(|it| it.contains(&at));
        let next = holes.iter().map(|it| it.start).filter(|&start| start > at).min();
        let stop = hole.map(|it| it.end).or(next).unwrap_or(end).min(end);
        let part = &mut buffer[(at - position) as usize..(stop - position) as usize];
        match read(part, at) {
            Err(error) if error.is_media_error() && hole.is_some() => part.fill(0),
            result => result?,
        }
        at = stop;
    }
    Ok(())
}

fn draft_path(dir: &Path) -> PathBuf {
    dir.join(names::PATCH).with_added_extension("tmp")
}
