//! Bounds how many of a shard's logs have a write in flight.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use tailrace_runtime::Disk;
use tokio::sync::Semaphore;

/// For each directory. A backlog then waits in the logs' queues, where it makes larger writes, and a
/// log's state is still in the CPU's cache when its write ends. Nothing is delayed without a backlog,
/// and the ring has fewer workers than this, so no disk is left with less to do.
const WRITES_AT_ONCE: usize = 64;

/// By [`Disk::id`]. The logs that keep an entry alive keep its disk alive too.
#[derive(Default)]
pub struct WriteSlots(RefCell<Vec<(usize, Weak<Semaphore>)>>);

impl WriteSlots {
    /// Each directory has its own, so that one which hangs holds up no other.
    pub fn of(&self, disk: &Disk) -> Rc<Semaphore> {
        let mut all = self.0.borrow_mut();
        all.retain(|(_, slots)| slots.strong_count() > 0);
        let known = all.iter().find(|(id, _)| *id == disk.id()).and_then(|it| it.1.upgrade());
        known.unwrap_or_else(|| {
            let slots = Rc::new(Semaphore::new(WRITES_AT_ONCE));
            all.push((disk.id(), Rc::downgrade(&slots)));
            slots
        })
    }
}
