//! One part of the memory budget. A charge can be given back from any thread.

use std::future::poll_fn;
use std::task::Poll;

use crate::sync::{Arc, AtomicBool, AtomicUsize, AtomicWaker, Ordering, fence};

/// A number of bytes that allocations are charged against. Waiters are served in order.
#[derive(Clone)]
pub struct MemoryPool(Arc<Shared>);

struct Shared {
    capacity_bytes: usize,
    used_bytes: AtomicUsize,
    /// Set while the holder of `line` waits, so that a release costs no wake-up otherwise.
    waiting: AtomicBool,
    waiter: AtomicWaker,
    line: tokio::sync::Mutex<()>,
}

impl MemoryPool {
    /// An unused pool.
    pub fn new(capacity_bytes: usize) -> MemoryPool {
        MemoryPool(Arc::new(Shared {
            capacity_bytes,
            used_bytes: AtomicUsize::new(0),
            waiting: AtomicBool::new(false),
            waiter: AtomicWaker::new(),
            line: tokio::sync::Mutex::new(()),
        }))
    }

    /// The size of the pool.
    pub fn capacity_bytes(&self) -> usize {
        self.0.capacity_bytes
    }

    /// The sum of the live charges.
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Ordering::Relaxed)
    }

    /// Charges `bytes` if they fit now and nobody waits.
    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        if self.has_waiter() { None } else { self.take(bytes) }
    }

    /// Whether someone is waiting for room.
    pub fn has_waiter(&self) -> bool {
        self.0.waiting.load(Ordering::Relaxed)
    }

    /// Waits for room. More than the whole pool is granted once the pool is empty, so that the
    /// largest request allowed can always run, alone.
    pub async fn charge(&self, bytes: usize) -> Charge {
        struct Waiting<'a>(&'a AtomicBool);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.store(false, Ordering::Relaxed);
            }
        }

        let bytes = bytes.min(self.0.capacity_bytes);
        let _first_in_line = self.0.line.lock().await;
        self.0.waiting.store(true, Ordering::Relaxed);
        let _waiting = Waiting(&self.0.waiting);
        poll_fn(|context| {
            self.0.waiter.register(context.waker());
            // Pairs with the fence in `give_back`: we see its bytes, or it sees our flag.
            fence(Ordering::SeqCst);
            self.take(bytes).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn take(&self, bytes: usize) -> Option<Charge> {
        self.0.add(bytes).then(|| Charge { pool: self.0.clone(), bytes })
    }
}

impl std::fmt::Debug for MemoryPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {} bytes", self.used_bytes(), self.capacity_bytes())
    }
}

impl Shared {
    fn add(&self, bytes: usize) -> bool {
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= self.capacity_bytes);
        self.used_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
    }

    fn give_back(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.waiting.load(Ordering::Relaxed) {
            self.waiter.wake();
        }
    }
}

/// Bytes taken from a pool until this is dropped.
pub struct Charge {
    pool: Arc<Shared>,
    bytes: usize,
}

impl Charge {
    /// How much it takes.
    pub fn size_bytes(&self) -> usize {
        self.bytes
    }

    /// Makes it `bytes`, unless that is more than the pool has free.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        if bytes < self.bytes {
            self.pool.give_back(self.bytes - bytes);
        } else if bytes > self.bytes && !self.pool.add(bytes - self.bytes) {
            return false;
        }
        self.bytes = bytes;
        true
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.pool.give_back(self.bytes);
    }
}
