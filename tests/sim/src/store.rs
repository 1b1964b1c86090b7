//! The remote store's objects. Which of them count is for the metadata to say.

use tailrace_engine::Offset;
use tailrace_engine::format::Epochs;
use tailrace_metadata::{AttemptId, PartitionSegments, RemoteSegment};
use uuid::Uuid;

use crate::records::{Record, Records};

#[derive(Default)]
pub struct Store {
    /// Indexed by their attempts' ids. Each has the epochs of all the records before its end.
    objects: Vec<Records>,
}

impl Store {
    pub fn put(&mut self, log: &Records, start: Offset, end: Offset) -> RemoteSegment {
        let id = AttemptId { id: Uuid::from_u128(self.objects.len() as u128), base: start };
        let mut object = log.clone();
        object.truncate_to(end);
        object.drop_before(start);
        let last_epoch = object.epochs.at(Offset(end.0 - 1)).map(|it| it.0);
        self.objects.push(object);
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

    fn object(&self, segment: &RemoteSegment) -> &Records {
        &self.objects[segment.id.id.as_u128() as usize]
    }

    /// The first end of a segment from `least` on, and the epochs before it.
    pub fn restart_point(
        &self,
        segments: Option<&PartitionSegments>,
        least: Offset,
    ) -> (Offset, Option<Epochs>) {
        match segments.and_then(|it| it.from(Offset(least.0 - 1)).next()) {
            Some(segment) => (segment.end, Some(self.object(segment).epochs.clone())),
            None => (least, None),
        }
    }

    pub fn read(&self, segments: &PartitionSegments, from: Offset, until: Offset) -> Vec<Record> {
        let read = |it: &RemoteSegment| self.object(it).read(from.max(it.start), until.min(it.end));
        segments.from(from).flat_map(read).collect()
    }
}
