//! What the logs of one shard share: its I/O, its clock, and bounded caches and queues.

mod budget;
mod cache;
mod clock;
mod cold_lane;
mod open_files;
mod tail;
mod write_slots;

use std::rc::Rc;

pub use budget::Budget;
use cache::Cache;
use clock::Clock;
use cold_lane::ColdLane;
pub use open_files::FileKey;
use open_files::OpenFiles;
pub use tail::Tail;
use tail::TailCache;
use tailrace_runtime::{FairSemaphore, Io};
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
}

impl Resources {
    pub fn new(io: Io, budget: &Budget, max_open_files: usize) -> Resources {
        Resources {
            io,
            clock: Clock::default(),
            files: OpenFiles::new(max_open_files),
            index_pages: Cache::new(budget.index_bytes / (PAGE_BYTES + PAGE_OVERHEAD_BYTES)),
            resumes: Cache::new(MAX_RESUMES),
            tails: TailCache::new(budget.tail.clone()),
            cold_lane: ColdLane::new(budget.cold.clone()),
            scans: FairSemaphore::new(2 * SCAN_COST_BYTES),
            write_slots: WriteSlots::default(),
        }
    }
}
