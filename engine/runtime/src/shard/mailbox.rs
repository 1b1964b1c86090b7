//! A bounded queue from many shards to one, which asks for a wake-up only when the receiver sleeps.

use crate::sync::{ArrayQueue, AtomicBool, Ordering, fence};

pub struct Mailbox<T> {
    queue: ArrayQueue<T>,
    asleep: AtomicBool,
}

impl<T> Mailbox<T> {
    pub fn new(capacity: usize) -> Mailbox<T> {
        Mailbox { queue: ArrayQueue::new(capacity), asleep: AtomicBool::new(false) }
    }

    /// Adds `message`, or gives it back if there is no room. Calls `wake` if the receiver needs it.
    pub fn send(&self, message: T, wake: impl FnOnce()) -> Result<(), T> {
        self.queue.push(message)?;
        // Pairs with the fence in `receive_or_sleep`: it sees the message, or we see the flag.
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed) {
            wake();
        }
        Ok(())
    }

    /// The next message. After `None` the receiver may sleep: the next `send` will wake it.
    pub fn receive_or_sleep(&self) -> Option<T> {
        self.queue.pop().or_else(|| {
            // Swaps, because loom cannot order a plain store against another thread's swap.
            self.asleep.swap(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            self.queue.pop().inspect(|_| _ = self.asleep.swap(false, Ordering::Relaxed))
        })
    }
}
