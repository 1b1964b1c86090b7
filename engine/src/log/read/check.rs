//! Checks stored batches on their way out, unless this process has lately written or checked them.

use std::ops::Range;

use tailrace_runtime::File;

use super::access::Access;
use super::index::placement;
use crate::batch::{BatchHeader, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::format::placement::{Misplaced, Placement};
use crate::log::state::LogState;
use crate::types::Offset;

/// Other tasks get a turn each time this much has been checked.
pub const STEP_BYTES: usize = 256 << 10;

/// A boundary between batches, and the least offset that may follow it.
#[derive(Clone, Copy)]
pub struct Boundary {
    pub position: u64,
    pub offset: Offset,
}

/// Takes a segment's bytes in pieces of any size, and finds how far they are sound batches.
pub struct Checker {
    /// After the last sound batch.
    pub sound: Boundary,
    /// Whether the next batch is due at that offset, or only not before it.
    is_exact: bool,
    /// Before it, if it skipped offsets on its own word. When the next is then out of order, either
    /// may be wrong.
    before_gap: Option<Boundary>,
    /// No batch that ends after this position is taken.
    limit: u64,
    placement: Placement,
    stage: Stage,
    /// The checksum so far of a batch that lies in several pieces.
    crc: Option<crc_fast::Digest>,
}

enum Stage {
    /// With the bytes of it that have come.
    Header([u8; HEADER_BYTES], usize),
    /// With how many bytes have yet to come.
    Body(BatchHeader, usize),
    /// The next batch is past the limit.
    Full(BatchHeader),
    Failed(String),
    Misplaced(Misplaced),
}

impl Checker {
    /// The first batch must have the offset of `start`, which is what its look-up saw.
    pub async fn new(
        access: &Access<'_>,
        segment: Offset,
        start: Boundary,
        limit: u64,
    ) -> Result<Checker> {
        Ok(Checker {
            sound: start,
            is_exact: true,
            before_gap: None,
            limit,
            placement: placement(access, segment, start.position..limit + 1).await?,
            stage: Stage::Header([0; HEADER_BYTES], 0),
            crc: None,
        })
    }

    /// Returns whether more bytes could take it further.
    pub fn feed(&mut self, mut bytes: &[u8]) -> bool {
        loop {
            self.stage = match &mut self.stage {
                Stage::Full(_) | Stage::Failed(_) | Stage::Misplaced(_) => return false,
                Stage::Header(held, len) => {
                    let (taken, rest) = bytes.split_at(bytes.len().min(HEADER_BYTES - *len));
                    held[*len..][..taken.len()].copy_from_slice(taken);
                    *len += taken.len();
                    if *len < HEADER_BYTES {
                        return true;
                    }
                    let whole = if taken.len() == HEADER_BYTES { bytes } else { &[] };
                    let header = BatchHeader::parse(held).map_err(|it| it.to_string());
                    bytes = rest;
                    match header.map_or_else(Stage::Failed, |it| self.begin(it)) {
                        Stage::Body(header, left) if header.size_bytes() <= whole.len() => {
                            bytes = &bytes[left..];
                            let checked = header.verify_crc(&whole[..header.size_bytes()]);
                            self.finish(header, checked)
                        }
                        other => other,
                    }
                }
                Stage::Body(header, left) => {
                    let (taken, rest) = bytes.split_at(bytes.len().min(*left));
                    let crc = self.crc.get_or_insert_with(|| header.start_crc());
                    crc.update(taken);
                    (*left, bytes) = (*left - taken.len(), rest);
                    if *left > 0 {
                        return true;
                    }
                    let (header, checked) = (*header, header.check_crc(crc.finalize() as u32));
                    self.crc = None;
                    self.finish(header, checked)
                }
            };
        }
    }

    fn begin(&mut self, header: BatchHeader) -> Stage {
        if header.base_offset() < self.sound.offset {
            self.sound = self.before_gap.unwrap_or(self.sound);
            return Stage::Misplaced(Misplaced::Order);
        }
        let due = self.is_exact.then_some(self.sound.offset);
        if let Err(why) = self.placement.check(self.sound.position, &header, due) {
            return Stage::Misplaced(why);
        }
        match self.sound.position + header.size_bytes() as u64 <= self.limit {
            true => Stage::Body(header, header.size_bytes() - HEADER_BYTES),
            false => Stage::Full(header),
        }
    }

    fn finish(&mut self, header: BatchHeader, checked: Result<(), impl ToString>) -> Stage {
        if let Err(error) = checked {
            return Stage::Failed(error.to_string());
        }
        let is_unsure = self.sound.offset < header.base_offset() && !self.placement.is_exact();
        (self.before_gap, self.is_exact) = (is_unsure.then_some(self.sound), true);
        let position = self.sound.position + header.size_bytes() as u64;
        self.sound = Boundary { position, offset: header.last_offset().next() };
        Stage::Header([0; HEADER_BYTES], 0)
    }

    /// The header that follows the sound batches, if it is only the limit that keeps its batch out.
    pub fn next(&self) -> Option<BatchHeader> {
        if let Stage::Full(header) = self.stage { Some(header) } else { None }
    }

    /// Why it has come no further.
    pub fn fault(&self, state: &LogState, segment: Offset) -> Error {
        let (path, position) = (state.segments().path(segment), self.sound.position);
        match &self.stage {
            Stage::Misplaced(why) => why.error(&path, position),
            Stage::Failed(why) => Error::corrupt(&path, position, why),
            _ => Error::corrupt(&path, position, "no batch starts here"),
        }
    }
}

/// Feeds `checker` the batches up to its limit and the header after them.
async fn read(access: &Access<'_>, segment: Offset, mut checker: Checker) -> Result<Checker> {
    let (segments, start, to) = (access.segments(), checker.sound, checker.limit);
    let with_header = segments.sound_bytes(segment, start.position)?.min(to + HEADER_BYTES as u64);
    let end = if segments.is_unwritten(segment, with_header) { to } else { with_header.max(to) };
    for position in (start.position..end).step_by(STEP_BYTES) {
        if position > start.position {
            tokio::task::yield_now().await;
        }
        let size_bytes = STEP_BYTES.min((end - position) as usize);
        if !checker.feed(&access.peek(segment, Kind::Log, position, size_bytes).await?) {
            break;
        }
    }
    Ok(checker)
}

/// How far the cached batches from `start` to `to` are sound. It fails if the first is not.
pub async fn cached(
    access: &Access<'_>,
    (segment, file): (Offset, &File),
    start: Boundary,
    to: u64,
) -> Result<u64> {
    let segments = access.segments();
    if segments.is_vouched(segment, file, &(start.position..to)) {
        return Ok(to);
    }
    let generation = segments.generation();
    let checker = Box::pin(async {
        read(access, segment, Checker::new(access, segment, start, to).await?).await
    })
    .await?;
    if checker.sound.position == start.position {
        return Err(checker.fault(access.state(), segment));
    }
    segments.note_checked(generation, segment, start.position..checker.sound.position);
    Ok(checker.sound.position)
}

/// Checks the batches that a look-up passed over on their word. One with an altered offset would
/// otherwise look like a gap.
pub async fn passed_over(
    access: &Access<'_>,
    segment: Offset,
    positions: Range<u64>,
) -> Result<()> {
    if positions.is_empty()
        || access.segments().is_vouched(segment, &access.log_file(segment, 0).await?, &positions)
    {
        return Ok(());
    }
    let start = Boundary { position: positions.start, offset: segment };
    let checker = Checker::new(access, segment, start, positions.end).await?;
    let checker = read(access, segment, Checker { is_exact: false, ..checker }).await?;
    let is_next_in_order = !matches!(checker.stage, Stage::Failed(_) | Stage::Misplaced(_));
    match checker.sound.position == positions.end && is_next_in_order {
        true => Ok(()),
        false => Err(checker.fault(access.state(), segment)),
    }
}
