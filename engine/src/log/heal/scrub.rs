//! Checks a segment's batches against their checksums, and finds how far each fault reaches.
//!
//! Reads then stop before a damaged range, fail inside it, and go on after it.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use tailrace_runtime::{BlockingPool, Disk, File, IoOwner};

use super::inspect::is_as_written;
use crate::error::{Error, Result};
use crate::format::Scanner;
use crate::format::index::Which;
use crate::format::names::Kind;
use crate::format::placement::{Misplaced, Placement};
use crate::log::read::{Access, placement, search};
use crate::log::segments::{Damage, Damaged};
use crate::log::state::LogState;
use crate::types::Offset;

/// How much is checked between two rests.
const STEP_BYTES: u64 = 2 << 20;

/// A boundary between batches.
#[derive(Clone, Copy)]
struct Cursor {
    position: u64,
    /// No batch from here on may start below this.
    offset: Offset,
    /// Whether that is where the last batch ended.
    is_exact: bool,
    /// The boundary before the last batch, if that batch skipped offsets on its own word. When the
    /// next is then out of order, it is the last one that is wrong.
    before_gap: Option<(u64, Offset)>,
    /// Where the last batch began.
    last_base: Offset,
}

impl Cursor {
    fn at(position: u64, offset: Offset) -> Cursor {
        Cursor { position, offset, is_exact: true, before_gap: None, last_base: offset }
    }
}

/// What stopped a step, and where that batch claims to end.
struct Fault {
    cause: Error,
    claimed_end: Option<u64>,
}

/// The check of what one segment held when it began.
pub struct SegmentScrub<'a> {
    state: &'a LogState,
    base: Offset,
    file: File,
    /// Less than the end, if the file has been cut short.
    file_bytes: u64,
    end: Cursor,
    /// Once this is set, the index has no say in what is damage.
    is_index_wrong: Cell<bool>,
}

