//! Which of a shard's replicas a review looks at.
//!
//! A leader whose ISR has all its records is left out until its log grows or a fetch unsettles it, so
//! a review's cost follows the partitions that are written to.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Instant;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use tailrace_engine::local::{Visibility, Watcher};
use tailrace_metadata::PartitionKey;

use super::sweep::Sweep;
use crate::replica::Replica;

type Due = RefCell<FxHashSet<PartitionKey>>;

pub struct Reviews {
    /// The replicas that the controller may need to hear of.
    all: RefCell<IndexMap<PartitionKey, Reviewed, FxBuildHasher>>,
    due: Rc<Due>,
    sweep: RefCell<Sweep>,
}

struct Reviewed {
    replica: Rc<Replica>,
    watch: Rc<GrowthWatch>,
}

/// Makes a replica due when its log grows.
struct GrowthWatch {
    key: PartitionKey,
    due: Weak<Due>,
    /// Whether the log has it.
    is_set: Cell<bool>,
}

impl Reviews {
    pub fn new() -> Reviews {
        let sweep = Sweep::gradual(Instant::now()).into();
        Reviews { all: RefCell::default(), due: Rc::default(), sweep }
    }

    pub fn insert(&self, key: PartitionKey, replica: &Rc<Replica>) {
        let mut all = self.all.borrow_mut();
        if !all.get(&key).is_some_and(|it| Rc::ptr_eq(&it.replica, replica)) {
            let watch = GrowthWatch { key, due: Rc::downgrade(&self.due), is_set: false.into() };
            all.insert(key, Reviewed { replica: replica.clone(), watch: Rc::new(watch) });
        }
        self.make_due(key);
    }

    pub fn remove(&self, key: PartitionKey) {
        if let Some(removed) = self.all.borrow_mut().swap_remove(&key) {
            removed.watch.is_set.set(false);
        }
    }

    pub fn clear(&self) {
        self.all.take();
    }

    pub fn make_due(&self, key: PartitionKey) {
        self.due.borrow_mut().insert(key);
    }

    /// Those for this review. Each must be given to [`Reviews::put_back`].
    pub fn take_due(&self) -> Vec<(PartitionKey, Rc<Replica>)> {
        let (all, mut due) = (self.all.borrow(), self.due.take());
        let swept = self.sweep.borrow_mut().advance(Instant::now(), all.len());
        due.extend(swept.filter_map(|at| Some(*all.get_index(at)?.0)));
        due.into_iter().filter_map(|key| Some((key, all.get(&key)?.replica.clone()))).collect()
    }

    /// Has the next review look at it again, or else the first one after a write.
    pub fn put_back(&self, key: PartitionKey) {
        let all = self.all.borrow();
        let Some(Reviewed { replica, watch }) = all.get(&key) else { return };
        if !replica.look(|machine, log| machine.is_settled(log)) {
            self.make_due(key);
        } else if !watch.is_set.replace(true) {
            replica.log.watch(Visibility::LogEnd, replica.log.bounds().end, watch.clone());
        }
    }
}

impl Watcher for GrowthWatch {
    fn grew(&self, _: u64) {
        if self.is_set.replace(false)
            && let Some(due) = self.due.upgrade()
        {
            due.borrow_mut().insert(self.key);
        }
    }

    fn is_waiting(&self) -> bool {
        self.is_set.get()
    }
}
