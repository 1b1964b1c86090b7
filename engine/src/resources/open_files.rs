//! The files that a shard keeps open for its logs, within its share of the process's limit.

use std::cell::{Cell, RefCell};
use std::path::Path;

use tailrace_runtime::{File, WeakFile};

use super::cache::Cache;
use crate::format::names::Kind;
use crate::types::Offset;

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
    files: Cache<FileKey, File>,
    /// Second handles to log files, for direct reads. `None` where the filesystem has none.
    direct: Cache<FileKey, Option<File>>,
    /// Files that were in use when they left `files`. Each addition clears out the closed ones.
    lent: RefCell<Vec<WeakFile>>,
    next_log_key: Cell<u64>,
}

impl OpenFiles {
    pub fn new(limit: usize) -> OpenFiles {
        OpenFiles {
            files: Cache::new(limit - limit / 8),
            direct: Cache::new(limit / 8),
            lent: RefCell::default(),
            next_log_key: Cell::new(0),
        }
    }

    pub fn new_log_key(&self) -> u64 {
        self.next_log_key.replace(self.next_log_key.get() + 1)
    }

    pub fn get(&self, key: &FileKey) -> Option<File> {
        self.files.get(key)
    }

    pub fn put(&self, key: FileKey, file: File) {
        self.let_go(self.files.put(key, file));
    }

    pub fn get_direct(&self, key: &FileKey) -> Option<Option<File>> {
        self.direct.get(key)
    }

    pub fn put_direct(&self, key: FileKey, file: Option<File>) {
        self.direct.put(key, file);
    }

    /// Lets go of every file of the segment whose log file this is.
    pub fn close_segment(&self, key: FileKey) {
        for kind in Kind::OF_A_SEGMENT {
            self.let_go(self.files.remove(&FileKey { kind, ..key }));
        }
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
