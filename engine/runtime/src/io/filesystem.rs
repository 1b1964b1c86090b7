//! The calls that the engine makes on a filesystem. All of them may block.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// An existing file, for reading.
    Read,
    /// As `Read`, past the page cache. Positions, lengths and buffers must be aligned.
    Direct,
    /// An existing file, for reading and writing.
    Write,
    /// As `Write`, past the page cache, and aligned as for `Direct`.
    DirectWrite,
    /// As `Write`, but made if it is missing.
    Create,
    /// As `Create`, and emptied.
    Replace,
}

/// A name in a directory.
#[derive(Clone, Debug)]
pub struct DirEntry {
    /// Names that are not UTF-8 are none of ours, and are not listed.
    pub name: String,
    /// Whether it is a directory, or a link to one.
    pub is_dir: bool,
    /// A file's length.
    pub size_bytes: u64,
    /// When it was last written, in milliseconds since the Unix epoch, if that is known.
    pub modified_ms: Option<i64>,
}

/// The size of a volume.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// All of it.
    pub total_bytes: u64,
    /// What an ordinary user can still write.
    pub usable_bytes: u64,
}

/// A change of names is durable only after `sync_dir` of the directory that holds them.
pub trait Filesystem: Send + Sync {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn RawFile>>;
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Frees the cached pages of a synced file that is about to be removed, without hogging a CPU.
    fn shed_pages(&self, path: &Path, allowance: Duration) -> Duration;
    fn remove_tree(&self, dir: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    fn open_dir(&self, dir: &Path) -> io::Result<Box<dyn RawDir>>;
}

/// An open directory.
pub trait RawDir: Send + Sync {
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    /// Takes the directory for as long as it is open. False if another holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

/// An open file. Reads and writes may be short. Content and length are durable only after `sync`,
/// which knows its caller so that a test's disk can leave out any one.
pub trait RawFile: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
    fn write_at(&self, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize>;
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
    fn set_len(&self, size_bytes: u64) -> io::Result<()>;
    /// Makes the file take at least this much of the volume.
    fn allocate(&self, size_bytes: u64) -> io::Result<()>;
    fn size_bytes(&self) -> io::Result<u64>;
    /// The descriptor, if the kernel knows this file.
    fn fd(&self) -> Option<BorrowedFd<'_>>;
}
