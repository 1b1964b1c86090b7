//! The memory that a request takes beyond its frame: decoded, while it waits, and as its response is built.
//!
//! A request reserves before it allocates. Little is free, since a connection runs one request at a
//! time. More comes from its shard's pool. What no pool can hold takes the broker's one oversize slot,
//! and gives its part of the pool back. The holder of that slot never waits for memory, and whoever waits
//! for a pool holds none of it, so there is no deadlock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_runtime::{Charge, MemoryPool};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::budget::Budget;

/// Those who wait for some memory.
#[derive(Default)]
struct Line {
    length: AtomicUsize,
    joined: Notify,
}

impl Line {
    async fn wait<T>(&self, memory: impl Future<Output = T>) -> T {
        struct Place<'a>(&'a AtomicUsize);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        self.length.fetch_add(1, SeqCst);
        let _place = Place(&self.length);
        self.joined.notify_waiters();
        memory.await
    }

    fn is_empty(&self) -> bool {
        self.length.load(SeqCst) == 0
    }
}

struct Oversize {
    slot: Arc<Semaphore>,
    line: Line,
}

impl Oversize {
    fn try_take(&self) -> Option<OwnedSemaphorePermit> {
        self.slot.clone().try_acquire_owned().ok()
    }
}

/// Each kind of request has memory of its own. A produce waits for fetches, and no client should wait
/// for an operator's tool, which may itself be waiting for a quorum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Produce,
    Fetch,
    /// What else producers, consumers and other brokers send as they run.
    Client,
    Admin,
}

impl MemoryKind {
    /// What a connection's requests of this kind may take between them without a charge. Produces
    /// overlap, and wait for followers.
    pub fn free_bytes(self) -> usize {
        if self == MemoryKind::Produce { 128 << 10 } else { 32 << 10 }
    }
}

/// A broker's oversize slots, one for each [`MemoryKind`].
pub struct OversizeSlots([Arc<Oversize>; 4]);

impl Default for OversizeSlots {
    fn default() -> OversizeSlots {
        let one = |()| Arc::new(Oversize { slot: Semaphore::new(1).into(), line: Line::default() });
        OversizeSlots([(); 4].map(one))
    }
}

/// A request has found that it needs at least this many bytes, and cannot have them now. It has changed
/// nothing, so it lets go of all that it holds, waits, and starts again.
#[derive(Debug)]
pub struct Outgrown {
    needed_bytes: usize,
    /// Whether that is all that it needs.
    is_exact: bool,
}

/// Where one kind of request on one shard gets its memory.
struct Source {
    pool: MemoryPool,
    line: Line,
    oversize: Arc<Oversize>,
}

/// One shard's sources.
pub struct RequestMemory([Arc<Source>; 4]);

impl RequestMemory {
    pub fn new(budget: &Budget, slots: &OversizeSlots) -> RequestMemory {
        let pools =
            [&budget.produce_work, &budget.fetch_work, &budget.client_work, &budget.admin_work];
        RequestMemory(std::array::from_fn(|kind| {
            let (pool, oversize) = (pools[kind].clone(), slots.0[kind].clone());
            Arc::new(Source { pool, line: Line::default(), oversize })
        }))
    }

    /// An empty reservation, whose first `free_bytes` are not charged.
    pub fn open(&self, kind: MemoryKind, free_bytes: usize) -> Reservation {
        let source = self.0[kind as usize].clone();
        Reservation { source, size_bytes: 0, free_bytes, held: Held::Nothing }
    }
}

enum Held {
    Nothing,
    Pooled(Charge),
    Oversize { _slot: OwnedSemaphorePermit },
}

/// One request's memory, until it is dropped.
pub struct Reservation {
    source: Arc<Source>,
    /// What the request has asked for. It may hold more.
    size_bytes: usize,
    free_bytes: usize,
    held: Held,
}

