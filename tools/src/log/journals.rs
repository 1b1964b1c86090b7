//! Finds the journals that bear on a directory, and tells a crash's from a running broker's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};
use tailrace_engine::Result;
use tailrace_engine::format::journal::{self, Contents, Journaled};
use tailrace_runtime::Disk;

/// A directory that may be a partition's, with the directory that would have its journals.
pub struct LogPath {
    pub dir: PathBuf,
    pub root: PathBuf,
}

impl LogPath {
    pub fn new(disk: &Disk, dir: &Path) -> anyhow::Result<LogPath> {
        let dir = std::path::absolute(Path::new(".").join(dir))?;
        let named = journal::dir_of(disk, &dir)?;
        // A partition's directory may be a link, and then its journals are beside the link.
        let beside_link = dir.parent().filter(|_| dir.is_symlink() && !are_in(disk, &named));
        Ok(LogPath { root: beside_link.map_or(named, Path::to_owned), dir })
    }

    /// Those journals, without their other logs.
    pub fn journals(&self, disk: &Disk) -> Result<Vec<Contents>> {
        // One may be allowed into a directory, and not to list the one above it.
        if !are_in(disk, &self.root) {
            return Ok(Vec::new());
        }
        let mut journals = journal::inspect(disk, &self.root)?;
        let own = self.dir.canonicalize().ok();
        for journal in &mut journals {
            journal.logs.retain(|log| log.dir.canonicalize().ok() == own);
        }
        Ok(journals)
    }
}

/// Whether `dir` is seen to hold a journal, or to lack one.
pub fn are_in(disk: &Disk, dir: &Path) -> bool {
    disk.list(dir).is_ok_and(|entries| entries.iter().any(|it| journal::needs_replay(&it.name)))
}

/// `offsets 5 to 9`
pub fn offsets(log: &Journaled) -> String {
    format!("offsets {} to {}", log.offsets().start, log.offsets().end.0 - 1)
}

/// Whether a broker is seen to hold `dir`. Trying the lock could turn away one that is starting.
/// A broker in another PID namespace is not seen.
pub fn is_locked(dir: &Path) -> bool {
    let (Ok(file), Ok(locks)) = (dir.metadata(), std::fs::read_to_string("/proc/locks")) else {
        return false;
    };
    let id = format!("{:02x}:{:02x}:{}", major(file.dev()), minor(file.dev()), file.ino());
    locks.split_whitespace().any(|word| word == id)
}
