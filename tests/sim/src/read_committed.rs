//! A `read_committed` consumer. It filters by the aborts that each fetch lists, as Kafka's client does,
//! and the audit judges every offset that it passes by what the coordinator decided.

use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_engine::format::Abort;
use tailrace_metadata::replica::Log as _;

use crate::audit::{Audit, Breach, Situation};
use crate::content::{Content, is_tombstone, tombstone_of};
use crate::log::Log;
use crate::replica::Outside;
use crate::transactions::Placed;

const RECORDS_PER_FETCH: i64 = 7;

pub struct CommittedReader {
    partition: usize,
    pub position: Offset,
}

/// The answer to one fetch.
pub struct Stable {
    pub offsets: Range<Offset>,
    pub batches: Vec<Placed>,
    pub aborts: Vec<Abort>,
}

impl CommittedReader {
    pub fn new(partition: usize) -> CommittedReader {
        CommittedReader { partition, position: Offset(0) }
    }

    /// Reads as far as the last stable offset, or a hole.
    pub fn poll(&mut self, log: &mut Log, outside: &mut Outside) {
        let (bounds, partition) = (log.bounds(), self.partition);
        let is_held_back = bounds.last_stable < bounds.high_watermark;
        outside.audit.count_if(is_held_back, Situation::ReaderHeldBack);
        if let Some(segments) = outside.latest.segments(partition) {
            let remote = self.position.max(bounds.earliest)..bounds.start;
            for fetched in outside.store.fetch(segments, remote) {
                outside.audit.count_if(!fetched.aborts.is_empty(), Situation::ReadRemoteAbort);
                self.take(fetched, outside.audit);
            }
        }
        loop {
            let from = self.position.max(bounds.start);
            let until = bounds.last_stable.min(Offset(from.0 + RECORDS_PER_FETCH));
            let offsets = from..log.damage.read(from..until);
            if offsets.is_empty() {
                return;
            }
            let batches = log.held(offsets.clone()).collect();
            let aborts = log.transactions.aborts_in(offsets.clone());
            self.take(Stable { offsets, batches, aborts }, outside.audit);
        }
    }

    fn take(&mut self, Stable { offsets, batches, mut aborts }: Stable, audit: &mut Audit) {
        let (partition, from) = (self.partition, offsets.start);
        let is_next = from == self.position || audit.partitions[partition].has_expired(from);
        let detail = format_args!("t-{partition}: nothing from {} to {from}", self.position);
        audit.require(is_next, Breach::Loss, detail);
        let (mut aborting, mut batches) = (Vec::new(), batches.into_iter().peekable());
        for offset in (from.0..offsets.end.0).map(Offset) {
            let begun = aborts.extract_if(.., |it| it.first <= offset);
            aborting.extend(begun.map(|it| it.producer_id));
            match batches.next_if(|it| it.0 == offset).map_or(Content::Gap, |it| it.1) {
                Content::Data { txn, .. } if aborting.contains(&txn.producer_id) => {
                    audit.count_if(true, Situation::AbortedRecordSkipped);
                    self.check_unseen(offset, false, audit);
                }
                Content::Marker { txn, is_commit, .. } => {
                    aborting.retain(|&id| is_commit || id != txn.producer_id);
                    self.check_unseen(offset, true, audit);
                }
                Content::Gap => self.check_unseen(offset, true, audit),
                content => self.check_seen((offset, content), audit),
            }
        }
        self.position = offsets.end;
    }

    fn check_seen(&self, (offset, content): Placed, audit: &mut Audit) {
        let partition = self.partition;
        let detail = format_args!("t-{partition}: read {content:?} at {offset}");
        let written = audit.partitions[partition].committed.content(offset);
        audit.require(written == Some(content), Breach::Loss, detail);
        audit.require(audit.counts(content), Breach::DirtyRead, detail);
        audit.count_if(content != Content::Plain, Situation::CommittedRecordRead);
    }

    /// `is_absent` says that the fetch had no data at this offset.
    fn check_unseen(&self, offset: Offset, is_absent: bool, audit: &mut Audit) {
        let (partition, promises) = (self.partition, &audit.partitions[self.partition]);
        let counts = |at| promises.committed.content(at).is_some_and(|it| audit.counts(it));
        let is_superseded = is_tombstone(offset) || tombstone_of(offset).is_some_and(counts);
        let is_compacted = is_absent && is_superseded;
        let is_owed = counts(offset)
            && !is_compacted
            && !promises.has_expired(offset.next())
            && !promises.given_up.contains(&offset)
            && promises.lost_marker(offset).is_none();
        let written = promises.committed.content(offset);
        let detail = format_args!("t-{partition}: did not read {written:?} at {offset}");
        audit.require(!is_owed, Breach::Loss, detail);
    }
}
