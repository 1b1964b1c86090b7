//! Why an import did not happen.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = ImportError> = std::result::Result<T, E>;

/// What a refusal advises when Kafka's own recovery is the cure.
pub const LET_KAFKA_RECOVER: &str = "start Kafka, let it recover, and stop it cleanly";

/// For the operator. A refusal has a line for each reason.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// Importing would lose something, or is not what was meant.
    #[error("{0}")]
    Refused(String),
    /// The operating system refused.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// A log could not be read or opened.
    #[error(transparent)]
    Log(#[from] tailrace_engine::Error),
    /// The new metadata store could not be made.
    #[error("cannot store the metadata: {0}")]
    Store(Box<dyn std::error::Error + Send + Sync>),
}

impl From<tailrace_runtime::Error> for ImportError {
    fn from(error: tailrace_runtime::Error) -> ImportError {
        ImportError::Log(error.into())
    }
}

pub fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(ImportError::Refused(why.into()))
}

/// Names the file in an I/O error.
pub trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| ImportError::Io { action, path: path.into(), cause: cause.into() })
    }
}
