//! The read path: plans for reads by offset.

use std::ops::Range;

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, FileRange, IoOwner, boxed};

use super::cold::{ReadMode, needs_disk};
use super::damage::Damaged;
use super::locate::Found;
use super::names::Kind;
use super::state::ShardLog;
use crate::batch::{BatchError, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::read::{ReadPlan, ReadRequest, Source, Visibility};
use crate::types::Offset;

/// From this size on, sending from the page cache costs less than copying from the tail.
const ZERO_COPY_MIN_BYTES: usize = 32 << 10;

/// A larger read is copied from the page cache, since a slow reader would keep the tail's memory.
const TAIL_COPY_MAX_BYTES: u64 = 256 << 10;

impl ShardLog {
    /// The plan for a reader that has caught up, which is most of what readers at the tail ask.
    /// `None` means that [`ShardLog::read_hot`] must answer.
    pub fn read_caught_up(&self, offset: Offset, visibility: Visibility) -> Option<ReadPlan> {
        let bounds = self.bounds();
        let is_caught_up =
            (bounds.limit(visibility).max(bounds.start)..=bounds.end).contains(&offset);
        (is_caught_up && !self.is_in_rewrite(offset) && self.check().is_ok()).then(|| {
            self.tail.note_read();
            ReadPlan::empty(bounds)
        })
    }

    /// Says where the requested batches are, if that is in memory or the page cache. `None` means
    /// that they, or the way to them, are on the disk. A read of the tail finishes without waiting.
    pub async fn read_hot(&self, request: ReadRequest) -> Result<Option<ReadPlan>> {
        if self.is_in_rewrite(request.offset) {
            return Ok(None);
        }
        match self.stable(request.offset, || self.plan(request, ReadMode::None)).await {
            Err(error) if error.would_block() => Ok(None),
            other => other.map(Some),
        }
    }

    /// The same, wherever they are. Those on the disk are staged, in the turn of `reader`. It gives
    /// at most [`LogContext::stage_bytes`](super::LogContext::stage_bytes), or one batch.
    pub async fn read_cold(&self, request: ReadRequest, reader: IoOwner) -> Result<ReadPlan> {
        let max_bytes = request.max_bytes.min(self.context.stage_bytes());
        let request = ReadRequest { max_bytes, ..request };
        self.stable(request.offset, || self.plan(request, ReadMode::Waits(reader))).await
    }

    /// The requested batches, in a buffer of the caller's own.
    pub async fn read(&self, request: ReadRequest, reader: IoOwner) -> Result<Bytes> {
        let plan = match self.read_hot(request).await? {
            Some(plan) => plan,
            None => self.read_cold(request, reader).await?,
        };
        self.load(plan.source).await
    }

    async fn plan(&self, request: ReadRequest, patience: ReadMode) -> Result<ReadPlan> {
        let (offset, bounds, generation) = (request.offset, self.bounds(), self.generation.get());
        if offset < bounds.start || offset > bounds.end {
            return Err(self.state.borrow().out_of_range(offset));
        }
        self.tail.note_read();
        let mut plan = ReadPlan::empty(bounds);
        if offset >= bounds.limit(request.visibility) {
            return Ok(plan);
        }
        if request.max_bytes < HEADER_BYTES && !request.at_least_one {
            return Ok(ReadPlan { available_bytes: u64::MAX, ..plan });
        }
        self.refuse_damaged(offset)?;
        let limit = self.mark_with(bounds.limit(request.visibility), patience).await?;
        let Some(first) = self.find(offset, patience).await? else { return Ok(plan) };
        let (segment, from) = (first.segment, first.position);
        if (segment, from) >= (limit.segment, limit.position) {
            return Ok(plan);
        }
        let sound_bytes = self.sound_until(&first)?;
        let stop = if segment == limit.segment && limit.position <= sound_bytes {
            plan.available_bytes = limit.position - from;
            limit.position
        } else {
            plan.available_bytes = u64::MAX;
            sound_bytes
        };
        if stop < first.end_position() {
            let path = Kind::Log.path(&self.dir, segment);
            return Err(Error::corrupt(&path, from, BatchError::Truncated));
        }
        self.check_length(&first, stop, patience).await?;
        let to = match from.saturating_add(request.max_bytes as u64) {
            allowed if allowed >= stop => stop,
            allowed if allowed >= first.end_position() => {
                boxed(|| self.boundary_before(&first, allowed, patience)).await?
            }
            _ if request.at_least_one => first.end_position(),
            _ => return Ok(plan),
        };
        if request.visibility == Visibility::LastStable && self.has_aborts_from(offset) {
            plan.aborts =
                Box::pin(self.aborts_before(offset..limit.offset, (segment, to), patience)).await?;
        }
        plan.first_batch_bytes = first.header.size_bytes();
        let prefers_tail = request.will_copy && to - from <= TAIL_COPY_MAX_BYTES;
        plan.source = match prefers_tail && self.tail.holds(segment, from) {
            true => Source::Memory(self.tail.slices(segment, from, to)),
            false => self.source(segment, from..to, patience, generation).await?,
        };
        Ok(plan)
    }

    fn refuse_damaged(&self, offset: Offset) -> Result<()> {
        let state = self.state.borrow();
        let segment = &state.segments_from(offset)[0];
        segment.damage.holding(offset).map_or(Ok(()), |it| Err(self.damaged(segment.base, it)))
    }

    /// Where the segment ends, or the first known damage after `first` begins.
    fn sound_until(&self, first: &Found) -> Result<u64> {
        let state = self.state.borrow();
        let segment = state.segment(first.segment)?;
        match segment.damage.after(first.position) {
            None => Ok(segment.size_bytes),
            Some(it) if it.positions.start >= first.end_position() => Ok(it.positions.start),
            Some(it) => Err(self.damaged(segment.base, it)),
        }
    }

    pub(super) fn damaged(&self, segment: Offset, damaged: &Damaged) -> Error {
        let (first, last) = (damaged.offsets.start, damaged.offsets.end.0 - 1);
        let detail = format!("offsets {first} to {last} cannot be read");
        Error::corrupt(&Kind::Log.path(&self.dir, segment), damaged.positions.start, detail)
    }

    async fn source(
        &self,
        segment: Offset,
        positions: Range<u64>,
        patience: ReadMode,
        generation: u64,
    ) -> Result<Source> {
        let (position, to) = (positions.start, positions.end);
        let size_bytes = (to - position) as usize;
        let range = |file| FileRange { file, position, size_bytes, is_cold: false };
        if self.tail.holds(segment, position) {
            let cached = || {
                let file = self.context.cached_file(&self.file_key(segment, Kind::Log))?;
                file.is_resident(position, size_bytes).then_some(file)
            };
            return Ok(match (size_bytes >= ZERO_COPY_MIN_BYTES).then(cached).flatten() {
                Some(file) => Source::File(range(file)),
                None => Source::Memory(self.tail.slices(segment, position, to)),
            });
        }
        boxed(|| async {
            let range = range(self.file(segment, Kind::Log, BlockingPool::Read).await?);
            match patience {
                _ if self.is_hot(segment, &range).await => Ok(Source::File(range)),
                ReadMode::None => Err(needs_disk(&range.file)),
                ReadMode::Waits(reader) => {
                    self.stage(segment, range, reader, generation).await.map(Source::Staged)
                }
            }
        })
        .await
    }

    /// Copies a plan's batches into one buffer.
    pub async fn load(&self, source: Source) -> Result<Bytes> {
        let bytes = match source {
            Source::Memory(mut slices) if slices.len() <= 1 => slices.pop().unwrap_or_default(),
            Source::Memory(slices) => slices.concat().into(),
            Source::Staged(staged) => staged.pieces.concat().into(),
            Source::Remote(remote) => remote.pieces.concat().into(),
            Source::File(FileRange { file, position, size_bytes, .. }) => {
                self.context.io.read(&self.disk, &file, position, size_bytes).await?.into()
            }
        };
        Ok(self.disk.check().map(|()| bytes)?)
    }
}
