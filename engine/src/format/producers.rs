//! What a snapshot holds of idempotent producers, and how each batch is checked against it and changes it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::aborts::{Abort, Entry};
use crate::batch::{BatchHeader, Check, Marker, sequence_precedes};
use crate::error::{Error, Result, Untimely};
use crate::types::Offset;

/// A producer has at most this many batches in flight, so a retry is always one of them.
const REMEMBERED_BATCHES: usize = 5;

/// Past this many producers with no open transaction, a log forgets the longest idle.
const MAX_PRODUCERS: usize = 10_000;

/// One stored batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub offset_delta: i32,
    pub timestamp_ms: i64,
}

impl Written {
    fn of(header: &BatchHeader) -> Written {
        Written {
            last_sequence: sequence_after(header.base_sequence(), header.last_offset_delta()),
            last_offset: header.last_offset(),
            offset_delta: header.last_offset_delta(),
            timestamp_ms: header.max_timestamp(),
        }
    }
}

/// Sequence numbers wrap to 0 after `i32::MAX`.
pub fn sequence_after(sequence: i32, steps: i32) -> i32 {
    sequence.wrapping_add(steps) & i32::MAX
}

/// With many partitions each append finds its producer outside the CPU's cache. So the fields that it
/// needs come first, and a batch replaces the oldest where that lies.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Producer {
    pub epoch: i16,
    batch_count: u8,
    /// Where in `batches` the next one goes.
    next_batch: u8,
    pub next_sequence: i32,
    /// The first offset of its open transaction.
    pub transaction: Option<Offset>,
    /// That of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// Where that is. It is not stored.
    pub last_marker: Option<Offset>,
    /// By the clock, not by the records, whose timestamps may be years old.
    pub seen_ms: i64,
    batches: [Written; REMEMBERED_BATCHES],
}

impl Producer {
    pub fn new(epoch: i16, next_sequence: i32, seen_ms: i64) -> Producer {
        Producer {
            epoch,
            next_sequence,
            batch_count: 0,
            next_batch: 0,
            batches: Default::default(),
            transaction: None,
            coordinator_epoch: None,
            last_marker: None,
            seen_ms,
        }
    }

    fn starting_at(header: &BatchHeader) -> Producer {
        Producer::new(header.producer_epoch(), header.base_sequence().max(0), 0)
    }

    /// Whether it has stored nothing here, and so may yet start as early as `sequence`.
    fn may_start_at(&self, epoch: i16, sequence: i32) -> bool {
        epoch == self.epoch
            && sequence_precedes(sequence, self.next_sequence)
            && self.coordinator_epoch.is_none()
            && self.batch_count == 0
    }

    /// The latest of this epoch, oldest first.
    pub fn batches(&self) -> impl DoubleEndedIterator<Item = &Written> {
        let (newer, older) =
            self.batches[..self.batch_count.into()].split_at(self.next_batch.into());
        older.iter().chain(newer)
    }

    pub fn last_batch(&self) -> Option<&Written> {
        self.batches().next_back()
    }

    pub fn remember(&mut self, batch: Written) {
        self.batches[usize::from(self.next_batch)] = batch;
        self.batch_count = self.batch_count.max(self.next_batch + 1);
        self.next_batch = (self.next_batch + 1) % REMEMBERED_BATCHES as u8;
        self.next_sequence = sequence_after(batch.last_sequence, 1);
    }

    /// Takes in a batch that has its offsets.
    pub fn apply(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        if header.producer_epoch() != self.epoch {
            (self.epoch, self.next_sequence) = (header.producer_epoch(), 0);
            (self.batch_count, self.next_batch) = (0, 0);
        }
        if header.is_control() {
            (self.transaction, self.last_marker) = (None, Some(header.base_offset()));
            self.coordinator_epoch =
                self.coordinator_epoch.max(marker.map(|it| it.coordinator_epoch));
            return;
        }
        self.remember(Written::of(header));
        if header.is_transactional() {
            self.transaction.get_or_insert(header.base_offset());
        }
    }

    /// Decides whether the batch is next. If it was stored before, returns the original.
    pub fn check(
        &self,
        header: &BatchHeader,
        check: Check,
        marker: Option<Marker>,
    ) -> Result<Option<Written>> {
        let (producer_id, epoch) = (header.producer_id(), header.producer_epoch());
        let is_open = self.transaction.is_some();
        // A copy of the last transaction's marker must not end this one.
        let is_late =
            check == Check::Marker { raises_epoch: true } && epoch == self.epoch && is_open;
        if epoch < self.epoch || is_late {
            return Err(Error::StaleProducerEpoch { producer_id, epoch, current: self.epoch });
        }
        match (check, marker) {
            (_, Some(it)) if Some(it.coordinator_epoch) < self.coordinator_epoch => {
                Err(Untimely::StaleCoordinator)
            }
            (Check::Transaction { since, .. }, _) if self.last_marker >= Some(since) => {
                Err(Untimely::Overtaken)
            }
            _ if is_open && !header.is_transactional() => Err(Untimely::Outside),
            _ => Ok(()),
        }?;
        let sequence = header.base_sequence();
        let expected = if epoch == self.epoch { self.next_sequence } else { 0 };
        if header.is_control() || sequence == expected || self.may_start_at(epoch, sequence) {
            return Ok(None);
        }
        let key = |it: &Written| (it.last_sequence, it.offset_delta);
        match self.batches().find(|old| key(old) == key(&Written::of(header))) {
            Some(&original) if epoch == self.epoch => Ok(Some(original)),
            _ => Err(Error::OutOfOrderSequence { producer_id, sequence, expected }),
        }
    }
}

