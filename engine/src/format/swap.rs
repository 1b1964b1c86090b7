//! Replaces a run of sealed segments with one compacted segment, atomically. It blocks.
//!
//! The new segment is written under a temporary name, which recovery would remove. Renaming it to a
//! name that states the run's offsets is the commit: from then on, recovery finishes the job.

use std::ops::Range;
use std::path::{Path, PathBuf};

use tailrace_runtime::{DirEntry, Disk};

use super::index::Which;
use super::names::{self, Kind};
use crate::error::Result;
use crate::types::Offset;

const EXTENSION: &str = ".tailrace-swap";

/// Where a file of the new segment is written.
pub fn draft_path(dir: &Path, base: Offset, kind: Kind) -> PathBuf {
    kind.path(dir, base).with_added_extension("tmp")
}

fn swap_path(dir: &Path, run: &Range<Offset>) -> PathBuf {
    dir.join(format!("{:020}-{:020}{EXTENSION}", run.start.0, run.end.0))
}

pub fn abandon(disk: &Disk, dir: &Path, base: Offset) -> Result<()> {
    Ok(Kind::OF_A_SEGMENT
        .iter()
        .try_for_each(|&kind| disk.remove_file(&draft_path(dir, base, kind)))?)
}

/// Commits the synced drafts to replace the segments whose base offsets are in `run`. If this
/// fails for lack of space, nothing has changed.
pub fn commit(disk: &Disk, dir: &Path, run: &Range<Offset>) -> Result<()> {
    Ok(disk.rename(&draft_path(dir, run.start, Kind::Log), &swap_path(dir, run))?)
}

/// Follows [`commit`].
pub fn install(disk: &Disk, dir: &Path, run: &Range<Offset>, has_aborts: bool) -> Result<()> {
    finish(disk, dir, run)?;
    if has_aborts {
        // First, since it is rebuilt only while the others are missing.
        disk.rename(&draft_path(dir, run.start, Kind::Aborts), &Kind::Aborts.path(dir, run.start))?;
        disk.sync_dir(dir)?;
    }
    for kind in Which::BOTH.map(Which::kind) {
        disk.rename(&draft_path(dir, run.start, kind), &kind.path(dir, run.start))?;
    }
    Ok(disk.sync_dir(dir)?)
}

/// Completes a swap that a crash interrupted. The new segment is left without indexes. Returns what
/// the directory then holds.
pub fn finish_any(disk: &Disk, dir: &Path) -> Result<Vec<DirEntry>> {
    let (entries, mut has_changed) = (disk.list(dir)?, false);
    for entry in &entries {
        let offset = |digits: &str| digits.parse().ok().map(Offset);
        let run = entry.name.strip_suffix(EXTENSION).and_then(|stem| stem.split_once('-'));
        if let Some(run) = run.and_then(|(start, end)| Some(offset(start)?..offset(end)?)) {
            finish(disk, dir, &run)?;
            has_changed = true;
        }
    }
    if has_changed { Ok(disk.list(dir)?) } else { Ok(entries) }
}

fn finish(disk: &Disk, dir: &Path, run: &Range<Offset>) -> Result<()> {
    disk.sync_dir(dir)?;
    for entry in disk.list(dir)? {
        let is_replaced = match names::parse(&entry.name) {
            Some((Kind::Log | Kind::Snapshot, base)) => run.contains(&base) && base != run.start,
            Some((_, base)) => run.contains(&base),
            None => false,
        };
        if is_replaced {
            disk.remove_file(&dir.join(entry.name))?;
        }
    }
    // Once the name that states the run is gone, nothing would remove what is left of it.
    disk.sync_dir(dir)?;
    Ok(disk.rename(&swap_path(dir, run), &Kind::Log.path(dir, run.start))?)
}