impl Reservation {
    /// Adds `bytes` if that takes no waiting.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Outgrown> {
        let (total_bytes, Source { pool, line, oversize }) =
            (self.size_bytes.saturating_add(bytes), &*self.source);
        let outgrown = Outgrown { needed_bytes: total_bytes, is_exact: false };
        match &mut self.held {
            Held::Oversize { .. } => {}
            Held::Nothing if total_bytes <= self.free_bytes => {}
            Held::Nothing if total_bytes <= pool.capacity_bytes() => {
                let charge = pool.try_charge(total_bytes).filter(|_| line.is_empty());
                self.held = Held::Pooled(charge.ok_or(outgrown)?);
            }
            Held::Pooled(charge) if total_bytes <= pool.capacity_bytes() => {
                if total_bytes > charge.size_bytes() && !charge.try_resize(total_bytes) {
                    return Err(outgrown);
                }
            }
            _ => self.held = Held::Oversize { _slot: oversize.try_take().ok_or(outgrown)? },
        }
        self.size_bytes = total_bytes;
        Ok(())
    }

    /// Adds `bytes`, waiting in line for them. What it holds stays held meanwhile, so a request that
    /// can start again should rather do that.
    pub async fn grow(&mut self, bytes: usize) {
        if let Err(Outgrown { needed_bytes, .. }) = self.try_grow(bytes) {
            Box::pin(self.wait_for(needed_bytes)).await;
            self.size_bytes = needed_bytes;
        }
    }

    /// Waits, holding nothing, for enough that a request which starts again gets further this time.
    pub async fn make_room(&mut self, Outgrown { needed_bytes, is_exact }: Outgrown) {
        assert!(!self.is_charged(), "a request starts again with nothing");
        let capacity_bytes = self.source.pool.capacity_bytes();
        let guess_bytes = if is_exact { 0 } else { needed_bytes.saturating_mul(2) };
        self.wait_for(guess_bytes.min(capacity_bytes).max(needed_bytes)).await;
    }

    /// Runs work that does not wait, and that finds out what it needs as it goes. It asks for each part
    /// before it allocates that, and stops if one is refused. After an error, nothing is held.
    ///
    /// Where the pool is short, the work finishes in the oversize slot if that is free. So the request
    /// learns its whole size, and an oversize one does not first wait for the pool to empty.
    pub fn try_in_parts<T>(
        &mut self,
        work: impl FnOnce(&mut dyn FnMut(usize) -> bool) -> T,
    ) -> Result<T, Outgrown> {
        let (mut reserved, mut is_borrowing) = (Ok(()), false);
        let made = work(&mut |bytes| {
            reserved = self.try_grow(bytes).or_else(|outgrown| {
                let Some(_slot) = self.source.oversize.try_take() else { return Err(outgrown) };
                (self.size_bytes, self.held) = (outgrown.needed_bytes, Held::Oversize { _slot });
                is_borrowing = true;
                Ok(())
            });
            reserved.is_ok()
        });
        if is_borrowing && self.size_bytes <= self.source.pool.capacity_bytes() {
            reserved = Err(Outgrown { needed_bytes: self.size_bytes, is_exact: true });
        }
        reserved.map(|()| made).inspect_err(|_| self.release())
    }

    /// Gives back what [`Reservation::make_room`] took beyond the request's needs.
    pub fn trim(&mut self) {
        if let Held::Pooled(charge) = &mut self.held {
            assert!(charge.try_resize(self.size_bytes), "a charge can shrink");
        }
    }

    async fn wait_for(&mut self, total_bytes: usize) {
        let Source { pool, line, oversize } = &*self.source;
        self.held = if !self.is_charged() && total_bytes <= pool.capacity_bytes() {
            Held::Pooled(line.wait(pool.charge(total_bytes)).await)
        } else {
            let slot = oversize.line.wait(oversize.slot.clone().acquire_owned()).await;
            Held::Oversize { _slot: slot.expect("the semaphore is never closed") }
        };
    }

    /// Makes it `bytes` in all, and waits only if that is more than it has.
    pub async fn resize(&mut self, bytes: usize) {
        if bytes > self.size_bytes {
            return self.grow(bytes - self.size_bytes).await;
        }
        self.size_bytes = bytes;
        match &mut self.held {
            _ if bytes <= self.free_bytes => self.held = Held::Nothing,
            Held::Pooled(charge) => assert!(charge.try_resize(bytes), "a charge can shrink"),
            _ => {
                if let Some(charge) = self.source.pool.try_charge(bytes) {
                    self.held = Held::Pooled(charge);
                }
            }
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn release(&mut self) {
        (self.size_bytes, self.held) = (0, Held::Nothing);
    }

    /// Moves all of it into a new reservation.
    pub fn take(&mut self) -> Reservation {
        let empty = Reservation {
            source: self.source.clone(),
            size_bytes: 0,
            held: Held::Nothing,
            ..*self
        };
        std::mem::replace(self, empty)
    }

    /// What it takes of the connection's [`MemoryKind::free_bytes`].
    pub fn uncharged_bytes(&self) -> usize {
        if self.is_charged() { 0 } else { self.size_bytes }
    }

    pub fn is_charged(&self) -> bool {
        !matches!(self.held, Held::Nothing)
    }

    fn line(&self) -> Option<&Line> {
        match self.held {
            Held::Nothing => None,
            Held::Pooled(_) => Some(&self.source.line),
            Held::Oversize { .. } => Some(&self.source.oversize.line),
        }
    }

    /// Whether another request waits for what it holds.
    pub fn is_wanted(&self) -> bool {
        self.line().is_some_and(|line| !line.is_empty())
    }

    /// Finishes once one does.
    pub async fn wanted(&self) {
        let Some(line) = self.line() else { return std::future::pending().await };
        let joined = pin!(line.joined.notified());
        if line.is_empty() {
            joined.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const FREE_BYTES: usize = 1000;

    fn memory() -> (RequestMemory, MemoryPool) {
        let budget = Budget::new(100 << 20, false);
        (RequestMemory::new(&budget, &OversizeSlots::default()), budget.fetch_work)
    }

    fn reserve(memory: &RequestMemory, kind: MemoryKind, bytes: usize) -> Option<Reservation> {
        let mut reservation = memory.open(kind, FREE_BYTES);
        reservation.try_grow(bytes).ok().map(|()| reservation)
    }

    #[test]
    fn oversize_requests_run_one_at_a_time_and_keep_nobody_else_waiting() {
        let (memory, pool) = memory();
        let first = reserve(&memory, MemoryKind::Fetch, usize::MAX).unwrap();
        let mut second = memory.open(MemoryKind::Fetch, FREE_BYTES);
        let mut waiting = Box::pin(second.grow(pool.capacity_bytes() + 1));
        assert!(waiting.as_mut().now_or_never().is_none() && first.is_wanted());
        assert!(reserve(&memory, MemoryKind::Fetch, pool.capacity_bytes()).is_some());
        assert!(reserve(&memory, MemoryKind::Produce, usize::MAX).is_some());
        drop(first);
        assert!(waiting.now_or_never().is_some());
    }

    fn in_parts(reservation: &mut Reservation, parts: [usize; 2]) -> Result<bool, Outgrown> {
        reservation.try_in_parts(|grow| parts.into_iter().all(grow))
    }

    #[test]
    fn request_that_meets_a_busy_pool_learns_its_size_before_it_waits() {
        let (memory, pool) = memory();
        let quarter = pool.capacity_bytes() / 4;
        let _holder = reserve(&memory, MemoryKind::Fetch, 3 * quarter).unwrap();
        let open = || memory.open(MemoryKind::Fetch, FREE_BYTES);
        let (mut small, mut oversize) = (open(), open());
        let outgrown = in_parts(&mut small, [2 * quarter, quarter]).unwrap_err();
        assert_eq!((outgrown.needed_bytes, outgrown.is_exact), (3 * quarter, true));
        assert!(in_parts(&mut oversize, [2 * quarter, 3 * quarter]).unwrap());
        // With the slot taken, it can only guess.
        assert!(!in_parts(&mut small, [quarter, quarter]).unwrap_err().is_exact);
        assert_eq!(pool.used_bytes(), 3 * quarter);
    }

    #[test]
    fn holders_that_both_outgrow_a_full_pool_do_not_wait_for_each_other() {
        let (memory, pool) = memory();
        let half = || reserve(&memory, MemoryKind::Fetch, pool.capacity_bytes() / 2).unwrap();
        let [mut first, mut second] = [half(), half()];
        assert!(first.grow(FREE_BYTES).now_or_never().is_some());
        assert!(second.grow(FREE_BYTES).now_or_never().is_some());
        drop((first, second));
        assert_eq!(pool.used_bytes(), 0);
    }

    #[test]
    fn holder_hears_of_a_waiter_and_little_is_always_free() {
        let (memory, pool) = memory();
        let holder = reserve(&memory, MemoryKind::Fetch, pool.capacity_bytes()).unwrap();
        let mut wanted = Box::pin(holder.wanted());
        assert!(wanted.as_mut().now_or_never().is_none());
        let mut waiter = memory.open(MemoryKind::Fetch, FREE_BYTES);
        let mut waiting = Box::pin(waiter.grow(FREE_BYTES + 1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(wanted.now_or_never().is_some());
        assert!(reserve(&memory, MemoryKind::Fetch, FREE_BYTES).is_some());
    }
}
