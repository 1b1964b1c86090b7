//! Disk I/O as a shard does it: without blocking, whichever back end is in use.

use std::cell::RefCell;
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
use super::{driver, gather, sys};
use crate::counters::Counters;
use crate::device::Live;
use crate::error::Result;

/// Syncs and splices each hold a kernel worker while they wait for the device. These caps, which each
/// disk has, leave workers for appends.
const MAX_RING_SYNCS: usize = 16;
const MAX_RING_SPLICES: usize = 4;
pub(super) const RING_WORKERS: u32 = (MAX_RING_SYNCS + MAX_RING_SPLICES) as u32 + 8;

/// With several disks, each may have this many. That is more than the engine has in flight on one, so a
/// disk that hangs leaves workers for the others. They start only when all others are busy.
const WORKERS_PER_DISK: u32 = 128;

/// One shard's access to files.
#[derive(Clone)]
pub struct Io(Rc<Inner>);

struct Inner {
    ring: Option<Ring>,
    /// By [`Disk::id`].
    gates: RefCell<Vec<(usize, Rc<Gates>)>>,
    cpu_share: CpuShare,
    buffers: Buffers,
    counters: Arc<Counters>,
}

struct Gates {
    syncs: Semaphore,
    splices: Semaphore,
}

impl Io {
    /// Does everything through the disk's threads.
    pub fn without_ring(counters: Arc<Counters>) -> Io {
        Io::new(None, counters)
    }

    pub(super) fn new(ring: Option<Ring>, counters: Arc<Counters>) -> Io {
        let (cpu_share, buffers) = (CpuShare::new(), Buffers::default());
        Io(Rc::new(Inner { ring, gates: RefCell::default(), cpu_share, buffers, counters }))
    }

    /// Makes room on the ring for a disk that is about to be used.
    pub fn add_disk(&self, disk: &Disk) {
        self.gates(disk);
    }

    fn gates(&self, disk: &Disk) -> Rc<Gates> {
        let mut all = self.0.gates.borrow_mut();
        if let Some((_, known)) = all.iter().find(|(id, _)| *id == disk.id()) {
            return known.clone();
        }
        if self.ring().is_some()
            && !all.is_empty()
            && let Err(error) = driver::set_max_workers(WORKERS_PER_DISK * (all.len() as u32 + 1))
        {
            tracing::warn!(
                "a disk that hangs may hold up the others, for want of ring workers: {error}"
            );
        }
        let (syncs, splices) = (Semaphore::new(MAX_RING_SYNCS), Semaphore::new(MAX_RING_SPLICES));
        all.push_mut((disk.id(), Rc::new(Gates { syncs, splices }))).1.clone()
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
        let gates = self.gates(disk);
        let _permit = gates.syncs.acquire().await;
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
            let gates = self.gates(disk);
            let _permit = gates.splices.acquire().await;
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
