//! An open file that can be shared between threads. Its methods block, unless they say otherwise.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Instant, SystemTime};

use tokio::sync::Notify;

use super::filesystem::RawFile;
use super::pool::Pool;
use super::reread::Sums;
use super::sys;
use crate::device::{Device, STUCK_AFTER};
use crate::error::{Error, Result};

/// The first failed sync in a directory. After one, the kernel may have dropped the dirty pages,
/// and a second sync would succeed without them.
#[derive(Default)]
pub(super) struct Health(OnceLock<Arc<dyn std::error::Error + Send + Sync>>, Notify);

impl Health {
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |cause| Err(Error::Offline(cause.clone())))
    }

    pub fn fail(&self, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
        let first = self.0.get_or_init(|| {
            tracing::error!("{cause}; the directory is offline until a restart recovers it");
            Arc::new(cause)
        });
        self.1.notify_waiters();
        Error::Offline(first.clone())
    }

    pub async fn failed(&self) {
        let notified = self.1.notified();
        if self.check().is_ok() {
            notified.await;
        }
    }
}

/// A handle to an open file. Dropping the last one never blocks a shard.
#[derive(Clone)]
pub struct File(Arc<Inner>);

/// Watches a [`File`] without keeping it open.
pub struct WeakFile(Weak<Inner>);

impl WeakFile {
    pub fn is_open(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn upgrade(&self) -> Option<File> {
        self.0.upgrade().map(File)
    }
}

struct Inner {
    raw: Option<Box<dyn RawFile>>,
    path: PathBuf,
    health: Arc<Health>,
    device: Arc<Device>,
    closer: Arc<Pool>,
    /// The ranges that are being read into the page cache, and how many there are.
    reads: Mutex<Vec<Range<u64>>>,
    read_count: AtomicUsize,
    /// When each of the cold lane's reads that are in flight began.
    cold_reads: Mutex<Vec<Instant>>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        // The last close of a deleted file frees its blocks, which can take long.
        if sys::on_shard() {
            let raw = self.raw.take();
            self.closer.submit(Box::new(move || drop(raw)));
        }
    }
}

/// Held while a read of the file may be waiting for the disk.
pub(super) struct Reading(pub File, Range<u64>);

impl Drop for Reading {
    fn drop(&mut self) {
        let mut reads = self.0.reads();
        reads.iter().position(|it| *it == self.1).map(|at| reads.swap_remove(at));
        self.0.0.read_count.store(reads.len(), Ordering::SeqCst);
    }
}

/// Held while the cold lane has a read of the file in flight.
pub(super) struct ColdRead(File, Instant);

impl Drop for ColdRead {
    fn drop(&mut self) {
        let mut reads = self.0.cold_reads();
        reads.iter().position(|it| *it == self.1).map(|at| reads.swap_remove(at));
    }
}

/// Whether reading a range would need the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residency {
    Cached,
    Cold,
    /// The kernel has no `cachestat`.
    Unknown,
}

/// Some bytes of a file.
#[derive(Clone)]
pub struct FileRange {
    /// The file.
    pub file: File,
    /// Where the bytes start.
    pub position: u64,
    /// How many there are.
    pub size_bytes: usize,
    /// Set if they are known to be on the disk only. If not, they were thought to be cached.
    pub(super) sums: Option<Arc<Sums>>,
}

impl FileRange {
    /// Bytes that are thought to be cached.
    pub fn new(file: File, position: u64, size_bytes: usize) -> FileRange {
        FileRange { file, position, size_bytes, sums: None }
    }

    /// Whether it stands in for a copy that was read from the disk.
    pub fn is_cold(&self) -> bool {
        self.sums.is_some()
    }
}

impl File {
    pub(super) fn new(
        raw: Box<dyn RawFile>,
        path: &Path,
        health: Arc<Health>,
        device: Arc<Device>,
        closer: Arc<Pool>,
    ) -> File {
        let (reads, read_count, cold_reads) = Default::default();
        File(Arc::new(Inner {
            raw: Some(raw),
            path: path.to_owned(),
            health,
            device,
            closer,
            reads,
            read_count,
            cold_reads,
        }))
    }

    fn raw(&self) -> &dyn RawFile {
        self.0.raw.as_deref().expect("the file is open until it is dropped")
    }

    /// Whether there is a handle besides this one.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Whether both are handles to one descriptor.
    pub fn is_same(&self, other: &File) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn downgrade(&self) -> WeakFile {
        WeakFile(Arc::downgrade(&self.0))
    }

