//! Keeps a release that knows no journals out of a directory which may hold one.
//!
//! Both functions block, and are for the process that has locked the directory. A broker calls them only
//! after [`DataDirs::record`](super::DataDirs::record), which writes the identity as it was read.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::error::{DataDirError, Problem};
use super::identity::Identity;

/// A journal, and the marker that outlives one which has been removed by hand.
const JOURNAL_PREFIXES: [&str; 2] = ["tailrace.journal.", "tailrace.replay-due."];

/// Must return before a journal is made in `dir`.
pub fn allow_journals(dir: &Path) -> Result<(), DataDirError> {
    Identity::set_may_hold_journals(dir, true).map_err(|problem| problem.at(dir))
}

/// Lets older releases open `dir` again, unless it still holds a journal. None may be made afterwards.
pub fn disallow_journals(dir: &Path) -> Result<(), DataDirError> {
    if has_journal(dir).map_err(|error| Problem::Io("read", error).at(dir))? {
        return Ok(());
    }
    // A journal that came back after a power cut could be replayed over what an older release wrote.
    let synced = File::open(dir).and_then(|dir| dir.sync_all());
    synced.map_err(|error| Problem::Io("synced", error).at(dir))?;
    Identity::set_may_hold_journals(dir, false).map_err(|problem| problem.at(dir))
}

fn has_journal(dir: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let number = JOURNAL_PREFIXES.iter().find_map(|it| name.to_str()?.strip_prefix(it));
        // A topic may have such a name, but its partitions' names end in `-` and a number.
        if number.is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit())) {
            return Ok(true);
        }
    }
    Ok(false)
}
