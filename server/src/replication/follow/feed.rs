//! The replicas that one shard copies from one leader in one fetch class.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tailrace_metadata::{NodeId, PartitionKey};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::replica::{FetchClass, Replica};

/// The first pause after an error. Most are a leader that has yet to see the newest metadata.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

pub struct Feed {
    pub leader: NodeId,
    pub class: FetchClass,
    /// In order of key, which keeps each topic's together.
    pub members: RefCell<BTreeMap<PartitionKey, Rc<Member>>>,
    /// Rung when a member has come, or the last has gone.
    pub changed: Notify,
    pub task: Cell<Option<AbortHandle>>,
}

pub struct Member {
    pub replica: Rc<Replica>,
    pub backoff: Backoff,
    /// Set while its log is being cut, or readied for that.
    pub is_cutting: Cell<bool>,
}

/// Pauses that double with each failure in a row.
#[derive(Default)]
pub struct Backoff {
    pause: Cell<Duration>,
    until: Cell<Option<Instant>>,
}

impl Backoff {
    /// True when the pause first reaches `most`, which is when a failure is worth a line.
    pub fn fail(&self, most: Duration) -> bool {
        let pause = (2 * self.pause.get()).max(FIRST_PAUSE).min(most);
        self.until.set(Some(Instant::now() + pause));
        self.pause.replace(pause) < most && pause == most
    }

    pub fn succeed(&self) {
        self.pause.take();
        self.until.take();
    }

    /// When the pause ends, if it has not.
    pub fn until(&self, now: Instant) -> Option<Instant> {
        self.until.get().filter(|&until| until > now)
    }
}
