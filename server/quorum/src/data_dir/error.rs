//! Why a data directory cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use tailrace_metadata::NodeId;

/// One line, for the operator.
#[derive(Debug, thiserror::Error)]
#[error("data directory {} {problem}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot be {0}: {1}")]
    Io(&'static str, io::Error),
    #[error("is locked by another running broker")]
    Locked,
    #[error(
        "belongs to Apache Kafka (it holds {0}); give Tailrace a directory of its own, which `tailrace import` can fill"
    )]
    Kafka(&'static str),
    #[error("holds an import that did not finish; run `tailrace import` again")]
    Importing,
    #[error("has format version {0}, which this release cannot read; run a newer one")]
    NewerFormat(u32),
    #[error("belongs to node {found}, but node.id is {expected}")]
    OtherNode { found: NodeId, expected: NodeId },
    #[error("has a damaged tailrace.identity: {0}")]
    Damaged(String),
    #[error("has a metadata store but no tailrace.identity; restore that file")]
    IdentityMissing,
    #[error("has lost its metadata store; restore metadata/, or start in an empty directory")]
    StoreMissing,
    #[error("needs the metadata store of directory id {0}, which is in none of log.dirs")]
    StoreElsewhere(String),
    #[error("belongs to another broker than {} does", .0.display())]
    OtherBroker(PathBuf),
    #[error("is a copy of {}", .0.display())]
    Copy(PathBuf),
    #[error("is missing, empty or not in log.dirs (to give up its records, remove its line from {})", .0.display())]
    Absent(PathBuf),
}

impl Problem {
    pub fn at(self, path: &Path) -> DataDirError {
        DataDirError { path: path.to_owned(), problem: self }
    }

    /// Whether a failing disk can explain it. The others are mistakes of configuration.
    pub fn is_fault(&self) -> bool {
        matches!(self, Problem::Io(..) | Problem::Damaged(_))
    }
}
