//! Reads again, as a slow client takes them, bytes whose copy has been dropped.
//!
//! Their batches were checked in that copy. A checksum of each step shows that the disk still gives the same.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use super::disk::Disk;
use super::file::FileRange;
use super::shard_io::Io;
use crate::device::IoOwner;
use crate::error::Result;

/// The most that is read at once, and so all that a connection holds outside the budget.
pub(super) const REREAD_BYTES: usize = 64 << 10;

/// The CRC-32C of each step of a range.
pub struct Sums {
    start: u64,
    end: u64,
    steps: Vec<u32>,
}

impl FileRange {
    /// The end of this range, of which `copy` is a checked copy that is about to be dropped.
    pub fn in_place_of(&self, copy: &[Bytes]) -> FileRange {
        let size_bytes = copy.iter().map(Bytes::len).sum();
        let (mut steps, mut crc) = (Vec::new(), Digest::new(CrcAlgorithm::Crc32Iscsi));
        let mut done_bytes = 0;
        for mut piece in copy.iter().map(|it| &it[..]) {
            while !piece.is_empty() {
                let part;
                (part, piece) =
                    piece.split_at(piece.len().min(REREAD_BYTES - done_bytes % REREAD_BYTES));
                crc.update(part);
                done_bytes += part.len();
                if done_bytes.is_multiple_of(REREAD_BYTES) || done_bytes == size_bytes {
                    steps.push(crc.finalize_reset() as u32);
                }
            }
        }
        let end = self.position + self.size_bytes as u64;
        let start = end - size_bytes as u64;
        let sums = Some(Arc::new(Sums { start, end, steps }));
        FileRange { file: self.file.clone(), position: start, size_bytes, sums }
    }
}

impl Io {
    /// One step of `range` from the disk, beginning at `position`.
    pub async fn reread(
        &self,
        disk: &Disk,
        owner: IoOwner,
        range: &FileRange,
        position: u64,
    ) -> Result<Bytes> {
        let (file, left_bytes) =
            (&range.file, range.size_bytes - (position - range.position) as usize);
        let Some(sums) = &range.sums else {
            let size_bytes = left_bytes.min(REREAD_BYTES);
            return self.read_uncached(disk, file, owner, position, size_bytes).await;
        };
        let step = (position - sums.start) as usize / REREAD_BYTES;
        let from = sums.start + (step * REREAD_BYTES) as u64;
        let size_bytes = REREAD_BYTES.min((sums.end - from) as usize);
        let bytes = self.read_uncached(disk, file, owner, from, size_bytes).await?;
        if crc_fast::crc32_iscsi(&bytes) != sums.steps[step] {
            let detail = format!("the bytes from {from} have changed since they were checked");
            return Err(file.error("read", io::Error::new(io::ErrorKind::InvalidData, detail)));
        }
        let skipped = (position - from) as usize;
        Ok(bytes.slice(skipped..size_bytes.min(skipped + left_bytes)))
    }
}
