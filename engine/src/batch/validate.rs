//! The checks that stand between a producer's bytes and the log.

use bytes::Bytes;
use tailrace_runtime::{Charge, charged};

use super::bad_records::{BadRecord, BadRecords, Fault};
use super::codec::{Compression, Decompressor};
use super::error::BatchError;
use super::header::{BatchHeader, HEADER_BYTES, sequence_precedes};
use super::records::RecordIter;
use super::rewrite::renumber;
use super::view::Batch;
use crate::types::Offset;

const NO_TIMESTAMP: i64 = -1;

/// What a log asks of a producer's batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BatchRules {
    /// The largest batch, as stored.
    pub max_bytes: usize,
    /// Whether the clock replaces the producer's timestamps.
    pub log_append_time: bool,
    /// How far behind the clock a timestamp may be.
    pub before_max_ms: i64,
    /// How far ahead of the clock a timestamp may be.
    pub after_max_ms: i64,
    /// Whether every record needs a key.
    pub require_keys: bool,
    /// The codec to store in. `None` keeps the producer's.
    pub compression: Option<Compression>,
}

impl Default for BatchRules {
    fn default() -> BatchRules {
        BatchRules {
            max_bytes: i32::MAX as usize,
            log_append_time: false,
            before_max_ms: i64::MAX,
            after_max_ms: i64::MAX,
            require_keys: false,
            compression: None,
        }
    }
}

impl BatchRules {
    /// Checks that `bytes` is exactly one sound batch, and makes the changes that the rules ask for.
    pub fn validate(
        &self,
        bytes: &Bytes,
        now_ms: i64,
        decompressor: &mut Decompressor,
    ) -> Result<ValidBatch, BatchError> {
        let batch = Batch::parse(bytes)?;
        if batch.as_bytes().len() != bytes.len() {
            return Err(BatchError::Invalid("a partition takes exactly one batch at a time"));
        }
        self.check_size(bytes.len())?;
        batch.verify_crc()?;
        let sent = *batch.header();
        self.check_header(&sent)?;
        let codec = sent.compression()?;
        let limit_bytes = decompressor.limit_bytes();
        let records = decompressor.decompress_strictly(codec, &bytes[HEADER_BYTES..])?;
        // Only the log says whose clock counts.
        let mut header = sent;
        header.set_log_append_time(false);
        let Found { max_timestamp, is_misnumbered } =
            self.check_records(&header, records, now_ms)?;
        // As in Kafka, which compresses such a batch again.
        let renumbered = match is_misnumbered {
            false => None,
            true if codec == Compression::None => {
                return Err(BatchError::Invalid("record offsets must count up from 0"));
            }
            true => Some(renumber(&header, records)?),
        };
        if renumbered.as_ref().is_some_and(|it| it.len() > limit_bytes) {
            return Err(BatchError::ExpandsTooFar(limit_bytes));
        }
        header.set_log_append_time(self.log_append_time);
        header.set_max_timestamp(if self.log_append_time { now_ms } else { max_timestamp });
        let wanted = self.compression.unwrap_or(codec);
        let is_rewritten = wanted != codec || is_misnumbered;
        let body = if is_rewritten {
            header.set_compression(wanted);
            let body = wanted.compress(renumbered.as_deref().unwrap_or(records))?;
            self.check_size(HEADER_BYTES + body.len())?;
            body.into()
        } else {
            bytes.slice(HEADER_BYTES..)
        };
        if is_rewritten || header != sent {
            header.seal(&body)?;
        }
        Ok(ValidBatch { header, body, check: Check::Sequence, follows: None })
    }

    fn check_size(&self, size_bytes: usize) -> Result<(), BatchError> {
        if size_bytes > self.max_bytes {
            return Err(BatchError::TooLarge { size_bytes, limit_bytes: self.max_bytes });
        }
        Ok(())
    }

    fn check_header(&self, header: &BatchHeader) -> Result<(), BatchError> {
        let count = header.record_count();
        let problem = if header.base_offset() != Offset(0) {
            "a producer's batch must have base offset 0"
        } else if count <= 0 || header.last_offset_delta() != count - 1 {
            "the record count does not match the offset range"
        } else if header.is_control() || header.delete_horizon().is_some() {
            "a producer may not write control batches or set a delete horizon"
        } else if header.producer_id() >= 0
            && (header.base_sequence() < 0 || header.producer_epoch() < 0)
        {
            "an idempotent batch needs an epoch and a sequence number"
        } else if header.is_transactional() && header.producer_id() < 0 {
            "a transactional batch needs a producer id"
        } else {
            return Ok(());
        };
        Err(BatchError::Invalid(problem))
    }

