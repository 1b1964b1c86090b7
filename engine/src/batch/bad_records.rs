//! The records of a batch that break its log's rules.

use std::fmt;

use super::error::BatchError;

/// No more of a batch's bad records are listed.
pub const MAX_LISTED_RECORDS: usize = 16_384;

/// Which rule a record breaks. If it breaks both, the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// See [`BatchError::MissingKey`].
    MissingKey,
    /// See [`BatchError::BadTimestamp`].
    BadTimestamp,
}

/// One of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// Its place in the batch.
    pub index: i32,
    /// What is wrong with it.
    pub fault: Fault,
}

/// All of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecords {
    /// What the batch is refused for. As in Kafka, any bad timestamp goes before a missing key.
    pub cause: BatchError,
    /// The first ones: at most one for each byte of the batch, however well it is compressed.
    pub listed: Vec<BadRecord>,
    count: usize,
}

impl BadRecords {
    /// Adds one to those `found` so far in a batch of `batch_bytes`.
    #[cold]
    pub(super) fn note(
        found: &mut Option<Box<BadRecords>>,
        record: BadRecord,
        timestamp_ms: i64,
        batch_bytes: usize,
    ) {
        let cause = || match record.fault {
            Fault::MissingKey => BatchError::MissingKey(record.index),
            Fault::BadTimestamp => BatchError::BadTimestamp { index: record.index, timestamp_ms },
        };
        let found = found.get_or_insert_with(|| {
            Box::new(BadRecords { cause: cause(), listed: vec![], count: 0 })
        });
        if record.fault == Fault::BadTimestamp && matches!(found.cause, BatchError::MissingKey(_)) {
            found.cause = cause();
        }
        found.count += 1;
        if found.count <= batch_bytes.min(MAX_LISTED_RECORDS) {
            found.listed.push(record);
        }
    }
}

impl fmt::Display for BadRecords {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            1 => write!(formatter, "{}", self.cause),
            count => write!(formatter, "{}; {count} records are bad in all", self.cause),
        }
    }
}
