//! The batches of one write, with the offsets and producer state that they will have after it.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use tailrace_runtime::Gather;

use super::outcome::{Appended, Outcome, Receipt};
use crate::batch::{BatchHeader, Check, HEADER_BYTES, Marker, ValidBatch};
use crate::error::Result;
use crate::format::producers::{Producer, Producers, Written};
use crate::log::segments::SegmentList;
use crate::log::state::Bounds;
use crate::types::{Mark, Offset};

pub struct WriteGroup {
    /// Where the write begins and ends, in one segment.
    pub marks: Range<Mark>,
    pub bytes: Gather,
    /// Each batch to be written, and its marker if it is one.
    pub batches: Vec<(BatchHeader, Option<Marker>)>,
    /// Duplicates are here too, and share the fate of the write.
    pub outcomes: Vec<(Outcome, Appended)>,
    /// Whether a batch skips offsets, as a follower's of a compacted log may.
    pub has_gap: bool,
    /// The producers that come more than once, as they will be after the batches so far.
    repeaters: Vec<(i64, Producer)>,
}

impl WriteGroup {
    /// An empty one, with room for `expected`.
    pub fn new<'a>(
        start: Mark,
        expected: impl ExactSizeIterator<Item = &'a ValidBatch>,
    ) -> WriteGroup {
        let mut group = WriteGroup {
            marks: start..start,
            bytes: Gather::default(),
            batches: Vec::with_capacity(expected.len()),
            outcomes: Vec::with_capacity(expected.len()),
            has_gap: false,
            repeaters: Vec::new(),
        };
        group.bytes.reserve_for(expected.map(|batch| (HEADER_BYTES, batch.body.len())));
        group
    }

    pub fn size_bytes(&self) -> u64 {
        self.marks.end.position - self.marks.start.position
    }

    /// Tells each who waits how long the write took, or why it failed.
    pub fn settle(self, written: &Result<Duration>, bounds: Bounds) {
        for (outcome, appended) in self.outcomes {
            outcome.settle(written.clone().map(|time| {
                let disk_time = if appended.is_duplicate { Duration::ZERO } else { time };
                Receipt { appended, bounds, disk_time }
            }));
        }
    }

    /// Takes a batch, unless it is refused or is in the log already.
    pub fn add(
        &mut self,
        list: &SegmentList,
        producers: &Producers,
        header: BatchHeader,
        body: Bytes,
        check: Check,
    ) -> Result<Appended> {
        let (base_offset, last_offset) = (header.base_offset(), header.last_offset());
        if base_offset < self.marks.end.offset
            || !list.active().can_index(last_offset)
            || last_offset.next() == last_offset
        {
            return Err(list.out_of_range(base_offset));
        }
        let marker = Marker::of(&header, &body);
        if check != Check::None
            && header.producer_id() >= 0
            && let Some(original) = self.check_producer(producers, &header, check, marker)?
        {
            let Written { last_offset, offset_delta, timestamp_ms, .. } = original;
            let base_offset = Offset(last_offset.0.saturating_sub(offset_delta.into()));
            return Ok(Appended {
                base_offset,
                last_offset,
                max_timestamp: timestamp_ms,
                is_duplicate: true,
            });
        }
        self.has_gap |= base_offset > self.marks.end.offset;
        self.bytes.buffer().extend_from_slice(header.as_bytes());
        self.bytes.push(body);
        self.batches.push((header, marker));
        self.marks.end.position += header.size_bytes() as u64;
        self.marks.end.offset = last_offset.next();
        Ok(Appended {
            base_offset,
            last_offset,
            max_timestamp: header.max_timestamp(),
            is_duplicate: false,
        })
    }

    fn check_producer(
        &mut self,
        producers: &Producers,
        header: &BatchHeader,
        check: Check,
        marker: Option<Marker>,
    ) -> Result<Option<Written>> {
        let id = header.producer_id();
        let producer = if let Some(at) = self.repeaters.iter().position(|it| it.0 == id) {
            &mut self.repeaters[at].1
        } else {
            let mut earlier = self.batches.iter().filter(|it| it.0.producer_id() == id).peekable();
            let Some((first, _)) = earlier.peek() else {
                return producers.state_for(header, check).check(header, check, marker);
            };
            let mut producer = producers.state_for(first, Check::Sequence).into_owned();
            earlier.for_each(|(header, marker)| producer.apply(header, *marker));
            &mut self.repeaters.push_mut((id, producer)).1
        };
        let original = producer.check(header, check, marker)?;
        if original.is_none() {
            producer.apply(header, marker);
        }
        Ok(original)
    }
}
