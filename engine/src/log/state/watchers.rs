//! Those who wait for a log to grow.

use std::cell::RefCell;
use std::rc::Rc;

/// Waits for a log to grow. Its methods must not call back into the log.
pub trait Watcher {
    /// Reports that many more bytes to read, or `u64::MAX` for any other change worth a look.
    fn grew(&self, bytes: u64);
    /// Once this is false the log lets go of the watcher.
    fn is_waiting(&self) -> bool;
}

#[derive(Default)]
pub struct Watchers(RefCell<Vec<Rc<dyn Watcher>>>);

impl Watchers {
    pub fn add(&self, watcher: Rc<dyn Watcher>) {
        let mut watchers = self.0.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|it| it.is_waiting());
            // Room for as many again keeps the cost of this sweep constant per watcher.
            let live = watchers.len();
            watchers.reserve(live);
        }
        watchers.push(watcher);
    }

    pub fn tell(&self, grown_bytes: u64) {
        self.0.borrow_mut().retain(|watcher| {
            watcher.grew(grown_bytes);
            watcher.is_waiting()
        });
    }
}
