//! The flags and the count that a fetch shares with its watches. `server/tests/loom.rs` checks this file.

use super::sync::Ordering::SeqCst;
use super::sync::{AtomicBool, AtomicI64};

/// More than any fetch waits for, and far from what would overflow the count.
const MAX_BYTES: u64 = 1 << 31;

pub struct Reports {
    is_watched: Box<[AtomicBool]>,
    /// There is news once this is no longer above zero.
    missing_bytes: AtomicI64,
}

impl Reports {
    pub fn new(slots: usize) -> Reports {
        let is_watched = (0..slots).map(|_| AtomicBool::new(false)).collect();
        Reports { is_watched, missing_bytes: AtomicI64::new(1) }
    }

    pub fn slots(&self) -> usize {
        self.is_watched.len()
    }

    /// True if the slot had no watch, so that the caller must leave one.
    pub fn watch(&self, slot: usize) -> bool {
        !self.is_watched[slot].swap(true, SeqCst)
    }

    pub fn is_watched(&self, slot: usize) -> bool {
        self.is_watched[slot].load(SeqCst)
    }

    /// Notes a change in a slot, and counts its `bytes`.
    pub fn report(&self, slot: usize, bytes: u64) -> bool {
        self.is_watched[slot].store(false, SeqCst);
        self.count(bytes)
    }

    /// True if these make the news, so that the caller must wake the fetch.
    pub fn count(&self, bytes: u64) -> bool {
        let bytes = bytes.min(MAX_BYTES) as i64;
        (1..=bytes).contains(&self.missing_bytes.fetch_sub(bytes, SeqCst))
    }

    /// Says how many bytes make news, with those counted so far. True if they are there already, and
    /// then no report is going to wake the fetch. Call it once for a count, unless `bytes` is 1.
    pub fn expect(&self, bytes: u64) -> bool {
        let more_bytes = bytes.clamp(1, MAX_BYTES) as i64 - 1;
        self.missing_bytes.fetch_add(more_bytes, SeqCst) + more_bytes <= 0
    }

    /// Starts a new count. The slots of the reports that it forgets are seen as unwatched from here on.
    pub fn forget_news(&self) {
        self.missing_bytes.swap(1, SeqCst);
    }
}
