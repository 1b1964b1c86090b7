//! What the logs of one shard share: its I/O, and bounded caches of files, index pages and tails.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::path::Path;
use std::rc::{Rc, Weak};

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tailrace_runtime::{Disk, FairSemaphore, File, Io, WeakFile, now_ms};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::names::Kind;
use super::segment::Segment;
use crate::batch::BatchHeader;
use crate::budget::Budget;
use crate::read::{ColdLane, TailCache};
use crate::types::{Offset, millis};

/// Index files are read and cached in pages of this many entries.
pub const PAGE_ENTRIES: usize = 256;
const PAGE_COST_BYTES: usize = PAGE_ENTRIES * 12 + 128;

/// What a look-up by time counts as, in its reader's share.
pub const SCAN_COST_BYTES: usize = 1 << 20;

const MAX_RESUMES: usize = 1024;

/// How many logs of one directory have a write in flight. A backlog then waits in the logs' queues,
/// where it makes larger writes, and a log's state is still in the CPU's cache when its write ends.
/// The ring has fewer workers than this, so no disk is left with less to do.
const WRITES_AT_ONCE: usize = 64;

/// Names one file's content: a log's number, which changes when it is truncated, and a segment's
/// base offset and edition.
pub type FileKey = (u64, Offset, u32, Kind);

/// See the module.
pub struct LogContext {
    pub(super) io: Io,
    /// By [`Disk::id`]. The logs that keep an entry alive keep its disk alive too.
    write_turns: RefCell<Vec<(usize, Weak<Semaphore>)>>,
    files: Cache<FileKey, File>,
    /// Files that were in use when they left `files`. Each addition clears out the closed ones.
    lent_files: RefCell<Vec<WeakFile>>,
    /// Second handles to log files, for direct reads. `None` where the filesystem has none.
    pub(super) direct_files: Cache<FileKey, Option<File>>,
    /// Where the cold read that goes on from an offset of a segment will start.
    pub(super) resumes: Cache<(FileKey, Offset), (u64, BatchHeader)>,
    pub(super) cold: ColdLane,
    /// Shares out the threads that look-ups by time run on.
    pub(super) scans: FairSemaphore,
    pub(super) index_pages: Cache<(FileKey, usize), Rc<[u8]>>,
    pub(super) tails: Rc<TailCache>,
    /// Its `ShardLog`s, which this module cannot name, since they are built on it.
    pub(super) logs: RefCell<Vec<Weak<dyn Any>>>,
    pub(super) next_check_ms: Cell<i64>,
    next_key: Cell<u64>,
    simulated_clock: Cell<Option<(i64, Instant)>>,
}

impl LogContext {
    /// The context for one shard.
    pub fn new(io: Io, budget: &Budget, max_open_files: usize) -> Rc<LogContext> {
        Rc::new(LogContext {
            io,
            write_turns: RefCell::default(),
            files: Cache::new(max_open_files - max_open_files / 8),
            lent_files: RefCell::default(),
            direct_files: Cache::new(max_open_files / 8),
            resumes: Cache::new(MAX_RESUMES),
            scans: FairSemaphore::new(2 * SCAN_COST_BYTES),
            cold: ColdLane::new(budget.cold.clone()),
            index_pages: Cache::new(budget.index_bytes / PAGE_COST_BYTES),
            tails: TailCache::new(budget.tail.clone()),
            logs: RefCell::default(),
            next_check_ms: Cell::new(0),
            next_key: Cell::new(0),
            simulated_clock: Cell::new(None),
        })
    }

    /// The most that the cold lane stages for one read, unless one batch is larger.
    pub fn stage_bytes(&self) -> usize {
        self.cold.stage_bytes()
    }

    /// Each directory has its own, so that one which hangs holds up no other.
    pub(super) fn write_turns(&self, disk: &Disk) -> Rc<Semaphore> {
        let mut all = self.write_turns.borrow_mut();
        all.retain(|(_, turns)| turns.strong_count() > 0);
        let known = all.iter().find(|(id, _)| *id == disk.id()).and_then(|it| it.1.upgrade());
        known.unwrap_or_else(|| {
            let turns = Rc::new(Semaphore::new(WRITES_AT_ONCE));
            all.push((disk.id(), Rc::downgrade(&turns)));
            turns
        })
    }

    pub(super) fn cached_file(&self, key: &FileKey) -> Option<File> {
        self.files.get(key)
    }

    pub(super) fn cache_file(&self, key: FileKey, file: File) {
        self.let_go(self.files.put(key, file));
    }

    fn let_go(&self, file: Option<File>) {
        if let Some(file) = file.filter(File::is_shared) {
            let mut lent = self.lent_files.borrow_mut();
            lent.retain(WeakFile::is_open);
            lent.push(file.downgrade());
        }
    }

    /// Whether a reader still holds a file of a segment that [`Self::close_files`] has let go of.
    pub(super) fn is_still_held(&self, path: &Path) -> bool {
        self.lent_files.borrow().iter().filter_map(WeakFile::upgrade).any(|it| it.path() == path)
    }

    pub(super) fn close_files(&self, log_key: u64, segment: &Segment) {
        for kind in Kind::OF_A_SEGMENT {
            self.let_go(self.files.remove(&(log_key, segment.base, segment.edition, kind)));
        }
        self.direct_files.remove(&(log_key, segment.base, segment.edition, Kind::Log));
    }

    /// For tests: the time of day is `now_ms` from here, and moves with tokio's clock.
    pub fn simulate_clock(&self, now_ms: i64) {
        self.simulated_clock.set(Some((now_ms, Instant::now())));
    }

    /// Milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> i64 {
        self.simulated_clock
            .get()
            .map_or_else(now_ms, |(start_ms, at)| start_ms + millis(at.elapsed()))
    }

    pub(super) fn new_key(&self) -> u64 {
        self.next_key.replace(self.next_key.get() + 1)
    }
}

/// Keeps the most recently used entries, and allocates only for those it has.
pub struct Cache<K, V> {
    entries: RefCell<LruCache<K, V, FxBuildHasher>>,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    fn new(capacity: usize) -> Cache<K, V> {
        Cache { entries: RefCell::new(LruCache::unbounded_with_hasher(FxBuildHasher)), capacity }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.borrow_mut().get(key).cloned()
    }

    /// Returns the value that this one replaces or pushes out.
    pub fn put(&self, key: K, value: V) -> Option<V> {
        let mut entries = self.entries.borrow_mut();
        let replaced = entries.put(key, value);
        if entries.len() > self.capacity { entries.pop_lru().map(|it| it.1) } else { replaced }
    }

    pub fn remove(&self, key: &K) -> Option<V> {
        self.entries.borrow_mut().pop(key)
    }
}
