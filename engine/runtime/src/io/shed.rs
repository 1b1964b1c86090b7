//! Drops a doomed file from the page cache a little at a time.
//!
//! An unlink frees all of a file's pages in one call, at about 4 MiB a millisecond. Unless the kernel
//! is fully preemptive, a shard that wakes on that CPU waits for the next tick, whatever its priority.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use super::sys;

/// A folio that is larger stays for the unlink, which frees such folios quickly.
const STEP_BYTES: u64 = 512 << 10;

/// Returns how long it gave way to other threads: about `allowance` at most, and 1 ms a megabyte.
/// It leaves the content as it is. A failure only leaves the work to the unlink.
pub(super) fn shed_pages(path: &Path, allowance: Duration) -> Duration {
    let mut given = Duration::ZERO;
    let size_bytes = fs::metadata(path).map_or(0, |it| it.len());
    if size_bytes <= STEP_BYTES {
        return given;
    }
    let Ok(file) = fs::File::open(path) else { return given };
    let allowance = allowance.min(Duration::from_nanos(size_bytes));
    for position in (0..size_bytes).step_by(STEP_BYTES as usize) {
        if sys::cached_pages(file.as_fd(), position, STEP_BYTES) == Some(0) {
            continue;
        }
        sys::evict(file.as_fd(), position, STEP_BYTES);
        // A busy shard keeps the CPU for a whole slice each time, and deletion must keep up with it.
        let done_bytes = size_bytes.min(position + STEP_BYTES);
        if given < allowance.mul_f64(done_bytes as f64 / size_bytes as f64) {
            let started = Instant::now();
            std::thread::yield_now();
            given += started.elapsed();
        }
    }
    given
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn every_step_leaves_the_cache_and_the_content_stays() {
        let dir = tempfile::tempdir().unwrap();
        let content = Vec::from_iter((0..3 * STEP_BYTES + 10_000).map(|it| (it % 251) as u8));
        let [control, file] = ["control", "shed"].map(|name| {
            let mut file = fs::File::create(dir.path().join(name)).unwrap();
            content.chunks(4096).for_each(|piece| file.write_all(piece).unwrap());
            file.sync_all().unwrap();
            file
        });
        // The control stays cached on tmpfs, and gives no answer without `cachestat`.
        sys::advise(control.as_fd(), libc::POSIX_FADV_DONTNEED);
        assert_eq!(shed_pages(&dir.path().join("shed"), Duration::ZERO), Duration::ZERO);
        let cached = |file: &fs::File| sys::cached_pages(file.as_fd(), 0, content.len() as u64);
        assert_eq!(cached(&file), cached(&control));
        assert_eq!(fs::read(dir.path().join("shed")).unwrap(), content);
    }
}
