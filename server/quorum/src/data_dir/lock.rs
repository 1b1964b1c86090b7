//! Keeps other brokers out of a directory.

use std::fs::{File, TryLockError};
use std::path::Path;

use super::error::Problem;

/// The open directory, locked. Locking it rather than a file in it writes nothing, and leaves
/// nothing that could be deleted from under a running broker.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Makes the directory's entries durable.
    pub fn sync(&self) -> std::io::Result<()> {
        self.0.sync_all()
    }

    pub fn take(path: &Path) -> Result<Self, Problem> {
        let dir = File::open(path).map_err(|error| Problem::Io("opened", error))?;
        match dir.try_lock() {
            Ok(()) => Ok(Self(dir)),
            Err(TryLockError::WouldBlock) => Err(Problem::Locked),
            Err(TryLockError::Error(error)) => Err(Problem::Io("locked", error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that the embedding program forked has yet to exec.
        let _ = self.0.unlock();
    }
}
