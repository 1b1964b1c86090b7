//! Memory for the bytes that wait to be written to their segments: blocks of one size, used again.
//!
//! An allocator gives such short-lived memory back to the kernel, and faulting it in again costs more
//! than the copy into it.

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tailrace_runtime::{Charge, Disk, MemoryPool, Promise};

use super::tail::TailCache;

/// A log that has one byte waiting takes a block, so a small share has smaller ones.
const MAX_BLOCK_BYTES: usize = 8 << 10;
const MIN_BLOCK_BYTES: usize = 256;
const MIN_BLOCKS: usize = 256;

/// What a block costs beyond its bytes.
const OVERHEAD_BYTES: usize = 192;

/// An empty buffer, and its part of the tail's pool.
type Spare = (Vec<u8>, Charge);

#[derive(Clone, Default)]
struct Spares(Arc<Mutex<Vec<Spare>>>);

impl Spares {
    fn lock(&self) -> MutexGuard<'_, Vec<Spare>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One in use.
pub struct Block {
    bytes: Vec<u8>,
    of_tail: Option<Charge>,
    _of_share: Charge,
    _of_disk: Option<Promise>,
    spares: Spares,
}

impl Block {
    pub fn spare_bytes(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Takes as much of `bytes` as fits, and returns the rest.
    pub fn fill<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (here, rest) = bytes.split_at(bytes.len().min(self.spare_bytes()));
        self.bytes.extend_from_slice(here);
        rest
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.bytes.clear();
        let spare = self.of_tail.take().map(|charge| (std::mem::take(&mut self.bytes), charge));
        self.spares.lock().extend(spare);
    }
}

/// One journal's blocks. Those in use count against its share, and all of them against the tail's pool.
pub struct Blocks {
    block_bytes: usize,
    share: MemoryPool,
    tails: Rc<TailCache>,
    spares: Spares,
}

impl Blocks {
    pub fn new(share: MemoryPool, tails: Rc<TailCache>) -> Blocks {
        let block_bytes =
            (share.capacity_bytes() / MIN_BLOCKS).clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES);
        Blocks { block_bytes: 1 << block_bytes.ilog2(), share, tails, spares: Spares::default() }
    }

    /// Enough for `bytes`, with their space on `disk`, or `None`.
    pub fn take(&self, bytes: usize, disk: &Disk) -> Option<Vec<Block>> {
        (0..bytes.div_ceil(self.block_bytes)).map(|_| self.take_one(disk)).collect()
    }

    fn take_one(&self, disk: &Disk) -> Option<Block> {
        let cost_bytes = self.block_bytes + OVERHEAD_BYTES;
        let (_of_share, spare) = (self.share.try_charge(cost_bytes)?, self.spares.lock().pop());
        let new =
            || Some((self.tails.make_room(cost_bytes)?, Vec::with_capacity(self.block_bytes)));
        let (of_tail, bytes) = spare.map(|(bytes, charge)| (charge, bytes)).or_else(new)?;
        let (_of_disk, spares) = (disk.promise(self.block_bytes as u64), self.spares.clone());
        Some(Block { bytes, of_tail: Some(of_tail), _of_share, _of_disk, spares })
    }

    /// Whether three quarters of the share are in use.
    pub fn is_short(&self) -> bool {
        self.share.used_bytes() > self.share.capacity_bytes() / 4 * 3
    }

    /// Gives those that are not in use back to the tail.
    pub fn shrink(&self) {
        *self.spares.lock() = Vec::new();
    }
}
