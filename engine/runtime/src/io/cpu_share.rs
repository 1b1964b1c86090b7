//! How cold work shares a shard's core with the live stream: one short step in each turn of the loop,
//! and none while an append's write needs the core.

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Notify;

use crate::device::{FairSemaphore, IoOwner, Permit};

/// The longest that a step waits for writes, so that cold work keeps a share of a busy shard.
const YIELD_TO_WRITES_FOR: Duration = Duration::from_millis(1);

/// While there are appends, a shard rests until its next timer tick each time it has encrypted this
/// much for cold readers. A core that never idles is the one that a host or a cgroup throttles, so
/// smaller steps would not do.
const REST_AFTER_BYTES: usize = 512 << 10;

pub struct CpuShare {
    /// Admits one step at a time.
    steps: FairSemaphore,
    live_writes: Cell<usize>,
    live_syncs: Cell<usize>,
    written: Notify,
    /// Since the last rest: what was encrypted, and whether anything was appended.
    unrested_bytes: Cell<usize>,
    has_written: Cell<bool>,
}

/// Held while an append's write is in flight.
pub struct LiveWrite<'a>(&'a CpuShare);

/// Held while an append's sync is in flight.
pub struct LiveSync<'a>(&'a CpuShare);

/// Leave to take one step.
pub struct ColdStep(Permit);

impl CpuShare {
    pub fn new() -> CpuShare {
        CpuShare {
            steps: FairSemaphore::new(0),
            live_writes: Cell::new(0),
            live_syncs: Cell::new(0),
            written: Notify::new(),
            unrested_bytes: Cell::new(0),
            has_written: Cell::new(false),
        }
    }

    pub fn live_write(&self) -> LiveWrite<'_> {
        self.live_writes.update(|count| count + 1);
        self.has_written.set(true);
        LiveWrite(self)
    }

    pub fn live_sync(&self) -> LiveSync<'_> {
        self.live_syncs.update(|count| count + 1);
        LiveSync(self)
    }

    /// Waits until `owner` may spend the core on `bytes`.
    pub async fn take(&self, owner: IoOwner, bytes: usize) -> ColdStep {
        let permit = self.steps.enter(owner, bytes).await;
        // A buffered write runs on another thread of this core, which a busy shard would keep waiting.
        if self.live_writes.get() > 0 {
            let _ = tokio::time::timeout(YIELD_TO_WRITES_FOR, self.written.notified()).await;
            tokio::task::yield_now().await;
        }
        // A sync mostly sleeps, but needs the core for a moment each time that it wakes.
        if self.live_syncs.get() > 0 {
            std::thread::yield_now();
        }
        ColdStep(permit)
    }

    /// [`CpuShare::take`], for a step that costs several times what sending alone does.
    pub async fn take_to_encrypt(&self, owner: IoOwner, bytes: usize) -> ColdStep {
        let step = self.take(owner, bytes).await;
        if self.unrested_bytes.get() >= REST_AFTER_BYTES && !owner.is_in_sync() {
            self.unrested_bytes.set(0);
            if self.has_written.take() {
                tokio::time::sleep(Duration::from_micros(1)).await;
            }
        }
        self.unrested_bytes.update(|sum| sum.saturating_add(bytes));
        step
    }
}

impl ColdStep {
    /// Has the loop look at its sockets and its ring before the next step.
    pub async fn end(self) {
        tokio::task::yield_now().await;
        drop(self.0);
    }
}

impl Drop for LiveWrite<'_> {
    fn drop(&mut self) {
        self.0.live_writes.update(|count| count - 1);
        if self.0.live_writes.get() == 0 {
            self.0.written.notify_waiters();
        }
    }
}

impl Drop for LiveSync<'_> {
    fn drop(&mut self) {
        self.0.live_syncs.update(|count| count - 1);
    }
}
