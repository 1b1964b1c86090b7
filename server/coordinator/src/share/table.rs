//! [`StateTable`]: the states in one partition of `__share_group_state`, and every request about them.
//!
//! A table changes at once, and notes which states it must write.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError::*;
use tailrace_metadata::Image;

use super::model::{
    Initialization, NO_EPOCH, NO_OFFSET, Outcome, Progress, ShareKey, State, StateBatch, Summary,
};
use super::record::{self, Kind, Value};
use super::spans::Spans;
use crate::machine::Context;

/// Estimates of what a state and each of its runs take in memory.
const STATE_BYTES: usize = 768;
const RUN_BYTES: usize = 48;

#[derive(Clone)]
struct Stored {
    snapshot_epoch: i32,
    created_at_ms: i64,
    state_epoch: i32,
    leader_epoch: i32,
    start_offset: i64,
    /// None is before `start_offset`.
    records: Spans<Progress>,
}

impl Stored {
    fn new(state_epoch: i32, created_at_ms: i64) -> Stored {
        Stored {
            snapshot_epoch: 0,
            created_at_ms,
            state_epoch,
            leader_epoch: 0,
            start_offset: NO_OFFSET,
            records: Spans::default(),
        }
    }

    /// Nothing goes back, so the order of one leader's writes does not matter.
    fn merge(&mut self, state: &State) {
        self.leader_epoch = self.leader_epoch.max(state.leader_epoch);
        self.start_offset = self.start_offset.max(state.start_offset);
        for StateBatch { first, last, progress } in &state.batches {
            self.records.update(*first..last + 1, |old| old.max(Some(progress)).copied());
        }
        self.records.drop_before(self.start_offset);
    }

    fn state(&self) -> State {
        let Stored { state_epoch, leader_epoch, start_offset, .. } = *self;
        let batches = self.records.iter().map(|(run, &progress)| StateBatch {
            first: run.start,
            last: run.end - 1,
            progress,
        });
        State { state_epoch, leader_epoch, start_offset, batches: batches.collect() }
    }

    fn summary(&self) -> Summary {
        let Stored { state_epoch, leader_epoch, start_offset, .. } = *self;
        let done = self.records.iter().filter(|(_, progress)| progress.is_done());
        let done_count = match start_offset {
            NO_OFFSET => -1,
            _ => {
                done.map(|(run, _)| run.end - run.start).sum::<i64>().try_into().unwrap_or(i32::MAX)
            }
        };
        Summary { state_epoch, leader_epoch, start_offset, done_count }
    }

    fn size_bytes(&self, key: &ShareKey) -> usize {
        STATE_BYTES + key.group.len() + self.records.len() * RUN_BYTES
    }
}

#[derive(Default)]
pub struct StateTable {
    states: HashMap<ShareKey, Stored>,
    /// The sum over `states`.
    size_bytes: usize,
    /// The highest that it has seen, so that a state which is made anew gets another.
    last_state_epoch: i32,
    /// Those that need a snapshot, or a tombstone.
    changed: BTreeSet<ShareKey>,
    /// Those that have updates in the log, of which compaction would keep only the last.
    updated: BTreeSet<ShareKey>,
}

/// How it is loaded and written.
impl StateTable {
    pub fn replay(&mut self, kind: Kind, key: ShareKey, value: Option<Value>) {
        match (kind, value) {
            (Kind::Snapshot, None) => self.put(&key, None),
            (Kind::Snapshot, Some(Value { snapshot_epoch, created_at_ms, state })) => {
                let mut stored =
                    Stored { snapshot_epoch, ..Stored::new(state.state_epoch, created_at_ms) };
                stored.merge(&state);
                self.put(&key, Some(stored));
            }
            (Kind::Update, None) => _ = self.updated.remove(&key),
            (Kind::Update, Some(Value { state, .. })) => {
                if let Some(mut stored) = self.states.get(&key).cloned() {
                    stored.merge(&state);
                    self.put(&key, Some(stored));
                }
                self.updated.insert(key);
            }
        }
    }

    /// The keys and values of every change since the last call.
    pub fn take_records(&mut self, wall_ms: i64) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let updated = std::mem::take(&mut self.updated);
        let mut records = Vec::new();
        for key in std::mem::take(&mut self.changed).union(&updated) {
            let snapshot = self.states.get_mut(key).map(|stored| {
                stored.snapshot_epoch = stored.snapshot_epoch.wrapping_add(1);
                let Stored { snapshot_epoch, created_at_ms, .. } = *stored;
                let value = Value { snapshot_epoch, created_at_ms, state: stored.state() };
                record::encode_snapshot(&value, stored.summary().done_count, wall_ms)
            });
            records.push((record::encode_key(Kind::Snapshot, key), snapshot));
        }
        records.extend(updated.iter().map(|key| (record::encode_key(Kind::Update, key), None)));
        records
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn keys(&self) -> impl Iterator<Item = &ShareKey> {
        self.states.keys()
    }

