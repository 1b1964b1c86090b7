//! The engine's one error type. It is cheap to clone, because many appends can share one outcome.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::batch::BatchError;
use crate::types::Offset;

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an engine call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused. A failed append stored nothing and may be tried again.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A file does not hold what was written to it.
    #[error("{} is damaged at byte {position}: {detail}", path.display())]
    #[non_exhaustive]
    Corrupt {
        /// The file.
        path: PathBuf,
        /// Where in it the damage starts.
        position: u64,
        /// What is wrong there.
        detail: String,
    },
    /// A later release wrote this file. Nothing was changed.
    #[error("{} has format version {version}, which is newer than this release", path.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u16,
    },
    /// A sync failed, so the logs in this directory refuse all work until they are recovered by a
    /// new engine. Holds the first failure.
    #[error("the directory is offline: {0}")]
    Offline(Arc<Error>),
    /// The directory's volume has reached its free-space floor. Appends work again once it has room.
    #[error("the disk under {} is full", .0.display())]
    DiskFull(PathBuf),
    /// The disk has not ended a write for too long. The batch may yet be stored.
    #[error("the disk under {} hangs", .0.display())]
    DiskHung(PathBuf),

    /// The batch was refused, or was found damaged when it was read.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// The log does not reach this offset, or no longer does.
    #[error("offset {offset} is outside the log, which spans {start} to {end}")]
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The offset asked for.
        offset: Offset,
        /// The log's first offset.
        start: Offset,
        /// The offset after its last record.
        end: Offset,
    },
    /// An idempotent batch is neither the producer's next nor one of its last five.
    #[error("producer {producer_id} sent sequence {sequence} where {expected} was due")]
    #[non_exhaustive]
    OutOfOrderSequence {
        /// The producer.
        producer_id: i64,
        /// The batch's base sequence.
        sequence: i32,
        /// The one that would be accepted.
        expected: i32,
    },
    /// The producer has already written with a later epoch.
    #[error("producer {producer_id} sent epoch {epoch} after epoch {current}")]
    #[non_exhaustive]
    StaleProducerEpoch {
        /// The producer.
        producer_id: i64,
        /// The batch's epoch.
        epoch: i16,
        /// The latest epoch seen.
        current: i16,
    },
    /// Only a broker's transactions meet this.
    #[error(transparent)]
    Transaction(#[from] Untimely),
    /// The log in this directory is open already, here or in another process.
    #[error("{} is in use", .0.display())]
    InUse(PathBuf),
    /// The log was closed, or the engine has stopped.
    #[error("the log is closed")]
    Closed,
    /// The engine cannot run with these options on this machine. The text names the fix.
    #[error("{0}")]
    Setup(String),
}

/// How a batch is out of step with its producer's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untimely {
    /// It should be verified again.
    #[error("a marker came between the batch's verification and its write")]
    Overtaken,
    /// It is not transactional.
    #[error("the producer has a transaction open")]
    Outside,
    /// It is a marker.
    #[error("a later coordinator has written a marker for the producer")]
    StaleCoordinator,
}

impl From<tailrace_runtime::Error> for Error {
    fn from(error: tailrace_runtime::Error) -> Error {
        use tailrace_runtime::Error as Runtime;
        match error {
            Runtime::Io { action, path, cause } => Error::Io { action, path, cause },
            Runtime::EndsEarly { path, position } => {
                Error::corrupt(&path, position, "the file ends early")
            }
            Runtime::Offline(cause) => {
                let ours = cause.downcast_ref::<Error>().cloned();
                let first = ours.or_else(|| Some(cause.downcast_ref::<Runtime>()?.clone().into()));
                Error::Offline(Arc::new(first.unwrap_or_else(|| Error::Setup(cause.to_string()))))
            }
            Runtime::DiskFull(dir) => Error::DiskFull(dir),
            Runtime::InUse(dir) => Error::InUse(dir),
            Runtime::Stopped => Error::Closed,
            Runtime::Setup(problem) => Error::Setup(problem),
        }
    }
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path, cause: io::Error) -> Error {
        Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) }
    }

    pub(crate) fn corrupt(path: &Path, position: u64, detail: impl ToString) -> Error {
        Error::Corrupt { path: path.to_owned(), position, detail: detail.to_string() }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Error::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn would_block(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::WouldBlock)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// For background work, which the next round does again. A disk that is offline or full reports that
/// itself.
pub(crate) fn report(result: Result<()>) {
    match result {
        Ok(()) | Err(Error::Offline(_) | Error::DiskFull(_) | Error::Closed) => {}
        Err(error) => tracing::warn!("{error}"),
    }
}