impl SegmentScrub<'_> {
    pub async fn of(state: &LogState, base: Offset) -> Result<SegmentScrub<'_>> {
        let end = {
            let list = state.list();
            Cursor::at(
                list.get(base)?.size_bytes,
                list.next_base(base).unwrap_or(list.end().offset),
            )
        };
        let file = state.segments().file_through(base, end.position, BlockingPool::Scrub).await?;
        let measured = file.clone();
        let file_bytes = state
            .segments()
            .disk()
            .run(BlockingPool::Scrub, move |_| measured.size_bytes())
            .await?;
        Ok(SegmentScrub { state, base, file, file_bytes, end, is_index_wrong: Cell::new(false) })
    }

    /// With `u64::MAX` it takes no rest.
    pub async fn run(&self, bytes_per_second: u64) -> Result<()> {
        let segments = self.state.segments();
        let key = segments.file_key(self.base, Kind::Log);
        // Its files may be deleted, compacted or cut at any wait.
        let check_same = || {
            let is_same = segments.file_key(self.base, Kind::Log) == key;
            segments.check().and(if is_same { Ok(()) } else { Err(Error::Closed) })
        };
        let (mut cursor, mut unreadable) = (Cursor::at(0, self.base), Damage::default());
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
                self.note_damage(cursor..sound, &cause, &mut unreadable);
                cursor = sound;
            }
            let checked_bytes = cursor.position.saturating_sub(from);
            segments.resources().io.counters().scrubbed_bytes.add(checked_bytes);
            if bytes_per_second < u64::MAX {
                let rest = checked_bytes as f64 / bytes_per_second.max(1) as f64;
                tokio::time::sleep(Duration::from_secs_f64(rest)).await;
            }
        }
        check_same().map(|()| segments.list_mut().set_unreadable(self.base, unreadable))?;
        segments
            .resources()
            .damage_news
            .update(|it| it + u64::from(self.state.list().holes_in(self.base).next().is_some()));
        Ok(())
    }

    fn note_damage(
        &self,
        Range { start, end }: Range<Cursor>,
        cause: &Error,
        unreadable: &mut Damage,
    ) {
        let (segments, first, last) = (self.state.segments(), start.offset, end.offset.0 - 1);
        segments.resources().io.counters().damaged_ranges.add(1);
        let damaged =
            Damaged { positions: start.position..end.position, offsets: first..end.offset };
        if matches!(cause, Error::Io { .. }) {
            tracing::error!("{cause}; offsets {first} to {last} could not be checked");
            if cause.is_media_error() {
                unreadable.add(damaged);
            }
            return;
        }
        match first < end.offset {
            true => {
                tracing::error!("{cause}; offsets {first} to {last} are not served from this copy")
            }
            false => tracing::error!("{cause}; no record is affected"),
        }
        segments.note_damage(self.base, damaged);
        segments.resources().damage_news.update(|it| it + 1);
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
                && let (past, None) = self
                    .step(
                        Cursor { is_exact: false, ..Cursor::at(position, cursor.offset) },
                        stop,
                        1,
                    )
                    .await?
            {
                return Ok(Cursor::at(position, past.last_base));
            }
            match search(&access, self.base, Which::Offsets, |it| it.value <= passed).await? {
                (_, Some(entry)) if (entry.value as u64) < stop.position.min(self.file_bytes) => {
                    (candidate, passed) = (Some(entry.value as u64), entry.value);
                }
                _ => return Ok(stop),
            }
        }
    }

    /// Checks batches from `cursor` until `bytes` are done, `stop` is reached, or one is damaged.
    async fn step(
        &self,
        cursor: Cursor,
        stop: Cursor,
        bytes: u64,
    ) -> Result<(Cursor, Option<Fault>)> {
        let enough = stop.position.min(cursor.position + bytes);
        if !self.is_index_wrong.get() {
            let access = Access::cold(self.state, IoOwner::BACKGROUND);
            match placement(&access, self.base, cursor.position..enough).await {
                Ok(placement) => {
                    let needs_index = placement.needs_index();
                    let done = self.scan(cursor, (enough, stop), placement).await?;
                    if done.1.is_none() || !needs_index || self.is_index_sound().await? {
                        return Ok(done);
                    }
                }
                Err(error) if error.is_doubt() || error.is_not_found() => {}
                Err(error) => return Err(error),
            }
            self.is_index_wrong.set(true);
        }
        let placement = (self.state.list().get(self.base))
            .map(|it| Placement::without_index(it, self.end.offset, &self.state.epochs()))?;
        self.scan(cursor, (enough, stop), placement).await
    }

    async fn is_index_sound(&self) -> Result<bool> {
        let (base, kind) = (self.base, Kind::OffsetIndex);
        let stored = self.state.list().get(base).map(|it| {
            let entries = it.indexes.entries(Which::Offsets);
            entries.stored_sum.map(|sum| (kind, entries.stored, sum))
        })?;
        let look = move |disk: &Disk, dir: &Path| {
            Ok(stored
                .is_some_and(|it| is_as_written(disk, &kind.path(dir, base), it).unwrap_or(false)))
        };
        self.state.segments().run(BlockingPool::Scrub, look).await
    }

    async fn scan(
        &self,
        mut cursor: Cursor,
        (enough, stop): (u64, Cursor),
        mut placement: Placement,
    ) -> Result<(Cursor, Option<Fault>)> {
        let (file, end) = (self.file.clone(), stop.position.min(self.file_bytes));
        let scan = move |disk: &Disk| {
            let mut scanner = Scanner::cold(disk, IoOwner::BACKGROUND, file, cursor.position, end);
            while cursor.position < enough {
                let mut claimed_end = None;
                match check_next(
                    &mut scanner,
                    &mut cursor,
                    (stop.offset, &mut placement),
                    &mut claimed_end,
                ) {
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
    (end, placement): (Offset, &mut Placement),
    claimed_end: &mut Option<u64>,
) -> Result<()> {
    let header = scanner.next_header()?.ok_or_else(|| scanner.damage("the file ends early"))?;
    let position = *claimed_end.insert(cursor.position + header.size_bytes() as u64);
    scanner.with_verified(|_| Ok(()))?;
    if header.base_offset() < cursor.offset || header.last_offset() >= end {
        if let Some(before) =
            cursor.before_gap.filter(|it| (it.1..cursor.offset).contains(&header.base_offset()))
        {
            *claimed_end = Some(cursor.position);
            (cursor.position, cursor.offset) = before;
        }
        return Err(scanner.damage(Misplaced::Order));
    }
    let due = cursor.is_exact.then_some(cursor.offset);
    placement.check(cursor.position, &header, due).map_err(|why| scanner.damage(why))?;
    let is_unsure = header.base_offset() > cursor.offset && !placement.is_exact();
    let before_gap = is_unsure.then_some((cursor.position, cursor.offset));
    *cursor = Cursor {
        position,
        offset: Offset(header.last_offset().0 + 1),
        is_exact: true,
        before_gap,
        last_base: header.base_offset(),
    };
    Ok(())
}
