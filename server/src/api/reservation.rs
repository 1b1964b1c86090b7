//! The memory that a request takes beyond its frame: decoded, while it waits, and as its response is built.
//!
//! A request reserves before it allocates. Little is free, since a connection runs one request at a
//! time. More comes from its shard's pool. What no pool can hold takes the broker's one oversize turn,
//! and gives its part of the pool back. The holder of that turn never waits for memory, and whoever waits
//! for a pool holds none of it, so there is no deadlock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use kafka_protocol::messages::ApiKey;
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
    turn: Arc<Semaphore>,
    line: Line,
}

/// Each kind of request has memory of its own. A produce waits for fetches, and no client should wait
/// for an operator's tool, which may itself be waiting for a quorum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Produce,
    Fetch,
    /// What else producers, consumers and other brokers send as they run.
    Client,
    Admin,
}

impl Kind {
    pub fn of(key: i16) -> Kind {
        use ApiKey::*;
        match ApiKey::try_from(key) {
            Ok(Produce) => Kind::Produce,
            Ok(Fetch) => Kind::Fetch,
            Ok(
                ApiVersions | Metadata | ListOffsets | OffsetForLeaderEpoch | FindCoordinator
                | JoinGroup | SyncGroup | Heartbeat | LeaveGroup | OffsetCommit | OffsetFetch
                | InitProducerId | AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn
                | WriteTxnMarkers,
            ) => Kind::Client,
            _ => Kind::Admin,
        }
    }

    /// What a connection's requests of this kind may take between them without a charge. Produces
    /// overlap, and wait for followers.
    pub fn free_bytes(self) -> usize {
        if self == Kind::Produce { 128 << 10 } else { 32 << 10 }
    }
}

/// A broker's oversize turns, one for each [`Kind`].
pub struct OversizeTurns([Arc<Oversize>; 4]);

impl Default for OversizeTurns {
    fn default() -> OversizeTurns {
        let one = |()| Arc::new(Oversize { turn: Semaphore::new(1).into(), line: Line::default() });
        OversizeTurns([(); 4].map(one))
    }
}

/// A request has found that it needs at least this many bytes, and cannot have them now. It has changed
/// nothing, so it lets go of all that it holds, waits, and starts again.
#[derive(Debug)]
pub struct Outgrown(usize);

/// Where one kind of request on one shard gets its memory.
struct Source {
    pool: MemoryPool,
    line: Line,
    oversize: Arc<Oversize>,
}

/// One shard's sources.
pub struct RequestMemory([Arc<Source>; 4]);

impl RequestMemory {
    pub fn new(budget: &Budget, turns: &OversizeTurns) -> RequestMemory {
        let pools =
            [&budget.produce_work, &budget.fetch_work, &budget.client_work, &budget.admin_work];
        RequestMemory(std::array::from_fn(|kind| {
            let (pool, oversize) = (pools[kind].clone(), turns.0[kind].clone());
            Arc::new(Source { pool, line: Line::default(), oversize })
        }))
    }

    /// An empty reservation, whose first `free_bytes` are not charged.
    pub fn open(&self, kind: Kind, free_bytes: usize) -> Reservation {
        let source = self.0[kind as usize].clone();
        Reservation { source, size_bytes: 0, free_bytes, held: Held::Nothing }
    }
}

enum Held {
    Nothing,
    Pooled(Charge),
    Turn { _permit: OwnedSemaphorePermit },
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
        let outgrown = Outgrown(total_bytes);
        match &mut self.held {
            Held::Turn { .. } => {}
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
            _ => {
                let _permit = oversize.turn.clone().try_acquire_owned().map_err(|_| outgrown)?;
                self.held = Held::Turn { _permit };
            }
        }
        self.size_bytes = total_bytes;
        Ok(())
    }

    /// Adds `bytes`, waiting in turn for them. What it holds stays held meanwhile, so a request that
    /// can start again should rather do that.
    pub async fn grow(&mut self, bytes: usize) {
        if let Err(Outgrown(total_bytes)) = self.try_grow(bytes) {
            Box::pin(self.wait_for(total_bytes)).await;
            self.size_bytes = total_bytes;
        }
    }

    /// Waits, holding nothing, for enough that a request which starts again gets further this time.
    pub async fn make_room(&mut self, Outgrown(bytes): Outgrown) {
        assert!(!self.is_charged(), "a request starts again with nothing");
        let capacity_bytes = self.source.pool.capacity_bytes();
        self.wait_for(bytes.saturating_mul(2).min(capacity_bytes).max(bytes)).await;
    }

    async fn wait_for(&mut self, total_bytes: usize) {
        let Source { pool, line, oversize } = &*self.source;
        self.held = if !self.is_charged() && total_bytes <= pool.capacity_bytes() {
            Held::Pooled(line.wait(pool.charge(total_bytes)).await)
        } else {
            let turn = oversize.line.wait(oversize.turn.clone().acquire_owned()).await;
            Held::Turn { _permit: turn.expect("the semaphore is never closed") }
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

    /// What it takes of the connection's [`Kind::free_bytes`].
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
            Held::Turn { .. } => Some(&self.source.oversize.line),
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
        (RequestMemory::new(&budget, &OversizeTurns::default()), budget.fetch_work)
    }

    fn reserve(memory: &RequestMemory, kind: Kind, bytes: usize) -> Option<Reservation> {
        let mut reservation = memory.open(kind, FREE_BYTES);
        reservation.try_grow(bytes).ok().map(|()| reservation)
    }

    #[test]
    fn oversize_requests_take_turns_and_keep_nobody_else_waiting() {
        let (memory, pool) = memory();
        let first = reserve(&memory, Kind::Fetch, usize::MAX).unwrap();
        let mut second = memory.open(Kind::Fetch, FREE_BYTES);
        let mut waiting = Box::pin(second.grow(pool.capacity_bytes() + 1));
        assert!(waiting.as_mut().now_or_never().is_none() && first.is_wanted());
        assert!(reserve(&memory, Kind::Fetch, pool.capacity_bytes()).is_some());
        assert!(reserve(&memory, Kind::Produce, usize::MAX).is_some());
        drop(first);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn holders_that_both_outgrow_a_full_pool_do_not_wait_for_each_other() {
        let (memory, pool) = memory();
        let half = || reserve(&memory, Kind::Fetch, pool.capacity_bytes() / 2).unwrap();
        let [mut first, mut second] = [half(), half()];
        assert!(first.grow(FREE_BYTES).now_or_never().is_some());
        assert!(second.grow(FREE_BYTES).now_or_never().is_some());
        drop((first, second));
        assert_eq!(pool.used_bytes(), 0);
    }

    #[test]
    fn holder_hears_of_a_waiter_and_little_is_always_free() {
        let (memory, pool) = memory();
        let holder = reserve(&memory, Kind::Fetch, pool.capacity_bytes()).unwrap();
        let mut wanted = Box::pin(holder.wanted());
        assert!(wanted.as_mut().now_or_never().is_none());
        let mut waiter = memory.open(Kind::Fetch, FREE_BYTES);
        let mut waiting = Box::pin(waiter.grow(FREE_BYTES + 1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(wanted.now_or_never().is_some());
        assert!(reserve(&memory, Kind::Fetch, FREE_BYTES).is_some());
    }
}