    fn check_records(
        &self,
        header: &BatchHeader,
        records: &[u8],
        now_ms: i64,
    ) -> Result<Found, BatchError> {
        let allowed = if self.log_append_time {
            i64::MIN..=i64::MAX
        } else {
            now_ms.saturating_sub(self.before_max_ms)..=now_ms.saturating_add(self.after_max_ms)
        };
        let (mut max_timestamp, mut bad) = (NO_TIMESTAMP, None);
        let mut is_misnumbered = false;
        for (index, record) in (0..).zip(RecordIter::new(header, records)) {
            let record = record?;
            is_misnumbered |= record.offset != Offset(index.into());
            max_timestamp = max_timestamp.max(record.timestamp);
            let fault = if self.require_keys && record.key.is_none() {
                Fault::MissingKey
            } else if !allowed.contains(&record.timestamp) && record.timestamp != NO_TIMESTAMP {
                Fault::BadTimestamp
            } else {
                continue;
            };
            let batch_bytes = header.size_bytes();
            BadRecords::note(&mut bad, BadRecord { index, fault }, record.timestamp, batch_bytes);
        }
        bad.map_or(Ok(Found { max_timestamp, is_misnumbered }), |bad| Err(BatchError::Records(bad)))
    }
}

/// What a batch's records have shown.
struct Found {
    max_timestamp: i64,
    /// Whether their offsets do not count up from 0.
    is_misnumbered: bool,
}

/// What a leader asks of a batch that has a producer id, at the moment that it gets its offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// That its epoch is not stale, and its sequence number is next.
    Sequence,
    /// That too, and that the transaction in which it was found to belong has not ended since.
    Transaction {
        /// Where the log ended before that was found.
        since: Offset,
        /// Whether each transaction has an epoch of its own, and so counts from sequence 0.
        has_own_epoch: bool,
    },
    /// That a marker is not stale. One that raises the epoch cannot end a transaction of the new epoch.
    Marker {
        /// See the variant.
        raises_epoch: bool,
    },
    /// Nothing: the log's only writer keeps these rules itself.
    None,
}

/// A batch that is fit to store. The header is apart from the records, so that the log can give it
/// an offset without copying them.
#[derive(Clone, Debug)]
pub struct ValidBatch {
    pub(crate) header: BatchHeader,
    pub(crate) body: Bytes,
    pub(crate) check: Check,
    /// The sequence number of an earlier batch that was refused, and will be sent again.
    pub(crate) follows: Option<i32>,
}

impl ValidBatch {
    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// Whether its records are in memory of their own, and not in the `sent` bytes that it came from.
    pub fn is_rewritten(&self, sent: &[u8]) -> bool {
        !sent.as_ptr_range().contains(&self.body.as_ptr())
    }

    /// Keeps `charge` for as long as the records are in memory.
    #[must_use]
    pub fn holding(self, charge: Charge) -> ValidBatch {
        ValidBatch { body: charged(self.body, charge), ..self }
    }

    /// The first batch of `bytes`, which another log has stored already: its records were checked
    /// there, so the checksum is enough.
    pub fn take_replicated(bytes: &mut Bytes) -> Result<ValidBatch, BatchError> {
        let batch = Batch::parse(bytes)?;
        batch.verify_crc()?;
        let header = *batch.header();
        if header.last_offset_delta() < 0 {
            return Err(BatchError::Invalid("the batch ends before it starts"));
        }
        let body = bytes.split_to(header.size_bytes()).slice(HEADER_BYTES..);
        Ok(ValidBatch { header, body, check: Check::Sequence, follows: None })
    }

    /// The same records, as from another producer.
    #[must_use]
    pub fn with_producer_id(mut self, id: i64) -> ValidBatch {
        let header = &mut self.header;
        header.set_producer(id, header.producer_epoch(), header.base_sequence());
        header.seal(&self.body).expect("its size is as it was");
        self
    }

    /// Notes that its producer's batch at `sequence` has yet to be stored, so this one is no start.
    pub fn follow(&mut self, sequence: i32) {
        if self.follows.is_none_or(|known| sequence_precedes(sequence, known)) {
            self.follows = Some(sequence);
        }
    }

    /// Has a leader's log judge it by `check`.
    #[must_use]
    pub fn checked_as(self, check: Check) -> ValidBatch {
        ValidBatch { check, ..self }
    }
}
