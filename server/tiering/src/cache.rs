//! What has been downloaded: chunks and indexes, in bounded memory. Readers share a download.
//!
//! A chunk's memory is reserved before it is asked for, and stays charged until the last response
//! that has a part of it is sent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use tailrace_engine::format::ChunkIndex;
use tailrace_metadata::AttemptId;
use tailrace_runtime::{Charge, MemoryPool, charged};
use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, sleep};

use crate::store::StoreError;

/// What an entry costs beside its content.
const ENTRY_BYTES: usize = 512;

/// Read-ahead that nobody has come for in this time makes room for other read-ahead.
const ABANDONED_AFTER: Duration = Duration::from_secs(5);

/// How often a reader looks again while all the memory is in downloads and responses.
const FULL_RECHECK: Duration = Duration::from_millis(5);

/// An object, and a chunk's number in it.
pub type ChunkKey = (AttemptId, usize);

type Outcome = Option<Result<Bytes, StoreError>>;

/// A chunk that has come, or is coming.
#[derive(Clone)]
pub struct Slot(watch::Receiver<Outcome>);

/// The duty to download a chunk, with the memory for it.
pub struct Claim {
    pub key: ChunkKey,
    outcome: watch::Sender<Outcome>,
    charge: Charge,
}

pub struct Cache {
    pub pool: MemoryPool,
    chunks: Mutex<Chunks>,
    /// Held by the reader that is next to get memory.
    line: tokio::sync::Mutex<()>,
    indexes: Mutex<Indexes>,
}

struct Chunks {
    /// Those that a reader has asked for.
    asked: LruCache<ChunkKey, Slot>,
    /// Those that none has yet.
    ahead: HashMap<ChunkKey, Ahead>,
}

struct Ahead {
    slot: Slot,
    size_bytes: usize,
    claimed: Instant,
}

type IndexCell = Arc<OnceCell<Arc<ChunkIndex>>>;

struct Indexes {
    /// With their costs.
    cells: LruCache<AttemptId, (IndexCell, usize)>,
    room_bytes: isize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slot {
    pub fn ready(&self) -> Option<Bytes> {
        self.0.borrow().clone()?.ok()
    }

    pub async fn wait(mut self) -> Result<Bytes, StoreError> {
        let outcome = self.0.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        outcome.unwrap_or_else(|| Err(StoreError::stopped()))
    }
}

impl Chunks {
    fn has(&self, key: &ChunkKey) -> bool {
        self.asked.contains(key) || self.ahead.contains_key(key)
    }

    fn ask(&mut self, key: ChunkKey) -> Option<Slot> {
        if let Some(Ahead { slot, .. }) = self.ahead.remove(&key) {
            self.asked.put(key, slot);
        }
        self.asked.get(&key).cloned()
    }

    /// Evicts chunks that have been read until `bytes` fit.
    fn charge(&mut self, pool: &MemoryPool, bytes: usize) -> Option<Charge> {
        loop {
            match pool.try_charge((bytes + ENTRY_BYTES).min(pool.capacity_bytes())) {
                None => {
                    let (&oldest, _) = self.asked.iter().rev().find(|it| it.1.ready().is_some())?;
                    self.asked.pop(&oldest);
                }
                charge => return charge,
            }
        }
    }
}

impl Cache {
    pub fn new(size_bytes: usize) -> Cache {
        let index_bytes = size_bytes / 8;
        Cache {
            pool: MemoryPool::new(size_bytes - index_bytes),
            chunks: Mutex::new(Chunks { asked: LruCache::unbounded(), ahead: HashMap::new() }),
            line: tokio::sync::Mutex::new(()),
            indexes: Mutex::new(Indexes {
                cells: LruCache::unbounded(),
                room_bytes: index_bytes as isize,
            }),
        }
    }

    /// The most that is read ahead, for all readers together.
    pub fn ahead_bytes(&self) -> usize {
        self.pool.capacity_bytes() / 3 * 2
    }

    pub fn has(&self, key: ChunkKey) -> bool {
        lock(&self.chunks).has(&key)
    }

    /// The chunk, if it has come.
    pub fn ready(&self, key: ChunkKey) -> Option<Bytes> {
        let mut chunks = lock(&self.chunks);
        let slot = chunks.ahead.get(&key).map(|it| &it.slot).or(chunks.asked.peek(&key));
        slot?.ready().inspect(|_| drop(chunks.ask(key)))
    }

    /// The chunk, and the duty to download it if nobody has that. It waits for memory.
    pub async fn demand(&self, key: ChunkKey, size_bytes: usize) -> (Slot, Option<Claim>) {
        let mut head_of_line = None;
        loop {
            {
                let mut chunks = lock(&self.chunks);
                if let Some(slot) = chunks.ask(key) {
                    return (slot, None);
                }
                if head_of_line.is_some() {
                    if let Some(charge) = chunks.charge(&self.pool, size_bytes) {
                        let (slot, claim) = Claim::new(key, charge);
                        chunks.asked.put(key, slot.clone());
                        return (slot, Some(claim));
                    }
                    let is_large = size_bytes > self.pool.capacity_bytes() - self.ahead_bytes();
                    chunks
                        .ahead
                        .retain(|_, it| !is_large && it.claimed.elapsed() < ABANDONED_AFTER);
                }
            }
            match head_of_line {
                None => head_of_line = Some(self.line.lock().await),
                Some(_) => sleep(FULL_RECHECK).await,
            }
        }
    }

