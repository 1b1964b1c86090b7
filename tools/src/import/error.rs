//! What an import's errors share. They are for the operator, and a refusal has a line for each reason.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// What a refusal advises when Kafka's own recovery is the cure.
pub const LET_KAFKA_RECOVER: &str = "start Kafka, let it recover, and stop it cleanly";

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

/// Names the file in an I/O error.
pub trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| FileError { action, path: path.into(), cause: cause.into() }.into())
    }
}
