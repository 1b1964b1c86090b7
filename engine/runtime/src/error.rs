//! Why a disk or a shard failed. It is cheap to clone, because many callers can share one outcome.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The result of a call to a disk or a shard.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a disk or a shard failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A file is shorter than its reader knew it to be.
    #[error("{} is damaged at byte {position}: the file ends early", path.display())]
    EndsEarly {
        /// The file.
        path: PathBuf,
        /// Where it ends.
        position: u64,
    },
    /// What the directory's files hold is no longer known. Holds the first failure.
    #[error("the directory is offline: {0}")]
    Offline(Arc<dyn std::error::Error + Send + Sync>),
    /// The directory's volume has reached its free-space floor.
    #[error("the disk under {} is full", .0.display())]
    DiskFull(PathBuf),
    /// The directory is locked, here or in another process.
    #[error("{} is in use", .0.display())]
    InUse(PathBuf),
    /// The shards have stopped.
    #[error("the shards have stopped")]
    Stopped,
    /// Shards cannot run with these options on this machine. The text names the fix.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Error {
        Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    /// Whether the file or directory does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
