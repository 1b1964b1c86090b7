//! Drops a doomed file from the page cache a little at a time.
//!
//! An unlink frees all of a file's pages in one call, at about 4 MiB a millisecond. Unless the kernel
//! is fully preemptive, a shard that wakes on that CPU waits for the next tick, whatever its priority.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use super::sys;

const STEP_BYTES: u64 = 512 << 10;

/// How long one file may wait for other threads between its steps: 1 ms a megabyte, up to this.
const MOST_GIVEN: Duration = Duration::from_millis(100);

/// Leaves the content as it is. A failure only leaves the work to the unlink.
pub(super) fn shed_pages(path: &Path) {
    let size_bytes = fs::metadata(path).map_or(0, |it| it.len());
    if size_bytes <= STEP_BYTES {
        return;
    }
    let Ok(file) = fs::File::open(path) else { return };
    let mut given = Duration::ZERO;
    for position in (0..size_bytes).step_by(STEP_BYTES as usize) {
        if sys::cached_pages(file.as_fd(), position, STEP_BYTES) == Some(0) {
            continue;
        }
        sys::evict(file.as_fd(), position, STEP_BYTES);
        // A busy shard keeps the CPU for a whole slice each time, and deletion must keep up with it.
        if given < MOST_GIVEN.min(Duration::from_nanos(position + STEP_BYTES)) {
            let started = Instant::now();
            std::thread::yield_now();
            given += started.elapsed();
        }
    }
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
        shed_pages(&dir.path().join("shed"));
        for position in (0..content.len() as u64).step_by(STEP_BYTES as usize) {
            let is_cached = |file: &fs::File| sys::is_cached(file.as_fd(), position, 4096);
            assert_eq!(is_cached(&file), is_cached(&control), "at {position}");
        }
        assert_eq!(fs::read(dir.path().join("shed")).unwrap(), content);
    }
}
