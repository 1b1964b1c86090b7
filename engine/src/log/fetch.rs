//! The read path: plans for reads by offset, and look-ups by time.

use bytes::Bytes;

use super::{index::Which, names::Kind, scan::Scanner, state::ShardLog};
use crate::batch::{HEADER_BYTES, Record};
use crate::error::Result;
use crate::io::{Disk, FileRange, Lane};
use crate::read::{ReadPlan, ReadRequest, Source};
use crate::types::{LeaderEpoch, Offset};

/// From this size on, sending from the page cache costs less than copying from the tail.
const ZERO_COPY_MIN_BYTES: usize = 32 << 10;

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

impl ShardLog {
    /// Says where the requested batches are. A read of the memory tail finishes without waiting.
    pub async fn read(&self, request: ReadRequest) -> Result<ReadPlan> {
        self.stable(request.offset, || self.plan(request)).await
    }

    async fn plan(&self, request: ReadRequest) -> Result<ReadPlan> {
        let (offset, bounds) = (request.offset, self.bounds());
        if offset < bounds.start || offset > bounds.end {
            return Err(self.state.borrow().out_of_range(offset));
        }
        self.tail.note_read();
        let mut plan =
            ReadPlan { source: Source::EMPTY, first_batch_bytes: 0, bounds, available_bytes: 0 };
        if offset >= bounds.limit(request.visibility) {
            return Ok(plan);
        }
        if request.max_bytes < HEADER_BYTES && !request.at_least_one {
            return Ok(ReadPlan { available_bytes: u64::MAX, ..plan });
        }
        let limit = self.mark_at(bounds.limit(request.visibility)).await?;
        let Some(first) = self.find(offset).await? else { return Ok(plan) };
        let (segment, from) = (first.segment, first.position);
        if (segment, from) >= (limit.segment, limit.position) {
            return Ok(plan);
        }
        let stop = if segment == limit.segment {
            plan.available_bytes = limit.position - from;
            limit.position
        } else {
            plan.available_bytes = u64::MAX;
            self.state.borrow().segment(segment)?.size_bytes
        };
        let to = match from.saturating_add(request.max_bytes as u64) {
            allowed if allowed >= stop => stop,
            allowed if allowed >= first.end_position() => {
                Box::pin(self.boundary_before(&first, allowed)).await?
            }
            _ if request.at_least_one => first.end_position(),
            _ => return Ok(plan),
        };
        plan.first_batch_bytes = first.header.size_bytes();
        plan.source = self.source(segment, from, to).await?;
        Ok(plan)
    }

    async fn source(&self, segment: Offset, position: u64, to: u64) -> Result<Source> {
        let size_bytes = (to - position) as usize;
        let cached = || {
            let file = self.context.files.get(&self.file_key(segment, Kind::Log))?;
            file.is_resident(position, size_bytes).then_some(file)
        };
        let file = if !self.tail.holds(segment, position) {
            Box::pin(self.file(segment, Kind::Log, Lane::Read)).await?
        } else if let Some(file) = (size_bytes >= ZERO_COPY_MIN_BYTES).then(cached).flatten() {
            file
        } else {
            return Ok(Source::Memory(self.tail.slices(segment, position, to)));
        };
        Ok(Source::File(FileRange { file, position, size_bytes }))
    }

    /// Copies a plan's batches into one buffer.
    pub async fn load(&self, source: Source) -> Result<Bytes> {
        let bytes = match source {
            Source::Memory(mut slices) if slices.len() <= 1 => slices.pop().unwrap_or_default(),
            Source::Memory(slices) => slices.concat().into(),
            Source::File(FileRange { file, position, size_bytes }) => {
                self.context.io.read(&self.disk, &file, position, size_bytes).await?.into()
            }
        };
        self.disk.check().map(|()| bytes)
    }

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
    pub async fn find_time(&self, timestamp_ms: i64) -> Result<Option<TimedOffset>> {
        self.stable(Offset(0), async || {
            let segments: Vec<Offset> = {
                let state = self.state.borrow();
                let reaching =
                    state.segments.iter().filter(|it| it.indexes.max_timestamp() >= timestamp_ms);
                reaching.map(|it| it.base).collect()
            };
            for segment in segments {
                if let Some(found) = self.find_time_in(segment, timestamp_ms).await? {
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
    ) -> Result<Option<TimedOffset>> {
        let (earlier, _) = self.search(segment, Which::Times, |it| it.value < timestamp_ms).await?;
        let from = match earlier {
            Some(entry) => self.find(entry.offset).await?.filter(|it| it.segment == segment),
            None => None,
        };
        let file = self.file(segment, Kind::Log, Lane::Read).await?;
        let (start, size_bytes) = {
            let state = self.state.borrow();
            (state.start, state.segment(segment)?.size_bytes)
        };
        let mut scanner = Scanner::new(file, from.map_or(0, |it| it.position), size_bytes);
        // Off the shard, because the batch may have to be decompressed.
        let scan = move |_: &Disk| {
            while let Some(header) = scanner.next_header()? {
                if header.max_timestamp() < timestamp_ms {
                    continue;
                }
                let found = scanner.with_verified(|batch| {
                    for record in batch.records()?.iter() {
                        let Record { offset, timestamp, .. } = record?;
                        if timestamp >= timestamp_ms && offset >= start {
                            return Ok(Some(TimedOffset {
                                offset,
                                timestamp,
                                leader_epoch: header.leader_epoch(),
                            }));
                        }
                    }
                    Ok(None)
                })?;
                if found.is_some() {
                    return Ok(found);
                }
            }
            Ok(None)
        };
        self.disk.run(Lane::Read, scan).await
    }
}
