//! One piece of the cold lane: a read that waits for the device's scheduler, and passes the page
//! cache by.
//!
//! A read goes on when its caller gives up, so it owns its admission until it ends.

use std::time::Duration;

use bytes::Bytes;

use super::buffers::ALIGN_BYTES;
use super::disk::{BlockingPool, Disk};
use super::file::{ColdRead, File};
use super::shard_io::Io;
use crate::device::{Admission, IoOwner};
use crate::error::Result;

/// How often a reader of a stuck file looks again.
const STUCK_RECHECK: Duration = Duration::from_millis(100);

/// The aligned range that holds some bytes: its start, and its length.
pub fn aligned(position: u64, size_bytes: usize) -> (u64, usize) {
    let lead = (position % ALIGN_BYTES as u64) as usize;
    (position - lead as u64, (lead + size_bytes).next_multiple_of(ALIGN_BYTES))
}

/// Waits until no read of `file` is stuck. More would only take up the device's window and threads.
pub async fn unstuck(file: &File) {
    while file.is_stuck() {
        tokio::time::sleep(STUCK_RECHECK).await;
    }
}

async fn admit(
    disk: &Disk,
    file: &File,
    owner: IoOwner,
    size_bytes: usize,
) -> (Admission, ColdRead) {
    loop {
        unstuck(file).await;
        let admission = disk.device().admit(owner, size_bytes).await;
        if !file.is_stuck() {
            return (admission, file.cold_read());
        }
    }
}

impl Io {
    /// Reads `size_bytes` into a buffer of the heap.
    pub async fn read_uncached(
        &self,
        disk: &Disk,
        file: &File,
        owner: IoOwner,
        position: u64,
        size_bytes: usize,
    ) -> Result<Bytes> {
        let flight = admit(disk, file, owner, aligned(position, size_bytes).1).await;
        // Not on the ring, where it would copy on the shard and delay reads of cached pages.
        let file = file.clone();
        let read = move |_: &Disk| {
            let (mut buffer, _flight) = (vec![0; size_bytes], flight);
            file.read_uncached(&mut buffer, position).map(|()| buffer.into())
        };
        disk.run(BlockingPool::Cold, read).await
    }

    /// Reads `size_bytes`, within one aligned piece, through `direct` if `file` has such a twin.
    pub async fn read_piece(
        &self,
        disk: &Disk,
        (file, direct): (&File, Option<&File>),
        owner: IoOwner,
        position: u64,
        size_bytes: usize,
    ) -> Result<Bytes> {
        let (from, len) = aligned(position, size_bytes);
        let wanted = (position - from) as usize..(position - from) as usize + size_bytes;
        let mut buffer = self.buffers().take(disk, len).await;
        let mut flight = admit(disk, file, owner, len).await;
        // Whatever makes a direct read fail, the other kind either works or reports it.
        let mut direct = direct.cloned();
        if let Some(ring) = self.ring()
            && let Some(direct) = direct.take_if(|it| it.fd().is_some())
        {
            let read;
            (read, buffer, flight) = ring.read_direct(&direct, buffer, from, flight).await;
            if read.is_ok_and(|read| read >= wanted.end) {
                return Ok(Bytes::from_owner(buffer).slice(wanted));
            }
        }
        let file = file.clone();
        let read = move |_: &Disk| {
            let _flight = flight;
            let read = direct.and_then(|direct| direct.read_at(buffer.as_mut(), from).ok());
            if read.is_none_or(|read| read < wanted.end) {
                file.read_uncached(&mut buffer.as_mut()[wanted.clone()], position)?;
            }
            Ok(Bytes::from_owner(buffer).slice(wanted))
        };
        disk.run(BlockingPool::Cold, read).await
    }
}
