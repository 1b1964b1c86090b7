//! One log's transactions, in the engine's own producer state, and what a recovery makes of them.

use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_engine::batch::Check;
use tailrace_engine::format::Abort;
use tailrace_engine::format::producers::{Producer, Producers};

use crate::content::{Content, TxnId};

/// What a `.snapshot` file holds, by producer id.
pub type Snapshot = Vec<(i64, Producer)>;

/// A batch at its offset.
pub type Placed = (Offset, Content);

#[derive(Default)]
pub struct Transactions {
    pub producers: Producers,
    /// The `.txnindex` files.
    pub aborts: Vec<Abort>,
    /// The producers before `applied`.
    base: Snapshot,
    /// Each batch that the producers have taken in. It stands for a snapshot at any offset, which
    /// outlasts the compaction or expiry of the batch.
    applied: Vec<Placed>,
}

impl Transactions {
    pub fn starting_with(base: Snapshot) -> Transactions {
        Transactions { producers: load(&base), base, ..Transactions::default() }
    }

    /// Whether a leader may append this at `offset`. If it is there already, returns where.
    pub fn check(
        &self,
        (offset, content): Placed,
        check: Check,
    ) -> tailrace_engine::Result<Option<Offset>> {
        let Some(header) = content.header(offset) else { return Ok(None) };
        let producer = self.producers.state_for(&header, check);
        Ok(producer.check(&header, check, content.marker())?.map(|it| it.last_offset))
    }

    pub fn append(&mut self, batch: Placed) {
        if matches!(batch.1, Content::Data { .. } | Content::Marker { .. }) {
            self.aborts.extend(apply(&mut self.producers, batch));
            self.applied.push(batch);
        }
    }

    pub fn aborts_in(&self, offsets: Range<Offset>) -> Vec<Abort> {
        self.aborts.iter().copied().filter(|it| it.overlaps(&offsets)).collect()
    }

    pub fn is_aborted(&self, (offset, content): Placed) -> bool {
        let Content::Data { txn, .. } = content else { return false };
        let mut own = self.aborts.iter().filter(|it| it.producer_id == txn.producer_id);
        own.any(|it| (it.first..it.last).contains(&offset))
    }

    pub fn snapshot_at(&self, offset: Offset) -> Snapshot {
        let mut producers = load(&self.base);
        for &batch in self.applied.iter().take_while(|it| it.0 < offset) {
            apply(&mut producers, batch);
        }
        save(&producers)
    }

    /// Loads the snapshot at `synced`, and replays from there to `end`.
    pub fn recover(&mut self, synced: Offset, end: Offset) {
        self.applied.retain(|it| it.0 < end);
        self.aborts.retain(|it| it.last < end);
        self.producers = load(&self.snapshot_at(synced));
        for &batch in self.applied.iter().filter(|it| it.0 >= synced) {
            apply(&mut self.producers, batch);
        }
    }

    /// Works out one segment's aborts again, from the batches that a repair has left in it.
    pub fn rebuild_aborts(&mut self, segment: Range<Offset>, held: Vec<Placed>) {
        let mut producers = load(&self.snapshot_at(segment.start));
        self.aborts.retain(|it| !segment.contains(&it.last));
        self.aborts.extend(held.into_iter().filter_map(|batch| apply(&mut producers, batch)));
    }

    /// The markers that stand in for those in a hole that is given up, as `Patch::give_up` finds
    /// them. `held` are the batches from `start`, where its segment begins, to the next hole.
    pub fn lost_markers(
        &self,
        start: Offset,
        held: &[Placed],
        hole: &Range<Offset>,
    ) -> Vec<Content> {
        let mut before = load(&self.snapshot_at(start));
        for &batch in held.iter().take_while(|it| it.0 < hole.start) {
            apply(&mut before, batch);
        }
        let aborts = self.aborts_in(hole.start..hole.start.next());
        let mut ended = Vec::new();
        for (producer_id, producer) in save(&before) {
            let abort = aborts.iter().find(|it| it.producer_id == producer_id);
            let now = self.producers.get(producer_id).and_then(|it| it.transaction);
            if producer.transaction.is_some()
                && now != producer.transaction
                && abort.is_none_or(|it| it.last < hole.end)
            {
                ended.push((abort.is_none(), producer_id, producer));
            }
        }
        if ended.len() as i64 > hole.end.0 - hole.start.0 {
            let commits_next = |id: i64| {
                let later = held.iter().filter(|it| it.0 >= hole.end);
                let next = later.filter_map(|it| it.1.marker()).find(|it| it.producer_id == id);
                next.is_some_and(|it| it.is_commit)
            };
            ended.retain(|&(is_commit, id, _)| !is_commit || !commits_next(id));
        }
        ended.sort_by_key(|&(is_commit, id, _)| (is_commit, id));
        let marker = |(is_commit, producer_id, producer): (bool, i64, Producer)| Content::Marker {
            // A stand-in does not raise the epoch.
            txn: TxnId { producer_id, epoch: producer.epoch - 1 },
            coordinator_epoch: producer.coordinator_epoch.unwrap_or(0),
            is_commit,
        };
        ended.into_iter().map(marker).collect()
    }
}

fn apply(producers: &mut Producers, (offset, content): Placed) -> Option<Abort> {
    Some(producers.apply(&content.header(offset)?, content.marker(), 0)?.abort)
}

fn save(producers: &Producers) -> Snapshot {
    let mut snapshot = Vec::from_iter(producers.iter().map(|(id, producer)| (id, *producer)));
    snapshot.iter_mut().for_each(|(_, producer)| producer.last_marker = None);
    snapshot.sort_by_key(|&(id, _)| id);
    snapshot
}

fn load(snapshot: &Snapshot) -> Producers {
    let mut producers = Producers::default();
    snapshot.iter().for_each(|&(id, producer)| producers.insert(id, producer));
    producers
}
