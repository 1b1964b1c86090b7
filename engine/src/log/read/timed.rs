//! Look-ups by time.

use std::cmp::Reverse;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};

use super::access::Access;
use super::index::search;
use super::locate::{find, find_checked};
use crate::batch::{Batch, BatchError, Record};
use crate::error::Result;
use crate::format::Scanner;
use crate::format::index::Which;
use crate::format::placement::Misplaced;
use crate::format::segment::Segment;
use crate::log::state::LogState;
use crate::resources::SCAN_COST_BYTES;
use crate::types::{LeaderEpoch, Offset};

/// A record found by its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimedOffset {
    /// Its offset.
    pub offset: Offset,
    /// Its timestamp.
    pub timestamp: i64,
    /// The epoch that wrote it.
    pub leader_epoch: LeaderEpoch,
}

impl TimedOffset {
    /// The batch's first record from `start` on whose timestamp is at least `timestamp_ms`.
    pub fn first_in(
        batch: Batch<'_>,
        timestamp_ms: i64,
        start: Offset,
    ) -> Result<Option<TimedOffset>, BatchError> {
        if batch.header().max_timestamp() >= timestamp_ms {
            for record in batch.records()?.iter() {
                let Record { offset, timestamp, .. } = record?;
                if timestamp >= timestamp_ms && offset >= start {
                    return Ok(Some(TimedOffset {
                        offset,
                        timestamp,
                        leader_epoch: batch.header().leader_epoch(),
                    }));
                }
            }
        }
        Ok(None)
    }
}

/// The largest timestamp of the records from the log's start on.
pub async fn max_remaining(state: &LogState, owner: IoOwner) -> Result<Option<i64>> {
    let look = async || {
        let mut segments: Vec<_> = {
            let list = state.list();
            list.from(list.start()).iter().map(|it| (it.indexes.max_timestamp(), it.base)).collect()
        };
        segments.sort_unstable_by_key(|&(indexed, _)| Reverse(indexed));
        let mut largest = -1;
        for (indexed, segment) in segments {
            if indexed <= largest {
                break;
            }
            largest = largest.max(max_remaining_in(state, segment, owner).await?);
        }
        Ok(Some(largest).filter(|&it| it >= 0))
    };
    state.segments().stable(Offset(0), look).await
}

async fn max_remaining_in(state: &LogState, segment: Offset, owner: IoOwner) -> Result<i64> {
    let start = state.list().start();
    let look = move |scanner: &mut Scanner| {
        let mut largest = -1;
        while let Some(header) = scanner.next_header()? {
            if header.record_count() == 0 || header.max_timestamp() <= largest {
                continue;
            }
            if header.base_offset() >= start {
                largest = header.max_timestamp();
                continue;
            }
            largest = scanner.with_verified(|batch| {
                batch.records()?.iter().try_fold(largest, |largest, record| {
                    let Record { offset, timestamp, .. } = record?;
                    Ok(if offset >= start { largest.max(timestamp) } else { largest })
                })
            })?;
        }
        Ok(largest)
    };
    scan(state, segment, Some(start).filter(|&it| it > segment), owner, look).await
}

/// The first record whose timestamp is at least `timestamp_ms`.
pub async fn find_time(
    state: &LogState,
    timestamp_ms: i64,
    owner: IoOwner,
) -> Result<Option<TimedOffset>> {
    let look = async || {
        let reaches = |it: &&Segment| it.indexes.max_timestamp() >= timestamp_ms;
        let segments = Vec::from_iter(state.list().all().iter().filter(reaches).map(|it| it.base));
        for segment in segments {
            if let Some(found) = find_time_in(state, segment, timestamp_ms, owner).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    };
    state.segments().stable(Offset(0), look).await
}

async fn find_time_in(
    state: &LogState,
    segment: Offset,
    timestamp_ms: i64,
    owner: IoOwner,
) -> Result<Option<TimedOffset>> {
    let access = Access::cold(state, owner);
    let (mut earlier, _) =
        search(&access, segment, Which::Times, |it| it.value < timestamp_ms).await?;
    let start = state.list().start();
    // An entry that its batch does not bear out could skip the answer.
    if let Some(entry) = earlier.filter(|it| it.offset >= start) {
        let found = find(&access, entry.offset).await?;
        earlier.take_if(|_| found.is_none_or(|it| it.header.max_timestamp() != entry.value));
    }
    let from = earlier.map(|it| it.offset).max(Some(start).filter(|&it| it > segment));
    let look = move |scanner: &mut Scanner| {
        let mut due = segment;
        while let Some(header) = scanner.next_header()? {
            if header.base_offset() < std::mem::replace(&mut due, header.last_offset().next()) {
                return Err(scanner.damage(Misplaced::Order));
            }
            let found =
                scanner.with_verified(|batch| TimedOffset::first_in(batch, timestamp_ms, start))?;
            if let Some(found) = found {
                return Ok(Some((found, scanner.position())));
            }
        }
        Ok(None)
    };
    let Some((found, position)) = scan(state, segment, from, owner, look).await? else {
        return Ok(None);
    };
    match find_checked(&access, found.offset).await? {
        Some(it) if (it.segment, it.position) == (segment, position) => Ok(Some(found)),
        _ => Err(Misplaced::Offsets.error(&state.segments().path(segment), position)),
    }
}

/// Has `look` walk a segment, from the batch that reaches `from` if it has one. That is off the
/// shard, because a batch may have to be decompressed.
async fn scan<T: Send + 'static>(
    state: &LogState,
    segment: Offset,
    from: Option<Offset>,
    owner: IoOwner,
    look: impl FnOnce(&mut Scanner) -> Result<T> + Send + 'static,
) -> Result<T> {
    let first = match from {
        Some(offset) => find(&Access::cold(state, owner), offset).await?,
        None => None,
    };
    let position = first.filter(|it| it.segment == segment).map_or(0, |it| it.position);
    let (segments, disk) = (state.segments(), state.segments().disk());
    let size_bytes = segments.list().get(segment)?.size_bytes;
    let file = segments.file_through(segment, size_bytes, BlockingPool::Read).await?;
    let mut scanner = Scanner::cold(disk, owner, file, position, size_bytes);
    let permit = segments.resources().scans.enter(owner, SCAN_COST_BYTES).await;
    disk.run(BlockingPool::Scan, move |_: &Disk| (look(&mut scanner), permit).0).await
}
