//! Rewrites a batch with fewer records, for compaction. Offsets and producer fields stay as they were.

use super::codec::Compression;
use super::error::BatchError;
use super::header::BatchHeader;
use super::records::{Record, Records};
use super::varint;

impl Records<'_> {
    /// The batch with only the records that `keep` accepts, which may be none.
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
            fields.clear();
            fields.push(0);
            varint::put(&mut fields, record.timestamp.wrapping_sub(header.base_timestamp()));
            varint::put(&mut fields, record.offset.0.wrapping_sub(header.base_offset().0));
            varint::put_bytes(&mut fields, record.key);
            varint::put_bytes(&mut fields, record.value);
            varint::put(&mut fields, record.headers().count() as i64);
            fields.extend_from_slice(record.headers);
            varint::put_bytes(&mut body, Some(&fields));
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
