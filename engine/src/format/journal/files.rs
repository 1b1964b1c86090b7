//! The names of a journal and of its marker, and the order in which they come and go.
//!
//! The marker is an empty file that says "this journal must be replayed". It is made after the journal
//! and removed before it, so a marker alone means that someone else has removed acknowledged records.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tailrace_runtime::{Disk, OpenMode};

use crate::error::Result;

const PREFIX: &str = "tailrace.journal.";

/// No pattern that is meant for journals matches this.
const MARKER_PREFIX: &str = "tailrace.replay-due.";

pub(crate) fn path(dir: &Path, number: usize) -> PathBuf {
    dir.join(format!("{PREFIX}{number}"))
}

fn marker_path(dir: &Path, number: usize) -> PathBuf {
    dir.join(format!("{MARKER_PREFIX}{number}"))
}

fn number_of(name: &str) -> Option<usize> {
    let digits = name.strip_prefix(PREFIX).or_else(|| name.strip_prefix(MARKER_PREFIX))?;
    digits.parse().ok().filter(|number: &usize| number.to_string() == digits)
}

/// Whether a file of this name is a journal.
pub fn is_journal(name: &str) -> bool {
    name.starts_with(PREFIX) && needs_replay(name)
}

/// Whether it is a journal, or says that there should be one.
pub fn needs_replay(name: &str) -> bool {
    number_of(name).is_some()
}

/// The journals that `dir` has, or should have.
pub(super) fn numbers(disk: &Disk, dir: &Path) -> Result<BTreeSet<usize>> {
    Ok(disk.list(dir)?.iter().filter_map(|entry| number_of(&entry.name)).collect())
}

/// Makes a new journal's name durable, and then its marker.
pub(crate) fn mark(disk: &Disk, dir: &Path, number: usize) -> Result<()> {
    disk.sync_dir(dir)?;
    disk.open(&marker_path(dir, number), OpenMode::Create)?;
    Ok(disk.sync_dir(dir)?)
}

/// Removes these journals, whose records are in their segments.
pub(crate) fn remove(disk: &Disk, dir: &Path, numbers: &BTreeSet<usize>) -> Result<()> {
    if !numbers.is_empty() {
        numbers.iter().try_for_each(|&number| disk.remove_file(&marker_path(dir, number)))?;
        disk.sync_dir(dir)?;
        numbers.iter().try_for_each(|&number| disk.remove_file(&path(dir, number)))?;
    }
    // Even with none to remove: a process may have been killed right after it removed one, and a
    // power cut must not bring that back once the logs have moved on.
    Ok(disk.sync_dir(dir)?)
}

/// Removes what a crash left of journals that were being made.
pub(super) fn remove_drafts(disk: &Disk, dir: &Path) -> Result<()> {
    let mut entries = disk.list(dir)?;
    entries.retain(|entry| entry.name.strip_suffix(".tmp").is_some_and(is_journal));
    Ok(entries.iter().try_for_each(|entry| disk.remove_file(&dir.join(&entry.name)))?)
}
