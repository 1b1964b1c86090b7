//! What an import learns from the batches that pass through it. There is no I/O here.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::GroupRecord;
use tailrace_engine::Batch;
use tailrace_engine::batch::{HEADER_BYTES, Marker};

use super::report::Remarks;

/// No allocator gets this far. A higher id was made up by a client, and is never given out.
pub const PRODUCER_ID_CEILING: i64 = 1 << 40;

/// A group, a topic and a partition.
type Position = (Text, Text, i32);

#[derive(Default)]
pub struct Census {
    /// Of leaders, and of the coordinators that wrote markers.
    pub last_epoch: Option<i32>,
    pub next_producer_id: i64,
    /// When each offset was committed.
    commits: HashMap<Position, i64>,
    /// The open transactions of the log in hand by producer, with the offsets that they have staged.
    open: HashMap<i64, Vec<(Position, i64)>>,
}

impl Census {
    /// With `is_offsets`, the batch is from `__consumer_offsets`. The error says what cannot be read.
    pub fn take(&mut self, batch: Batch<'_>, is_offsets: bool) -> Result<()> {
        let (header, producer) = (batch.header(), batch.header().producer_id());
        let marker = Marker::of(header, &batch.as_bytes()[HEADER_BYTES..]);
        self.last_epoch = self.last_epoch.max(Some(header.leader_epoch().0));
        self.last_epoch = self.last_epoch.max(marker.map(|it| it.coordinator_epoch));
        if producer < PRODUCER_ID_CEILING {
            self.next_producer_id = self.next_producer_id.max(producer + 1);
        }
        if header.is_control() {
            let staged = self.open.remove(&producer).unwrap_or_default();
            self.commits
                .extend(staged.into_iter().filter(|_| marker.is_some_and(|it| it.is_commit)));
            return Ok(());
        }
        let producer = (header.is_transactional() && header.record_count() > 0).then_some(producer);
        if let Some(producer) = producer {
            self.open.entry(producer).or_default();
        }
        if is_offsets { self.take_offsets(batch, producer) } else { Ok(()) }
    }

    fn take_offsets(&mut self, batch: Batch<'_>, producer: Option<i64>) -> Result<()> {
        for record in batch.records()?.iter() {
            let record = record?;
            let key = record.key.unwrap_or_default();
            let unreadable = |why| anyhow!("the record at offset {}: {why}", record.offset);
            let decoded = GroupRecord::decode(key, record.value).map_err(unreadable)?;
            if let Some(GroupRecord::Offset { group, topic, partition, value }) = decoded {
                let position = (group, topic, partition);
                match (value, producer.and_then(|it| self.open.get_mut(&it))) {
                    (Some(it), Some(staged)) => staged.push((position, it.committed_at_ms)),
                    (Some(it), None) => _ = self.commits.insert(position, it.committed_at_ms),
                    (None, _) => _ = self.commits.remove(&position),
                }
            }
        }
        Ok(())
    }

    pub fn end_log(&mut self, name: &str, warnings: &mut Remarks) {
        if !std::mem::take(&mut self.open).is_empty() {
            let message = "a transaction is open, and holds back read_committed consumers until its \
                           producer ends it or it times out";
            warnings.about(name, message);
        }
    }

    pub fn group_count(&self) -> usize {
        HashSet::<_>::from_iter(self.commits.keys().map(|it| &it.0)).len()
    }

    /// Offsets from before `expired_ms` may go at the first start.
    pub fn review_groups(&self, expired_ms: i64, warnings: &mut Remarks) {
        let old = self.commits.iter().filter(|(_, at_ms)| **at_ms <= expired_ms);
        for group in HashSet::<_>::from_iter(old.map(|(position, _)| &position.0)) {
            let message = "the group has offsets older than the default offsets.retention.minutes; \
                           start the broker with a higher value, or they may expire at once";
            warnings.about(group, message);
        }
    }
}
