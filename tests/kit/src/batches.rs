//! Makes record batches, sound and damaged, and reads the ones that a fetch returns.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::{Batch, BatchBuilder, BatchError, Batches, Compression};

/// Every codec, and none.
pub const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// Where a batch's fields start.
#[expect(missing_docs)]
pub mod at {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const BASE_SEQUENCE: usize = 53;
    pub const COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

/// The wall clock, as a record's timestamp.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// An uncompressed batch of keyless records.
pub fn batch(values: &[&str]) -> Bytes {
    build(BatchBuilder::new(), values)
}

/// A compressed batch of keyless records.
pub fn compressed(codec: Compression, values: &[&str]) -> Bytes {
    build(BatchBuilder::new().compression(codec), values)
}

/// A batch from an idempotent producer.
pub fn sequenced(producer_id: i64, epoch: i16, sequence: i32, values: &[&str]) -> Bytes {
    build(BatchBuilder::new().producer(producer_id, epoch, sequence), values)
}

/// A batch in a transaction.
pub fn transactional(producer_id: i64, epoch: i16, sequence: i32, values: &[&str]) -> Bytes {
    build(BatchBuilder::new().producer(producer_id, epoch, sequence).transactional(false), values)
}

/// A batch with one record for each timestamp.
pub fn timed(codec: Compression, timestamps: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new().compression(codec);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"timed"));
    }
    builder.build().unwrap()
}

/// An uncompressed batch of one record of random letters, exactly `size_bytes` long in all.
pub fn of_size(size_bytes: usize) -> Bytes {
    let letters: String = std::iter::repeat_with(fastrand::alphabetic).take(size_bytes).collect();
    (at::RECORDS..at::RECORDS + 20)
        .map(|overhead| batch(&[&letters[overhead..]]))
        .find(|batch| batch.len() == size_bytes)
        .expect("no value gives a batch of this size")
}

fn build(mut builder: BatchBuilder, values: &[&str]) -> Bytes {
    for value in values {
        builder.push(now_ms(), None, Some(value.as_bytes()));
    }
    builder.build().unwrap()
}

/// `batch` with bytes overwritten, and nothing else changed.
pub fn damaged(batch: &[u8], position: usize, bytes: &[u8]) -> Bytes {
    let mut batch = batch.to_vec();
    batch[position..position + bytes.len()].copy_from_slice(bytes);
    batch.into()
}

/// `batch` with bytes overwritten and a CRC to match.
pub fn edited(batch: &[u8], position: usize, bytes: &[u8]) -> Bytes {
    let batch = damaged(batch, position, bytes);
    damaged(&batch, at::CRC, &crc32c::crc32c(&batch[at::ATTRIBUTES..]).to_be_bytes())
}

/// `batch`'s header on another payload, with a length and a CRC to match.
pub fn with_payload(batch: &[u8], payload: &[u8]) -> Bytes {
    let batch = [&batch[..at::RECORDS], payload].concat();
    edited(&batch, at::LENGTH, &((batch.len() - at::LEADER_EPOCH) as i32).to_be_bytes())
}

/// A fetched partition's whole batches, with their CRCs checked. Kafka may add part of another.
pub fn whole(partition: &PartitionData) -> Vec<Batch<'_>> {
    let records = partition.records.as_ref().expect("records are never null");
    Batches::new(records)
        .take_while(|batch| !matches!(batch, Err(BatchError::Truncated)))
        .map(|batch| batch.unwrap())
        .inspect(|batch| batch.verify_crc().unwrap())
        .collect()
}

/// A record that was read back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    /// Its offset.
    pub offset: i64,
    /// Its timestamp.
    pub timestamp: i64,
    /// Its value.
    pub value: String,
}

/// The records in a fetched partition's whole batches.
pub fn records(partition: &PartitionData) -> Vec<Stored> {
    let mut stored = Vec::new();
    for batch in whole(partition) {
        for record in batch.records().unwrap().iter() {
            let record = record.unwrap();
            let value = String::from_utf8(record.value.unwrap().to_vec()).unwrap();
            stored.push(Stored { offset: record.offset.0, timestamp: record.timestamp, value });
        }
    }
    stored
}

/// The values of [`records`].
pub fn values(partition: &PartitionData) -> Vec<String> {
    records(partition).into_iter().map(|record| record.value).collect()
}
