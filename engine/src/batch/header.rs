//! The 61 bytes that start every batch.

use super::codec::Compression;
use super::error::BatchError;
use crate::types::{LeaderEpoch, Offset};

/// The size of a batch header.
pub const HEADER_BYTES: usize = 61;

const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;

const CODEC_MASK: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;
const DELETE_HORIZON: u8 = 0x40;

/// Whether a producer uses one sequence number before another. They wrap to 0 after `i32::MAX`.
pub fn sequence_precedes(sequence: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(other.wrapping_sub(sequence) & i32::MAX))
}

/// A batch's header, with a plausible length and the right format version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader([u8; HEADER_BYTES]);

impl BatchHeader {
    /// The header at the start of `bytes`, which need not hold the records.
    pub fn parse(bytes: &[u8]) -> Result<BatchHeader, BatchError> {
        // Older formats are shorter than this header, and deserve their own error.
        if let Some(&magic) = bytes.get(MAGIC).filter(|&&magic| magic != 2) {
            return Err(BatchError::UnsupportedMagic(magic as i8));
        }
        let header = BatchHeader(*bytes.first_chunk().ok_or(BatchError::Truncated)?);
        let length = i32::from_be_bytes(header.get(LENGTH));
        if length < (HEADER_BYTES - LEADER_EPOCH) as i32 {
            return Err(BatchError::BadLength(length));
        }
        Ok(header)
    }

    /// A header for `count` records with no producer. [`Self::seal`] completes it.
    pub(super) fn new(count: i32, base_timestamp: i64, max_timestamp: i64) -> BatchHeader {
        let mut header = BatchHeader([0; HEADER_BYTES]);
        header.0[MAGIC] = 2;
        header.set_leader_epoch(LeaderEpoch(-1));
        header.put(LAST_OFFSET_DELTA, (count - 1).to_be_bytes());
        header.put(BASE_TIMESTAMP, base_timestamp.to_be_bytes());
        header.set_max_timestamp(max_timestamp);
        header.set_producer(-1, -1, -1);
        header.put(RECORD_COUNT, count.to_be_bytes());
        header
    }

    /// A whole batch that has no records, and stands for one offset as a compacted one does.
    pub(crate) fn empty(timestamp_ms: i64) -> BatchHeader {
        let mut header = BatchHeader::new(1, timestamp_ms, timestamp_ms);
        header.set_record_count(0);
        header.seal(&[]).expect("a header alone is not too large");
        header
    }

