//! The few system calls that no safe wrapper offers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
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

/// Makes `cachestat` fail in the child as it does before Linux 6.5.
pub fn deny_cachestat(command: &mut Command) -> anyhow::Result<()> {
    let program = without_cachestat()?;
    let apply = move || seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error());
    // SAFETY: the closure makes two async-signal-safe system calls and allocates nothing.
    unsafe { command.pre_exec(apply) };
    Ok(())
}

fn without_cachestat() -> anyhow::Result<BpfProgram> {
    let (rules, denial) =
        ([(SYS_CACHESTAT, Vec::new())], SeccompAction::Errno(libc::ENOSYS as u32));
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules.into(), SeccompAction::Allow, denial, architecture)?.try_into()?)
}

/// The scheduling policies under which a thread that wakes does not displace an ordinary one.
#[derive(Debug, Clone, Copy)]
pub enum Priority {
    /// It gets its share of the CPU.
    Batch,
    /// It gets what other threads leave, and loses the CPU when one of them wakes.
    Idle,
}

pub fn lower_this_thread(priority: Priority) -> io::Result<()> {
    let policy = match priority {
        Priority::Batch => libc::SCHED_BATCH,
        Priority::Idle => libc::SCHED_IDLE,
    };
    // SAFETY: all zeros is a valid `sched_param`, and the kernel keeps no pointer to it.
    let result = unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Asks for huge pages behind an untouched buffer that starts on a page boundary. It may get none.
pub fn prefer_huge_pages(buffer: &mut [u8]) {
    // SAFETY: the range is borrowed, and this advice changes none of its contents.
    unsafe { libc::madvise(buffer.as_mut_ptr().cast(), buffer.len(), libc::MADV_HUGEPAGE) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filter_makes_cachestat_look_unimplemented() {
        let filtered = std::thread::spawn(|| {
            seccompiler::apply_filter(&without_cachestat().unwrap()).unwrap();
            cached_pages(&tempfile::tempfile().unwrap())
        });
        assert_eq!(filtered.join().unwrap().unwrap_err().raw_os_error(), Some(libc::ENOSYS));
    }
}
