//! The few system calls that rustix does not offer safely.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::process::Pid;
use tailrace_kit::seccomp::SYS_CACHESTAT;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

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

/// The CPU seconds of all of a process's threads, ended ones and io_uring's workers included.
pub fn cpu_seconds(pid: Pid) -> io::Result<f64> {
    let mut clock = 0;
    // SAFETY: all zeros is a valid `timespec`, and neither call keeps its pointer.
    unsafe {
        let mut time = std::mem::zeroed();
        match libc::clock_getcpuclockid(pid.as_raw_pid(), &mut clock) {
            0 if libc::clock_gettime(clock, &mut time) == 0 => {}
            0 => return Err(io::Error::last_os_error()),
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
        Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
    }
}

/// The CPU seconds of the children that this program has run to their end.
pub fn children_cpu_seconds() -> f64 {
    // SAFETY: all zeros is a valid `rusage`. The call keeps no pointer, and with these arguments
    // cannot fail.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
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
    use tailrace_kit::seccomp::Filter;

    use super::*;

    #[test]
    fn filter_makes_cachestat_look_unimplemented() {
        let filter = Filter::failing(SYS_CACHESTAT, libc::ENOSYS);
        let filtered = filter.run(|| cached_pages(&tempfile::tempfile().unwrap()));
        assert_eq!(filtered.unwrap_err().raw_os_error(), Some(libc::ENOSYS));
    }
}
