//! Look-ups by time.

use std::cmp::Reverse;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};

use super::cold::ReadMode;
use super::context::SCAN_COST_BYTES;
use super::index::Which;
use super::names::Kind;
use super::scan::Scanner;
use super::state::ShardLog;
use crate::batch::{Batch, BatchError, Record};
use crate::error::Result;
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
    #[doc(hidden)]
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

impl ShardLog {
    /// The largest timestamp in the indexes, if any record has had one. That record may be gone: see
    /// [`ShardLog::max_remaining_timestamp`].
    pub fn max_timestamp(&self) -> Option<i64> {
        self.state
            .borrow()
            .segments
            .iter()
            .map(|it| it.indexes.max_timestamp())
            .max()
            .filter(|&it| it >= 0)
    }

    /// The largest timestamp of the records that are neither before the log's start nor compacted
    /// away. It reads the segments whose indexes leave room for that.
    pub async fn max_remaining_timestamp(&self, reader: IoOwner) -> Result<Option<i64>> {
        self.stable(Offset(0), async || {
            let mut segments: Vec<_> = {
                let state = self.state.borrow();
                let remaining = state.segments_from(state.start).iter();
                remaining.map(|it| (it.indexes.max_timestamp(), it.base)).collect()
            };
            segments.sort_unstable_by_key(|&(indexed, _)| Reverse(indexed));
            let mut largest = -1;
            for (indexed, segment) in segments {
                if indexed <= largest {
                    break;
                }
                largest = largest.max(self.max_remaining_in(segment, reader).await?);
            }
            Ok(Some(largest).filter(|&it| it >= 0))
        })
        .await
    }

    async fn max_remaining_in(&self, segment: Offset, reader: IoOwner) -> Result<i64> {
        let start = self.bounds().start;
        let from = Some(start).filter(|&it| it > segment);
        self.scan_segment(segment, from, reader, move |scanner| {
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
        })
        .await
    }

    /// The first record whose timestamp is at least `timestamp_ms`. It may be uncommitted.
    pub async fn find_time(
        &self,
        timestamp_ms: i64,
        reader: IoOwner,
    ) -> Result<Option<TimedOffset>> {
        self.stable(Offset(0), async || {
            let segments: Vec<Offset> = {
                let state = self.state.borrow();
                let reaching =
                    state.segments.iter().filter(|it| it.indexes.max_timestamp() >= timestamp_ms);
                reaching.map(|it| it.base).collect()
            };
            for segment in segments {
                if let Some(found) = self.find_time_in(segment, timestamp_ms, reader).await? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
        .await
    }

    async fn find_time_in(
        &self,
        segment: Offset,
        timestamp_ms: i64,
        reader: IoOwner,
    ) -> Result<Option<TimedOffset>> {
        let patience = ReadMode::Waits(reader);
        let (earlier, _) =
            self.search(segment, Which::Times, patience, |it| it.value < timestamp_ms).await?;
        let start = self.bounds().start;
        let from = earlier.map(|it| it.offset).max(Some(start).filter(|&it| it > segment));
        self.scan_segment(segment, from, reader, move |scanner| {
            while let Some(header) = scanner.next_header()? {
                if header.max_timestamp() < timestamp_ms {
                    continue;
                }
                let found = scanner
                    .with_verified(|batch| TimedOffset::first_in(batch, timestamp_ms, start))?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            Ok(None)
        })
        .await
    }

    /// Has `look` walk a segment, from the batch that reaches `from` if it has one. That is off the
    /// shard, because a batch may have to be decompressed.
    async fn scan_segment<T: Send + 'static>(
        &self,
        segment: Offset,
        from: Option<Offset>,
        reader: IoOwner,
        look: impl FnOnce(&mut Scanner) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let first = match from {
            Some(offset) => self.find(offset, ReadMode::Waits(reader)).await?,
            None => None,
        };
        let position = first.filter(|it| it.segment == segment).map_or(0, |it| it.position);
        let file = self.file(segment, Kind::Log, BlockingPool::Read).await?;
        let size_bytes = self.state.borrow().segment(segment)?.size_bytes;
        let mut scanner = Scanner::cold(&self.disk, reader, file, position, size_bytes);
        let turn = self.context.scans.enter(reader, SCAN_COST_BYTES).await;
        self.disk.run(BlockingPool::Scan, move |_: &Disk| (look(&mut scanner), turn).0).await
    }
}
