//! An open file that can be shared between threads. Its methods block, unless they say otherwise.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::{filesystem::RawFile, pool::Pool, sys};
use crate::error::{Error, Result};

/// The first failed sync in a directory. After one, the kernel may have dropped the dirty pages,
/// and a second sync would succeed without them.
#[derive(Default)]
pub(super) struct Health(OnceLock<Arc<Error>>, Notify);

impl Health {
    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |cause| Err(Error::Offline(cause.clone())))
    }

    pub fn fail(&self, cause: Error) -> Error {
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

struct Inner {
    raw: Option<Box<dyn RawFile>>,
    path: PathBuf,
    health: Arc<Health>,
    closer: Arc<Pool>,
    reads_in_flight: AtomicUsize,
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
pub(super) struct Reading(pub File);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.0.reads_in_flight.fetch_sub(1, Ordering::Relaxed);
    }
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
}

impl File {
    pub(super) fn new(
        raw: Box<dyn RawFile>,
        path: &Path,
        health: Arc<Health>,
        closer: Arc<Pool>,
    ) -> File {
        let reads_in_flight = AtomicUsize::new(0);
        File(Arc::new(Inner {
            raw: Some(raw),
            path: path.to_owned(),
            health,
            closer,
            reads_in_flight,
        }))
    }

    fn raw(&self) -> &dyn RawFile {
        self.0.raw.as_deref().expect("the file is open until it is dropped")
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

    pub(super) fn reading(&self) -> Reading {
        self.0.reads_in_flight.fetch_add(1, Ordering::Relaxed);
        Reading(self.clone())
    }

    /// Whether reading this range would need no disk. Does not block.
    pub fn is_resident(&self, position: u64, size_bytes: usize) -> bool {
        // The page cache also counts pages that are still being read.
        self.fd().is_some_and(|fd| sys::is_cached(fd, position, size_bytes as u64))
            && self.0.reads_in_flight.load(Ordering::Relaxed) == 0
    }

    /// The length.
    pub fn size_bytes(&self) -> Result<u64> {
        self.raw().size_bytes().map_err(|cause| self.error("measure", cause))
    }

    /// Fills `buffer`. A file that ends too soon is damaged.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut position: u64) -> Result<()> {
        let _reading = self.reading();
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
        Error::corrupt(self.path(), position, "the file ends early")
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
    pub fn cut_to(&self, size_bytes: u64) -> Result<()> {
        self.raw().set_len(size_bytes).map_err(|cause| self.error("truncate", cause))?;
        self.sync()
    }

    /// Makes content and length durable. A failure takes the directory offline.
    pub fn sync(&self) -> Result<()> {
        self.0.health.check()?;
        self.raw().sync().map_err(|cause| self.sync_failed(cause))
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
