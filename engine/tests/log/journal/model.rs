//! What one log has promised, and what it must never show again.

use std::collections::BTreeMap;

use tailrace_engine::local::Bounds;

use super::shard::{Records, is_disposable};

#[derive(Default)]
pub struct Model {
    is_compacted: bool,
    /// The ids that may be in the log, each with whether it has been `Synced` since it was sent.
    /// They were sent, and have not been refused, cut, deleted or found missing.
    alive: BTreeMap<u64, bool>,
    /// Those of them that were acknowledged or read.
    known: Records,
    /// The records before this survive a power cut.
    durable_end: i64,
    /// Those before this survive a kill.
    kept_end: i64,
    /// While a removal may be under way, nothing is promised from here on.
    ceiling: Option<i64>,
    /// The log has never been seen to start later than this.
    latest_start: i64,
    /// Rises whenever records go, since a read that began earlier may still return them.
    generation: u64,
}

impl Model {
    pub fn new(is_compacted: bool) -> Model {
        Model { is_compacted, ..Model::default() }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn note_sent(&mut self, id: u64, is_synced: bool) {
        self.alive.insert(id, is_synced);
    }

    pub fn note_refused(&mut self, id: u64) {
        self.alive.remove(&id);
        assert!(self.known.values().all(|&it| it != id), "record {id} was read, and then refused");
    }

    /// The log is `Buffered` from now on, and so for what is still in flight.
    pub fn note_buffered(&mut self) {
        self.alive.values_mut().for_each(|is_synced| *is_synced = false);
    }

    /// A record was acknowledged or read.
    pub fn see(&mut self, offset: i64, id: u64) {
        let is_synced = self.alive.get(&id).copied();
        let is_synced = is_synced.unwrap_or_else(|| panic!("record {id} came back at {offset}"));
        let earlier = self.known.insert(offset, id);
        assert!(earlier.is_none_or(|it| it == id), "offset {offset} held {earlier:?} and {id}");
        self.kept_end = self.kept_end.max(self.capped(offset + 1));
        if is_synced {
            self.note_synced(offset + 1);
        }
    }

    pub fn note_synced(&mut self, end: i64) {
        self.durable_end = self.durable_end.max(self.capped(end));
        self.kept_end = self.kept_end.max(self.durable_end);
    }

    fn capped(&self, end: i64) -> i64 {
        self.ceiling.map_or(end, |ceiling| ceiling.min(end))
    }

    /// What was not synced may have been lost.
    pub fn lose_unsynced(&mut self) {
        self.kept_end = self.durable_end;
    }

    pub fn note_start(&mut self, start: i64) {
        self.latest_start = self.latest_start.max(start);
    }

    /// From now on the records from `offset` on may be there or not.
    pub fn begin_removal(&mut self, offset: i64) {
        self.ceiling = Some(offset);
        self.lower_to(offset);
    }

    fn lower_to(&mut self, end: i64) {
        self.durable_end = self.durable_end.min(end);
        self.kept_end = self.kept_end.min(end);
    }

    /// A truncation to `offset` has succeeded. In a compacted log, a gap may lie between that and `end`.
    pub fn note_cut(&mut self, offset: i64, end: i64) {
        assert!(self.is_compacted || end == offset, "a cut to {offset} left it at {end}");
        self.forget(|at, _| at >= offset);
    }

    /// The removal has ended, and left `bounds`. No append is in flight.
    pub fn end_removal(&mut self, bounds: Bounds) {
        self.check_end(bounds.end.0);
        self.lower_to(bounds.end.0);
        self.forget(|offset, _| offset >= bounds.end.0);
        self.ceiling = None;
    }

    /// Nothing of the old log may show again.
    pub fn start_again(&mut self, start: i64) {
        let (is_compacted, generation) = (self.is_compacted, self.generation + 1);
        *self = Model { generation, latest_start: start, ..Model::new(is_compacted) };
        self.note_synced(start);
    }

    pub fn note_deleted_before(&mut self, start: i64) {
        self.forget(|offset, _| offset < start);
    }

    /// What a pass has taken must stay away.
    pub fn note_compacted(&mut self, found: &Records, start: i64) {
        self.check_none_missing(found, start, i64::MAX);
        self.forget(|offset, _| offset >= start && !found.contains_key(&offset));
    }

    fn forget(&mut self, is_gone: impl Fn(i64, u64) -> bool) {
        for (_, id) in self.known.extract_if(.., |&offset, id| is_gone(offset, *id)) {
            self.alive.remove(&id);
        }
        self.generation += 1;
    }

    fn may_be_compacted(&self, id: u64) -> bool {
        self.is_compacted && is_disposable(id)
    }

    fn check_none_missing(&self, found: &Records, start: i64, end: i64) {
        for (offset, &id) in self.known.range(start..end) {
            let is_missing = !found.contains_key(offset) && !self.may_be_compacted(id);
            assert!(!is_missing, "record {id} is missing at {offset}");
        }
    }

    /// A cut in a compacted log may end it before a gap.
    fn check_end(&self, end: i64) {
        let mut lost = self.known.range(end..self.kept_end.max(end));
        let is_in_gap = self.is_compacted && lost.all(|(_, &id)| is_disposable(id));
        let Model { kept_end, durable_end, .. } = *self;
        assert!(
            end >= kept_end || is_in_gap,
            "it ends at {end}: {kept_end} was acknowledged, and {durable_end} durable"
        );
    }

    /// Holds a log that has just been opened to the model, and then makes it the model. Returns
    /// whether it has lost records that it was free to lose.
    pub fn audit(&mut self, found: &Records, bounds: Bounds) -> bool {
        let (start, end) = (bounds.start.0, bounds.end.0);
        assert!(start <= self.latest_start, "it starts at {start}, past {}", self.latest_start);
        self.check_end(end);
        self.check_none_missing(found, start, end);
        assert!(self.is_compacted || found.keys().copied().eq(start..end), "it has a hole");
        assert!(found.values().is_sorted_by(|a, b| a < b), "records are out of order");
        found.iter().for_each(|(&offset, &id)| self.see(offset, id));

        let has_lost = self.known.range(end..).next().is_some() && self.ceiling.is_none();
        self.start_again(start);
        self.alive = found.values().map(|&id| (id, true)).collect();
        self.known = found.clone();
        self.note_synced(end);
        has_lost
    }
}
