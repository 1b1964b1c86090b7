//! The files that a shard keeps open for its logs, within its share of the process's limit.
//!
//! A failed writeback is noted in the inode, and is forgotten with it once no descriptor is open. So a
//! file that has unsynced writes stays here, or is synced on its way out.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tailrace_runtime::{BlockingPool, Disk, File, WeakFile};
use tokio::sync::Notify;

use super::cache::Cache;
use crate::format::names::Kind;
use crate::types::Offset;

/// Once the cache is full, one disk has at most this many files on their way in or out.
const MAX_IN_TRANSIT: usize = 8;

/// Names one file's content, which its path does not: compaction and truncation use paths again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey {
    /// From [`OpenFiles::new_log_key`]. A log takes a new one when it is truncated.
    pub log: u64,
    pub base: Offset,
    /// Rises each time compaction gives this base offset new files.
    pub edition: u32,
    pub kind: Kind,
}

pub struct OpenFiles {
    files: Cache<FileKey, (FileKey, File)>,
    /// Those of `files` that have been written since their last sync began.
    unsynced: RefCell<FxHashMap<FileKey, Disk>>,
    transit: Rc<Transit>,
    /// Second handles to log files, for direct reads. `None` where the filesystem has none.
    direct: Cache<FileKey, Option<File>>,
    /// Files that were in use when they left `files`. Each addition clears out the closed ones.
    lent: RefCell<Vec<WeakFile>>,
    next_log_key: Cell<u64>,
}

/// Files that are open outside the cache, each with its [`Disk::id`]: those that are being synced on
/// their way out, and with no key, those that are being opened.
#[derive(Default)]
struct Transit {
    files: RefCell<Vec<(Option<FileKey>, usize)>>,
    ended: Notify,
}

/// Counts one of them.
pub struct InTransit(Rc<Transit>, (Option<FileKey>, usize));

impl InTransit {
    fn new(all: &Rc<Transit>, key: Option<FileKey>, disk: &Disk) -> InTransit {
        InTransit(all.clone(), *all.files.borrow_mut().push_mut((key, disk.id())))
    }
}

impl Drop for InTransit {
    fn drop(&mut self) {
        let mut files = self.0.files.borrow_mut();
        files.iter().position(|it| *it == self.1).map(|at| files.swap_remove(at));
        self.0.ended.notify_waiters();
    }
}

impl OpenFiles {
    pub fn new(limit: usize) -> OpenFiles {
        OpenFiles {
            files: Cache::new(limit - limit / 8),
            unsynced: RefCell::default(),
            transit: Rc::default(),
            direct: Cache::new(limit / 8),
            lent: RefCell::default(),
            next_log_key: Cell::new(0),
        }
    }

    pub fn new_log_key(&self) -> u64 {
        self.next_log_key.replace(self.next_log_key.get() + 1)
    }

    pub fn get(&self, key: &FileKey) -> Option<File> {
        self.files.get(key).map(|(_, file)| file)
    }

    pub fn put(&self, key: FileKey, file: File) {
        let Some((old_key, old)) = self.files.put(key, (key, file)) else { return };
        if old_key != key
            && let Some(disk) = self.unsynced.borrow_mut().remove(&old_key)
        {
            let (transit, file) =
                (InTransit::new(&self.transit, Some(old_key), &disk), old.clone());
            tokio::task::spawn_local(async move {
                if let Err(cause) = disk.run(BlockingPool::Sync, move |_| file.sync()).await {
                    disk.take_offline(cause);
                }
                drop(transit);
            });
        }
        self.let_go(Some(old));
    }

    /// Call once a write has ended, with the handle that it used.
    pub fn note_written(&self, key: FileKey, file: &File, disk: &Disk) {
        if !self.unsynced.borrow().contains_key(&key) {
            self.unsynced.borrow_mut().insert(key, disk.clone());
            if self.get(&key).is_none_or(|cached| !cached.is_same(file)) {
                self.put(key, file.clone());
            }
        }
    }

    /// Runs a sync of the file. It ends only once any other has, since the kernel may report a
    /// failure to just one of them. A failure of either takes the disk offline.
    pub async fn sync(
        &self,
        key: FileKey,
        disk: &Disk,
        sync: impl Future<Output = tailrace_runtime::Result<()>>,
    ) -> tailrace_runtime::Result<()> {
        self.unsynced.borrow_mut().remove(&key);
        sync.await?;
        while self.transit.files.borrow().iter().any(|it| it.0 == Some(key)) {
            self.transit.ended.notified().await;
        }
        disk.check()
    }

    /// Waits until a file may be opened on `disk`. Keep the result until that file is in the cache.
    pub async fn room(&self, disk: &Disk) -> InTransit {
        let transit = || self.transit.files.borrow().iter().filter(|it| it.1 == disk.id()).count();
        while self.files.is_full() && transit() >= MAX_IN_TRANSIT {
            self.transit.ended.notified().await;
        }
        InTransit::new(&self.transit, None, disk)
    }

    pub fn get_direct(&self, key: &FileKey) -> Option<Option<File>> {
        self.direct.get(key)
    }

    pub fn put_direct(&self, key: FileKey, file: Option<File>) {
        self.direct.put(key, file);
    }

    /// Lets go of every file of the segment whose log file this is. It is synced, or is going.
    pub fn close_segment(&self, key: FileKey) {
        for kind in Kind::OF_A_SEGMENT {
            self.let_go(self.files.remove(&FileKey { kind, ..key }).map(|(_, file)| file));
        }
        self.unsynced.borrow_mut().remove(&key);
        self.direct.remove(&key);
    }

    /// Whether a reader still holds a file that has been let go of.
    pub fn is_still_held(&self, path: &Path) -> bool {
        self.lent.borrow().iter().filter_map(WeakFile::upgrade).any(|it| it.path() == path)
    }

    fn let_go(&self, file: Option<File>) {
        if let Some(file) = file.filter(File::is_shared) {
            let mut lent = self.lent.borrow_mut();
            lent.retain(WeakFile::is_open);
            lent.push(file.downgrade());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tailrace_runtime::OpenMode;

    use super::*;

    #[test]
    fn file_that_is_written_and_synced_again_and_again_is_noted_once() {
        let (dir, disk, files) = (tempfile::tempdir().unwrap(), Disk::real(&[]), OpenFiles::new(8));
        let file = disk.open(&dir.path().join("segment"), OpenMode::Create).unwrap();
        let key = FileKey { log: 0, base: Offset(0), edition: 0, kind: Kind::Log };
        for _ in 0..3 {
            files.note_written(key, &file, &disk);
            files.sync(key, &disk, async { Ok(()) }).now_or_never().unwrap().unwrap();
        }
        assert!(files.get(&key).is_some_and(|cached| cached.is_same(&file)));
        assert!(files.lent.borrow().is_empty());
    }
}
