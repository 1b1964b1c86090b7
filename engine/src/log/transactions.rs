//! What a log knows of transactions: those that are open, and those that readers must skip.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::aborts::{ENTRY_BYTES, Entry};
use super::cold::ReadMode;
use super::index::Which;
use super::names::Kind;
use super::producers::Producer;
use super::state::ShardLog;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::types::{Abort, Offset};

/// As many as fit in a page of the cache of indexes.
const PAGE_ENTRIES: usize = 90;

/// What a log remembers of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    /// The producer.
    pub id: i64,
    /// Its latest epoch.
    pub epoch: i16,
    /// Of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// That of its last batch, or else when its marker came.
    pub last_timestamp: i64,
    /// That of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// Where its open transaction begins.
    pub transaction: Option<Offset>,
    /// Where its last marker is, if that came while the log was open.
    pub last_marker: Option<Offset>,
}

fn describe(id: i64, producer: &Producer) -> ProducerState {
    let Producer { epoch, coordinator_epoch, transaction, last_marker, seen_ms, .. } = *producer;
    let last = producer.batches.iter().flatten().next_back();
    let (last_sequence, last_timestamp) =
        (last.map(|it| it.last_sequence), last.map_or(seen_ms, |it| it.timestamp_ms));
    ProducerState {
        id,
        epoch,
        last_sequence,
        last_timestamp,
        coordinator_epoch,
        transaction,
        last_marker,
    }
}

impl ShardLog {
    /// One producer, if it is remembered.
    pub fn producer(&self, id: i64) -> Option<ProducerState> {
        self.state.borrow().producers.get(id).map(|it| describe(id, it))
    }

    /// All that have written here.
    pub fn producers(&self) -> Vec<ProducerState> {
        let state = self.state.borrow();
        let all = state.producers.iter().map(|(id, it)| describe(id, it));
        all.filter(|it| it.last_sequence.is_some() || it.coordinator_epoch.is_some()).collect()
    }

    /// Notes a batch that was refused and will be sent again, so that those behind it wait for it.
    pub fn expect_retry(&self, header: &BatchHeader) {
        self.expect_retry_at(header, header.base_sequence());
    }

    pub(super) fn expect_retry_at(&self, header: &BatchHeader, sequence: i32) {
        self.state.borrow_mut().producers.expect_retry(header, sequence, self.context.now_ms());
    }

    /// For how long the oldest open transaction has been open, or known to this log.
    pub fn oldest_transaction(&self) -> Option<Duration> {
        let opened_ms = self.state.borrow().producers.oldest_opened_ms()?;
        Some(Duration::from_millis((self.context.now_ms() - opened_ms).max(0).unsigned_abs()))
    }

    pub(super) fn has_aborts_from(&self, offset: Offset) -> bool {
        self.state.borrow().segments_from(offset).iter().any(|it| it.aborts.last >= Some(offset))
    }

    /// [`ShardLog::aborts_in`], for those of `offsets` that lie before a place in a segment, or a few more.
    pub(super) async fn aborts_before(
        &self,
        offsets: Range<Offset>,
        (segment, position): (Offset, u64),
        patience: ReadMode,
    ) -> Result<Vec<Abort>> {
        let (_, after) =
            self.search(segment, Which::Offsets, patience, |it| it.value < position as i64).await?;
        let next = self.state.borrow().segments_from(segment).get(1).map(|it| it.base);
        let end = after.map(|it| it.offset).or(next).map_or(offsets.end, |it| it.min(offsets.end));
        self.aborts_in(offsets.start..end, patience).await
    }

    /// The aborted transactions that overlap `offsets`, which must be stable, by first offset.
    pub(super) async fn aborts_in(
        &self,
        offsets: Range<Offset>,
        patience: ReadMode,
    ) -> Result<Vec<Abort>> {
        let (mut found, mut from) = (Vec::new(), offsets.start);
        'segments: while let Some((segment, count, last)) = self.next_aborts(from) {
            let (mut low, mut high) = (0, if segment >= from { 0 } else { count });
            while low < high {
                let middle = low.midpoint(high);
                match self.abort_entry(segment, middle, patience).await?.abort.last < from {
                    true => low = middle + 1,
                    false => high = middle,
                }
            }
            for at in low..count {
                let Entry { abort, stable } = self.abort_entry(segment, at, patience).await?;
                found.extend(abort.overlaps(&offsets).then_some(abort));
                if stable >= offsets.end {
                    break 'segments;
                }
                tokio::task::coop::consume_budget().await;
            }
            from = last.next();
        }
        found.sort_unstable_by_key(|it| it.first);
        Ok(found)
    }

    /// The first segment with an abort marker from `offset` on, how many it has, and the last.
    fn next_aborts(&self, offset: Offset) -> Option<(Offset, usize, Offset)> {
        let state = self.state.borrow();
        let segment =
            state.segments_from(offset).iter().find(|it| it.aborts.last >= Some(offset))?;
        Some((segment.base, segment.aborts.count(), segment.aborts.last?))
    }

    /// Unlike the other indexes this is no hint, so a fault in it fails the read.
    async fn abort_entry(&self, segment: Offset, at: usize, patience: ReadMode) -> Result<Entry> {
        let (key, first) =
            ((self.file_key(segment, Kind::Aborts), at / PAGE_ENTRIES), at - at % PAGE_ENTRIES);
        let (stored, held) = {
            let state = self.state.borrow();
            let entries = &state.segment(segment)?.aborts.entries;
            let held = match at.checked_sub(entries.stored as usize) {
                Some(at) => Entry::decode(&entries.pending, at),
                None => self
                    .context
                    .index_pages
                    .get(&key)
                    .and_then(|page| Entry::decode(&page, at - first)),
            };
            (entries.stored as usize, held)
        };
        if let Some(entry) = held {
            return Ok(entry);
        }
        let (position, size_bytes) = (
            (first * ENTRY_BYTES) as u64,
            stored.saturating_sub(first).min(PAGE_ENTRIES) * ENTRY_BYTES,
        );
        let page: Rc<[u8]> =
            self.peek((segment, Kind::Aborts), position, size_bytes, patience).await?[..].into();
        self.context.index_pages.put(key, page.clone());
        Entry::decode(&page, at - first).ok_or_else(|| {
            let detail = "delete it and the segment's .index, and restart, to have it rebuilt";
            Error::corrupt(
                &Kind::Aborts.path(&self.dir, segment),
                (at * ENTRY_BYTES) as u64,
                detail,
            )
        })
    }
}