#[derive(Debug, Default)]
pub struct Producers {
    /// Clients choose the ids, so the hasher has a random seed.
    by_id: HashMap<i64, Producer, foldhash::fast::RandomState>,
    /// Each open transaction, by first offset, with when this log first knew of it.
    open: BTreeMap<Offset, i64>,
    /// Each whose marker is not committed yet, by first offset, with the marker's offset.
    ending: BTreeMap<Offset, Offset>,
}

impl Producers {
    pub fn iter(&self) -> impl Iterator<Item = (i64, &Producer)> {
        self.by_id.iter().map(|(&id, producer)| (id, producer))
    }

    pub fn get(&self, id: i64) -> Option<&Producer> {
        self.by_id.get(&id)
    }

    pub fn insert(&mut self, id: i64, producer: Producer) {
        self.open.extend(producer.transaction.map(|first| (first, producer.seen_ms)));
        self.by_id.insert(id, producer);
    }

    /// The state to check a batch against. As in Kafka, a producer that the log does not know may
    /// have been forgotten, so it can start anywhere, unless it has begun a transaction in a new epoch.
    pub fn state_for(&self, header: &BatchHeader, check: Check) -> Cow<'_, Producer> {
        match (self.get(header.producer_id()), check) {
            (Some(known), _) => Cow::Borrowed(known),
            (None, Check::Transaction { has_own_epoch: true, .. }) => {
                Cow::Owned(Producer::new(header.producer_epoch(), 0, 0))
            }
            (None, _) => Cow::Owned(Producer::starting_at(header)),
        }
    }

    /// Takes in a batch that is in the log. Returns the transaction that it aborts.
    pub fn apply(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Option<Entry> {
        let (producer_id, last) = (header.producer_id(), header.base_offset());
        if producer_id < 0 {
            return None;
        }
        let producer = self.entry(header, now_ms);
        let before = producer.transaction;
        producer.apply(header, marker);
        producer.seen_ms = now_ms;
        match (before, producer.transaction) {
            (None, Some(first)) => _ = self.open.insert(first, now_ms),
            (Some(first), None) => {
                self.open.remove(&first);
                self.ending.insert(first, last);
                let stable = self.open.keys().next().copied().unwrap_or(last.next());
                let entry = Entry { abort: Abort { producer_id, first, last }, stable };
                return marker.is_some_and(|it| !it.is_commit).then_some(entry);
            }
            _ => {}
        }
        None
    }

    /// Notes that the batch at `sequence`, of this header's producer, could not be written. If it was
    /// the producer's first, the batches pipelined behind it must not be taken for a start.
    pub fn expect_retry(&mut self, header: &BatchHeader, sequence: i32, now_ms: i64) {
        if header.producer_id() >= 0 {
            let producer = self.entry(header, now_ms);
            if sequence >= 0 && producer.may_start_at(header.producer_epoch(), sequence) {
                producer.next_sequence = sequence;
            }
        }
    }

    fn entry(&mut self, header: &BatchHeader, now_ms: i64) -> &mut Producer {
        if self.by_id.len() > MAX_PRODUCERS + self.open.len() {
            let mut idle: Vec<_> =
                self.iter().map(|(id, it)| (it.transaction.is_some(), it.seen_ms, id)).collect();
            let (longest_idle, ..) = idle.select_nth_unstable(MAX_PRODUCERS / 8);
            for (_, _, id) in longest_idle.iter().filter(|(in_transaction, ..)| !in_transaction) {
                self.by_id.remove(id);
            }
            debug_assert!(self.knows_each_open_transaction());
        }
        let fresh = || Producer { seen_ms: now_ms, ..Producer::starting_at(header) };
        self.by_id.entry(header.producer_id()).or_insert_with(fresh)
    }

    pub fn forget_idle_since(&mut self, cutoff_ms: i64) {
        self.by_id.retain(|_, it| it.seen_ms >= cutoff_ms || it.transaction.is_some());
        debug_assert!(self.knows_each_open_transaction());
    }

    /// No marker could end one whose producer had been forgotten, and readers would wait for ever.
    fn knows_each_open_transaction(&self) -> bool {
        let known = HashSet::<_>::from_iter(self.by_id.values().filter_map(|it| it.transaction));
        self.open.keys().all(|first| known.contains(first))
    }

    /// A transaction is decided once its marker is committed.
    pub fn commit_through(&mut self, high_watermark: Offset) {
        if !self.ending.is_empty() {
            self.ending.retain(|_, marker| *marker >= high_watermark);
        }
    }

    pub fn first_undecided(&self) -> Option<Offset> {
        let (open, ending) = (self.open.first_key_value(), self.ending.first_key_value());
        open.map(|it| *it.0).into_iter().chain(ending.map(|it| *it.0)).min()
    }

    pub fn oldest_opened_ms(&self) -> Option<i64> {
        self.open.values().next().copied()
    }
}
