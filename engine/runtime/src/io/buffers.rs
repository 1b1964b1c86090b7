//! Memory for direct reads and writes.
//!
//! A piece in one huge page is one segment to the device, where scattered pages are 64. That decides
//! how fast the cold lane is: see `kernel-notes/cold-reads.md`. So pieces are cut from huge pages, and reused.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::disk::{BlockingPool, Disk};
use crate::device::PIECE_BYTES;

/// What direct I/O is aligned to. A device that wants more is reached through the page cache.
pub const ALIGN_BYTES: usize = 4096;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A smaller read has an allocation of its own size.
const SLOT_FROM_BYTES: usize = 64 << 10;

/// One shard's slots. It grows to the most that were in use at once, which its callers bound.
#[derive(Default)]
pub struct Buffers {
    free: Arc<Mutex<Vec<Slot>>>,
    growing: tokio::sync::Mutex<()>,
}

/// Aligned memory of a fixed address.
pub struct Buffer {
    memory: Memory,
    len: usize,
}

enum Memory {
    Slot(Option<Slot>, Arc<Mutex<Vec<Slot>>>),
    /// With the padding before the aligned part.
    Heap(Vec<u8>, usize),
}

/// The only way to one piece of a mapping.
struct Slot {
    mapping: Arc<Mapping>,
    offset: usize,
}

/// Twice a huge page of addresses, of which the aligned half is used.
struct Mapping(NonNull<u8>);

// SAFETY: it is plain memory, and is reached only through slots, which do not overlap.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

fn lock(free: &Mutex<Vec<Slot>>) -> MutexGuard<'_, Vec<Slot>> {
    free.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Buffers {
    /// The memory that a buffer of `len` takes.
    pub fn cost_bytes(len: usize) -> usize {
        if len >= SLOT_FROM_BYTES { PIECE_BYTES } else { len + ALIGN_BYTES }
    }

    /// A buffer of `len`, at most a piece.
    pub async fn take(&self, disk: &Disk, len: usize) -> Buffer {
        if (SLOT_FROM_BYTES..=PIECE_BYTES).contains(&len)
            && let Some(slot) = self.slot(disk).await
        {
            return Buffer { memory: Memory::Slot(Some(slot), self.free.clone()), len };
        }
        Buffer::zeroed(len)
    }

    async fn slot(&self, disk: &Disk) -> Option<Slot> {
        let pop = || lock(&self.free).pop();
        if let Some(slot) = pop() {
            return Some(slot);
        }
        let _growing = self.growing.lock().await;
        if let Some(slot) = pop() {
            return Some(slot);
        }
        // Off the shard, since the kernel may have to compact memory to find the page.
        let mut slots = disk
            .run(BlockingPool::Memory, |_| Ok::<_, crate::Error>(new_slots(PIECE_BYTES)))
            .await
            .ok()??;
        let slot = slots.pop();
        lock(&self.free).append(&mut slots);
        slot
    }

    /// Gives the free slots back to the kernel, a page at a time. False once none is left.
    pub fn shrink(&self) -> bool {
        let mut free = lock(&self.free);
        let Some(Slot { mapping, .. }) = free.pop() else { return false };
        free.retain(|slot| !Arc::ptr_eq(&slot.mapping, &mapping));
        true
    }
}

impl Buffer {
    pub fn zeroed(len: usize) -> Buffer {
        let bytes = vec![0; len + ALIGN_BYTES];
        let padding = bytes.as_ptr().addr().wrapping_neg() % ALIGN_BYTES;
        Buffer { memory: Memory::Heap(bytes, padding), len }
    }

    /// Two of `len` each, in one huge page if they fill it. It may block, to find that page.
    pub fn pair(len: usize) -> Vec<Buffer> {
        let in_slot = |slot| Buffer { memory: Memory::Slot(Some(slot), Arc::default()), len };
        match (2 * len == HUGE_PAGE_BYTES).then(|| new_slots(len)).flatten() {
            Some(slots) => slots.into_iter().map(in_slot).collect(),
            None => vec![Buffer::zeroed(len), Buffer::zeroed(len)],
        }
    }
}

fn new_slots(slot_bytes: usize) -> Option<Vec<Slot>> {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), 2 * HUGE_PAGE_BYTES, access, flags, -1, 0) };
    let start = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED)?;
    let padding = start.addr().get().wrapping_neg() % HUGE_PAGE_BYTES;
    // SAFETY: the padding is under a huge page, so the range lies in the mapping, which nothing
    // else knows yet. If the advice is refused, the pages are ordinary ones.
    unsafe {
        let page = start.add(padding);
        libc::madvise(page.as_ptr().cast(), HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE);
        (0..HUGE_PAGE_BYTES).step_by(ALIGN_BYTES).for_each(|at| page.add(at).write_volatile(0));
    }
    let (mapping, offsets) = (Arc::new(Mapping(start)), padding..padding + HUGE_PAGE_BYTES);
    Some(
        offsets
            .step_by(slot_bytes)
            .map(|offset| Slot { mapping: mapping.clone(), offset })
            .collect(),
    )
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and its last slot is gone.
        unsafe { libc::munmap(self.0.as_ptr().cast(), 2 * HUGE_PAGE_BYTES) };
    }
}

impl Slot {
    fn start(&self) -> *mut u8 {
        self.mapping.0.as_ptr().wrapping_add(self.offset)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        match &self.memory {
            // SAFETY: the slot is ours alone, is initialised, and is at least `len` long.
            Memory::Slot(Some(slot), _) => unsafe {
                std::slice::from_raw_parts(slot.start(), self.len)
            },
            Memory::Slot(None, _) => &[],
            Memory::Heap(bytes, padding) => &bytes[*padding..][..self.len],
        }
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            // SAFETY: as in `as_ref`, and the borrow is exclusive.
            Memory::Slot(Some(slot), _) => unsafe {
                std::slice::from_raw_parts_mut(slot.start(), self.len)
            },
            Memory::Slot(None, _) => &mut [],
            Memory::Heap(bytes, padding) => &mut bytes[*padding..][..self.len],
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Memory::Slot(slot, free) = &mut self.memory {
            lock(free).extend(slot.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn buffers_are_aligned_apart_and_reused() {
        let (buffers, disk) = (Buffers::default(), Disk::real(&[]));
        let mut held = Vec::new();
        for number in 0..20 {
            let mut buffer = buffers.take(&disk, [4096, PIECE_BYTES][number % 2]).await;
            assert_eq!(buffer.as_ref().as_ptr().addr() % ALIGN_BYTES, 0);
            buffer.as_mut().fill(number as u8);
            held.push(buffer);
        }
        // The page that is partly in use stays mapped.
        while buffers.shrink() {}
        assert!(
            (0..).zip(&held).all(|(number, it)| it.as_ref().iter().all(|&byte| byte == number))
        );
        drop(held);
        assert_eq!(lock(&buffers.free).len(), 10);
        disk.stop();
    }
}
