//! Finds batches: in the memory tail if they are there, else through the indexes and a few headers.
//!
//! An index is only a hint. What it says of a batch's start is checked against the batch, and one
//! that is missing or wrong costs a longer walk.

use bytes::Bytes;
use tailrace_runtime::boxed;

use super::access::Access;
use super::index::search;
use super::{check, refuse_damaged, sound_until};
use crate::batch::{BatchError, BatchHeader, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::format::index::{Entry, Which};
use crate::format::names::Kind;
use crate::format::scan::PLAUSIBLE_BATCH_BYTES;
use crate::types::{Mark, Offset};

/// One read of this size holds every header between two entries of a default index.
const WALK_BYTES: usize = 4096 + 2 * HEADER_BYTES;

const WINDOWS_AT_ONCE: usize = 32;

/// A read this large ends at an index entry, which may leave a few KiB of its limit unused but takes
/// no look at the log.
const END_BY_INDEX_BYTES: u64 = 64 << 10;

/// A batch and where it starts.
#[derive(Clone, Copy)]
pub struct Found {
    pub segment: Offset,
    pub position: u64,
    pub header: BatchHeader,
    /// Whether the way to it bore out its offsets, which no checksum covers.
    is_placed: bool,
}

impl Found {
    pub fn end_position(&self) -> u64 {
        self.position + self.header.size_bytes() as u64
    }
}

/// The last batch boundary at or before `offset`.
pub async fn mark_at(access: &Access<'_>, offset: Offset) -> Result<Mark> {
    let (end, high_watermark) = (access.state().list().end(), access.state().high_watermark());
    if offset >= end.offset {
        return Ok(end);
    }
    if offset == high_watermark.offset {
        return Ok(high_watermark);
    }
    if let Some((segment, it)) = access.state().list().damage_among(offset..offset.next()) {
        return Ok(Mark { segment, position: it.positions.start, offset: it.offsets.start });
    }
    Ok(find(access, offset).await?.map_or(end, |Found { segment, position, header, .. }| Mark {
        segment,
        position,
        offset: header.base_offset(),
    }))
}

/// The first batch that reaches `offset`.
pub async fn find(access: &Access<'_>, offset: Offset) -> Result<Option<Found>> {
    match access.segments().tail().find(offset) {
        Some((segment, position, header)) => {
            Ok(Some(Found { segment, position, header, is_placed: true }))
        }
        None => boxed(|| find_in_files(access, offset)).await,
    }
}

async fn find_in_files(access: &Access<'_>, offset: Offset) -> Result<Option<Found>> {
    let mut next = Some(access.state().list().from(offset)[0].base);
    while let Some(segment) = next {
        if let Some(found) = find_in_segment(access, segment, offset).await? {
            return Ok(Some(found));
        }
        next = access.state().list().next_base(segment);
    }
    Ok(None)
}

async fn find_in_segment(
    access: &Access<'_>,
    segment: Offset,
    offset: Offset,
) -> Result<Option<Found>> {
    let segments = access.segments();
    let key = (segments.file_key(segment, Kind::Log), offset);
    if let Some((position, header)) = segments.resources().resumes.get(&key) {
        return Ok(Some(Found { segment, position, header, is_placed: true }));
    }
    let (before, reaching) =
        search(access, segment, Which::Offsets, |it| it.offset < offset).await?;
    let readable = segments.readable_bytes(segment)?;
    let reaching = reaching.filter(|entry| (entry.value as u64) < readable);
    // Large reads end at an entry, so a reader that goes on from one is found here.
    if let Some(found) = indexed_batch(access, segment, reaching).await?
        && reaching.is_some_and(|entry| entry.offset == found.header.last_offset())
        && found.header.base_offset() <= offset
    {
        return Ok(Some(Found { is_placed: true, ..found }));
    }
    let from = walk_start(access, segment, offset, before).await?;
    // Known for as long as each batch begins where one that was in its place has ended.
    let mut due = (from == 0).then_some(segment);
    let reaches = |Found { header, .. }: &Found| {
        let is_indexed = before.is_some_and(|it| it.offset == header.last_offset());
        let is_placed = is_indexed || due == Some(header.base_offset());
        due = is_placed.then(|| header.last_offset().next());
        header.last_offset() >= offset
    };
    let found = walk(access, segment, from, reaches).await?;
    Ok(found.map(|it| Found { is_placed: due.is_some(), ..it }))
}

/// Where a walk to `offset` begins, given the last index entry `before` it.
async fn walk_start(
    access: &Access<'_>,
    segment: Offset,
    offset: Offset,
    before: Option<Entry>,
) -> Result<u64> {
    let from = indexed_batch(access, segment, before).await?.map_or(0, |found| found.position);
    Ok(from.max(access.state().list().damage(segment).clear_from(offset)))
}

/// As [`find`], for a caller that will pass on what it says. It fails if the batches that led there
/// may have misled it.
pub async fn find_checked(access: &Access<'_>, offset: Offset) -> Result<Option<Found>> {
    let found = find(access, offset).await?;
    if found.is_none_or(|it| it.header.base_offset() != offset || !it.is_placed) {
        let end = found.map_or(access.state().list().end().offset, |it| it.header.base_offset());
        refuse_damaged(access.segments(), offset..end)?;
        boxed(|| check_way(access, offset, found)).await?;
        // Its damage may have become known meanwhile, and so have been left out of that check.
        found.iter().try_for_each(|it| sound_until(access.segments(), it).map(drop))?;
    }
    Ok(found)
}

async fn check_way(access: &Access<'_>, offset: Offset, found: Option<Found>) -> Result<()> {
    if access.segments().tail().find(offset).is_some() {
        return Ok(());
    }
    let mut next = Some(access.state().list().from(offset)[0].base);
    while let Some(segment) = next {
        let here = found.filter(|it| it.segment == segment);
        let size_bytes = access.state().list().get(segment)?.size_bytes;
        let (before, _) = search(access, segment, Which::Offsets, |it| it.offset < offset).await?;
        let from = walk_start(access, segment, offset, before).await?;
        // Where gaps are unknown, only the batch after it can show that it has moved.
        let to = here.map(|it| if it.is_placed { it.position } else { it.end_position() });
        check::passed_over(access, segment, from..to.unwrap_or(size_bytes)).await?;
        next = access.state().list().next_base(segment).filter(|_| here.is_none());
    }
    Ok(())
}

/// The batch that an offset index entry points to, if the entry is right.
async fn indexed_batch(
    access: &Access<'_>,
    segment: Offset,
    entry: Option<Entry>,
) -> Result<Option<Found>> {
    let Some(entry) = entry.filter(|it| it.value > 0) else { return Ok(None) };
    match walk(access, segment, entry.value as u64, |_| true).await {
        Err(Error::Corrupt { .. }) => Ok(None),
        found => {
            Ok(found?.filter(|it| (segment..=entry.offset).contains(&it.header.base_offset())))
        }
    }
}

/// The last batch boundary at or before `limit`, which lies inside the segment and at or after the
/// end of `first`.
pub async fn boundary_before(access: &Access<'_>, first: &Found, limit: u64) -> Result<u64> {
    if let Some(position) = access.segments().tail().batch_start(first.segment, limit) {
        return Ok(position);
    }
    if limit - first.position >= END_BY_INDEX_BYTES {
        let is_within = |entry: &Entry| entry.value <= limit as i64;
        let (entry, _) = search(access, first.segment, Which::Offsets, is_within).await?;
        if let Some(entry) = entry.filter(|it| it.value >= first.end_position() as i64) {
            return Ok(entry.value as u64);
        }
    }
    let mut boundary = first.end_position();
    let cut = |found: &Found| {
        boundary = found.position;
        found.end_position() > limit
    };
    match walk(access, first.segment, first.end_position(), cut).await {
        // The batches before the damage can still be served.
        Ok(_) | Err(Error::Corrupt { .. }) => Ok(boundary),
        Err(error) => Err(error),
    }
}

/// Fails if a batch is huge and no other follows it, since a damaged length must not size a read.
pub async fn check_length(access: &Access<'_>, batch: &Found, stop: u64) -> Result<()> {
    let end = batch.end_position();
    if batch.header.size_bytes() <= PLAUSIBLE_BATCH_BYTES || end == stop {
        return Ok(());
    }
    let is_next = |next: Found| next.header.base_offset() > batch.header.last_offset();
    if Box::pin(walk(access, batch.segment, end, |_| true)).await?.is_some_and(is_next) {
        return Ok(());
    }
    let path = access.segments().path(batch.segment);
    Err(Error::corrupt(&path, batch.position, "the batch's length is wrong"))
}

/// The first batch from `position` on for which `stop` is true.
pub async fn walk(
    access: &Access<'_>,
    segment: Offset,
    mut position: u64,
    mut stop: impl FnMut(&Found) -> bool,
) -> Result<Option<Found>> {
    let size_bytes = access.state().list().get(segment)?.size_bytes;
    let (mut window, mut window_position, mut windows) = (Bytes::new(), position, 0);
    while position < size_bytes {
        if position + HEADER_BYTES as u64 > window_position + window.len() as u64 {
            let readable = access.segments().readable_bytes(segment)?;
            let sound_bytes = access.segments().sound_bytes(segment, position)?.min(size_bytes);
            let end = if position < readable { readable.min(sound_bytes) } else { sound_bytes };
            let len = (end - position).min(WALK_BYTES as u64) as usize;
            window = access.peek(segment, Kind::Log, position, len).await?;
            window_position = position;
            // A read of cached pages does not wait, and a walk with no index can be long.
            windows += 1;
            if windows % WINDOWS_AT_ONCE == 0 {
                tokio::task::yield_now().await;
            }
        }
        let damage = |error| Error::corrupt(&access.segments().path(segment), position, error);
        let header =
            BatchHeader::parse(&window[(position - window_position) as usize..]).map_err(damage)?;
        let found = Found { segment, position, header, is_placed: false };
        if found.end_position() > size_bytes {
            return Err(damage(BatchError::Truncated));
        }
        if stop(&found) {
            return Ok(Some(found));
        }
        position = found.end_position();
    }
    Ok(None)
}
