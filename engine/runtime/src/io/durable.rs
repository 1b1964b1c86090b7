//! Writes that are durable when they end: whole blocks, over blocks that the file has already.

use std::io::IoSlice;
use std::time::{Duration, Instant};

use super::buffers::Buffer;
use super::disk::{BlockingPool, Disk};
use super::file::File;
use super::shard_io::Io;
use super::sys;
use crate::device::Live;
use crate::error::Result;

/// How often each way is timed.
const TRIALS: usize = 5;

/// How a write is made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// By `RWF_DSYNC`, which is one operation, and needs no flush of a drive that has FUA.
    WithWrite,
    /// By `fdatasync`. Some consumer drives take less than half as long over that.
    AfterWrite,
}

impl File {
    /// Times both ways by writing `block` at `position`. It blocks.
    pub fn choose_flush(&self, block: &[u8], position: u64) -> Result<Flush> {
        let Some(fd) = self.fd() else { return Ok(Flush::AfterWrite) };
        let (mut with, mut after) = ([Duration::ZERO; TRIALS], [Duration::ZERO; TRIALS]);
        for trial in 0..TRIALS {
            let started = Instant::now();
            sys::write_at(fd, &[IoSlice::new(block)], position, libc::RWF_DSYNC)
                .map_err(|cause| self.error("write", cause))?;
            with[trial] = started.elapsed();
            self.write_all_at(block, position)?;
            self.sync()?;
            after[trial] = started.elapsed() - with[trial];
        }
        // The best of each, since whatever else uses the device can only add to a time.
        let [with, after] = [with, after].map(|times| times.into_iter().min().unwrap_or_default());
        Ok(if 3 * after < 2 * with { Flush::AfterWrite } else { Flush::WithWrite })
    }
}

impl Io {
    /// Stores the first `len` bytes of `buffer`, durably, and gives it back. Producers wait for this.
    pub async fn write_durably(
        &self,
        disk: &Disk,
        (file, flush): (&File, Flush),
        buffer: Buffer,
        len: usize,
        position: u64,
    ) -> Result<Buffer> {
        let (_syncing, operation) = (self.cpu_share().live_sync(), disk.device().begin_live());
        let result = self.write_and_flush(disk, (file, flush), buffer, len, position).await;
        disk.device().end_live(Live::Journal, operation);
        result
    }

    async fn write_and_flush(
        &self,
        disk: &Disk,
        (file, flush): (&File, Flush),
        mut buffer: Buffer,
        len: usize,
        position: u64,
    ) -> Result<Buffer> {
        if let Some(ring) = self.ring_for(file) {
            let flags = if flush == Flush::WithWrite { libc::RWF_DSYNC } else { 0 };
            let written;
            (written, buffer) = ring.write_blocks(file, buffer, len, position, flags).await;
            // What is cut short is written again below.
            if written.map_err(|cause| file.error("write", cause))? == len {
                if flush == Flush::AfterWrite {
                    ring.sync(file).await.map_err(|cause| file.error("sync", cause))?;
                }
                return Ok(buffer);
            }
        }
        let file = file.clone();
        let write = move |_: &Disk| {
            file.write_all_at(&buffer.as_ref()[..len], position)?;
            file.sync().map(|()| buffer)
        };
        disk.run(BlockingPool::Sync, write).await
    }
}
