//! The batches that a log makes up to stand where it has lost some.

use crate::batch::{BatchHeader, HEADER_BYTES};
use crate::log::lifecycle::Parts;
use crate::log::segments::Damaged;
use crate::types::Offset;

impl Parts {
    /// An empty batch for the segment at `base`, which takes readers to `end`.
    pub(super) fn filler(&self, base: Offset, end: Offset) -> BatchHeader {
        self.placed(BatchHeader::empty(self.timestamp_ms(base)), Offset(end.0 - 1))
    }

    pub(super) fn placed(&self, mut header: BatchHeader, offset: Offset) -> BatchHeader {
        header.set_base_offset(offset);
        self.state.epochs().at(offset).into_iter().for_each(|it| header.set_leader_epoch(it));
        header
    }

    /// With it the segment expires when it would have.
    pub(super) fn timestamp_ms(&self, base: Offset) -> i64 {
        self.state.list().get(base).map_or(-1, |it| it.newest_ms())
    }

    /// For each damaged range of a segment: its position, and a header by which a new index gets past it.
    pub(super) fn bridges(&self, base: Offset) -> Vec<(u64, BatchHeader)> {
        let bridge = |Damaged { positions, offsets }: &Damaged| {
            let mut header = self.filler(base, offsets.end.max(base.next()));
            let size_bytes =
                Some(positions.end - positions.start).filter(|&it| it >= HEADER_BYTES as u64)?;
            header.spoil(size_bytes);
            Some((positions.start, header))
        };
        self.state.list().damage(base).all().iter().filter_map(bridge).collect()
    }
}
