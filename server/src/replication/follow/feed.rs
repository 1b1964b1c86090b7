//! The replicas that one shard copies from one leader in one fetch class.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use tailrace_metadata::replica::FetchClass;
use tailrace_metadata::{NodeId, PartitionKey};
use tailrace_runtime::Backoff;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::replica::Replica;

/// The first pause after an error. Most are a leader that has yet to see the newest metadata.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

pub struct Feed {
    pub leader: NodeId,
    pub class: FetchClass,
    pub members: RefCell<IndexMap<PartitionKey, Rc<Member>, FxBuildHasher>>,
    /// Those that have come, gone or been answered since the last fetch.
    pub due: RefCell<BTreeSet<PartitionKey>>,
    /// Rung when a member has come, or the last has gone.
    pub changed: Notify,
    /// When the leader last answered, or the feed began.
    pub answered_at: Cell<Instant>,
    pub task: Cell<Option<AbortHandle>>,
}

impl Feed {
    pub fn make_due(&self, key: PartitionKey) {
        self.due.borrow_mut().insert(key);
    }
}

pub struct Member {
    pub replica: Rc<Replica>,
    pub retry: Retry,
    /// Set while its log is being cut, or readied for that.
    pub is_cutting: Cell<bool>,
}

/// When to try again after failures in a row.
pub struct Retry {
    backoff: RefCell<Backoff>,
    until: Cell<Option<Instant>>,
}

impl Retry {
    pub fn new(longest: Duration) -> Retry {
        Retry { backoff: Backoff::new(FIRST_PAUSE, longest).into(), until: Cell::new(None) }
    }

    /// True when the pause first reaches its longest, which is when a failure is worth a line.
    pub fn fail(&self) -> bool {
        let mut backoff = self.backoff.borrow_mut();
        let was_at_longest = backoff.is_at_longest();
        self.until.set(Some(Instant::now() + backoff.fail()));
        backoff.is_at_longest() && !was_at_longest
    }

    pub fn succeed(&self) {
        self.backoff.borrow_mut().reset();
        self.until.take();
    }

    /// When the pause ends, if it has not.
    pub fn until(&self, now: Instant) -> Option<Instant> {
        self.until.get().filter(|&until| until > now)
    }
}
