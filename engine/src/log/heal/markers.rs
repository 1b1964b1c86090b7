//! What a log knows of the transactions around one of its holes, and the markers that stand in for
//! lost ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use tailrace_runtime::{BlockingPool, Disk, IoOwner};

use crate::batch::{BatchError, Marker};
use crate::error::Result;
use crate::format::Abort;
use crate::format::producers::{Producer, Producers};
use crate::format::segment::Segment;
use crate::log::lifecycle::Parts;
use crate::log::read::{Access, aborts_in};
use crate::log::recover::{Endings, Replay};
use crate::log::segments::Damaged;
use crate::types::Offset;

const TOO_MANY_ABORTS: &str = "the hole may have held the abort of any of several transactions, and \
    their index is lost too; delete the partition's records up to the end of the hole";

/// A hole in the segment at `base`.
pub struct Around<'a> {
    pub parts: &'a Rc<Parts>,
    pub base: Offset,
    pub hole: &'a Damaged,
}

/// Of transactions that were open before a hole, and have been committed since.
#[derive(Default)]
pub struct Commits {
    /// No later marker commits them.
    pub sure: Vec<Marker>,
    /// The producers of those whose next marker is behind other damage.
    pub hidden: Vec<i64>,
}

fn marker(producer_id: i64, producer: Option<&Producer>, is_commit: bool) -> Marker {
    Marker {
        producer_id,
        producer_epoch: producer.map_or(0, |it| it.epoch),
        coordinator_epoch: producer.and_then(|it| it.coordinator_epoch).unwrap_or(0),
        is_commit,
    }
}

/// `None` if damage is in the way.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_damage() => Ok(None),
        known => known.map(Some),
    }
}