    fn put(&mut self, key: &ShareKey, stored: Option<Stored>) {
        let old = match stored {
            Some(stored) => {
                self.size_bytes += stored.size_bytes(key);
                self.last_state_epoch = self.last_state_epoch.max(stored.state_epoch);
                self.states.insert(key.clone(), stored)
            }
            None => self.states.remove(key),
        };
        self.size_bytes = self.size_bytes.strict_sub(old.map_or(0, |it| it.size_bytes(key)));
    }

    /// Stores a state, if a batch and the memory have room for it.
    fn store(&mut self, key: &ShareKey, stored: Stored, context: &mut Context) -> Outcome<()> {
        let batches_bytes = stored.records.len() * record::BATCH_BYTES;
        if record::FIXED_BYTES + key.group.len() + batches_bytes > context.max_write_bytes {
            return Err(MessageTooLarge);
        }
        let old_bytes = self.states.get(key).map_or(0, |it| it.size_bytes(key));
        let growth_bytes = stored.size_bytes(key).saturating_sub(old_bytes);
        context.room_bytes =
            context.room_bytes.checked_sub(growth_bytes).ok_or(CoordinatorNotAvailable)?;
        self.put(key, Some(stored));
        self.changed.insert(key.clone());
        Ok(())
    }

    /// Deletes the states of topics that have gone.
    pub fn drop_deleted(&mut self, image: &Image) {
        let gone = self.keys().filter(|key| image.topic_by_id(key.partition.topic).is_none());
        for key in Vec::from_iter(gone.cloned()) {
            self.delete(&key);
        }
    }
}

/// The requests.
impl StateTable {
    pub fn initialize(
        &mut self,
        key: &ShareKey,
        asked: Initialization,
        context: &mut Context,
    ) -> Outcome<()> {
        let old = self.states.get(key);
        if old.is_some() && asked == Initialization::IF_MISSING {
            return Ok(());
        }
        let state_epoch = match asked.state_epoch {
            _ if asked.start_offset < NO_OFFSET => return Err(InvalidRequest),
            NO_EPOCH => self.last_state_epoch.checked_add(1).unwrap_or(1),
            ..NO_EPOCH => return Err(InvalidRequest),
            epoch if old.is_some_and(|old| epoch < old.state_epoch) => {
                return Err(FencedStateEpoch);
            }
            epoch => epoch,
        };
        let stored = Stored {
            snapshot_epoch: old.map_or(-1, |it| it.snapshot_epoch),
            leader_epoch: old.map_or(0, |it| it.leader_epoch),
            start_offset: asked.start_offset,
            ..Stored::new(state_epoch, context.wall_ms)
        };
        self.store(key, stored, context)
    }

    /// The state, unless a later leader has had it.
    fn for_leader(&self, key: &ShareKey, leader_epoch: i32) -> Outcome<&Stored> {
        let stored = self.states.get(key).ok_or(InvalidRequest)?;
        let is_fenced = leader_epoch != NO_EPOCH && leader_epoch < stored.leader_epoch;
        if is_fenced { Err(FencedLeaderEpoch) } else { Ok(stored) }
    }

    /// No earlier leader can write after this.
    pub fn read(
        &mut self,
        key: &ShareKey,
        leader_epoch: i32,
        context: &mut Context,
    ) -> Outcome<State> {
        let stored = self.for_leader(key, leader_epoch)?;
        let state = stored.state();
        if leader_epoch > stored.leader_epoch {
            self.store(key, Stored { leader_epoch, ..stored.clone() }, context)?;
        }
        Ok(state)
    }

    /// It is written even if it changes nothing, which a deposed coordinator cannot do.
    pub fn write(&mut self, key: &ShareKey, state: &State, context: &mut Context) -> Outcome<()> {
        let mut stored = self.for_leader(key, state.leader_epoch)?.clone();
        if ![NO_EPOCH, stored.state_epoch].contains(&state.state_epoch) {
            return Err(FencedStateEpoch);
        }
        // Batches that overlap could take quadratic time.
        if !state.batches.is_sorted_by(|earlier, later| earlier.last < later.first) {
            return Err(InvalidRequest);
        }
        stored.merge(state);
        self.store(key, stored, context)
    }

    pub fn summary(&self, key: &ShareKey) -> Summary {
        self.states.get(key).map_or(Summary::NONE, Stored::summary)
    }

    pub fn delete(&mut self, key: &ShareKey) {
        if self.states.contains_key(key) {
            self.put(key, None);
            self.changed.insert(key.clone());
        }
    }
}
