//! Makes a batch out of records.

use bytes::Bytes;

use super::codec::Compression;
use super::error::BatchError;
use super::header::BatchHeader;
use super::varint;

/// Collects records into one batch, ready to append.
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    compression: Compression,
    producer: Option<(i64, i16, i32)>,
    /// Set for a batch in a transaction: whether it is the marker that ends it.
    control: Option<bool>,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    records: Vec<u8>,
    /// The record being encoded, whose length must be known before it is written.
    record: Vec<u8>,
}

impl BatchBuilder {
    /// An empty, uncompressed batch with no producer.
    pub fn new() -> BatchBuilder {
        BatchBuilder::default()
    }

    /// Compresses the records with this codec.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> BatchBuilder {
        self.compression = compression;
        self
    }

    /// Makes the batch idempotent: a log stores it once however often it is appended.
    /// A producer numbers its records from 0, and `base_sequence` is the number of the first here.
    #[must_use]
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> BatchBuilder {
        self.producer = Some((id, epoch, base_sequence));
        self
    }

    /// Only a broker can end a transaction.
    #[must_use]
    pub fn transactional(mut self, control: bool) -> BatchBuilder {
        self.control = Some(control);
        self
    }

    /// Adds a record.
    pub fn push(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp_ms, key, value, &[]);
    }

    /// Adds a record with headers.
    pub fn push_with_headers(
        &mut self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&str, Option<&[u8]>)],
    ) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp_ms, timestamp_ms);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
        let record = &mut self.record;
        record.clear();
        record.push(0);
        varint::put(record, timestamp_ms.wrapping_sub(self.base_timestamp));
        varint::put(record, self.count.into());
        varint::put_bytes(record, key);
        varint::put_bytes(record, value);
        varint::put(record, headers.len() as i64);
        for (name, value) in headers {
            varint::put_bytes(record, Some(name.as_bytes()));
            varint::put_bytes(record, *value);
        }
        varint::put_bytes(&mut self.records, Some(record));
        self.count = self.count.saturating_add(1);
    }

    /// The batch, at base offset 0. It needs at least one record.
    pub fn build(&self) -> Result<Bytes, BatchError> {
        if self.count == 0 {
            return Err(BatchError::Invalid("a batch needs at least one record"));
        }
        let mut header = BatchHeader::new(self.count, self.base_timestamp, self.max_timestamp);
        if let Some((id, epoch, base_sequence)) = self.producer {
            header.set_producer(id, epoch, base_sequence);
        }
        if let Some(control) = self.control {
            header.set_transactional(control);
        }
        header.set_compression(self.compression);
        let body = self.compression.compress(&self.records)?;
        header.seal(&body)?;
        Ok([header.as_bytes(), &body[..]].concat().into())
    }
}
