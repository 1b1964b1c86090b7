//! Counts the open connections, for a `max.connections` that can change.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Seats {
    limit: AtomicUsize,
    taken: AtomicUsize,
    changed: Notify,
}

/// Held until its connection closes.
pub struct Seat(Arc<Seats>);

impl Seats {
    /// Those that are taken stay so.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, SeqCst);
        self.changed.notify_waiters();
    }

    /// Waits for one to be free.
    pub async fn take(self: &Arc<Self>) -> Seat {
        loop {
            let (changed, taken) = (self.changed.notified(), self.taken.load(SeqCst));
            if taken >= self.limit.load(SeqCst) {
                changed.await;
            } else if self.taken.compare_exchange(taken, taken + 1, SeqCst, SeqCst).is_ok() {
                return Seat(self.clone());
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, SeqCst);
        self.0.changed.notify_waiters();
    }
}
