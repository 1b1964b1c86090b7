//! One producer, as callers are shown it.

use crate::format::producers::Producer;
use crate::types::Offset;

/// What a log remembers of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    /// The producer.
    pub id: i64,
    /// Its latest epoch.
    pub epoch: i16,
    /// Of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// That of its last batch, or else when its marker came.
    pub last_timestamp: i64,
    /// That of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// Where its open transaction begins.
    pub transaction: Option<Offset>,
    /// Where its last marker is, if that came while the log was open.
    pub last_marker: Option<Offset>,
}

impl ProducerState {
    pub(crate) fn of(id: i64, producer: &Producer) -> ProducerState {
        let last = producer.last_batch();
        ProducerState {
            id,
            epoch: producer.epoch,
            last_sequence: last.map(|it| it.last_sequence),
            last_timestamp: last.map_or(producer.seen_ms, |it| it.timestamp_ms),
            coordinator_epoch: producer.coordinator_epoch,
            transaction: producer.transaction,
            last_marker: producer.last_marker,
        }
    }
}
