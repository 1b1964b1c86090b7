//! Batches seen in place, in a buffer that someone else owns.

use std::borrow::Cow;

use super::codec::{Compression, Decompressor};
use super::error::BatchError;
use super::header::{BatchHeader, HEADER_BYTES};
use super::records::Records;

/// One whole batch. Only its framing has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Batch<'a>, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        Ok(Batch { header, bytes: bytes.get(..header.size_bytes()).ok_or(BatchError::Truncated)? })
    }

    /// The header.
    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The header and the records, as stored.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Checks the content against the checksum.
    pub fn verify_crc(&self) -> Result<(), BatchError> {
        self.header.verify_crc(self.bytes)
    }

    /// The records. Compressed ones may expand to 128 MiB at most.
    pub fn records(&self) -> Result<Records<'a>, BatchError> {
        let body = &self.bytes[HEADER_BYTES..];
        let bytes = match self.header.compression()? {
            Compression::None => Cow::Borrowed(body),
            codec => {
                let mut decompressor = Decompressor::default();
                decompressor.decompress(codec, body)?;
                Cow::Owned(decompressor.into_output())
            }
        };
        Ok(Records { header: self.header, bytes })
    }
}

/// The batches that lie back to back in a buffer. An error is the last item.
#[derive(Clone, Debug)]
pub struct Batches<'a>(&'a [u8]);

impl<'a> Batches<'a> {
    /// Starts at the beginning of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Batches<'a> {
        Batches(bytes)
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let batch = Batch::parse(self.0);
        self.0 = batch.as_ref().map_or(&[], |batch| &self.0[batch.bytes.len()..]);
        Some(batch)
    }
}
