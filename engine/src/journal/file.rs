//! Makes a journal's file, extends it and writes its header. It blocks.
//!
//! New space is filled with zeros and synced before a frame goes there. A write to a hole, or past
//! the end, would also have to store the filesystem's own records, and could find the disk full.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use tailrace_runtime::{Buffer, Disk, File, Flush, OpenMode, PIECE_BYTES};

use crate::error::{Error, Result};
use crate::format::journal::files;
use crate::format::journal::layout::{BLOCK_BYTES, FRAMES_START, Header};

const MAX_REST: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct JournalFile {
    /// Frames have a descriptor to themselves, since each one hears of a failed sync just once.
    pub frames: File,
    pub flush: Flush,
    upkeep: File,
}

impl JournalFile {
    /// It appears whole, or not at all.
    pub fn create(
        disk: &Disk,
        (dir, number): (&Path, usize),
        header: &Header,
        size_bytes: u64,
    ) -> Result<JournalFile> {
        let path = &files::path(dir, number);
        let (mut mode, mut flush) = (OpenMode::DirectWrite, Flush::AfterWrite);
        disk.replace_file_with(path, |buffered| {
            let block = Buffer::zeroed(BLOCK_BYTES);
            let direct = disk.open(buffered.path(), mode);
            let direct =
                direct.and_then(|file| file.write_all_at(block.as_ref(), 0).map(|()| file));
            let file = match direct.map_err(Error::from) {
                // The filesystem has no direct writes, or none of this size.
                Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::InvalidInput => {
                    mode = OpenMode::Write;
                    buffered.clone()
                }
                other => other?,
            };
            write_zeros(&file, 0..size_bytes)?;
            flush = file.choose_flush(block.as_ref(), FRAMES_START)?;
            put_header(&file, header)
        })?;
        files::mark(disk, dir, number)?;
        Ok(JournalFile { frames: disk.open(path, mode)?, flush, upkeep: disk.open(path, mode)? })
    }

    pub fn extend(&self, range: Range<u64>) -> Result<()> {
        write_zeros(&self.upkeep, range)?;
        Ok(self.upkeep.sync()?)
    }

    pub fn store_header(&self, header: &Header) -> Result<()> {
        put_header(&self.upkeep, header)?;
        Ok(self.upkeep.sync()?)
    }
}

/// In small pieces with rests between them. A write past the end locks the whole file, and such writes
/// back to back keep a frame out for milliseconds.
fn write_zeros(file: &File, range: Range<u64>) -> Result<()> {
    let piece = |position: u64| (range.end - position).min(PIECE_BYTES as u64) as usize;
    let zeros = Buffer::zeroed(piece(range.start));
    for position in range.clone().step_by(PIECE_BYTES) {
        let started = Instant::now();
        file.write_all_at(&zeros.as_ref()[..piece(position)], position)?;
        std::thread::sleep(started.elapsed().min(MAX_REST));
    }
    Ok(())
}

fn put_header(file: &File, header: &Header) -> Result<()> {
    let mut block = Buffer::zeroed(BLOCK_BYTES);
    header.encode(block.as_mut());
    Ok(file.write_all_at(block.as_ref(), header.position())?)
}
