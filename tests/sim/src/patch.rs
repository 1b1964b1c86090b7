//! What takes the place of one hole in a segment, by the rules of the engine's `Patch`.
//!
//! A donor may be compacted more than the damaged log, or less, or have given the hole up. Each record
//! must still be followed by a marker that ends it as its own did.

use std::collections::BTreeMap;
use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_engine::format::Abort;
use tailrace_engine::format::producers::Producer;

use crate::content::{Content, TxnId};
use crate::log::Log;
use crate::repair::Sound;
use crate::transactions::{Placed, Snapshot};

pub struct Patch<'a> {
    log: &'a mut Log,
    hole: Range<Offset>,
    /// An offset of the hole that is not here stays lost.
    batches: BTreeMap<Offset, Content>,
}

/// What a repair did besides copying.
#[derive(Default)]
pub struct Repaired {
    pub has_dropped_data: bool,
    pub has_stand_in: bool,
}

/// A producer's next marker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Commit,
    Abort,
    /// Damage comes before any.
    Hidden,
    Absent,
}

impl Patch<'_> {
    pub fn begin(log: &mut Log, hole: Range<Offset>) -> Patch<'_> {
        Patch { log, hole, batches: BTreeMap::new() }
    }

    /// Fills what `sound` has of the hole. `None` if that must wait for other damage to go.
    pub fn repair(mut self, sound: &Sound, is_compacted: bool) -> Option<Repaired> {
        let records =
            Vec::from_iter(sound.records.iter().filter(|it| self.hole.contains(&it.offset)));
        for record in &records {
            let is_removed = sound.removed.contains(&record.offset);
            self.batches
                .insert(record.offset, if is_removed { Content::Gap } else { record.content });
        }
        let differs = self.batches.iter().any(|(&offset, &content)| self.own(offset) != content);
        self.keep_aborts();
        let has_stand_in = self.log.is_first_hole(&self.hole) && self.commit_in_gaps(differs)?;
        let has_dropped_data = is_compacted && self.drop_uncommitted(differs)?;
        for record in records {
            match self.batches[&record.offset] {
                Content::Gap if sound.removed.contains(&record.offset) => {
                    self.log.fill((record.offset, record.content), true);
                }
                content => self.log.fill((record.offset, content), false),
            }
        }
        Some(Repaired { has_dropped_data, has_stand_in })
    }

    /// A donor that had no record of an aborted transaction may have given up its marker.
    fn keep_aborts(&mut self) {
        for (offset, marker) in self.abort_stand_ins() {
            let ending =
                |content: Content| content.marker().map(|it| (it.producer_id, it.is_commit));
            if self.batches.get(&offset).is_some_and(|&it| ending(it) != ending(marker)) {
                self.batches.insert(offset, marker);
            }
        }
    }

    /// The donor may have dropped a commit marker whose records this log still has. Returns whether
    /// one was made again.
    ///
    /// None is made on a guess. Compaction would keep it in place of the real one, and a later repair
    /// would take the transaction's records for aborted.
    fn commit_in_gaps(&mut self, differs: bool) -> Option<bool> {
        let has_gap = self.batches.values().any(|&it| it == Content::Gap);
        let mut owed = Vec::new();
        for (id, producer) in self.committed() {
            match self.ending(id, self.hole.start) {
                Ending::Hidden if differs && has_gap => return None,
                Ending::Hidden | Ending::Commit => {}
                Ending::Abort | Ending::Absent => owed.push((id, producer)),
            }
        }
        let mut has_stand_in = false;
        for content in self.batches.values_mut() {
            if let Some(marker) = content.marker() {
                owed.retain(|&(id, _)| id != marker.producer_id);
            } else if *content == Content::Gap && !owed.is_empty() {
                let (id, producer) = owed.remove(0);
                *content = stand_in(id, Some(&producer), true);
                has_stand_in = true;
            }
        }
        Some(has_stand_in)
    }

    /// The donor may have data that this log had compacted away, and has no abort or marker for.
    /// Returns whether any went. `differs` says that the donor's batches are not what the hole held.
    fn drop_uncommitted(&mut self, differs: bool) -> Option<bool> {
        let mut has_dropped = false;
        for (offset, content) in self.batches.clone() {
            let Content::Data { txn, .. } = content else { continue };
            let is_open = self.open_from(txn.producer_id).is_some_and(|first| first <= offset);
            let is_kept = match self.ending(txn.producer_id, offset) {
                // An entry can outlast the data. It then goes when its segment is indexed again.
                _ if self.log.transactions.is_aborted((offset, content)) => !differs,
                Ending::Commit => true,
                Ending::Abort => false,
                Ending::Hidden if differs && !is_open => return None,
                Ending::Hidden => true,
                Ending::Absent => is_open,
            };
            if !is_kept {
                self.batches.insert(offset, Content::Gap);
                has_dropped = true;
            }
        }
        Some(has_dropped)
    }

    /// Goes on without the hole's records. Returns whether a marker had to be made again.
    pub fn give_up(mut self) -> bool {
        let hole = self.hole.clone();
        let aborts = self.log.transactions.aborts_in(hole.clone());
        self.batches.extend(self.abort_stand_ins());
        let mut commits = self.committed();
        let has_abort = |id| aborts.iter().any(|it| it.producer_id == id && it.last < hole.end);
        if self.batches.len() + commits.len() > offsets(hole.clone()).count() {
            // One whose next marker is a commit may not have ended here, and is committed either way.
            commits.retain(|&(id, _)| self.ending(id, hole.end) != Ending::Commit || has_abort(id));
        }
        for (id, producer) in commits {
            let aborted = aborts.iter().filter(|it| it.producer_id == id).map(|it| it.first);
            // A replica that ends inside the hole may have the start of the producer's next transaction.
            let limit = aborted.chain(self.open_from(id)).fold(hole.end, Offset::min);
            let free = offsets(hole.start..limit).rfind(|it| !self.batches.contains_key(it));
            self.batches.extend(free.map(|offset| (offset, stand_in(id, Some(&producer), true))));
        }
        for offset in offsets(hole) {
            let content = self.batches.get(&offset).copied().unwrap_or(Content::Gap);
            self.log.fill((offset, content), false);
        }
        !self.batches.is_empty()
    }

    /// One for each abort whose marker was in the hole, at that marker's offset.
    fn abort_stand_ins(&self) -> Vec<Placed> {
        let mut aborts = self.log.transactions.aborts_in(self.hole.clone());
        aborts.retain(|it| it.last < self.hole.end);
        let before = self.producers_before();
        let place = |Abort { producer_id, last, .. }| {
            let producer = before.iter().find(|it| it.0 == producer_id).map(|it| &it.1);
            let producer = producer.or(self.log.transactions.producers.get(producer_id));
            (last, stand_in(producer_id, producer, false))
        };
        aborts.into_iter().map(place).collect()
    }

    fn producers_before(&self) -> Snapshot {
        let base = self.log.segment_of(self.hole.start).start;
        self.log.transactions.replay(base, self.log.held(base..self.hole.start))
    }

    /// Those whose transaction was open before the hole, has ended since, and was not aborted.
    fn committed(&self) -> Snapshot {
        let aborts = self.log.transactions.aborts_in(self.hole.start..self.hole.start.next());
        let mut producers = self.producers_before();
        producers.retain(|&(id, producer)| {
            // The replay may find a later first record, if an earlier hole took one.
            producer.transaction.is_some()
                && self.open_from(id).is_none_or(|first| first >= self.hole.start)
                && aborts.iter().all(|it| it.producer_id != id)
        });
        producers
    }

    /// Where the transaction begins that this producer has open at the log's end.
    fn open_from(&self, producer_id: i64) -> Option<Offset> {
        self.log.transactions.producers.get(producer_id)?.transaction
    }

    /// Looks from `from` on, in the patch and then in the log.
    fn ending(&self, producer_id: i64, from: Offset) -> Ending {
        let ending_at = |offset: Offset| {
            let content = match self.batches.get(&offset) {
                Some(&content) => content,
                None if self.log.damage.first_in(offset..offset.next()).is_some() => {
                    return Some(Ending::Hidden);
                }
                None => self.own(offset),
            };
            let marker = content.marker().filter(|it| it.producer_id == producer_id)?;
            Some(if marker.is_commit { Ending::Commit } else { Ending::Abort })
        };
        offsets(from..self.log.end()).find_map(ending_at).unwrap_or(Ending::Absent)
    }

    /// What the log has at `offset`, or had before that was spoiled.
    fn own(&self, offset: Offset) -> Content {
        self.log.held(offset..offset.next()).next().map_or(Content::Gap, |it| it.1)
    }
}

/// It does not raise the producer's epoch.
fn stand_in(producer_id: i64, producer: Option<&Producer>, is_commit: bool) -> Content {
    Content::Marker {
        txn: TxnId { producer_id, epoch: producer.map_or(0, |it| it.epoch) - 1 },
        coordinator_epoch: producer.and_then(|it| it.coordinator_epoch).unwrap_or(0),
        is_commit,
    }
}

fn offsets(range: Range<Offset>) -> impl DoubleEndedIterator<Item = Offset> {
    (range.start.0..range.end.0).map(Offset)
}
