//! Reads whole batches from the disk, through the cold lane.

use tailrace_runtime::{FileRange, IoOwner};

use super::access::Access;
use super::check::{Boundary, Checker, STEP_BYTES};
use super::plan::Staged;
use crate::batch::HEADER_BYTES;
use crate::error::Result;
use crate::format::names::Kind;
use crate::log::state::LogState;
use crate::types::Offset;

/// Direct reads slow the appends to their file, so they wait until it has had none for this long.
const SETTLED_AFTER_MS: i64 = 5_000;

/// Reads a range that begins with a whole batch, of offset `first`, and keeps the sound batches
/// in it. It takes in the next batch's header too, so that a reader who goes on needs no look-up.
pub async fn stage(
    state: &LogState,
    (segment, first): (Offset, Offset),
    mut range: FileRange,
    owner: IoOwner,
) -> Result<Staged> {
    let (segments, resources) = (state.segments(), state.segments().resources());
    let (key, wanted_bytes) = (segments.file_key(segment, Kind::Log), range.size_bytes);
    let left_bytes = segments.sound_bytes(segment, range.position)?.saturating_sub(range.position);
    range.size_bytes = (wanted_bytes + HEADER_BYTES).min(left_bytes as usize).max(wanted_bytes);
    if segments.is_unwritten(segment, range.position + range.size_bytes as u64) {
        range.size_bytes = wanted_bytes;
    }
    let start = Boundary { position: range.position, offset: first };
    let (access, limit) = (Access::cold(state, owner), start.position + wanted_bytes as u64);
    let mut checker = Checker::new(&access, segment, start, limit).await?;
    let idle_ms = resources.now_ms() - segments.list().active().written_ms;
    let is_settled = segment != segments.list().end().segment || idle_ms >= SETTLED_AFTER_MS;
    let direct = if is_settled { segments.direct_file(segment).await } else { None };
    let (io, disk) = (&resources.io, segments.disk());
    let pieces = resources.cold_lane.stage(io, disk, owner, &range, direct.as_ref()).await?;

    let mut unyielded_bytes = 0;
    for step in pieces.iter().flat_map(|piece| piece.chunks(STEP_BYTES)) {
        if unyielded_bytes >= 4 * STEP_BYTES {
            unyielded_bytes = 0;
            tokio::task::yield_now().await;
        }
        unyielded_bytes += step.len();
        if !checker.feed(step) {
            break;
        }
    }
    let Boundary { position, offset } = checker.sound;
    if position == start.position {
        return Err(checker.fault(state, segment));
    }
    if let Some(header) = checker.next()
        && position + header.size_bytes() as u64 <= start.position + left_bytes
    {
        resources.resumes.put((key, offset), (position, header));
    }
    let mut staged = Staged { pieces, range, next_offset: None };
    staged.truncate((position - start.position) as usize);
    Ok(Staged { next_offset: Some(offset), ..staged })
}
