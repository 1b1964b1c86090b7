//! The scrubber: checks stored batches against their checksums, which a zero-copy read never does.
//!
//! What it finds is kept in memory. Reads stop before a damaged range, fail inside it, and go on
//! after it.

use std::ops::Range;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, File, IoOwner};

use super::read::{Access, search, walk};
use super::segments::Damaged;
use super::state::LogState;
use crate::error::{Error, Result};
use crate::format::Scanner;
use crate::format::index::Which;
use crate::format::names::Kind;
use crate::types::Offset;

/// How much is checked between two rests.
const STEP_BYTES: u64 = 2 << 20;

/// A boundary between batches. Offsets are outside the checksum, so they are checked by their order.
#[derive(Clone, Copy)]
struct Cursor {
    position: u64,
    /// No batch from here on may start below this.
    offset: Offset,
    /// The boundary before the last batch, if that batch skipped offsets. When the next is then out
    /// of order, it is the last one that is wrong.
    before_gap: Option<(u64, Offset)>,
}

impl Cursor {
    fn at(position: u64, offset: Offset) -> Cursor {
        Cursor { position, offset, before_gap: None }
    }
}

/// What stopped a step, and where that batch claims to end.
struct Fault {
    cause: Error,
    claimed_end: Option<u64>,
}

/// Checks every segment. It starts anywhere, so that a broker which restarts often still gets round
/// them all.
pub async fn scrub(state: &LogState, bytes_per_second: u64) {
    let mut bases: Vec<Offset> = state.list().all().iter().map(|it| it.base).collect();
    let first = fastrand::usize(..bases.len());
    bases.rotate_left(first);
    for base in bases {
        let scrubbed = match state.segments().stable(base, || SegmentScrub::of(state, base)).await {
            Ok(segment) => segment.run(bytes_per_second).await,
            Err(error) => Err(error),
        };
        if let Err(error @ Error::Io { .. }) = scrubbed {
            tracing::error!("the scrubber cannot finish a segment: {error}");
        }
    }
}

/// The check of what one segment held when it began.
struct SegmentScrub<'a> {
    state: &'a LogState,
    base: Offset,
    file: File,
    end: Cursor,
}

