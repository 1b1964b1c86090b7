//! A log in memory, which behaves as the engine's does, and what a crash leaves of it.
//!
//! Compaction only notes what it has removed, so that the audit can still compare whole logs.

use std::collections::BTreeSet;
use std::ops::Range;

use tailrace_engine::local::{Bounds, Commit, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{self, Compacted};

use crate::content::{Content, tombstone_of};
use crate::records::{Record, Records};
use crate::repair::Damage;
use crate::store::History;
use crate::transactions::{Placed, Transactions};

pub struct Log {
    pub records: Records,
    pub damage: Damage,
    pub transactions: Transactions,
    pub high_watermark: Offset,
    pub tiered: Option<Tiered>,
    /// The values that tombstones have deleted, and the tombstones that have gone.
    pub removed: BTreeSet<Offset>,
    pub tombstones_kept_from: Offset,
    compacted_to: Offset,
    pub dropped_below: Offset,
    /// What a crash leaves of that.
    stored_dropped_below: Offset,
    /// Where segments begin: at each sync, and at the end of each pass.
    rolls: BTreeSet<Offset>,
    commit: Commit,
    synced: Offset,
    /// The high watermark that a crash goes back to.
    checkpoint: Offset,
    /// Where it ended at its last recovery, which forgets which markers are not committed yet.
    recovered_end: Offset,
    /// The end of the last pass and where its tombstones expired, if another such would change nothing.
    last_pass: Option<(Offset, Offset)>,
}

/// What one pass did to transactions.
#[derive(Default)]
pub struct Cleaned {
    pub has_dropped_aborted: bool,
    pub has_dropped_marker: bool,
    /// One that stayed only for the other replicas' sake.
    pub has_held_marker: bool,
}

impl Default for Log {
    fn default() -> Log {
        Log {
            records: Records::default(),
            damage: Damage::default(),
            transactions: Transactions::default(),
            high_watermark: Offset(0),
            tiered: None,
            removed: BTreeSet::new(),
            tombstones_kept_from: Offset(i64::MAX),
            compacted_to: Offset(0),
            dropped_below: Offset(0),
            stored_dropped_below: Offset(0),
            rolls: BTreeSet::new(),
            commit: Commit::ByCaller,
            synced: Offset(0),
            checkpoint: Offset(0),
            recovered_end: Offset(0),
            last_pass: None,
        }
    }
}

impl replica::Log for Log {
    fn bounds(&self) -> Bounds {
        let (start, high_watermark) = (self.start(), self.high_watermark);
        let earliest = self.tiered.map_or(start, |it| it.start.min(start));
        let last_stable = self.last_stable(high_watermark);
        Bounds { earliest, start, last_stable, high_watermark, end: self.end() }
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.records.epochs.at(offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.records.epochs.end_of(epoch, self.end())
    }

    fn tiered(&self) -> Option<Tiered> {
        self.tiered
    }

    fn compacted(&self) -> Compacted {
        Compacted { to: self.compacted_to, wanted: Offset(0), dropped_below: self.dropped_below }
    }

    fn is_damaged(&self) -> bool {
        self.damage.is_known()
    }
}

impl Log {
    pub fn start(&self) -> Offset {
        self.records.start()
    }

    pub fn end(&self) -> Offset {
        self.records.end()
    }

    /// The last stable offset, or `limit` if that is lower.
    fn last_stable(&self, limit: Offset) -> Offset {
        let undecided = self.transactions.producers.first_undecided();
        undecided.map_or(limit, |first| first.max(self.start()).min(limit))
    }

    /// Where each open transaction begins, in any order.
    pub fn open(&self) -> impl Iterator<Item = Offset> {
        self.transactions.producers.iter().filter_map(|(_, producer)| producer.transaction)
    }

    /// The batches that compaction has left.
    pub fn held(&self, offsets: Range<Offset>) -> impl Iterator<Item = Placed> {
        let kept = (offsets.start.0..offsets.end.0).map(Offset);
        let kept = kept.filter(|it| !self.removed.contains(it));
        kept.filter_map(|offset| Some((offset, self.records.content(offset)?)))
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.records.epochs.assign(epoch, self.end());
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(record);
        if !self.removed.contains(&record.offset) {
            self.transactions.append((record.offset, record.content));
        }
        self.set_commit(self.commit);
    }

    pub fn set_commit(&mut self, commit: Commit) {
        self.commit = commit;
        if commit == Commit::OnAppend {
            self.commit_through(self.end());
        }
    }

    pub fn commit_through(&mut self, offset: Offset) {
        self.high_watermark = self.high_watermark.max(offset.min(self.end()));
        self.transactions.producers.commit_through(self.high_watermark);
    }

    /// Durable at once, as the next two are.
    pub fn truncate_to(&mut self, offset: Offset) {
        self.records.truncate_to(offset);
        for mark in [
            &mut self.high_watermark,
            &mut self.synced,
            &mut self.checkpoint,
            &mut self.compacted_to,
        ] {
            *mark = self.records.end().min(*mark);
        }
        self.removed.split_off(&self.records.end());
        self.rolls.split_off(&self.records.end().next());
        self.recovered_end = self.records.end();
        self.transactions.recover(self.synced, self.records.end());
        self.transactions.producers.commit_through(self.high_watermark);
        self.last_pass = None;
        self.damage.keep(self.start()..self.end());
    }

    pub fn restart_at(&mut self, offset: Offset, history: Option<History>) {
        let History { epochs, producers } = history.unwrap_or_default();
        self.records = Records::empty_at(offset, epochs);
        (self.transactions, self.last_pass) = (Transactions::starting_with(producers), None);
        (self.high_watermark, self.synced, self.checkpoint) = (offset, offset, offset);
        self.recovered_end = offset;
        (self.removed, self.compacted_to) = (BTreeSet::new(), Offset(0));
        (self.damage, self.rolls) = Default::default();
    }

    /// Refused above the high watermark.
    pub fn delete_before(&mut self, offset: Offset) {
        if offset <= self.high_watermark {
            self.records.drop_before(offset);
            self.last_pass = None;
            self.damage.keep(self.start()..self.end());
            let earliest = replica::Log::bounds(self).earliest;
            self.records.epochs.truncate_before(earliest);
            (self.synced, self.checkpoint) = (self.synced.max(offset), self.checkpoint.max(offset));
        }
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpoint) = (self.end(), self.high_watermark);
        self.rolls.insert(self.synced);
        self.stored_dropped_below = self.dropped_below;
    }

    /// One pass over all that is checkpointed and stable, by the rules of the engine's cleaner. A
    /// tombstone outlasts the first that covers it, and a marker the one that takes its last batch.
    pub fn compact(&mut self) -> Cleaned {
        // A marker that may yet be cut must decide nothing.
        if self.high_watermark < self.recovered_end {
            return Cleaned::default();
        }
        let end = self.last_stable(self.checkpoint);
        let expired_before = self.compacted_to.min(self.tombstones_kept_from);
        if expired_before > self.stored_dropped_below {
            self.dropped_below = self.dropped_below.max(expired_before);
            self.stored_dropped_below = self.dropped_below;
        }
        let mut cleaned = Cleaned::default();
        if self.last_pass.replace((end, expired_before)) == Some((end, expired_before)) {
            return cleaned;
        }
        self.rolls.insert(end);
        let mut unfinished = BTreeSet::new();
        for (offset, content) in Vec::from_iter(self.held(self.start()..end)) {
            match content {
                Content::Data { txn, .. } => {
                    unfinished.insert(txn.producer_id);
                    if self.transactions.is_aborted((offset, content)) {
                        self.records.replace(offset, Content::Gap);
                        cleaned.has_dropped_aborted = true;
                    }
                }
                Content::Marker { txn, .. } if !unfinished.remove(&txn.producer_id) => {
                    if offset < expired_before {
                        self.records.replace(offset, Content::Gap);
                        self.transactions.aborts.retain(|it| it.last != offset);
                        cleaned.has_dropped_marker = true;
                    } else {
                        cleaned.has_held_marker |= offset < self.compacted_to;
                    }
                }
                _ => {}
            }
        }
        let removed_before = self.removed.len();
        for (value, tombstone) in deletions(&self.records, end) {
            self.removed.extend(value);
            self.removed.extend(Some(tombstone).filter(|&it| it < expired_before));
        }
        if cleaned.has_dropped_aborted || self.removed.len() > removed_before {
            self.last_pass = None;
        }
        self.compacted_to = self.compacted_to.max(end);
        cleaned
    }

    /// A value that it holds, and whose tombstone it lacks.
    pub fn undeleted(&self) -> Option<Offset> {
        let lacked = deletions(&self.records, self.end()).filter(|it| self.removed.contains(&it.1));
        lacked.filter_map(|(value, _)| value).find(|it| !self.removed.contains(it))
    }

    /// Puts a batch in the place of a spoiled record. It may be compacted more, or less.
    pub fn fill(&mut self, (offset, content): Placed, is_removed: bool) {
        if (self.records.content(offset), content) != (Some(Content::Plain), Content::Plain) {
            self.records.replace(offset, content);
            match is_removed {
                true => self.removed.insert(offset),
                false => self.removed.remove(&offset),
            };
            self.compacted_to = self.compacted_to.min(offset.max(self.dropped_below));
            self.last_pass = None;
        }
        self.damage.mend(offset);
        let segment = self.segment_of(offset);
        if self.damage.first_in(segment.clone()).is_none() {
            let held = self.held(segment.clone()).collect();
            self.transactions.rebuild_aborts(segment, held);
        }
    }

    pub fn segment_of(&self, offset: Offset) -> Range<Offset> {
        let base = self.rolls.range(..=offset).next_back().copied().unwrap_or_default();
        let next = self.rolls.range(offset.next()..).next().copied();
        base.max(self.start())..next.unwrap_or(self.end())
    }

    /// The part of `offsets` in each segment.
    pub fn split(&self, mut offsets: Range<Offset>) -> Vec<Range<Offset>> {
        let mut parts = Vec::new();
        while !offsets.is_empty() {
            let end = offsets.end.min(self.segment_of(offsets.start).end);
            parts.push(offsets.start..end);
            offsets.start = end;
        }
        parts
    }

    /// Whether its segment can be replayed as far as this hole.
    pub fn is_first_hole(&self, hole: &Range<Offset>) -> bool {
        self.damage.first_in(self.segment_of(hole.start)) == Some(hole.start)
    }

    /// The first known hole of each segment, as far as that segment goes. No later one can be given
    /// up, since that takes a replay of the segment.
    pub fn first_holes(&self) -> Vec<Range<Offset>> {
        let holes = self.damage.holes().into_iter().flat_map(|hole| self.split(hole));
        holes.filter(|hole| self.is_first_hole(hole)).collect()
    }

    /// Finds the producers from the batches alone, as a recovery does that has no sound snapshot.
    pub fn lose_snapshots(&mut self) {
        let mut transactions = Transactions::default();
        self.held(self.start()..self.end()).for_each(|batch| transactions.append(batch));
        transactions.aborts = std::mem::take(&mut self.transactions.aborts);
        transactions.producers.commit_through(self.high_watermark);
        self.transactions = transactions;
    }

    /// Loses up to `count` records of the unsynced tail, and all that was in memory.
    pub fn reopen(&mut self, count: usize) {
        self.high_watermark = self.checkpoint;
        self.truncate_to(
            Offset(self.end().0.saturating_sub_unsigned(count as u64)).max(self.synced),
        );
        // A copy of a compacted log asks for a pass at once. A crash before that is not modelled.
        let all = deletions(&self.records, self.end());
        if let Some((_, last)) = all.filter(|it| self.removed.contains(&it.1)).last() {
            self.checkpoint = self.checkpoint.max(last.next());
            self.synced = self.synced.max(self.checkpoint);
            self.stored_dropped_below = self.dropped_below;
            self.commit_through(self.checkpoint);
            self.compact();
        }
        self.dropped_below = self.stored_dropped_below;
        (self.high_watermark, self.commit, self.tiered) = (self.checkpoint, Commit::ByCaller, None);
    }
}

/// Each tombstone before `end`, with its value unless that is a gap or a marker.
fn deletions(records: &Records, end: Offset) -> impl Iterator<Item = (Option<Offset>, Offset)> {
    let has_key = move |offset: &Offset| records.content(*offset).is_some_and(Content::has_key);
    (records.start().0..end.0).map(Offset).filter_map(move |value| {
        let tombstone = tombstone_of(value).filter(|it| *it < end && has_key(it))?;
        Some((Some(value).filter(has_key), tombstone))
    })
}