    /// Claims the first of `wanted`, by key and size, as far as they are missing and there is room.
    pub fn claim_ahead(&self, wanted: impl Iterator<Item = (ChunkKey, usize)>) -> Vec<Claim> {
        let (Ok(_head_of_line), mut chunks) = (self.line.try_lock(), lock(&self.chunks)) else {
            return Vec::new();
        };
        chunks
            .ahead
            .retain(|_, it| it.claimed.elapsed() < ABANDONED_AFTER || it.slot.ready().is_none());
        let mut ahead_bytes: usize = chunks.ahead.values().map(|it| it.size_bytes).sum();
        let claim = |(key, size_bytes)| {
            ahead_bytes += size_bytes;
            if chunks.has(&key) || ahead_bytes > self.ahead_bytes() {
                return None;
            }
            let (slot, claim) = Claim::new(key, chunks.charge(&self.pool, size_bytes)?);
            chunks.ahead.insert(key, Ahead { slot, size_bytes, claimed: Instant::now() });
            Some(claim)
        };
        wanted.map_while(claim).collect()
    }

    /// Ends a claim. A failure is told to those who wait, and is not kept.
    pub fn settle(
        &self,
        Claim { key, outcome, charge }: Claim,
        result: Result<Vec<u8>, StoreError>,
    ) {
        if result.is_err() {
            let mut chunks = lock(&self.chunks);
            chunks.asked.pop(&key);
            chunks.ahead.remove(&key);
        }
        outcome.send_replace(Some(result.map(|bytes| charged(bytes, charge))));
    }

    /// An object's index, which takes about `cost_bytes`, from here or from `load`.
    pub async fn index(
        &self,
        object: AttemptId,
        cost_bytes: usize,
        load: impl Future<Output = Result<ChunkIndex, StoreError>>,
    ) -> Result<Arc<ChunkIndex>, StoreError> {
        let cell = {
            let Indexes { cells, room_bytes } = &mut *lock(&self.indexes);
            let cell = cells.get_or_insert(object, || {
                *room_bytes -= (cost_bytes + ENTRY_BYTES) as isize;
                (Arc::default(), cost_bytes + ENTRY_BYTES)
            });
            let cell = cell.0.clone();
            while *room_bytes < 0
                && let Some((_, (_, freed_bytes))) = cells.pop_lru()
            {
                *room_bytes += freed_bytes as isize;
            }
            cell
        };
        cell.get_or_try_init(async || load.await.map(Arc::new)).await.cloned()
    }
}

impl Claim {
    fn new(key: ChunkKey, charge: Charge) -> (Slot, Claim) {
        let (outcome, slot) = watch::channel(None);
        (Slot(slot), Claim { key, outcome, charge })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tailrace_engine::Offset;

    use super::*;

    const SIZE: usize = 10_000;

    fn key(number: usize) -> ChunkKey {
        (AttemptId { id: uuid::Uuid::nil(), base: Offset(0) }, number)
    }

    async fn read(cache: &Cache, number: usize) -> Bytes {
        let (slot, claim) = cache.demand(key(number), SIZE).await;
        claim.into_iter().for_each(|claim| cache.settle(claim, Ok(vec![number as u8; SIZE])));
        slot.wait().await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn chunks_in_responses_stay_charged_and_the_next_reader_waits_for_one() {
        let cache = Cache::new(4 * SIZE);
        let mut held = vec![read(&cache, 0).await, read(&cache, 1).await, read(&cache, 2).await];
        let mut next = Box::pin(read(&cache, 3));
        assert!(next.as_mut().now_or_never().is_none());
        held.pop();
        assert_eq!(next.await[0], 3);
    }

    #[tokio::test(start_paused = true)]
    async fn read_ahead_leaves_room_for_readers_and_outlives_what_they_have_read() {
        let cache = Cache::new(8 * SIZE);
        let claims = cache.claim_ahead((100..200).map(|number| (key(number), SIZE)));
        assert_eq!(claims.len(), 4);
        claims.into_iter().for_each(|claim| cache.settle(claim, Ok(vec![0; SIZE])));
        for number in 0..20 {
            read(&cache, number).now_or_never().unwrap();
        }
        assert!(cache.ready(key(100)).is_some() && !cache.has(key(0)));
    }

    #[tokio::test]
    async fn failure_reaches_every_waiter_and_is_not_kept() {
        let cache = Cache::new(8 * SIZE);
        let ((first, claim), (second, none)) =
            (cache.demand(key(0), SIZE).await, cache.demand(key(0), SIZE).await);
        assert!(none.is_none());
        cache.settle(claim.unwrap(), Err(StoreError::other("down")));
        assert!(first.wait().await.is_err() && second.wait().await.is_err());
        assert_eq!((cache.has(key(0)), cache.pool.used_bytes()), (false, 0));
    }
}
