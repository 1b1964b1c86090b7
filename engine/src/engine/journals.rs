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
    /// The directories above logs that have been looked at. Each is listed once, and not for every log.
    parents: Mutex<HashSet<PathBuf>>,
}

impl Journals {
    /// Locks and replays the engine's own directory, if it has one.
    pub fn recover(own: Option<(Disk, PathBuf)>) -> Result<Journals> {
        let parents = Mutex::default();
        let Some((disk, dir)) = own else { return Ok(Journals { own: None, parents }) };
        let lock = disk.lock_dir(&dir)?;
        Ok(Journals { own: Some((JournalDir::recover(&disk, &dir, &[])?, lock)), parents })
    }

    pub fn own(&self) -> Option<&JournalDir> {
        self.own.as_ref().map(|(dir, _)| dir)
    }

    /// Call before the log in `dir` is opened. It replays the journals that the log names, and a
    /// broker's above it, and then has the log name this engine's.
    pub fn adopt(&self, disk: &Disk, dir: &Path) -> Result<()> {
        let (pointer, real_dir) = (dir.join(JOURNAL_DIR), journal::real_path(dir));
        let named = disk.read_file(&pointer)?.map(|_| journal::dir_of(disk, dir)).transpose()?;
        let own = self.own().map(|own| journal::real_path(own.path()));
        let mut parents = self.parents.lock().unwrap_or_else(PoisonError::into_inner);
        let parent = real_dir.parent().filter(|&parent| !parents.contains(parent));
        for other in named.as_deref().into_iter().chain(parent) {
            if Some(other) != own.as_deref() {
                replay_any(disk, other)?;
            }
        }
        parents.extend(parent.map(Path::to_owned));
        drop(parents);
        if let Some(own) = own.filter(|own| Some(own) != named.as_ref()) {
            // Opening the log syncs its directory.
            disk.replace_file(&pointer, journal::way(&real_dir, &own).as_os_str().as_bytes())?;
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
    if entries.iter().any(|entry| journal::needs_replay(&entry.name)) {
        let _lock = disk.lock_dir(dir)?;
        journal::replay(disk, dir, &[], OnDamage::Refuse)?;
    }
    // A replay may have been killed before its removals were durable.
    Ok(disk.sync_dir(dir)?)
}
