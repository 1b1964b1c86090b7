//! What the logs of one shard share: its I/O, its clock, and bounded caches and queues.

mod blocks;
mod cache;
mod clock;
mod cold_lane;
mod open_files;
mod pulse;
mod tail;
mod write_behind;
mod write_slots;

use std::cell::Cell;
use std::rc::Rc;

pub use blocks::{Block, Blocks};
use cache::Cache;
use clock::Clock;
use cold_lane::ColdLane;
pub use open_files::FileKey;
use open_files::OpenFiles;
use pulse::Pulses;
pub use pulse::{Beat, Pulse};
pub use tail::Tail;
use tail::TailCache;
use tailrace_runtime::{FairSemaphore, Io, MemoryPool};
pub use write_behind::{Lagging, WriteBehind};
use write_slots::WriteSlots;

use crate::batch::BatchHeader;
use crate::types::Offset;

/// Index files are read and cached in pages of at most this size. They are never mapped, since a
/// page fault would block the shard.
pub const PAGE_BYTES: usize = 3072;
const PAGE_OVERHEAD_BYTES: usize = 128;

/// What a look-up by time counts as, in its owner's share.
pub const SCAN_COST_BYTES: usize = 1 << 20;

const MAX_RESUMES: usize = 1024;

/// The logs' part of one shard's memory.
#[derive(Clone)]
pub struct Budget {
    /// Recently appended batches, with those that journals hold and segments do not yet.
    pub tail: MemoryPool,
    /// Records from the disk, from before they are read until they are sent.
    pub cold: FairSemaphore,
    /// Cached pages of index files.
    pub index_bytes: usize,
}

impl Budget {
    /// Takes 45% of `shard_bytes`. The rest is left for what the caller holds, such as requests.
    pub fn new(shard_bytes: u64) -> Budget {
        let percent = |share: u64| (shard_bytes / 100 * share) as usize;
        Budget {
            tail: MemoryPool::new(percent(25)),
            cold: FairSemaphore::new(percent(15)),
            index_bytes: percent(5),
        }
    }

    /// How much of the tail's part a shard's journals may take together.
    pub fn journal_bytes(&self) -> usize {
        self.tail.capacity_bytes() / 4 * 3
    }
}

/// See the module. Each member keeps its own state.
pub struct Resources {
    pub io: Io,
    pub clock: Clock,
    pub files: OpenFiles,
    /// By file and page number.
    pub index_pages: Cache<(FileKey, usize), Rc<[u8]>>,
    /// The position and header at which the cold read that goes on from an offset will start.
    pub resumes: Cache<(FileKey, Offset), (u64, BatchHeader)>,
    pub tails: Rc<TailCache>,
    pub cold_lane: ColdLane,
    /// Shares out the threads that look-ups by time run on.
    pub scans: FairSemaphore,
    pub write_slots: WriteSlots,
    pub pulses: Pulses,
    /// Rises when a log is found to be damaged.
    pub damage_news: Cell<u64>,
}

impl Resources {
    pub fn new(io: Io, budget: &Budget, max_open_files: usize) -> Resources {
        Resources {
            io,
            clock: Clock::new(),
            files: OpenFiles::new(max_open_files),
            index_pages: Cache::new(budget.index_bytes / (PAGE_BYTES + PAGE_OVERHEAD_BYTES)),
            resumes: Cache::new(MAX_RESUMES),
            tails: TailCache::new(budget.tail.clone()),
            cold_lane: ColdLane::new(budget.cold.clone()),
            scans: FairSemaphore::new(2 * SCAN_COST_BYTES),
            pulses: Pulses::default(),
            damage_news: Cell::new(0),
            write_slots: WriteSlots::default(),
        }
    }

    /// The time of day.
    pub fn now_ms(&self) -> i64 {
        self.clock.now_ms()
    }
}
