//! Safe wrappers for the system calls that the standard library lacks.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, SystemTime};
use std::{mem, ptr};

/// The same number on every architecture that Linux has added calls to since 5.1.
const SYS_CACHESTAT: libc::c_long = 451;

/// Since Linux 6.14: pages that a read brings in are dropped when it ends.
pub const RWF_DONTCACHE: libc::c_int = 0x80;

thread_local! {
    static ON_SHARD: Cell<bool> = const { Cell::new(false) };
}

fn count(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// A write with `RWF_*` flags.
pub fn write_at(
    fd: BorrowedFd<'_>,
    slices: &[IoSlice<'_>],
    position: u64,
    flags: libc::c_int,
) -> io::Result<usize> {
    let (iov, len) = (slices.as_ptr().cast(), slices.len() as libc::c_int);
    // SAFETY: `IoSlice` has the layout of `iovec`, and the slices outlive the call.
    count(unsafe { libc::pwritev2(fd.as_raw_fd(), iov, len, position as libc::off_t, flags) })
}

/// A read with `RWF_*` flags.
pub fn read_at(
    fd: BorrowedFd<'_>,
    buffer: &mut [u8],
    position: u64,
    flags: libc::c_int,
) -> io::Result<usize> {
    let iov = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, which outlives the call.
    count(unsafe { libc::preadv2(fd.as_raw_fd(), &iov, 1, position as libc::off_t, flags) })
}

/// Receives into the unused capacity of `buffer`, `limit` bytes at most.
pub fn receive(fd: BorrowedFd<'_>, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
    let spare = buffer.spare_capacity_mut();
    let len = limit.min(spare.len());
    // SAFETY: the kernel writes at most `len` bytes, which `spare` has.
    let received = count(unsafe { libc::recv(fd.as_raw_fd(), spare.as_mut_ptr().cast(), len, 0) })?;
    // SAFETY: the kernel has initialised that many bytes after the old length.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}

pub fn send_file(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    position: u64,
    len: usize,
) -> io::Result<usize> {
    let mut position = position as libc::off_t;
    // SAFETY: both descriptors are open, and `position` outlives the call.
    count(unsafe { libc::sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut position, len) })
}

/// Moves pages to or from a pipe. `position` is where to read if `from` is a file.
pub fn splice(
    from: BorrowedFd<'_>,
    position: Option<u64>,
    to: BorrowedFd<'_>,
    len: usize,
) -> io::Result<usize> {
    let mut position = position.map(|position| position as libc::loff_t);
    let at = position.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
    let (from, to) = (from.as_raw_fd(), to.as_raw_fd());
    // SAFETY: both descriptors are open, and `at` is null or outlives the call.
    count(unsafe { libc::splice(from, at, to, ptr::null_mut(), len, libc::SPLICE_F_NONBLOCK) })
}

/// A pipe that refuses to grow still works, in smaller steps.
pub fn grow_pipe(pipe: BorrowedFd<'_>, size_bytes: usize) {
    // SAFETY: this command takes an integer and touches no memory.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, size_bytes as libc::c_int) };
}

/// Advice about a whole file. The kernel may ignore it, so its errors mean nothing.
pub fn advise(fd: BorrowedFd<'_>, advice: libc::c_int) {
    // SAFETY: the call takes integers and touches no memory.
    unsafe { libc::posix_fadvise(fd.as_raw_fd(), 0, 0, advice) };
}

/// Drops the clean pages that a range touches from the page cache.
pub fn evict(fd: BorrowedFd<'_>, position: u64, len: u64) {
    let page_bytes = system_value(libc::_SC_PAGESIZE);
    let from = position - position % page_bytes;
    let len = ((position + len).next_multiple_of(page_bytes) - from) as libc::off_t;
    // SAFETY: the call takes integers and touches no memory.
    unsafe {
        libc::posix_fadvise(fd.as_raw_fd(), from as libc::off_t, len, libc::POSIX_FADV_DONTNEED)
    };
}

/// Starts writing a range out. It waits for no result, which leaves errors for the next sync.
pub fn start_writeback(fd: BorrowedFd<'_>, position: u64, len: u64) {
    let (position, len) = (position as libc::off64_t, len as libc::off64_t);
    // SAFETY: the call takes integers and touches no memory.
    unsafe { libc::sync_file_range(fd.as_raw_fd(), position, len, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Whether the page cache has every page of a range that is not empty. `None` without `cachestat`.
pub fn is_cached(fd: BorrowedFd<'_>, position: u64, len: u64) -> Option<bool> {
    let page_bytes = system_value(libc::_SC_PAGESIZE);
    let pages = (position + len).div_ceil(page_bytes) - position / page_bytes;
    cached_pages(fd, position, len).map(|cached| cached >= pages)
}

/// How many pages of a range that is not empty the page cache has. `None` without `cachestat`.
pub fn cached_pages(fd: BorrowedFd<'_>, position: u64, len: u64) -> Option<u64> {
    let range = [position, len];
    let mut stat = [0u64; 5];
    // SAFETY: the arrays have the layouts of `cachestat_range` and `cachestat`.
    let result = unsafe {
        libc::syscall(SYS_CACHESTAT, fd.as_raw_fd(), range.as_ptr(), stat.as_mut_ptr(), 0)
    };
    (result == 0).then_some(stat[0])
}

pub fn modified(fd: BorrowedFd<'_>) -> Option<SystemTime> {
    // SAFETY: all zeros is a valid `stat`.
    let mut stat: libc::stat = unsafe { mem::zeroed() };
    // SAFETY: `stat` is valid for writes.
    count(unsafe { libc::fstat(fd.as_raw_fd(), &mut stat) } as isize).ok()?;
    let since = Duration::new(stat.st_mtime.try_into().ok()?, stat.st_mtime_nsec as u32);
    SystemTime::UNIX_EPOCH.checked_add(since)
}

pub fn volume(fd: BorrowedFd<'_>) -> io::Result<libc::statvfs> {
    // SAFETY: all zeros is a valid `statvfs`.
    let mut volume = unsafe { mem::zeroed() };
    // SAFETY: `volume` is valid for writes.
    count(unsafe { libc::fstatvfs(fd.as_raw_fd(), &mut volume) } as isize).map(|_| volume)
}

pub fn allocate(fd: BorrowedFd<'_>, size_bytes: u64) -> io::Result<()> {
    // SAFETY: the call takes integers and touches no memory.
    match unsafe { libc::posix_fallocate(fd.as_raw_fd(), 0, size_bytes as libc::off_t) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub fn system_value(name: libc::c_int) -> u64 {
    // SAFETY: the call takes an integer and touches no memory.
    unsafe { libc::sysconf(name) }.max(1) as u64
}

pub fn event_fd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes integers and touches no memory.
    let fd = count(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) } as isize)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as libc::c_int) })
}

pub fn file_limit() -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: `limit` is valid for writes.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

pub fn set_file_limit(limit: libc::rlimit) {
    // SAFETY: `limit` is valid for reads.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
}

/// Since Linux 6.18.
pub const EXCEPT_ADVISED: libc::c_ulong = 2;

/// Switches transparent huge pages off with these flags, or on with `None`. False if it cannot.
pub fn disable_huge_pages(flags: Option<libc::c_ulong>) -> bool {
    let (disable, flags, zero) = (libc::c_ulong::from(flags.is_some()), flags.unwrap_or(0), 0usize);
    // SAFETY: the call takes integers and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, disable, flags, zero, zero) == 0 }
}

/// The machine's host name.
pub fn host_name() -> io::Result<String> {
    let mut name = [0u8; 256];
    // SAFETY: the kernel writes at most the given length.
    count(unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) } as isize)?;
    let len = name.iter().position(|&byte| byte == 0).unwrap_or(name.len());
    Ok(String::from_utf8_lossy(&name[..len]).into_owned())
}

