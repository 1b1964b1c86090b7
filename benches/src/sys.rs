//! The few system calls that no safe wrapper offers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The same on every architecture that Rust's tier 1 and 2 Linux targets cover.
const SYS_CACHESTAT: libc::c_long = 451;

/// How many of the file's pages are in the page cache. Needs Linux 6.5.
pub fn cached_pages(file: &File) -> io::Result<u64> {
    // Offset and length; a length of 0 means "to the end".
    let range = [0_u64; 2];
    // Cached, dirty, under writeback, evicted, recently evicted.
    let mut counts = [0_u64; 5];
    // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`, and
    // the kernel keeps no pointer to either.
    let result = unsafe {
        libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0)
    };
    if result == 0 { Ok(counts[0]) } else { Err(io::Error::last_os_error()) }
}

/// Has the kernel kill the child when the thread that spawns it ends, even by SIGKILL.
pub fn die_with_parent(command: &mut Command) {
    // SAFETY: the closure makes one async-signal-safe system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Lets a task wait until the descriptor is readable.
pub fn watch_readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, on the same description, for as long as `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Takes this much memory from the kernel, zeroed, and gives it straight back.
pub fn cycle_memory(size_bytes: usize) -> io::Result<()> {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new, nothing refers to it, and it is removed before this returns.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), size_bytes, access, kind, -1, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::madvise(start, size_bytes, libc::MADV_POPULATE_WRITE);
        libc::munmap(start, size_bytes);
    }
    Ok(())
}
