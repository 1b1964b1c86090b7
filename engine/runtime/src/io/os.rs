//! The real filesystem.

use std::fs::{self, TryLockError};
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use super::filesystem::{DirEntry, Filesystem, OpenMode, RawDir, RawFile, Space};
use super::sys;

pub struct OsFilesystem;

impl Filesystem for OsFilesystem {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn RawFile>> {
        let is_direct = matches!(mode, OpenMode::Direct | OpenMode::DirectWrite);
        let file = fs::File::options()
            .read(true)
            .write(!matches!(mode, OpenMode::Read | OpenMode::Direct))
            .custom_flags(if is_direct { libc::O_DIRECT } else { 0 })
            .create(matches!(mode, OpenMode::Create | OpenMode::Replace))
            .truncate(mode == OpenMode::Replace)
            .open(path)?;
        // With read-ahead, a `sendfile` of cached pages could start disk reads on the shard.
        sys::advise(file.as_fd(), libc::POSIX_FADV_RANDOM);
        Ok(Box::new(file))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            match fs::metadata(entry.path()) {
                Ok(it) => entries.push(DirEntry {
                    name,
                    is_dir: it.is_dir(),
                    size_bytes: it.len(),
                    modified_ms: Some(it.mtime().saturating_add(1).saturating_mul(1000)),
                }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entries)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn shed_pages(&self, path: &Path, allowance: Duration) -> Duration {
        super::shed::shed_pages(path, allowance)
    }

    fn remove_tree(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let volume = sys::volume(fs::File::open(dir)?.as_fd())?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        // Some filesystems report no size at all.
        let (total, usable) = if volume.f_blocks == 0 {
            (u64::MAX, u64::MAX)
        } else {
            (volume.f_blocks, volume.f_bavail)
        };
        Ok(Space { total_bytes: bytes(total), usable_bytes: bytes(usable) })
    }

    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn RawDir>> {
        Ok(Box::new(fs::File::open(dir)?))
    }
}

impl RawDir for fs::File {
    fn sync(&self) -> io::Result<()> {
        self.sync_all()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl RawFile for fs::File {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, position)
    }

    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
        sys::write_at(self.as_fd(), slices, position, 0)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn set_len(&self, size_bytes: u64) -> io::Result<()> {
        fs::File::set_len(self, size_bytes)
    }

    fn allocate(&self, size_bytes: u64) -> io::Result<()> {
        sys::allocate(self.as_fd(), size_bytes)
    }

    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}
