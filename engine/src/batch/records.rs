//! The records inside a batch.

use std::borrow::Cow;

use super::error::BatchError;
use super::header::BatchHeader;
use super::varint;
use crate::types::Offset;

/// A batch's records, decompressed if they needed it.
#[derive(Debug)]
pub struct Records<'a> {
    pub(super) header: BatchHeader,
    pub(super) bytes: Cow<'a, [u8]>,
}

impl Records<'_> {
    /// The records in order. A malformed one, or a false count, is an error and the last item.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        RecordIter::new(&self.header, &self.bytes)
    }
}

/// One record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// Its place in the log.
    pub offset: Offset,
    /// Milliseconds since the Unix epoch, or -1 for none.
    pub timestamp: i64,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The value. `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Well-formed name and value pairs, and nothing else.
    pub(super) headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The headers' names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || take_header(&mut rest).ok())
    }
}

fn take_header<'a>(input: &mut &'a [u8]) -> Result<(&'a [u8], Option<&'a [u8]>), BatchError> {
    let name = varint::take_bytes(input)?.ok_or(BatchError::Invalid("a header has no name"))?;
    Ok((name, varint::take_bytes(input)?))
}

pub(super) struct RecordIter<'a> {
    rest: &'a [u8],
    remaining: i32,
    base_offset: i64,
    base_timestamp: i64,
    log_append_time: Option<i64>,
}

impl<'a> RecordIter<'a> {
    pub fn new(header: &BatchHeader, bytes: &'a [u8]) -> RecordIter<'a> {
        RecordIter {
            rest: bytes,
            remaining: header.record_count(),
            base_offset: header.base_offset().0,
            base_timestamp: header.base_timestamp(),
            log_append_time: header.is_log_append_time().then(|| header.max_timestamp()),
        }
    }

    #[inline(always)]
    fn take_record(&mut self) -> Result<Record<'a>, BatchError> {
        if self.remaining <= 0 || self.rest.is_empty() {
            return Err(BatchError::Invalid("the record count does not match the records"));
        }
        self.remaining -= 1;
        let Some([_attributes, body @ ..]) = varint::take_bytes(&mut self.rest)? else {
            return Err(BatchError::Invalid("a record has no content"));
        };
        let mut body = body;
        let timestamp = self.base_timestamp.wrapping_add(varint::take_i64(&mut body)?);
        let offset = self.base_offset.saturating_add(varint::take_i32(&mut body)?.into());
        let key = varint::take_bytes(&mut body)?;
        let value = varint::take_bytes(&mut body)?;
        let header_count = varint::take_i32(&mut body)?;
        let headers = body;
        for _ in 0..header_count {
            take_header(&mut body)?;
        }
        if header_count < 0 || !body.is_empty() {
            return Err(BatchError::Invalid("a record's length does not match its fields"));
        }
        let timestamp = self.log_append_time.unwrap_or(timestamp);
        Ok(Record { offset: Offset(offset), timestamp, key, value, headers })
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining == 0 && self.rest.is_empty() {
            return None;
        }
        let record = self.take_record();
        if record.is_err() {
            (self.remaining, self.rest) = (0, &[]);
        }
        Some(record)
    }
}
