//! Records for a sender that must copy them, such as one that encrypts.

use bytes::Bytes;

use super::cpu_share::ColdStep;
use super::disk::Disk;
use super::file::{FileRange, Residency};
use super::reread::REREAD_BYTES;
use super::shard_io::Io;
use crate::device::IoOwner;
use crate::error::Result;

impl FileRange {
    /// Copies its start to `buffer`, as much as fits, if the page cache can give that with no wait.
    pub fn copy_resident<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let len = buffer.len().min(self.size_bytes);
        let buffer = &mut buffer[..len];
        (!self.is_cold() && self.file.read_resident(buffer, self.position)).then_some(buffer)
    }

    /// Leaves out its first `bytes`.
    pub fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.size_bytes -= bytes;
    }
}

impl Io {
    /// The start of `range`, wherever it is, and whether that was the disk.
    pub async fn copy_start(
        &self,
        disk: &Disk,
        owner: IoOwner,
        range: &FileRange,
    ) -> Result<(Bytes, bool)> {
        let (file, position, len) =
            (&range.file, range.position, range.size_bytes.min(REREAD_BYTES));
        if range.is_cold() || file.residency(position, len) == Residency::Cold {
            return Ok((self.reread(disk, owner, range, position).await?, true));
        }
        Ok((self.read(disk, file, position, len).await?.into(), false))
    }

    /// Waits until `owner` may spend this shard's core on `bytes` of cold records.
    pub async fn cold_step(&self, owner: IoOwner, bytes: usize) -> ColdStep {
        self.cpu_share().take_to_encrypt(owner, bytes).await
    }
}