impl Around<'_> {
    /// The aborted transactions that overlap the hole, by first offset, unless their index is lost too.
    pub async fn aborts(&self) -> Result<Option<Vec<Abort>>> {
        let access = Access::cold(&self.parts.state, IoOwner::CATCH_UP);
        unless_damaged(aborts_in(&access, self.hole.offsets.clone()).await)
    }

    /// How the next transaction of each of these producers ends after the hole.
    pub async fn next_endings(&self, producer_ids: Vec<i64>) -> Result<Endings> {
        let (state, base) = (&self.parts.state, self.base);
        let part = |it: &Segment| {
            let start = if it.base == base { self.hole.positions.end } else { 0 };
            (it.base >= base).then_some((it.base, start..it.size_bytes.max(start)))
        };
        let (parts, now_ms) =
            (Vec::from_iter(state.list().all().iter().filter_map(part)), state.now_ms());
        state.segments().write_out().await?;
        let scan = move |disk: &Disk, dir: &Path| {
            Replay { disk, dir, now_ms }.next_endings(&producer_ids, &parts)
        };
        let endings = state.segments().run(BlockingPool::Repair, scan).await?;
        endings.damage.iter().for_each(|it| self.parts.note_failure(it));
        Ok(endings)
    }

    /// Whether the segment's aborted transactions can be worked out from its batches. Damage in an
    /// earlier segment may hide which were open at its start.
    pub async fn can_replay(&self) -> Result<bool> {
        let (state, base, now_ms) = (&self.parts.state, self.base, self.parts.state.now_ms());
        let replay = move |disk: &Disk, dir: &Path| Replay { disk, dir, now_ms }.producers_at(base);
        let producers = state.segments().run(BlockingPool::Recovery, replay).await;
        Ok(unless_damaged(producers.inspect_err(|it| self.parts.note_failure(it)))?.is_some())
    }

    async fn producers_before(&self) -> Result<Producers> {
        let (state, base, now_ms) = (&self.parts.state, self.base, self.parts.state.now_ms());
        // Damage before the log's start is never mended.
        let (mut parts, mut from) = (Vec::new(), 0);
        for it in state.list().damage(base).all() {
            if it.offsets.end <= state.list().start() {
                parts.push(std::mem::replace(&mut from, it.positions.end)..it.positions.start);
            }
        }
        parts.push(from..self.hole.positions.start);
        let replay = move |disk: &Disk, dir: &Path| {
            Replay { disk, dir, now_ms }.producers_within(base, parts)
        };
        state.segments().run(BlockingPool::Recovery, replay).await
    }

    /// One for each transaction that was open `before` the hole, has ended since, and is not among `aborts`.
    fn ended(&self, before: &Producers, aborts: &[Abort], is_commit: bool) -> Vec<Marker> {
        let (now, start) = (self.parts.state.producers(), self.hole.offsets.start);
        let has_ended = |&(id, producer): &(i64, &Producer)| {
            producer.transaction.is_some()
                && now.get(id).and_then(|it| it.transaction).is_none_or(|first| first >= start)
                && !aborts.iter().any(|it| it.producer_id == id && it.first < start)
        };
        let ended = before.iter().filter(has_ended);
        let mut markers = Vec::from_iter(ended.map(|(id, it)| marker(id, Some(it), is_commit)));
        markers.sort_by_key(|it| it.producer_id);
        markers
    }

    /// Takes out the markers that may not have been in the hole, and returns them with the endings: those
    /// of producers whose next marker is a commit, or is hidden. One with an abort in the hole stays.
    async fn take_unsure(
        &self,
        markers: &mut Vec<Marker>,
        aborts: &[Abort],
    ) -> Result<(Vec<Marker>, Endings)> {
        let endings = self.next_endings(markers.iter().map(|it| it.producer_id).collect()).await?;
        let is_unsure = |it: &mut Marker| {
            let next = endings.is_commit.get(&it.producer_id).copied();
            next.unwrap_or(endings.damage.is_some())
                && !aborts.iter().any(|abort| abort.producer_id == it.producer_id)
        };
        Ok((markers.extract_if(.., is_unsure).collect(), endings))
    }

    /// The commits that the hole must hold. Another replica may have compacted them away, with records
    /// that this one still has.
    pub async fn needed_commits(&self) -> Result<Commits> {
        let before = unless_damaged(self.producers_before().await)?;
        let Some((before, aborts)) = before.zip(self.aborts().await?) else {
            return Ok(Commits::default());
        };
        let mut sure = self.ended(&before, &aborts, true);
        let (unsure, endings) = self.take_unsure(&mut sure, &aborts).await?;
        let unsure = unsure.iter().map(|it| it.producer_id);
        let hidden = unsure.filter(|it| !endings.is_commit.contains_key(it)).collect();
        Ok(Commits { sure, hidden })
    }

    /// The abort markers that the hole held, as far as the index of them is known.
    pub async fn lost_aborts(&self) -> Result<BTreeMap<Offset, Marker>> {
        let aborts = self.aborts().await?.unwrap_or_default();
        let (now, offsets) = (self.parts.state.producers(), &self.hole.offsets);
        let inside = aborts.iter().filter(|it| offsets.contains(&it.last));
        Ok(inside
            .map(|it| (it.last, marker(it.producer_id, now.get(it.producer_id), false)))
            .collect())
    }

    /// The markers for `offsets`, the part of the hole that is given up.
    ///
    /// An abort is put where it was, so that replicas which have copied each other in part agree on it.
    /// Any other goes as late as it can, for a follower that ends in the hole. If the aborts are lost, it is one,
    /// and this fails where the hole has no room for all that may have been.
    pub async fn stand_ins(&self, offsets: Range<Offset>) -> Result<BTreeMap<Offset, Marker>> {
        let (before, known) = (self.producers_before().await?, self.aborts().await?);
        let (is_commit, aborts) = (known.is_some(), known.unwrap_or_default());
        let mut placed = self.lost_aborts().await?.split_off(&offsets.start);
        let mut limits = BTreeMap::new();
        // A commit must not end its producer's next transaction on a follower that holds the start of that.
        let open = Vec::from_iter(
            self.parts.state.producers().iter().filter_map(|(id, it)| Some((id, it.transaction?))),
        );
        for (id, first) in aborts.iter().map(|it| (it.producer_id, it.first)).chain(open) {
            if offsets.contains(&first) {
                limits.entry(id).or_insert(first);
            }
        }
        let mut others = self.ended(&before, &aborts, is_commit);
        let room = (offsets.end.0.abs_diff(offsets.start.0) as usize).saturating_sub(placed.len());
        let mut unsure = Vec::new();
        if others.len() > room {
            let endings;
            (unsure, endings) = self.take_unsure(&mut others, &aborts).await?;
            // These end the same way without a marker here.
            unsure.retain(|it| !is_commit || !endings.is_commit.contains_key(&it.producer_id));
            others.retain(|it| is_commit || !endings.is_commit.contains_key(&it.producer_id));
            if !is_commit && others.len() < room && others.len() + unsure.len() > room {
                return Err(BatchError::Invalid(TOO_MANY_ABORTS).into());
            }
        }
        let limit = |it: &Marker| limits.get(&it.producer_id).copied().unwrap_or(offsets.end);
        others.append(&mut unsure);
        others.sort_by_key(limit);
        for marker in others {
            let mut earlier = (offsets.start.0..limit(&marker).0).rev().map(Offset);
            if let Some(free) = earlier.find(|it| !placed.contains_key(it)) {
                placed.insert(free, marker);
            }
        }
        Ok(placed)
    }
}
