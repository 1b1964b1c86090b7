//! Compares a log's last batch with the source's, whenever the source may have restarted. Epochs show a
//! truncation only if the source has not used one twice, as it does when it is restored from a backup.

use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::{ReadRequest, Visibility};
use tailrace_engine::{Batches, Error, Offset};
use tailrace_metadata::Course;
use tailrace_runtime::IoOwner;

use super::{Copier, Setback, truncated};

impl Copier {
    /// Has its next fetch begin with its last batch.
    pub fn recheck(&self) {
        let bounds = self.replica.log.bounds();
        self.must_overlap.set(bounds.start < bounds.end && self.course() != Some(Course::Parting));
    }

    /// Takes the answer to a fetch from `last`. Returns whether its first batch was this log's last, and
    /// then takes that out. Where that cannot be told, the epochs alone decide from the next fetch on.
    pub(super) async fn overlaps(
        &self,
        last: Offset,
        data: &mut PartitionData,
    ) -> Result<bool, Setback> {
        let (log, mut rest) = (&self.replica.log, data.records.clone().unwrap_or_default());
        let theirs = match ValidBatch::take_replicated(&mut rest) {
            Ok(batch) if batch.header().base_offset() <= last && log.bounds().start <= last => {
                batch
            }
            // The response had no room for it.
            Err(_)
                if data.error_code == 0
                    && data.high_watermark > last.0
                    && !self.is_compacted()
                    && rest.is_empty() =>
            {
                return Ok(false);
            }
            _ => {
                self.must_overlap.set(false);
                return Ok(false);
            }
        };
        let theirs = match theirs.header().producer_id() {
            ..0 => *theirs.header(),
            id => *theirs.with_producer_id(id ^ self.producer_mask).header(),
        };
        let request = ReadRequest { visibility: Visibility::LogEnd, ..ReadRequest::new(last, 1) };
        let bytes = log.read(request, IoOwner::CATCH_UP).await?;
        let ours =
            Batches::new(&bytes).next().transpose().map_err(Error::from)?.map(|it| *it.header());
        let Some(ours) = ours else {
            self.must_overlap.set(false);
            return Ok(false);
        };
        // Either side's cleaner may have rewritten it, or taken records from it.
        let is_same = (ours.base_offset(), last) == (theirs.base_offset(), theirs.last_offset())
            && (ours.record_count() != theirs.record_count()
                || ours.crc() == theirs.crc()
                || (self.is_compacted() && ours.max_timestamp() == theirs.max_timestamp()));
        if !is_same {
            return Err(truncated(format!("offset {} or before", ours.base_offset())));
        }
        self.must_overlap.set(false);
        data.records = Some(rest);
        Ok(true)
    }

    fn is_compacted(&self) -> bool {
        self.topic.borrow().log.compaction.is_some()
    }
}
