//! The control batch that ends a transaction in one log.

use bytes::{Buf, Bytes};

use super::builder::BatchBuilder;
use super::error::BatchError;
use super::header::BatchHeader;
use super::records::RecordIter;

const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// How a producer's open transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    /// The producer.
    pub producer_id: i64,
    /// Its epoch from here on.
    pub producer_epoch: i16,
    /// The leader epoch of the coordinator that decided.
    pub coordinator_epoch: i32,
    /// Whether the records count.
    pub is_commit: bool,
}

impl Marker {
    /// The marker in a batch with this header and these bytes after it. Compaction may have
    /// emptied a control batch, and Kafka has other kinds.
    pub fn of(header: &BatchHeader, body: &[u8]) -> Option<Marker> {
        let record = header.is_control().then(|| RecordIter::new(header, body).next())??.ok()?;
        // Key and value each start with a two-byte version.
        let kind = record.key?.get(2..)?.try_get_i16().ok()?;
        [ABORT, COMMIT].contains(&kind).then_some(Marker {
            producer_id: header.producer_id(),
            producer_epoch: header.producer_epoch(),
            coordinator_epoch: record.value?.get(2..)?.try_get_i32().ok()?,
            is_commit: kind == COMMIT,
        })
    }

    /// Its batch, at base offset 0.
    pub fn build(&self, now_ms: i64) -> Result<Bytes, BatchError> {
        let builder = BatchBuilder::new().producer(self.producer_id, self.producer_epoch, -1);
        let (mut builder, kind) =
            (builder.transactional(true), if self.is_commit { COMMIT } else { ABORT });
        let key = [[0, 0], kind.to_be_bytes()].concat();
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        builder.push(now_ms, Some(&key), Some(&value));
        builder.build()
    }
}
