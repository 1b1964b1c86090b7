//! Look-ups by time.

use super::cold::Patience;
use super::context::SCAN_COST_BYTES;
use super::{index::Which, names::Kind, scan::Scanner, state::ShardLog};
use crate::batch::{Batch, BatchError, Record};
use crate::device::Reader;
use crate::error::Result;
use crate::io::{Disk, Lane};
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
    /// The largest timestamp in the log, if any record has one.
    pub fn max_timestamp(&self) -> Option<i64> {
        self.state
            .borrow()
            .segments
            .iter()
            .map(|it| it.indexes.max_timestamp())
            .max()
            .filter(|&it| it >= 0)
    }

    /// The first record whose timestamp is at least `timestamp_ms`. It may be uncommitted.
    pub async fn find_time(
        &self,
        timestamp_ms: i64,
        reader: Reader,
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
        reader: Reader,
    ) -> Result<Option<TimedOffset>> {
        let patience = Patience::Waits(reader);
        let (earlier, _) =
            self.search(segment, Which::Times, patience, |it| it.value < timestamp_ms).await?;
        let from = match earlier {
            Some(entry) => {
                self.find(entry.offset, patience).await?.filter(|it| it.segment == segment)
            }
            None => None,
        };
        let file = self.file(segment, Kind::Log, Lane::Read).await?;
        let (start, size_bytes) = {
            let state = self.state.borrow();
            (state.start, state.segment(segment)?.size_bytes)
        };
        let mut scanner =
            Scanner::cold(&self.disk, reader, file, from.map_or(0, |it| it.position), size_bytes);
        // Off the shard, because the batch may have to be decompressed.
        let mut scan = move |_: &Disk| {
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
        };
        let turn = self.context.scans.enter(reader, SCAN_COST_BYTES).await;
        self.disk.run(Lane::Scan, move |disk| (scan(disk), turn).0).await
    }
}