    /// Makes it the start of so many bytes that fail every check, and that a walk can step over.
    pub(crate) fn spoil(&mut self, size_bytes: u64) {
        self.put(LENGTH, (size_bytes as i32 - LEADER_EPOCH as i32).to_be_bytes());
        self.put(CRC, (!self.crc()).to_be_bytes());
    }

    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.0[at + i])
    }

    fn put<const N: usize>(&mut self, at: usize, value: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&value);
    }

    fn flags(&self) -> u8 {
        self.0[ATTRIBUTES + 1]
    }

    pub(crate) fn as_bytes(&self) -> &[u8; HEADER_BYTES] {
        &self.0
    }

    /// The size of the whole batch, header included.
    pub fn size_bytes(&self) -> usize {
        u32::from_be_bytes(self.get(LENGTH)) as usize + LEADER_EPOCH
    }

    /// The offset of the first record.
    pub fn base_offset(&self) -> Offset {
        Offset(i64::from_be_bytes(self.get(BASE_OFFSET)))
    }

    /// The offset of the last record.
    pub fn last_offset(&self) -> Offset {
        Offset(self.base_offset().0.saturating_add(self.last_offset_delta().into()))
    }

    pub(crate) fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.get(LAST_OFFSET_DELTA))
    }

    /// How many records the batch says it holds.
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.get(RECORD_COUNT))
    }

    /// The epoch of the leader that stored the batch.
    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(i32::from_be_bytes(self.get(LEADER_EPOCH)))
    }

    /// The checksum so far. It goes on with the bytes that follow the header.
    pub(crate) fn start_crc(&self) -> crc_fast::Digest {
        let mut crc = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        crc.update(&self.0[ATTRIBUTES..]);
        crc
    }

    pub(crate) fn check_crc(&self, computed: u32) -> Result<(), BatchError> {
        let stored = self.crc();
        if stored == computed { Ok(()) } else { Err(BatchError::BadChecksum { stored, computed }) }
    }

    /// The stored CRC-32C, which covers everything after it.
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.get(CRC))
    }

    pub(super) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(BASE_TIMESTAMP))
    }

    /// The largest record timestamp, in milliseconds since the Unix epoch.
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(MAX_TIMESTAMP))
    }

    /// The idempotent producer that wrote the batch, or -1.
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.get(PRODUCER_ID))
    }

    /// That producer's epoch, or -1.
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.get(PRODUCER_EPOCH))
    }

    /// That producer's sequence number for the first record, or -1.
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.get(BASE_SEQUENCE))
    }

    /// The codec of the records.
    pub fn compression(&self) -> Result<Compression, BatchError> {
        Compression::from_code(self.flags() & CODEC_MASK)
    }

    /// Whether the broker's clock, not the producer's, gave the records their timestamp.
    pub fn is_log_append_time(&self) -> bool {
        self.flags() & LOG_APPEND_TIME != 0
    }

    /// Whether the batch belongs to a transaction.
    pub fn is_transactional(&self) -> bool {
        self.flags() & TRANSACTIONAL != 0
    }

    /// Whether the batch holds a marker, such as the end of a transaction, in place of records.
    pub fn is_control(&self) -> bool {
        self.flags() & CONTROL != 0
    }

    /// The time from which compaction may remove the batch's tombstones, once a pass has set it.
    pub(crate) fn delete_horizon(&self) -> Option<i64> {
        (self.flags() & DELETE_HORIZON != 0).then(|| self.base_timestamp())
    }

    pub(super) fn set_delete_horizon(&mut self, horizon_ms: i64) {
        self.0[ATTRIBUTES + 1] |= DELETE_HORIZON;
        self.put(BASE_TIMESTAMP, horizon_ms.to_be_bytes());
    }

    pub(super) fn set_record_count(&mut self, count: i32) {
        self.put(RECORD_COUNT, count.to_be_bytes());
    }

    /// The checksum is not affected.
    pub(crate) fn set_base_offset(&mut self, offset: Offset) {
        self.put(BASE_OFFSET, offset.0.to_be_bytes());
    }

    /// The checksum is not affected.
    pub(crate) fn set_leader_epoch(&mut self, epoch: LeaderEpoch) {
        self.put(LEADER_EPOCH, epoch.0.to_be_bytes());
    }

    pub(super) fn set_max_timestamp(&mut self, timestamp_ms: i64) {
        self.put(MAX_TIMESTAMP, timestamp_ms.to_be_bytes());
    }

    pub(super) fn set_log_append_time(&mut self, is_set: bool) {
        self.0[ATTRIBUTES + 1] =
            self.flags() & !LOG_APPEND_TIME | if is_set { LOG_APPEND_TIME } else { 0 };
    }

    pub(super) fn set_compression(&mut self, codec: Compression) {
        self.0[ATTRIBUTES + 1] = self.flags() & !CODEC_MASK | codec as u8;
    }

    pub(super) fn set_producer(&mut self, id: i64, epoch: i16, base_sequence: i32) {
        self.put(PRODUCER_ID, id.to_be_bytes());
        self.put(PRODUCER_EPOCH, epoch.to_be_bytes());
        self.put(BASE_SEQUENCE, base_sequence.to_be_bytes());
    }

    pub(super) fn set_transactional(&mut self, control: bool) {
        self.0[ATTRIBUTES + 1] |= TRANSACTIONAL | if control { CONTROL } else { 0 };
    }

    /// Sets the length and the checksum for `body`, the bytes that follow the header.
    pub(super) fn seal(&mut self, body: &[u8]) -> Result<(), BatchError> {
        let size_bytes = HEADER_BYTES + body.len();
        let limit_bytes = i32::MAX as usize;
        if size_bytes > limit_bytes {
            return Err(BatchError::TooLarge { size_bytes, limit_bytes });
        }
        self.put(LENGTH, ((size_bytes - LEADER_EPOCH) as i32).to_be_bytes());
        let mut crc = self.start_crc();
        crc.update(body);
        self.put(CRC, (crc.finalize() as u32).to_be_bytes());
        Ok(())
    }

    /// Checks `batch`, the whole batch that this header starts, against the stored checksum.
    pub(crate) fn verify_crc(&self, batch: &[u8]) -> Result<(), BatchError> {
        self.check_crc(crc_fast::crc32_iscsi(&batch[ATTRIBUTES..]))
    }
}