pub fn cpu_set(cores: &[usize]) -> libc::cpu_set_t {
    // SAFETY: all zeros is the empty set.
    let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
    for &core in cores.iter().filter(|&&core| core < libc::CPU_SETSIZE as usize) {
        // SAFETY: the filter keeps `core` inside the set.
        unsafe { libc::CPU_SET(core, &mut set) };
    }
    set
}

/// Sets up a pool thread, which would otherwise inherit the pinning of the shard that started it.
pub fn enter_pool_thread(cores: &[usize]) {
    block_sigpipe();
    let set = cpu_set(cores);
    // SAFETY: `set` is valid for reads of the given size. An empty set fails and changes nothing.
    unsafe { libc::sched_setaffinity(0, mem::size_of_val(&set), &set) };
}

/// Leaves this thread about a tenth of a core that a shard also wants.
pub fn lower_thread_priority() {
    // SAFETY: the call takes an integer and touches no memory. On Linux it affects one thread.
    unsafe { libc::nice(10) };
}

/// Marks this thread as one that must not block, and pins it. False if pinning failed.
pub fn enter_shard_thread(pin_to: Option<usize>) -> bool {
    block_sigpipe();
    ON_SHARD.set(true);
    pin_to.is_none_or(|id| core_affinity::set_for_current(core_affinity::CoreId { id }))
}

pub fn on_shard() -> bool {
    ON_SHARD.get()
}

/// `sendfile` and `splice` have no `MSG_NOSIGNAL`, and the signal would kill a host program.
fn block_sigpipe() {
    // SAFETY: `set` is initialised by `sigemptyset` before it is read.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
    }
}
