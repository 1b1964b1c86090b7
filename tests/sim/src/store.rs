//! The remote store's objects. Which of them count is for the metadata to say.

use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_engine::format::{Abort, Epochs};
use tailrace_metadata::{AttemptId, PartitionSegments, RemoteSegment};
use uuid::Uuid;

use crate::log::Log;
use crate::read_committed::Stable;
use crate::records::{Record, Records};
use crate::transactions::Snapshot;

/// What a log needs in order to start where a remote segment ends.
#[derive(Default)]
pub struct History {
    pub epochs: Epochs,
    pub producers: Snapshot,
}

impl History {
    pub fn without_open_transactions(mut self) -> History {
        self.producers.iter_mut().for_each(|(_, producer)| producer.transaction = None);
        self
    }
}

struct Object {
    /// With the epochs of all the records before its end.
    records: Records,
    /// Those that overlap it, wherever their markers are.
    aborts: Vec<Abort>,
    producers: Snapshot,
}

#[derive(Default)]
pub struct Store {
    /// Indexed by their attempts' ids.
    objects: Vec<Object>,
}

impl Store {
    pub fn put(&mut self, log: &Log, start: Offset, end: Offset) -> RemoteSegment {
        let id = AttemptId { id: Uuid::from_u128(self.objects.len() as u128), base: start };
        let mut records = log.records.clone();
        records.truncate_to(end);
        records.drop_before(start);
        let last_epoch = records.epochs.at(Offset(end.0 - 1)).map(|it| it.0);
        let aborts = log.transactions.aborts_in(start..end);
        self.objects.push(Object { records, aborts, producers: log.transactions.snapshot_at(end) });
        RemoteSegment {
            id,
            start,
            end,
            last_epoch,
            newest_ms: 0,
            max_timestamp: -1,
            size_bytes: 1,
            index: (0, 0),
            history: (0, 0),
            is_cut: false,
        }
    }

    fn object(&self, segment: &RemoteSegment) -> &Object {
        &self.objects[segment.id.id.as_u128() as usize]
    }

    /// The first end of a segment from `least` on, and the history before it.
    pub fn restart_point(
        &self,
        segments: Option<&PartitionSegments>,
        least: Offset,
    ) -> (Offset, Option<History>) {
        match segments.and_then(|it| it.from(Offset(least.0 - 1)).next()) {
            Some(segment) => {
                let Object { records, producers, .. } = self.object(segment);
                let history =
                    History { epochs: records.epochs.clone(), producers: producers.clone() };
                (segment.end, Some(history))
            }
            None => (least, None),
        }
    }

    pub fn read(&self, segments: &PartitionSegments, from: Offset, until: Offset) -> Vec<Record> {
        let read = |it: &RemoteSegment| {
            self.object(it).records.read(from.max(it.start), until.min(it.end))
        };
        segments.from(from).flat_map(read).collect()
    }

    /// One answer for each segment that has some of `wanted`.
    pub fn fetch(&self, segments: &PartitionSegments, wanted: Range<Offset>) -> Vec<Stable> {
        let fetch = |segment: &RemoteSegment| {
            let Object { records, aborts, .. } = self.object(segment);
            let offsets = wanted.start.max(segment.start)..wanted.end.min(segment.end);
            let batches =
                records.read(offsets.start, offsets.end).map(|it| (it.offset, it.content));
            let aborts = aborts.iter().copied().filter(|it| it.overlaps(&offsets)).collect();
            Stable { offsets, batches: batches.collect(), aborts }
        };
        segments.from(wanted.start).map(fetch).take_while(|it| !it.offsets.is_empty()).collect()
    }
}
