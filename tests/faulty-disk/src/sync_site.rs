//! Tells apart the places that ask for a sync, so that a test can take out one at a time.

use std::panic::Location;
use std::path::Path;

/// One line that syncs, and one kind of file that it does so for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncSite {
    /// The source file, from the root of the workspace.
    pub file: &'static str,
    /// The line in it.
    pub line: u32,
    /// The name of the file or directory without its digits, such as `.log`.
    pub target: String,
}

impl SyncSite {
    pub(crate) fn new(caller: &'static Location<'static>, path: &Path) -> SyncSite {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let target = name.chars().filter(|letter| !letter.is_ascii_digit()).collect();
        SyncSite { file: caller.file(), line: caller.line(), target }
    }
}
