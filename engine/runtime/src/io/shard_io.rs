//! Disk I/O as a shard does it: without blocking, whichever back end is in use.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::buffers::Buffers;
use super::cpu_share::CpuShare;
use super::disk::{BlockingPool, Disk};
use super::file::File;
use super::ring::Ring;
use super::{gather, sys};
use crate::counters::Counters;
use crate::device::Live;
use crate::error::Result;

/// Syncs and splices each hold a kernel worker while they wait for the device. These caps leave
/// workers for appends.
const MAX_RING_SYNCS: usize = 16;
const MAX_RING_SPLICES: usize = 4;
pub(super) const RING_WORKERS: u32 = (MAX_RING_SYNCS + MAX_RING_SPLICES) as u32 + 8;

/// One shard's access to files.
#[derive(Clone)]
pub struct Io(Rc<Inner>);

struct Inner {
    ring: Option<Ring>,
    syncs: Semaphore,
    splices: Semaphore,
    cpu_share: CpuShare,
    buffers: Buffers,
    counters: Arc<Counters>,
}

impl Io {
    /// Does everything through the disk's threads.
    pub fn without_ring(counters: Arc<Counters>) -> Io {
        Io::new(None, counters)
    }

    pub(super) fn new(ring: Option<Ring>, counters: Arc<Counters>) -> Io {
        let (syncs, splices) = (Semaphore::new(MAX_RING_SYNCS), Semaphore::new(MAX_RING_SPLICES));
        let (cpu_share, buffers) = (CpuShare::new(), Buffers::default());
        Io(Rc::new(Inner { ring, syncs, splices, cpu_share, buffers, counters }))
    }

    pub(super) fn ring(&self) -> Option<&Ring> {
        self.0.ring.as_ref()
    }

    pub(super) fn cpu_share(&self) -> &CpuShare {
        &self.0.cpu_share
    }

    pub fn buffers(&self) -> &Buffers {
        &self.0.buffers
    }

    pub(super) fn ring_for(&self, file: &File) -> Option<&Ring> {
        self.ring().filter(|_| file.fd().is_some())
    }

    /// This shard's counters.
    pub fn counters(&self) -> &Counters {
        &self.0.counters
    }

    /// Writes all of `pieces`. After an error any part of them may be in the file.
    pub async fn write(
        &self,
        disk: &Disk,
        file: &File,
        pieces: Vec<Bytes>,
        position: u64,
    ) -> Result<()> {
        let (_writing, operation) = (self.0.cpu_share.live_write(), disk.device().begin_live());
        let result = self.write_behind(disk, file, pieces, position).await;
        disk.device().end_live(Live::Write, operation);
        result
    }

    /// As [`Io::write`], where no producer waits, so that its time says nothing of the live stream.
    pub async fn write_behind(
        &self,
        disk: &Disk,
        file: &File,
        mut pieces: Vec<Bytes>,
        mut position: u64,
    ) -> Result<()> {
        let Some(ring) = self.ring_for(file) else {
            let file = file.clone();
            let write = move |_: &Disk| {
                let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
                file.write_slices_at(&mut slices, position)
            };
            return disk.run(BlockingPool::Append, write).await;
        };
        while !pieces.is_empty() {
            let result;
            (result, pieces) = ring.write(file, pieces, position).await;
            match result {
                Ok(0) => return Err(file.error("write", io::ErrorKind::WriteZero.into())),
                Ok(written) => {
                    gather::advance(&mut pieces, written);
                    position += written as u64;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(file.error("write", cause)),
            }
        }
        Ok(())
    }

    /// Reads exactly `size_bytes` that are believed to be cached.
    pub async fn read(
        &self,
        disk: &Disk,
        file: &File,
        position: u64,
        size_bytes: usize,
    ) -> Result<Vec<u8>> {
        let Some(ring) = self.ring_for(file) else {
            let file = file.clone();
            let read = move |_: &Disk| {
                let mut buffer = vec![0; size_bytes];
                file.read_exact_at(&mut buffer, position).map(|()| buffer)
            };
            return disk.run(BlockingPool::Read, read).await;
        };
        let mut buffer = Vec::with_capacity(size_bytes);
        while buffer.len() < size_bytes {
            let (at, missing) = (position + buffer.len() as u64, size_bytes - buffer.len());
            let result;
            (result, buffer) = ring.read(file, buffer, at, missing).await;
            match result {
                Ok(0) => return Err(file.ends_early(at)),
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => {
                    return Err(file.error("read", cause));
                }
                _ => {}
            }
        }
        Ok(buffer)
    }

    /// A sync that a producer waits for. A failure takes the directory offline.
    pub async fn sync(&self, disk: &Disk, file: &File) -> Result<()> {
        let (_syncing, operation) = (self.0.cpu_share.live_sync(), disk.device().begin_live());
        let result = self.sync_file(disk, file).await;
        disk.device().end_live(Live::Sync, operation);
        result
    }

    async fn sync_file(&self, disk: &Disk, file: &File) -> Result<()> {
        let file = file.clone();
        let Some(ring) = self.ring_for(&file) else {
            return disk.run(BlockingPool::Sync, move |_| file.sync()).await;
        };
        let _permit = self.0.syncs.acquire().await;
        disk.check()?;
        let started = Instant::now();
        let result = ring.sync(&file).await;
        disk.device().sync_times().record(started.elapsed());
        match result {
            Ok(()) => Ok(()),
            Err(cause) => disk.run(BlockingPool::Sync, move |_| Err(file.sync_failed(cause))).await,
        }
    }

    /// Moves up to `len` bytes of a real file into an empty pipe, waiting for the device if need be.
    pub(super) async fn fill_pipe(
        &self,
        disk: &Disk,
        file: &File,
        position: u64,
        pipe: Arc<io::PipeWriter>,
        len: usize,
    ) -> Result<usize> {
        let moved = if let Some(ring) = self.ring() {
            let _permit = self.0.splices.acquire().await;
            ring.splice(file.reading(position, len), position, pipe, len).await
        } else {
            let file = file.clone();
            let splice = move |_: &Disk| {
                let _reading = file.reading(position, len);
                let fd = file.fd().ok_or(io::Error::from(io::ErrorKind::Unsupported));
                Ok(fd.and_then(|fd| sys::splice(fd, Some(position), pipe.as_fd(), len)))
            };
            disk.run(BlockingPool::Read, splice).await?
        };
        match moved {
            Ok(0) => Err(file.ends_early(position)),
            moved => moved.map_err(|cause| file.error("read", cause)),
        }
    }
}
