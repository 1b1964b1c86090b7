//! The batches of one write, with the offsets and producer state that they will have after it.

use bytes::Bytes;
use tailrace_runtime::Gather;

use super::outcome::Outcome;
use super::producers::{Producer, Written};
use super::state::{Appended, State};
use crate::batch::{BatchHeader, Check, Marker};
use crate::error::Result;
use crate::types::{Mark, Offset};

pub struct WriteGroup {
    pub start: Mark,
    pub end: Mark,
    pub bytes: Gather,
    /// Each batch to be written, and its marker if it is one.
    pub batches: Vec<(BatchHeader, Option<Marker>)>,
    /// Duplicates are here too, and share the fate of the write.
    pub outcomes: Vec<(Outcome, Appended)>,
    pub has_gap: bool,
    /// The producers that come more than once, as they will be after the batches so far.
    repeaters: Vec<(i64, Producer)>,
}

impl WriteGroup {
    pub fn new(start: Mark, capacity: usize) -> WriteGroup {
        WriteGroup {
            start,
            end: start,
            bytes: Gather::default(),
            batches: Vec::with_capacity(capacity),
            outcomes: Vec::with_capacity(capacity),
            has_gap: false,
            repeaters: Vec::new(),
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.end.position - self.start.position
    }

    pub fn add(
        &mut self,
        state: &State,
        header: BatchHeader,
        body: Bytes,
        check: Check,
    ) -> Result<Appended> {
        let (base_offset, last_offset) = (header.base_offset(), header.last_offset());
        if base_offset < self.end.offset
            || !state.active().can_index(last_offset)
            || last_offset.next() == last_offset
        {
            return Err(state.out_of_range(base_offset));
        }
        let marker = Marker::of(&header, &body);
        if check != Check::None
            && header.producer_id() >= 0
            && let Some(original) = self.check_producer(state, &header, check, marker)?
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
        self.has_gap |= base_offset > self.end.offset;
        self.bytes.buffer().extend_from_slice(header.as_bytes());
        self.bytes.push(body);
        self.batches.push((header, marker));
        self.end.position += header.size_bytes() as u64;
        self.end.offset = last_offset.next();
        Ok(Appended {
            base_offset,
            last_offset,
            max_timestamp: header.max_timestamp(),
            is_duplicate: false,
        })
    }

    fn check_producer(
        &mut self,
        state: &State,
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
                return state.producers.state_for(header, check).check(header, check, marker);
            };
            let mut producer = state.producers.state_for(first, Check::Sequence).into_owned();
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
