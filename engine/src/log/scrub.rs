//! The scrubber: checks stored batches against their checksums, which a zero-copy read never does.
//!
//! What it finds is kept in memory. Reads stop before a damaged range, fail inside it, and go on
//! after it.

use std::ops::Range;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, File, IoOwner};

use super::cold::ReadMode;
use super::damage::Damaged;
use super::index::Which;
use super::names::Kind;
use super::scan::Scanner;
use super::state::ShardLog;
use crate::error::{Error, Result};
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

/// What one segment held when its check began.
struct Extent {
    base: Offset,
    file: File,
    size_bytes: u64,
    end: Offset,
}

/// Where a step stopped, and the fault that stopped it, with where that batch claims to end.
type Step = (Cursor, Option<(Error, Option<u64>)>);

impl ShardLog {
    /// Checks every segment, at no more than `bytes_per_second`. It starts anywhere, so that a broker
    /// which restarts often still gets round them all.
    pub async fn scrub(&self, bytes_per_second: u64) {
        let mut bases: Vec<Offset> =
            self.state.borrow().segments.iter().map(|it| it.base).collect();
        let first = fastrand::usize(..bases.len());
        bases.rotate_left(first);
        for base in bases {
            if let Err(error @ Error::Io { .. }) = self.scrub_segment(base, bytes_per_second).await
            {
                tracing::error!("the scrubber cannot finish a segment: {error}");
            }
        }
    }

    async fn scrub_segment(&self, base: Offset, bytes_per_second: u64) -> Result<()> {
        let identify = async || {
            let file = self.file(base, Kind::Log, BlockingPool::Scrub).await?;
            let state = self.state.borrow();
            let end = state.segments_from(base).get(1).map_or(state.end.offset, |next| next.base);
            Ok(Extent { base, file, size_bytes: state.segment(base)?.size_bytes, end })
        };
        let extent = self.stable(base, identify).await?;
        let key = self.file_key(base, Kind::Log);
        // Its files may be deleted, compacted or cut at any wait.
        let check_same = || {
            let is_same = self.file_key(base, Kind::Log) == key;
            self.check().and(if is_same { Ok(()) } else { Err(Error::Closed) })
        };
        let mut cursor = Cursor { position: 0, offset: base, before_gap: None };
        while cursor.position < extent.size_bytes {
            check_same()?;
            let known = self.state.borrow().segment(base)?.damage.after(cursor.position).cloned();
            let stop = match &known {
                Some(it) if it.positions.start <= cursor.position => {
                    cursor = Cursor {
                        position: it.positions.end,
                        offset: it.offsets.end,
                        before_gap: None,
                    };
                    continue;
                }
                Some(it) => (it.positions.start, it.offsets.start),
                None => (extent.size_bytes, extent.end),
            };
            let from = cursor.position;
            let fault;
            (cursor, fault) = self.scan(&extent, cursor, stop, STEP_BYTES).await?;
            if let Some((cause, claimed_end)) = fault {
                let (position, offset) =
                    self.next_sound(&extent, cursor, claimed_end, stop).await?;
                check_same()?;
                self.note_damage(base, cursor.position..position, cursor.offset..offset, &cause);
                cursor = Cursor { position, offset, before_gap: None };
            }
            let checked_bytes = cursor.position.saturating_sub(from);
            self.context.io.counters().scrubbed_bytes.add(checked_bytes);
            let rest = checked_bytes as f64 / bytes_per_second.max(1) as f64;
            tokio::time::sleep(Duration::from_secs_f64(rest)).await;
        }
        Ok(())
    }

    fn note_damage(
        &self,
        base: Offset,
        positions: Range<u64>,
        offsets: Range<Offset>,
        cause: &Error,
    ) {
        let (first, last) = (offsets.start, offsets.end.0 - 1);
        self.context.io.counters().damaged_ranges.add(1);
        // A fetch meets this by itself, for as long as it lasts.
        if matches!(cause, Error::Io { .. }) {
            return tracing::error!("{cause}; offsets {first} to {last} could not be checked");
        }
        tracing::error!("{cause}; offsets {first} to {last} are answered with CORRUPT_MESSAGE");
        if let Some(segment) =
            self.state.borrow_mut().segments.iter_mut().find(|it| it.base == base)
        {
            segment.damage.add(Damaged { positions, offsets });
        }
    }

    /// The first sound batch after the damage at `cursor`: where the damaged one claims to end, or at
    /// an index entry. Searching the bytes for one could find a batch that a record holds as its value.
    async fn next_sound(
        &self,
        extent: &Extent,
        cursor: Cursor,
        claimed_end: Option<u64>,
        stop: (u64, Offset),
    ) -> Result<(u64, Offset)> {
        let (mut candidate, mut passed) = (claimed_end, cursor.position as i64);
        loop {
            if let Some(position) = candidate.filter(|&it| it < stop.0) {
                let start = Cursor { position, offset: cursor.offset, before_gap: None };
                if let (_, None) = self.scan(extent, start, stop, 1).await? {
                    let patience = ReadMode::Waits(IoOwner::BACKGROUND);
                    let found = self.walk(extent.base, position, patience, |_| true).await?;
                    return Ok(found.map_or(stop, |it| (position, it.header.base_offset())));
                }
            }
            let patience = ReadMode::Waits(IoOwner::BACKGROUND);
            match self
                .search(extent.base, Which::Offsets, patience, |it| it.value <= passed)
                .await?
                .1
            {
                Some(entry) if (entry.value as u64) < stop.0 => {
                    (candidate, passed) = (Some(entry.value as u64), entry.value);
                }
                _ => return Ok(stop),
            }
        }
    }

    /// Checks batches from `cursor` until `bytes` are done, `stop` is reached, or one is damaged.
    async fn scan(
        &self,
        extent: &Extent,
        mut cursor: Cursor,
        stop: (u64, Offset),
        bytes: u64,
    ) -> Result<Step> {
        let (file, enough) = (extent.file.clone(), stop.0.min(cursor.position + bytes));
        let scan = move |disk: &Disk| {
            let mut scanner =
                Scanner::cold(disk, IoOwner::BACKGROUND, file, cursor.position, stop.0);
            while cursor.position < enough {
                let mut claimed_end = None;
                match check_next(&mut scanner, &mut cursor, stop.1, &mut claimed_end) {
                    Err(fault @ (Error::Corrupt { .. } | Error::Io { .. })) => {
                        return Ok((cursor, Some((fault, claimed_end))));
                    }
                    other => other?,
                }
            }
            Ok((cursor, None))
        };
        self.disk.run(BlockingPool::Scrub, scan).await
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
