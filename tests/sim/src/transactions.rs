//! One log's transactions, in the engine's own producer state, and what a recovery makes of them.

use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_engine::batch::Check;
use tailrace_engine::format::Abort;
use tailrace_engine::format::producers::{Producer, Producers};

use crate::content::Content;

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

    /// The producers after `held`, which are batches from `start`, where a segment begins.
    pub fn replay(&self, start: Offset, held: impl Iterator<Item = Placed>) -> Snapshot {
        let mut producers = load(&self.snapshot_at(start));
        for batch in held {
            apply(&mut producers, batch);
        }
        save(&producers)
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
