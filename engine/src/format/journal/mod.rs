//! `tailrace.journal.N`: the appends that one shard has acknowledged and that its segments may lack.
//! `docs/reference/journal.md` has the layout. All of this blocks.
//!
//! A journal exists only while its shard runs, and after a crash.

pub(crate) mod files;
pub(crate) mod layout;
mod read;
mod replay;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

pub use files::{is_journal, needs_replay};
pub use read::{Contents, Journaled, Write};
pub use replay::{OnDamage, Replayed, replay};
use tailrace_runtime::Disk;

use super::names;
use crate::error::{Error, Result};

/// What each journal in `dir` holds. One that should be there and is not counts as damaged. It
/// changes nothing.
pub fn inspect(disk: &Disk, dir: &Path) -> Result<Vec<Contents>> {
    let read = |path: PathBuf| match Contents::read(disk, &path) {
        Err(error) if error.is_not_found() => {
            let detail = "it has been removed, and may have held acknowledged records";
            Ok(Contents { damage: vec![Error::corrupt(&path, 0, detail)], path, logs: Vec::new() })
        }
        other => other,
    };
    files::numbers(disk, dir)?.into_iter().map(|number| read(files::path(dir, number))).collect()
}

/// Where the journals of the log in `dir` are: in the directory that it names, or else the one above.
pub fn dir_of(disk: &Disk, dir: &Path) -> Result<PathBuf> {
    let named = disk.read_file(&dir.join(names::JOURNAL_DIR))?.map(OsString::from_vec);
    Ok(real_path(&dir.join(named.unwrap_or_else(|| "..".into()))))
}

/// With no links in it, if it exists.
pub(crate) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The relative path to `to` from a [`real_path`]. Logs and journals name each other in this way, so
/// that a copy of both never leads to the originals.
pub(crate) fn way(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(to.components().skip(shared)).collect()
}

/// Tells the log in `dir` from one of another topic id that has had the same directory name.
pub(crate) fn topic_mark(disk: &Disk, dir: &Path) -> Result<u32> {
    Ok(disk.read_file(&dir.join(names::TOPIC))?.map_or(0, |text| crc_fast::crc32_iscsi(&text)))
}
