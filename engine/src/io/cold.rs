//! One piece of the cold lane: a read that waits for the device's scheduler, and passes the page
//! cache by.

use bytes::Bytes;

use super::disk::{Disk, Lane};
use super::{file::File, shard_io::Io};
use crate::device::Reader;
use crate::error::Result;

/// What direct reads are aligned to. A device that wants more gets uncached reads.
pub const ALIGN_BYTES: usize = 4096;

impl Io {
    /// Reads `size_bytes`, at most a piece, through `direct` if `file` has such a twin.
    pub(crate) async fn read_cold(
        &self,
        disk: &Disk,
        (file, direct): (&File, Option<&File>),
        reader: Reader,
        position: u64,
        size_bytes: usize,
    ) -> Result<Bytes> {
        let _admission = disk.device().admit(reader, size_bytes.max(ALIGN_BYTES)).await;
        // Whatever made a direct read fail, the other kind either works or reports it.
        if let Some(direct) = direct
            && let Some(bytes) = self.read_direct(disk, direct, position, size_bytes).await
        {
            return Ok(bytes);
        }
        // Not on the ring, where it would copy on the shard and delay reads of cached pages.
        let file = file.clone();
        let read = move |_: &Disk| {
            let mut buffer = vec![0; size_bytes];
            file.read_uncached(&mut buffer, position).map(|()| buffer.into())
        };
        disk.run(Lane::Cold, read).await
    }

    async fn read_direct(
        &self,
        disk: &Disk,
        file: &File,
        position: u64,
        size_bytes: usize,
    ) -> Option<Bytes> {
        let lead = (position % ALIGN_BYTES as u64) as usize;
        let (from, len) =
            (position - lead as u64, (lead + size_bytes).next_multiple_of(ALIGN_BYTES));
        let mut buffer: Vec<u8> = Vec::with_capacity(len + ALIGN_BYTES);
        let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGN_BYTES;
        buffer.resize(padding, 0);
        let buffer = if let Some(ring) = self.ring_for(file) {
            ring.read(file, buffer, from, len).await.1
        } else {
            let file = file.clone();
            let read = move |_: &Disk| {
                buffer.resize(padding + len, 0);
                let read = file.read_at(&mut buffer[padding..], from).unwrap_or(0);
                buffer.truncate(padding + read);
                Ok(buffer)
            };
            disk.run(Lane::Cold, read).await.ok()?
        };
        let wanted = padding + lead..padding + lead + size_bytes;
        (wanted.end <= buffer.len()).then(|| Bytes::from(buffer).slice(wanted))
    }
}
