//! The memory tail: copies of the latest writes, so that readers who keep up never depend on the
//! page cache.
//!
//! A shard's logs share one pool and give way oldest first, so each holds the same span of time. A
//! log that nobody reads keeps nothing, and neither does an idle one.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tailrace_runtime::{Charge, MemoryPool, charged};
use tokio::time::Instant;

use crate::batch::{BatchHeader, Batches};
use crate::types::{Mark, Offset};

/// How long a write is kept at most, and how long after a read a log counts as being read.
const MAX_AGE: Duration = Duration::from_secs(60);

/// What a chunk costs beyond its bytes: two queue slots, with their slack, and two allocations.
const CHUNK_OVERHEAD_BYTES: usize = 320;

/// One log's tail. Its chunks follow each other without a gap, up to the end of the log.
#[derive(Default)]
pub struct Tail {
    chunks: RefCell<VecDeque<Chunk>>,
    last_read: Cell<Option<Instant>>,
}

/// One write, in an allocation of exactly its size. Slices of the requests would pin buffers of which
/// the tail uses a small part.
struct Chunk {
    serial: u64,
    start: Mark,
    bytes: Bytes,
}

impl Chunk {
    fn leads_to(&self, next: Mark) -> bool {
        match next.segment == self.start.segment {
            true => next.position == self.start.position + self.bytes.len() as u64,
            false => next.position == 0,
        }
    }

    fn batches(&self) -> impl Iterator<Item = (u64, BatchHeader)> {
        Batches::new(&self.bytes).map_while(Result::ok).scan(self.start.position, |next, batch| {
            let position = std::mem::replace(next, *next + batch.as_bytes().len() as u64);
            Some((position, *batch.header()))
        })
    }
}

/// The last of the leading chunks that pass. Most readers want the newest, which takes no search.
fn last_where(chunks: &VecDeque<Chunk>, passes: impl Fn(&Chunk) -> bool) -> Option<usize> {
    let count = if passes(chunks.back()?) { chunks.len() } else { chunks.partition_point(passes) };
    count.checked_sub(1)
}

impl Tail {
    /// Notes that the log has a reader, which makes its next writes worth keeping.
    pub fn note_read(&self) {
        self.last_read.set(Some(Instant::now()));
    }

    /// Whether a write is worth keeping now.
    pub fn is_being_read(&self) -> bool {
        self.last_read.get().is_some_and(|at| at.elapsed() < MAX_AGE)
    }

    /// Lets go of the segments before this one, whose files have changed.
    pub fn drop_before(&self, segment: Offset) {
        let mut chunks = self.chunks.borrow_mut();
        while chunks.pop_front_if(|chunk| chunk.start.segment < segment).is_some() {}
    }

    pub fn clear(&self) {
        self.chunks.take();
    }

    /// The segment, position and header of the first batch that reaches `offset`, if it is here.
    pub fn find(&self, offset: Offset) -> Option<(Offset, u64, BatchHeader)> {
        let chunks = self.chunks.borrow();
        let chunk = &chunks[last_where(&chunks, |it| it.start.offset <= offset)?];
        let (position, header) = chunk.batches().find(|(_, it)| it.last_offset() >= offset)?;
        Some((chunk.start.segment, position, header))
    }

    /// The index of the chunk that holds this byte.
    fn chunk_at(&self, segment: Offset, position: u64) -> Option<usize> {
        let chunks = self.chunks.borrow();
        last_where(&chunks, |it| (it.start.segment, it.start.position) <= (segment, position))
            .filter(|&index| chunks[index].start.segment == segment)
    }

    /// Where the batch that holds this byte starts, if it is here.
    pub fn batch_start(&self, segment: Offset, position: u64) -> Option<u64> {
        let chunk = &self.chunks.borrow()[self.chunk_at(segment, position)?];
        chunk.batches().map(|(start, _)| start).take_while(|&start| start <= position).last()
    }

    /// Whether this byte is here, and so all that follows it.
    pub fn holds(&self, segment: Offset, position: u64) -> bool {
        self.chunk_at(segment, position).is_some()
    }

    /// A range of one segment that the tail holds.
    pub fn slices(&self, segment: Offset, from: u64, to: u64) -> Vec<Bytes> {
        let chunks = self.chunks.borrow();
        let within = chunks.range(self.chunk_at(segment, from).unwrap_or(chunks.len())..);
        let within = within.take_while(|it| it.start.segment == segment && it.start.position < to);
        let slice = |chunk: &Chunk| {
            let relative =
                |at: u64| (at.saturating_sub(chunk.start.position) as usize).min(chunk.bytes.len());
            chunk.bytes.slice(relative(from)..relative(to))
        };
        within.map(slice).collect()
    }
}

/// The tails of one shard.
pub struct TailCache {
    pool: MemoryPool,
    oldest_first: RefCell<VecDeque<(Instant, u64, Weak<Tail>)>>,
    next_serial: Cell<u64>,
    aging: Cell<bool>,
}

impl TailCache {
    pub fn new(pool: MemoryPool) -> Rc<TailCache> {
        let (oldest_first, next_serial, aging) = Default::default();
        Rc::new(TailCache { pool, oldest_first, next_serial, aging })
    }

    /// The age of the oldest write that is kept.
    pub fn span(&self) -> Duration {
        self.oldest_first.borrow().front().map_or(Duration::ZERO, |entry| entry.0.elapsed())
    }

    /// Copies in the write that began at `start`, or empties `tail` if there is no room for it.
    pub fn push(self: &Rc<Self>, tail: &Rc<Tail>, start: Mark, pieces: &[Bytes]) {
        assert!(tail.chunks.borrow().back().is_none_or(|last| last.leads_to(start)), "no gap");
        let cost_bytes = pieces.iter().map(Bytes::len).sum::<usize>() + CHUNK_OVERHEAD_BYTES;
        let Some(charge) = self.make_room(cost_bytes) else { return tail.clear() };
        let serial = self.next_serial.replace(self.next_serial.get() + 1);
        let bytes = charged(pieces.concat(), charge);
        tail.chunks.borrow_mut().push_back(Chunk { serial, start, bytes });
        self.oldest_first.borrow_mut().push_back((Instant::now(), serial, Rc::downgrade(tail)));
        if !self.aging.replace(true) {
            tokio::task::spawn_local(self.clone().age());
        }
    }

    /// Takes `bytes` of the pool, from the oldest writes if need be.
    pub fn make_room(&self, bytes: usize) -> Option<Charge> {
        loop {
            let charge = self.pool.try_charge(bytes);
            if charge.is_some() || bytes > self.pool.capacity_bytes() || !self.evict_oldest() {
                return charge;
            }
        }
    }

    fn evict_oldest(&self) -> bool {
        let Some((_, serial, tail)) = self.oldest_first.borrow_mut().pop_front() else {
            return false;
        };
        if let Some(tail) = tail.upgrade() {
            let mut chunks = tail.chunks.borrow_mut();
            chunks.pop_front_if(|chunk| chunk.serial == serial);
            if chunks.len() < chunks.capacity() / 4 {
                chunks.shrink_to_fit();
            }
        }
        true
    }

    async fn age(self: Rc<Self>) {
        let oldest = || self.oldest_first.borrow().front().map(|entry| entry.0);
        while let Some(written) = oldest() {
            if written.elapsed() < MAX_AGE {
                tokio::time::sleep_until(written + MAX_AGE + Duration::from_secs(1)).await;
            } else {
                self.evict_oldest();
                tokio::task::coop::consume_budget().await;
            }
        }
        self.oldest_first.take();
        self.aging.set(false);
    }
}
