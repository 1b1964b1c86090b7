//! Takes records out of a log's directory, in an order that a crash can interrupt anywhere. It blocks.

use std::path::Path;

use tailrace_runtime::{Disk, IoOwner, OpenMode};

use crate::error::Result;
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::Manifest;
use crate::format::names::{self, Kind};
use crate::format::segment::Segment;
use crate::format::{History, synced};
use crate::types::{Mark, Offset};

const COPY_STEP_BYTES: u64 = 1 << 20;

/// The removal of all that follows a batch.
pub struct Cut {
    pub at: Mark,
    /// One that trusts nothing after the cut.
    pub checkpoint: Checkpoint,
    pub later_segments: Vec<Offset>,
    /// Whether committed records go. The kernel sends pages, not copies, so bytes that may be queued
    /// on a socket are left in the old file, and the log goes on in a copy.
    ///
    /// After a crash the stored high watermark may be behind what the dead process was sending, but
    /// copying for that would cost every returning leader a segment for each partition. Such records
    /// are cut only after an unclean election, and clients check CRCs.
    pub needs_copy: bool,
}

impl Cut {
    pub fn apply(&self, disk: &Disk, dir: &Path) -> Result<()> {
        synced::remove(disk, dir)?;
        self.checkpoint.write(disk, dir)?;
        for &base in self.later_segments.iter().rev() {
            Segment::remove_files(disk, dir, base)?;
        }
        disk.sync_dir(dir)?;
        let (path, size_bytes) = (Kind::Log.path(dir, self.at.segment), self.at.position);
        let old = disk.open(&path, OpenMode::Write)?;
        if !self.needs_copy {
            return Ok(old.cut_to(size_bytes)?);
        }
        Ok(disk.replace_file_with(&path, |new| {
            let mut buffer = Vec::new();
            (0..size_bytes).step_by(COPY_STEP_BYTES as usize).try_for_each(|position| {
                buffer.resize((size_bytes - position).min(COPY_STEP_BYTES) as usize, 0);
                disk.read_cold(&old, IoOwner::CATCH_UP, &mut buffer, position)?;
                new.write_all_at(&buffer, position)
            })
        })?)
    }
}

/// Has a log that has been cut down to nothing begin at `base`.
pub fn start_again(disk: &Disk, dir: &Path, base: Offset, history: Option<History>) -> Result<()> {
    remove_all(disk, dir)?;
    history.map_or(Ok(()), |history| history.write(disk, dir, base))?;
    Segment::create_files(disk, dir, base).map(drop)
}

/// What describes the segment goes before it does.
fn remove_all(disk: &Disk, dir: &Path) -> Result<()> {
    // The cut must not be outlived by the removal of its checkpoint, nor that by the copy of it.
    Manifest::remove(disk, dir)?;
    disk.sync_dir(dir)?;
    disk.remove_file(&dir.join(names::CHECKPOINT))?;
    disk.sync_dir(dir)?;
    disk.remove_file(&dir.join(names::EPOCHS))?;
    let mut bases = Vec::new();
    for entry in disk.list(dir)? {
        match names::parse(&entry.name) {
            Some((Kind::Log, base)) => bases.push(base),
            Some((Kind::Snapshot, _)) => disk.remove_file(&dir.join(entry.name))?,
            _ => {}
        }
    }
    disk.sync_dir(dir)?;
    bases.into_iter().try_for_each(|base| Segment::remove_files(disk, dir, base))?;
    Ok(disk.sync_dir(dir)?)
}
