//! [`Layout`]: the batches that a read plan names, as their headers describe them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_coordinator::share::LogBatch;
use tailrace_engine::Offset;
use tailrace_engine::batch::{BatchHeader, HEADER_BYTES};
use tailrace_engine::local::{ReadPlan, Source};
use tailrace_runtime::FileRange;

use crate::api::reservation::Reservation;
use crate::catalog::Place;
use crate::shard::{Shard, ask_each};

/// The most that are looked at in one plan.
const MAX_BATCHES: usize = 4096;

pub struct Layout {
    pub batches: Vec<LogBatch>,
    /// Where in the plan each ends.
    ends: Vec<usize>,
}

impl Layout {
    /// Those in the page cache are copied for as long as this takes. They still leave without a copy.
    pub async fn of(
        shard: &Rc<Shard>,
        place: Place,
        plan: &ReadPlan,
        hides_aborted: bool,
        memory: &mut Reservation,
    ) -> Result<Layout, ResponseError> {
        let walk = |pieces: &[Bytes]| Layout::walk(pieces, plan, hides_aborted);
        Ok(match &plan.source {
            Source::Memory(pieces) => walk(pieces),
            Source::Staged(staged) => walk(&staged.pieces),
            Source::Remote(remote) => walk(&remote.pieces),
            Source::File(range) => {
                let before_bytes = memory.size_bytes();
                memory.grow(range.size_bytes).await;
                let layout = load(shard, place, range.clone()).await.map(|bytes| walk(&[bytes]));
                memory.resize(before_bytes).await;
                layout?
            }
        })
    }

    fn walk(pieces: &[Bytes], plan: &ReadPlan, hides_aborted: bool) -> Layout {
        let mut aborted = HashMap::<i64, Vec<RangeInclusive<Offset>>>::new();
        for abort in plan.aborts.iter().filter(|_| hides_aborted) {
            aborted.entry(abort.producer_id).or_default().push(abort.first..=abort.last);
        }
        let is_aborted = |header: &BatchHeader| {
            // One producer's transactions follow each other.
            let Some(own) = aborted.get(&header.producer_id()) else { return false };
            let at = own.partition_point(|it| *it.end() < header.base_offset());
            header.is_transactional()
                && own.get(at).is_some_and(|it| it.contains(&header.base_offset()))
        };
        let mut layout = Layout { batches: Vec::new(), ends: Vec::new() };
        let (mut cursor, size_bytes) = (Cursor { pieces, skipped: 0 }, plan.source.size_bytes());
        let mut position = 0;
        while layout.ends.len() < MAX_BATCHES
            && let Some(header) = cursor.header_at(position)
            && position + header.size_bytes() <= size_bytes
        {
            position += header.size_bytes();
            layout.ends.push(position);
            layout.batches.push(LogBatch {
                offsets: header.base_offset().0..header.last_offset().next().0,
                has_records: header.record_count() > 0
                    && !header.is_control()
                    && !is_aborted(&header),
            });
        }
        layout
    }

    /// How much of the plan holds all before offset `end`, which is in one of its batches or ends one.
    pub fn bytes_before(&self, end: i64) -> usize {
        self.ends[self.batches.partition_point(|batch| batch.offsets.end < end)]
    }

    /// What an offset takes on average, and what the largest batch takes.
    pub fn sizes(&self) -> Option<(usize, usize)> {
        let offsets: i64 = self.batches.iter().map(|it| it.offsets.end - it.offsets.start).sum();
        let starts = [0].iter().chain(&self.ends);
        let largest_bytes = starts.zip(&self.ends).map(|(start, end)| end - start).max()?;
        Some((self.ends.last()?.div_ceil(offsets.max(1) as usize), largest_bytes))
    }
}

async fn load(shard: &Rc<Shard>, place: Place, range: FileRange) -> Result<Bytes, ResponseError> {
    let load = async |owner: &Shard, place, range| {
        let loaded = owner.replicas.led_log(place)?.load(Source::File(range)).await;
        loaded.map_err(|error| owner.replicas.refuse(&error))
    };
    ask_each(shard, [Ok((place, range))], load).await.remove(0)
}

/// Goes forward through bytes that lie in pieces.
struct Cursor<'a> {
    pieces: &'a [Bytes],
    /// The size of the pieces that it has left behind.
    skipped: usize,
}

impl Cursor<'_> {
    fn header_at(&mut self, position: usize) -> Option<BatchHeader> {
        while self.skipped + self.pieces.first()?.len() <= position {
            self.skipped += self.pieces.split_off_first()?.len();
        }
        let (first, later) = self.pieces.split_first()?;
        let rest = &first[position - self.skipped..];
        if rest.len() >= HEADER_BYTES {
            return BatchHeader::parse(rest).ok();
        }
        let bytes = rest.iter().chain(later.iter().flat_map(|piece| piece.iter()));
        BatchHeader::parse(&Vec::from_iter(bytes.take(HEADER_BYTES).copied())).ok()
    }
}

#[cfg(test)]
mod tests {
    use tailrace_engine::BatchBuilder;

    use super::*;

    #[test]
    fn headers_are_found_wherever_the_pieces_end() {
        let batch = |count: i32| {
            let mut batch = BatchBuilder::new();
            (0..count).for_each(|_| batch.push(0, None, Some(b"value")));
            batch.build().unwrap()
        };
        let bytes = [batch(1), batch(2), batch(3)].concat();
        for piece_bytes in 1..=bytes.len() {
            let pieces = Vec::from_iter(bytes.chunks(piece_bytes).map(Bytes::copy_from_slice));
            let (mut cursor, mut position, mut counts) =
                (Cursor { pieces: &pieces, skipped: 0 }, 0, vec![]);
            while let Some(header) = cursor.header_at(position) {
                position += header.size_bytes();
                counts.push(header.record_count());
            }
            assert_eq!(counts, [1, 2, 3], "in pieces of {piece_bytes}");
        }
    }
}
