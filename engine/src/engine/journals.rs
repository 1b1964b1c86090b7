//! Sees to it that an engine never opens a log ahead of the journal that holds its newest records,
//! whichever journal it was given itself. It blocks.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tailrace_runtime::Disk;

use crate::error::Result;
use crate::format::journal::{self, OnDamage};
use crate::format::names::JOURNAL_DIR;
use crate::journal::JournalDir;

pub struct Journals {
    own: Option<(JournalDir, Box<dyn Send + Sync>)>,
    /// The directories that are known to need no replay.
    replayed: Mutex<HashSet<PathBuf>>,
}

impl Journals {
    /// Locks and replays the engine's own directory, if it has one.
    pub fn recover(own: Option<(Disk, PathBuf)>) -> Result<Journals> {
        let replayed = Mutex::new(own.iter().map(|(_, dir)| journal::real_path(dir)).collect());
        let Some((disk, dir)) = own else { return Ok(Journals { own: None, replayed }) };
        let lock = disk.lock_dir(&dir)?;
        Ok(Journals { own: Some((JournalDir::recover(&disk, &dir, &[])?, lock)), replayed })
    }

    pub fn own(&self) -> Option<&JournalDir> {
        self.own.as_ref().map(|(dir, _)| dir)
    }

    /// Call before the log in `dir` is opened. It replays the journals that the log names, and a
    /// broker's above it, and then has the log name this engine's.
    pub fn adopt(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let (named, real_dir) = (journal::dir_of(disk, dir)?, journal::real_path(dir));
        let mut replayed = self.replayed.lock().unwrap_or_else(PoisonError::into_inner);
        for other in [named.as_path()].into_iter().chain(real_dir.parent()) {
            if !replayed.contains(other) {
                replay_any(disk, other)?;
            }
        }
        // The one above is listed once, and not for each of its logs.
        replayed.extend(real_dir.parent().map(Path::to_owned));
        drop(replayed);
        let Some(own) = self.own().map(|own| journal::real_path(own.path())) else { return Ok(()) };
        if own != named {
            // Opening the log syncs its directory.
            let way = journal::way(&real_dir, &own);
            disk.replace_file(&dir.join(JOURNAL_DIR), way.as_os_str().as_bytes())?;
        }
        Ok(())
    }

    /// Call once the log in `dir` is closed, and so needs no journal.
    pub fn release(disk: &Disk, dir: &Path) -> Result<()> {
        Ok(disk.remove_file(&dir.join(JOURNAL_DIR))?)
    }
}

fn replay_any(disk: &Disk, dir: &Path) -> Result<()> {
    let entries = match disk.list(dir) {
        Err(error) if error.is_not_found() => return Ok(()),
        other => other?,
    };
    if entries.iter().any(|entry| journal::is_journal(&entry.name)) {
        let _lock = disk.lock_dir(dir)?;
        journal::replay(disk, dir, &[], OnDamage::Refuse)?;
    }
    // A replay may have been killed before its removals were durable.
    Ok(disk.sync_dir(dir)?)
}
