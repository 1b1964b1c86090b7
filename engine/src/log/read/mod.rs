//! The read path: a plan says where the batches of one segment are, and copies nothing that is cached.
//!
//! | They are in | Its source |
//! |---|---|
//! | The memory tail, and are few or no longer in the page cache | [`Source::Memory`] |
//! | The page cache | [`Source::File`] |
//! | The disk only | [`Source::Staged`] by the cold lane, or for a hot read no plan |
//!
//! No plan names a batch that this process has not lately written or checked.

mod aborts;
mod access;
mod check;
mod index;
mod locate;
mod plan;
mod stage;
pub mod timed;

use std::io;
use std::ops::Range;

pub use aborts::aborts_in;
pub use access::Access;
use bytes::Bytes;
use check::Boundary;
pub use index::{placement, search};
use locate::Found;
pub use locate::{find_checked, mark_at};
pub use plan::{ReadPlan, ReadRequest, Source, Staged};
use tailrace_runtime::{FileRange, IoOwner, Socket, boxed};

use super::segments::Damaged;
use super::segments::Segments;
use super::state::{LogState, Visibility};
use crate::batch::{BatchError, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::types::Offset;

/// From this size on, sending from the page cache costs less than copying from the tail.
const ZERO_COPY_MIN_BYTES: usize = 32 << 10;

/// From this size on, bytes that wait to be written behind are written now, to be sent from the page
/// cache. Smaller writes would cost more than the copy that they save.
const WRITE_OUT_MIN_BYTES: u64 = 128 << 10;

/// A larger read is copied from the page cache, since a slow reader would keep the tail's memory.
const TAIL_COPY_MAX_BYTES: u64 = 256 << 10;

/// If any of this much before a range has left the page cache, the range may go too before it is sent.
const EVICTION_MARGIN_BYTES: u64 = 256 << 10;

/// The empty plan for a reader that has caught up, from the log's offsets alone.
pub fn caught_up(state: &LogState, offset: Offset, visibility: Visibility) -> Option<ReadPlan> {
    let (segments, bounds) = (state.segments(), state.bounds());
    let is_caught_up = (bounds.limit(visibility).max(bounds.start)..=bounds.end).contains(&offset);
    (is_caught_up && !segments.is_in_rewrite(offset) && segments.check().is_ok()).then(|| {
        segments.tail().note_read();
        ReadPlan::empty(bounds)
    })
}

/// `None` if it would have to wait for the disk, or for a rewrite.
pub async fn hot(state: &LogState, request: ReadRequest) -> Result<Option<ReadPlan>> {
    if state.segments().is_in_rewrite(request.offset) {
        return Ok(None);
    }
    let access = Access::hot(state);
    match state.segments().stable(request.offset, || plan(&access, request)).await {
        Err(error) if error.would_block() => Ok(None),
        other => other.map(Some),
    }
}

pub async fn cold(state: &LogState, request: ReadRequest, owner: IoOwner) -> Result<ReadPlan> {
    let max_bytes = request.max_bytes.min(state.segments().resources().cold_lane.stage_bytes());
    let (access, request) = (Access::cold(state, owner), ReadRequest { max_bytes, ..request });
    state.segments().stable(request.offset, || plan(&access, request)).await
}

/// Copies a plan's batches into one buffer.
pub async fn load(segments: &Segments, source: Source) -> Result<Bytes> {
    let bytes = match source {
        Source::Memory(mut slices) if slices.len() <= 1 => slices.pop().unwrap_or_default(),
        Source::Memory(slices) => slices.concat().into(),
        Source::Staged(staged) => staged.pieces.concat().into(),
        Source::Remote(remote) => remote.pieces.concat().into(),
        Source::File(range) if range.is_cold() => {
            let (io, mut bytes) = (&segments.resources().io, Vec::with_capacity(range.size_bytes));
            while bytes.len() < range.size_bytes {
                let position = range.position + bytes.len() as u64;
                bytes
                    .extend(io.reread(segments.disk(), IoOwner::EMBEDDER, &range, position).await?);
            }
            bytes.into()
        }
        Source::File(FileRange { file, position, size_bytes, .. }) => {
            segments.resources().io.read(segments.disk(), &file, position, size_bytes).await?.into()
        }
    };
    Ok(segments.disk().check().map(|()| bytes)?)
}

pub async fn send(
    segments: &Segments,
    source: Source,
    socket: &Socket,
    owner: IoOwner,
) -> io::Result<()> {
    let (io, counters) = (&segments.resources().io, segments.resources().io.counters());
    let size_bytes = source.size_bytes() as u64;
    let (mut pieces, counter) = match source {
        Source::File(range) => return socket.send_file(io, segments.disk(), owner, &range).await,
        Source::Memory(slices) => {
            counters.memory_bytes.add(size_bytes);
            counters.copied_bytes.add(size_bytes);
            return socket.send(slices, false).await;
        }
        Source::Staged(staged) => (staged.pieces, &counters.disk_bytes),
        Source::Remote(remote) => (remote.pieces, &counters.remote_bytes),
    };
    socket.send_cold(io, (owner, counter), &mut Vec::new(), &mut pieces).await
}

async fn plan(access: &Access<'_>, request: ReadRequest) -> Result<ReadPlan> {
    let (state, segments) = (access.state(), access.segments());
    let (offset, bounds, generation) = (request.offset, state.bounds(), segments.generation());
    if offset < bounds.start || offset > bounds.end {
        return Err(segments.list().out_of_range(offset));
    }
    segments.tail().note_read();
    let mut plan = ReadPlan::empty(bounds);
    if offset >= bounds.limit(request.visibility) {
        return Ok(plan);
    }
    if request.max_bytes < HEADER_BYTES && !request.at_least_one {
        return Ok(ReadPlan { available_bytes: u64::MAX, ..plan });
    }
    refuse_damaged(segments, offset..offset.next())?;
    let limit = mark_at(access, bounds.limit(request.visibility)).await?;
    let Some(first) = find_checked(access, offset).await? else { return Ok(plan) };
    let (segment, from) = (first.segment, first.position);
    if (segment, from) >= (limit.segment, limit.position) {
        return Ok(plan);
    }
    let sound_bytes = sound_until(segments, &first)?;
    let stop = if segment == limit.segment && limit.position <= sound_bytes {
        plan.available_bytes = limit.position - from;
        limit.position
    } else {
        plan.available_bytes = u64::MAX;
        sound_bytes
    };
    if stop < first.end_position() {
        return Err(Error::corrupt(&segments.path(segment), from, BatchError::Truncated));
    }
    locate::check_length(access, &first, stop).await?;
    let to = match from.saturating_add(request.max_bytes as u64) {
        allowed if allowed >= stop => stop,
        allowed if allowed >= first.end_position() => {
            boxed(|| locate::boundary_before(access, &first, allowed)).await?
        }
        _ if request.at_least_one => first.end_position(),
        _ => return Ok(plan),
    };
    if request.visibility == Visibility::LastStable && aborts::next_aborts(state, offset).is_some()
    {
        let offsets = offset..limit.offset;
        plan.aborts = Box::pin(aborts::aborts_before(access, offsets, segment, to)).await?;
    }
    plan.first_batch_bytes = first.header.size_bytes();
    if !request.will_copy && to - from >= WRITE_OUT_MIN_BYTES && segments.is_unwritten(segment, to)
    {
        // If this fails, the tail may serve them all the same.
        Box::pin(segments.write_out_promptly()).await;
    }
    plan.source = match from_tail(segments, segment, from..to, request.will_copy) {
        Some(source) => source,
        None => {
            let start = Boundary { position: from, offset: first.header.base_offset() };
            boxed(|| from_file(access, segment, (start, to), generation)).await?
        }
    };
    Ok(plan)
}

fn refuse_damaged(segments: &Segments, offsets: Range<Offset>) -> Result<()> {
    segments
        .list()
        .damage_among(offsets)
        .map_or(Ok(()), |(base, it)| Err(refusal(segments, base, it)))
}

/// Where the segment ends, or what can be read of its file, or the first known damage after `first` begins.
fn sound_until(segments: &Segments, first: &Found) -> Result<u64> {
    let list = segments.list();
    match list.damage(first.segment).after(first.position) {
        None if segments.is_stuck()
            && first.position < segments.readable_bytes(first.segment)? =>
        {
            segments.readable_bytes(first.segment)
        }
        None => Ok(list.get(first.segment)?.size_bytes),
        Some(it) if it.positions.start >= first.end_position() => Ok(it.positions.start),
        Some(it) => Err(refusal(segments, first.segment, it)),
    }
}

fn refusal(segments: &Segments, segment: Offset, damaged: &Damaged) -> Error {
    let (first, last) = (damaged.offsets.start, damaged.offsets.end.0 - 1);
    let detail = format!("offsets {first} to {last} cannot be read");
    Error::corrupt(&segments.path(segment), damaged.positions.start, detail)
}

/// For positions that the memory tail holds, which takes no wait.
fn from_tail(
    segments: &Segments,
    segment: Offset,
    Range { start: position, end }: Range<u64>,
    will_copy: bool,
) -> Option<Source> {
    if !segments.tail().holds(segment, position) {
        return None;
    }
    let size_bytes = (end - position) as usize;
    let before_bytes = position.min(EVICTION_MARGIN_BYTES);
    let prefers_tail = will_copy && end - position <= TAIL_COPY_MAX_BYTES;
    if !prefers_tail
        && size_bytes >= ZERO_COPY_MIN_BYTES
        && !segments.is_unwritten(segment, end)
        && let Some(file) = segments.resources().files.get(&segments.file_key(segment, Kind::Log))
        && file.is_resident(position - before_bytes, before_bytes as usize + size_bytes)
        && segments.is_vouched(segment, &file, &(position..end))
    {
        return Some(Source::File(FileRange::new(file, position, size_bytes)));
    }
    Some(Source::Memory(segments.tail().slices(segment, position, end)))
}

async fn from_file(
    access: &Access<'_>,
    segment: Offset,
    (start, end): (Boundary, u64),
    generation: u64,
) -> Result<Source> {
    let (segments, position) = (access.segments(), start.position);
    let file = access.log_file(segment, end).await?;
    let range = FileRange::new(file, position, (end - position) as usize);
    if access.is_cached(segment, &range).await {
        let end = check::cached(access, (segment, &range.file), start, end).await?;
        return Ok(Source::File(FileRange::new(range.file, position, (end - position) as usize)));
    }
    let owner = access.owner_for(&range.file)?;
    // The positions are of other files, and the caller will plan again.
    if generation != segments.generation() {
        return Err(Error::Closed);
    }
    stage::stage(access.state(), (segment, start.offset), range, owner).await.map(Source::Staged)
}
