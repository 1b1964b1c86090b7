//! The names of the files in a log's directory.

use std::path::{Path, PathBuf};

use crate::types::Offset;

pub const CHECKPOINT: &str = "tailrace.checkpoint";
pub const MANIFEST: &str = "tailrace.manifest";
pub const SYNCED: &str = "tailrace.synced";
/// With `.tmp`, the copy of a segment that is being repaired.
pub const PATCH: &str = "tailrace.patch";
pub const EPOCHS: &str = "leader-epoch-checkpoint";
/// Kafka's file for the topic's id. The engine never writes it.
pub const TOPIC: &str = "partition.metadata";
/// Holds the path of the directory where an [`Engine`](crate::Engine) journals this log.
pub const JOURNAL_DIR: &str = "tailrace.journal-dir";

/// The files that are named by an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Log,
    OffsetIndex,
    TimeIndex,
    /// Only a segment in which a transaction was aborted has one.
    Aborts,
    Snapshot,
}

impl Kind {
    pub const OF_A_SEGMENT: [Kind; 4] =
        [Kind::Log, Kind::OffsetIndex, Kind::TimeIndex, Kind::Aborts];

    fn extension(self) -> &'static str {
        match self {
            Kind::Log => "log",
            Kind::OffsetIndex => "index",
            Kind::TimeIndex => "timeindex",
            Kind::Aborts => "txnindex",
            Kind::Snapshot => "snapshot",
        }
    }

    /// The size of an index's entries. Other files count in bytes.
    pub const fn entry_bytes(self) -> usize {
        match self {
            Kind::OffsetIndex => 8,
            Kind::TimeIndex => 12,
            Kind::Aborts => 34,
            Kind::Log | Kind::Snapshot => 1,
        }
    }

    pub fn path(self, dir: &Path, offset: Offset) -> PathBuf {
        dir.join(format!("{:020}.{}", offset.0, self.extension()))
    }
}

pub fn parse(name: &str) -> Option<(Kind, Offset)> {
    let (digits, extension) = name.split_once('.')?;
    let mut kinds = Kind::OF_A_SEGMENT.into_iter().chain([Kind::Snapshot]);
    let kind = kinds.find(|kind| kind.extension() == extension)?;
    let is_offset = digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some((kind, Offset(digits.parse().ok().filter(|_| is_offset)?)))
}

/// Whether this is what an interrupted replacement of one of our files left behind.
pub fn is_leftover(name: &str) -> bool {
    name.strip_suffix(".tmp").is_some_and(|it| {
        [CHECKPOINT, MANIFEST, PATCH, EPOCHS, JOURNAL_DIR].contains(&it) || parse(it).is_some()
    })
}
