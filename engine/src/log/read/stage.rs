//! Reads whole batches from the disk, through the cold lane.

use bytes::Bytes;
use tailrace_runtime::{FileRange, IoOwner};

use super::plan::Staged;
use crate::batch::{BatchHeader, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::log::segments::Segments;
use crate::types::Offset;

/// Direct reads slow the appends to their file, so they wait until it has had none for this long.
const SETTLED_AFTER_MS: i64 = 5_000;

/// How many staged headers are looked at before other tasks may run.
const HEADERS_AT_ONCE: usize = 2048;

/// Reads a range that begins with a whole batch, and keeps the whole batches in it. It takes in the
/// next batch's header too, so that a reader who goes on needs no look-up.
pub async fn stage(
    segments: &Segments,
    segment: Offset,
    mut range: FileRange,
    owner: IoOwner,
) -> Result<Staged> {
    let resources = segments.resources();
    let (key, wanted_bytes) = (segments.file_key(segment, Kind::Log), range.size_bytes);
    let left_bytes = segments.list().get(segment)?.size_bytes.saturating_sub(range.position);
    range.size_bytes = (wanted_bytes + HEADER_BYTES).min(left_bytes as usize).max(wanted_bytes);
    if segments.is_unwritten(segment, range.position + range.size_bytes as u64) {
        range.size_bytes = wanted_bytes;
    }
    range.is_cold = true;
    let idle_ms = resources.now_ms() - segments.list().active().written_ms;
    let is_settled = segment != segments.list().end().segment || idle_ms >= SETTLED_AFTER_MS;
    let direct = if is_settled { segments.direct_file(segment).await } else { None };
    let (io, disk) = (&resources.io, segments.disk());
    let pieces = resources.cold_lane.stage(io, disk, owner, &range, direct.as_ref()).await?;

    let (mut whole_bytes, mut next_offset) = (0, None);
    for (count, header) in (1..).zip(headers(&pieces)) {
        if whole_bytes + header.size_bytes() > wanted_bytes {
            if let Some(offset) = next_offset.filter(|&it| it <= header.base_offset())
                && (whole_bytes + header.size_bytes()) as u64 <= left_bytes
            {
                resources.resumes.put((key, offset), (range.position + whole_bytes as u64, header));
            }
            break;
        }
        whole_bytes += header.size_bytes();
        next_offset = Some(Offset(header.last_offset().0.saturating_add(1)));
        if count % HEADERS_AT_ONCE == 0 {
            tokio::task::yield_now().await;
        }
    }
    if whole_bytes == 0 {
        return Err(Error::corrupt(range.file.path(), range.position, "no batch starts here"));
    }
    let mut staged = Staged { pieces, range, next_offset };
    staged.truncate(whole_bytes);
    Ok(Staged { next_offset, ..staged })
}

/// The headers of the batches in some pieces, as far as they make sense.
fn headers(mut pieces: &[Bytes]) -> impl Iterator<Item = BatchHeader> {
    // Where the next one is, from the start of the first piece.
    let mut at = 0;
    std::iter::from_fn(move || {
        while at >= pieces.first()?.len() {
            (at, pieces) = (at - pieces[0].len(), &pieces[1..]);
        }
        let (here, later) = (&pieces[0][at..], &pieces[1..]);
        let header = if here.len() >= HEADER_BYTES {
            BatchHeader::parse(here)
        } else {
            let bytes = here.iter().chain(later.iter().flatten()).take(HEADER_BYTES);
            BatchHeader::parse(&bytes.copied().collect::<Vec<u8>>())
        };
        header.ok().inspect(|header| at += header.size_bytes())
    })
}