    /// The name it was opened by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub(super) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.raw().fd()
    }

    pub(super) fn error(&self, action: &'static str, cause: io::Error) -> Error {
        Error::io(action, self.path(), cause)
    }

    fn reads(&self) -> MutexGuard<'_, Vec<Range<u64>>> {
        self.0.reads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cold_reads(&self) -> MutexGuard<'_, Vec<Instant>> {
        self.0.cold_reads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn cold_read(&self) -> ColdRead {
        ColdRead(self.clone(), *self.cold_reads().push_mut(Instant::now()))
    }

    /// Whether one of the cold lane's reads is overdue. It is true a little before the device's
    /// scheduler would pass that read by.
    pub fn is_stuck(&self) -> bool {
        self.cold_reads().iter().any(|began| began.elapsed() > STUCK_AFTER * 4 / 5)
    }

    pub(super) fn reading(&self, position: u64, size_bytes: usize) -> Reading {
        let (range, mut reads) = (position..position + size_bytes as u64, self.reads());
        reads.push(range.clone());
        self.0.read_count.store(reads.len(), Ordering::SeqCst);
        Reading(self.clone(), range)
    }

    /// Whether reading this range would need no disk. Does not block.
    pub fn is_resident(&self, position: u64, size_bytes: usize) -> bool {
        self.residency(position, size_bytes) == Residency::Cached
    }

    pub fn residency(&self, position: u64, size_bytes: usize) -> Residency {
        let Some(fd) = self.fd() else { return Residency::Cold };
        let end = position + size_bytes as u64;
        // The page cache also counts pages that are still being read.
        let is_arriving = || {
            self.0.read_count.load(Ordering::SeqCst) > 0
                && self.reads().iter().any(|read| read.start < end && position < read.end)
        };
        match sys::is_cached(fd, position, size_bytes as u64) {
            Some(true) if !is_arriving() => Residency::Cached,
            Some(_) => Residency::Cold,
            None => Residency::Unknown,
        }
    }

    /// When any process last wrote to it, if the kernel knows. Does not block.
    pub fn modified(&self) -> Option<SystemTime> {
        sys::modified(self.fd()?)
    }

    /// Fills `buffer` if the page cache can. Does not block.
    pub fn read_resident(&self, buffer: &mut [u8], position: u64) -> bool {
        // `RWF_NOWAIT` alone would start reading what is missing.
        self.is_resident(position, buffer.len())
            && self.fd().is_some_and(|fd| {
                let read = sys::read_at(fd, buffer, position, libc::RWF_NOWAIT);
                read.is_ok_and(|len| len == buffer.len())
            })
    }

    /// As [`File::read_exact_at`], but it leaves no new pages in the page cache.
    pub(super) fn read_uncached(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        let Some(fd) = self.fd() else { return self.read_exact_at(buffer, position) };
        let _reading = self.reading(position, buffer.len());
        if sys::read_at(fd, buffer, position, sys::RWF_DONTCACHE).is_ok_and(|it| it == buffer.len())
        {
            return Ok(());
        }
        // What was cached must stay so. If this fails, the reads that it starts are the ones we want.
        if sys::read_at(fd, buffer, position, libc::RWF_NOWAIT).is_ok_and(|it| it == buffer.len()) {
            return Ok(());
        }
        self.read_exact_at(buffer, position)?;
        sys::evict(fd, position, buffer.len() as u64);
        Ok(())
    }

    /// One read, which may be short.
    pub(super) fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.raw().read_at(buffer, position)
    }

    /// The length.
    pub fn size_bytes(&self) -> Result<u64> {
        self.raw().size_bytes().map_err(|cause| self.error("measure", cause))
    }

    /// Fills `buffer`. A file that ends too soon is damaged.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut position: u64) -> Result<()> {
        let _reading = self.reading(position, buffer.len());
        while !buffer.is_empty() {
            match self.raw().read_at(buffer, position) {
                Ok(0) => return Err(self.ends_early(position)),
                Ok(read) => (buffer, position) = (&mut buffer[read..], position + read as u64),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.error("read", cause)),
            }
        }
        Ok(())
    }

    pub(super) fn ends_early(&self, position: u64) -> Error {
        Error::EndsEarly { path: self.path().to_owned(), position }
    }

    /// Writes all of `bytes`. After an error any part of them may be in the file.
    pub fn write_all_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.write_slices_at(&mut [IoSlice::new(bytes)], position)
    }

    pub(super) fn write_slices_at(
        &self,
        mut slices: &mut [IoSlice<'_>],
        mut position: u64,
    ) -> Result<()> {
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            match self.raw().write_at(slices, position) {
                Ok(0) => return Err(self.error("write", io::ErrorKind::WriteZero.into())),
                Ok(written) => {
                    IoSlice::advance_slices(&mut slices, written);
                    position += written as u64;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.error("write", cause)),
            }
        }
        Ok(())
    }

    /// Cuts the file to this length, durably.
    #[track_caller]
    pub fn cut_to(&self, size_bytes: u64) -> Result<()> {
        self.raw().set_len(size_bytes).map_err(|cause| self.error("truncate", cause))?;
        self.sync()
    }

    /// Makes content and length durable. A failure takes the directory offline.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.0.health.check()?;
        let started = Instant::now();
        let result = self.raw().sync();
        self.0.device.sync_times().record(started.elapsed());
        result.map_err(|cause| self.sync_failed(cause))
    }

    pub(super) fn sync_failed(&self, cause: io::Error) -> Error {
        let error = self.0.health.fail(self.error("sync", cause));
        // Pages that never reached the disk now look clean. Recovery must not see them.
        if let Some(fd) = self.fd() {
            sys::advise(fd, libc::POSIX_FADV_DONTNEED);
        }
        error
    }

    /// Starts writing a range to the disk, and promises nothing.
    pub fn start_writeback(&self, position: u64, size_bytes: u64) {
        if let Some(fd) = self.fd() {
            sys::start_writeback(fd, position, size_bytes);
        }
    }
}
