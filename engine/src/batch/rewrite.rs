//! Rewrites a batch: with fewer records for compaction, or with its offsets set right for a producer.

use super::codec::Compression;
use super::error::BatchError;
use super::header::BatchHeader;
use super::records::{Record, RecordIter, Records};
use super::varint;
use crate::types::Offset;

impl Records<'_> {
    /// The batch with only the records that `keep` accepts, which may be none. Offsets and producer
    /// fields stay as they were.
    ///
    /// A `delete_horizon` is the time from which its tombstones may go. As in Kafka it takes the place
    /// of the base timestamp, so it travels with the batch.
    pub(crate) fn rewrite(
        &self,
        keep: impl Fn(&Record<'_>) -> bool,
        delete_horizon: Option<i64>,
    ) -> Result<(BatchHeader, Vec<u8>), BatchError> {
        let mut header = self.header;
        if let Some(horizon_ms) = delete_horizon {
            header.set_delete_horizon(horizon_ms);
        }
        let (mut body, mut fields, mut count, mut newest) = (Vec::new(), Vec::new(), 0, None);
        for record in self.iter() {
            let record = record?;
            if !keep(&record) {
                continue;
            }
            put_record(&mut body, &mut fields, &header, &record);
            (count, newest) = (count + 1, newest.max(Some(record.timestamp)));
        }
        header.set_record_count(count);
        match newest {
            Some(newest) => header.set_max_timestamp(newest.max(-1)),
            None => header.set_compression(Compression::None),
        }
        let body = header.compression()?.compress(&body)?;
        header.seal(&body).map(|()| (header, body))
    }
}

/// The same `records`, with offsets that count up from 0. `header` has the producer's timestamps.
#[cold]
pub(super) fn renumber(header: &BatchHeader, records: &[u8]) -> Result<Vec<u8>, BatchError> {
    let (mut body, mut fields) = (Vec::with_capacity(records.len()), Vec::new());
    for (offset, record) in (0..).zip(RecordIter::new(header, records)) {
        put_record(&mut body, &mut fields, header, &Record { offset: Offset(offset), ..record? });
    }
    Ok(body)
}

/// `fields` is scratch space.
fn put_record(body: &mut Vec<u8>, fields: &mut Vec<u8>, header: &BatchHeader, record: &Record<'_>) {
    fields.clear();
    fields.push(0);
    varint::put(fields, record.timestamp.wrapping_sub(header.base_timestamp()));
    varint::put(fields, record.offset.0.wrapping_sub(header.base_offset().0));
    varint::put_bytes(fields, record.key);
    varint::put_bytes(fields, record.value);
    varint::put(fields, record.headers().count() as i64);
    fields.extend_from_slice(record.headers);
    varint::put_bytes(body, Some(fields));
}