impl SegmentScrub<'_> {
    async fn of(state: &LogState, base: Offset) -> Result<SegmentScrub<'_>> {
        let end = {
            let list = state.list();
            Cursor::at(
                list.get(base)?.size_bytes,
                list.next_base(base).unwrap_or(list.end().offset),
            )
        };
        let file = state.segments().file_through(base, end.position, BlockingPool::Scrub).await?;
        Ok(SegmentScrub { state, base, file, end })
    }

    async fn run(&self, bytes_per_second: u64) -> Result<()> {
        let segments = self.state.segments();
        let key = segments.file_key(self.base, Kind::Log);
        // Its files may be deleted, compacted or cut at any wait.
        let check_same = || {
            let is_same = segments.file_key(self.base, Kind::Log) == key;
            segments.check().and(if is_same { Ok(()) } else { Err(Error::Closed) })
        };
        let mut cursor = Cursor::at(0, self.base);
        while cursor.position < self.end.position {
            check_same()?;
            let stop = match segments.list().damage(self.base).after(cursor.position) {
                Some(known) if known.positions.start <= cursor.position => {
                    cursor = Cursor::at(known.positions.end, known.offsets.end);
                    continue;
                }
                Some(known) => Cursor::at(known.positions.start, known.offsets.start),
                None => self.end,
            };
            let from = cursor.position;
            let fault;
            (cursor, fault) = self.step(cursor, stop, STEP_BYTES).await?;
            if let Some(Fault { cause, claimed_end }) = fault {
                let sound = self.next_sound(cursor, claimed_end, stop).await?;
                check_same()?;
                self.note_damage(cursor..sound, &cause);
                cursor = sound;
            }
            let checked_bytes = cursor.position.saturating_sub(from);
            segments.resources().io.counters().scrubbed_bytes.add(checked_bytes);
            let rest = checked_bytes as f64 / bytes_per_second.max(1) as f64;
            tokio::time::sleep(Duration::from_secs_f64(rest)).await;
        }
        Ok(())
    }

    fn note_damage(&self, Range { start, end }: Range<Cursor>, cause: &Error) {
        let (segments, first, last) = (self.state.segments(), start.offset, end.offset.0 - 1);
        segments.resources().io.counters().damaged_ranges.add(1);
        // A fetch meets this by itself, for as long as it lasts.
        if matches!(cause, Error::Io { .. }) {
            return tracing::error!("{cause}; offsets {first} to {last} could not be checked");
        }
        tracing::error!("{cause}; offsets {first} to {last} are answered with CORRUPT_MESSAGE");
        let damaged =
            Damaged { positions: start.position..end.position, offsets: first..end.offset };
        segments.list_mut().note_damage(self.base, damaged);
    }

    /// The first sound batch after the damage at `cursor`: where the damaged one claims to end, or at
    /// an index entry. Searching the bytes for one could find a batch that a record holds as its value.
    async fn next_sound(
        &self,
        cursor: Cursor,
        claimed_end: Option<u64>,
        stop: Cursor,
    ) -> Result<Cursor> {
        let access = Access::cold(self.state, IoOwner::BACKGROUND);
        let (mut candidate, mut passed) = (claimed_end, cursor.position as i64);
        loop {
            if let Some(position) = candidate.filter(|&it| it < stop.position)
                && let (_, None) = self.step(Cursor::at(position, cursor.offset), stop, 1).await?
            {
                let found = walk(&access, self.base, position, |_| true).await?;
                return Ok(found.map_or(stop, |it| Cursor::at(position, it.header.base_offset())));
            }
            match search(&access, self.base, Which::Offsets, |it| it.value <= passed).await? {
                (_, Some(entry)) if (entry.value as u64) < stop.position => {
                    (candidate, passed) = (Some(entry.value as u64), entry.value);
                }
                _ => return Ok(stop),
            }
        }
    }

    /// Checks batches from `cursor` until `bytes` are done, `stop` is reached, or one is damaged.
    async fn step(
        &self,
        mut cursor: Cursor,
        stop: Cursor,
        bytes: u64,
    ) -> Result<(Cursor, Option<Fault>)> {
        let (file, enough) = (self.file.clone(), stop.position.min(cursor.position + bytes));
        let scan = move |disk: &Disk| {
            let mut scanner =
                Scanner::cold(disk, IoOwner::BACKGROUND, file, cursor.position, stop.position);
            while cursor.position < enough {
                let mut claimed_end = None;
                match check_next(&mut scanner, &mut cursor, stop.offset, &mut claimed_end) {
                    Err(cause @ (Error::Corrupt { .. } | Error::Io { .. })) => {
                        return Ok((cursor, Some(Fault { cause, claimed_end })));
                    }
                    other => other?,
                }
            }
            Ok((cursor, None))
        };
        self.state.segments().disk().run(BlockingPool::Scrub, scan).await
    }
}

/// Moves `cursor` past the next batch if that is sound, and else to where the damage begins.
fn check_next(
    scanner: &mut Scanner,
    cursor: &mut Cursor,
    end: Offset,
    claimed_end: &mut Option<u64>,
) -> Result<()> {
    let header = scanner.next_header()?.ok_or(Error::Closed)?;
    let position = *claimed_end.insert(cursor.position + header.size_bytes() as u64);
    scanner.with_verified(|_| Ok(()))?;
    if header.base_offset() < cursor.offset || header.last_offset() >= end {
        if let Some(before) =
            cursor.before_gap.filter(|it| (it.1..cursor.offset).contains(&header.base_offset()))
        {
            *claimed_end = Some(cursor.position);
            (cursor.position, cursor.offset) = before;
        }
        return Err(scanner.damage("the offsets are out of order"));
    }
    let before_gap =
        (header.base_offset() > cursor.offset).then_some((cursor.position, cursor.offset));
    *cursor = Cursor { position, offset: Offset(header.last_offset().0 + 1), before_gap };
    Ok(())
}
