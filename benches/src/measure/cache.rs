//! A topic's log files under a data directory laid out as Kafka's: their size, the room for
//! them, and their place in the page cache.

use std::fs::{self, DirEntry, File};
use std::io;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use rustix::fs::{Advice, fadvise, statvfs};

use crate::sys::cached_pages;
use crate::wait::until;

/// Reads that a closed connection left under way may refill the cache for this long.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CACHED_SHARE: f64 = 0.001;
/// Tailrace writes an acknowledged batch to its segment within about a second.
const MAX_SEGMENT_LAG: Duration = Duration::from_secs(3);
const SEGMENT_POLL_PAUSE: Duration = Duration::from_millis(50);
const SETTLES_FROM_BYTES: u64 = 256 << 20;
pub const SETTLING_TIME: Duration = Duration::from_secs(4);

/// The broker may be deleting as we look, so what cannot be listed is taken as gone.
fn list(dir: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// One partition's segments, oldest first.
pub fn segments_in(partition_dir: &Path) -> Vec<PathBuf> {
    let files = list(partition_dir).map(|file| file.path());
    let mut logs: Vec<_> = files.filter(|file| file.to_string_lossy().ends_with(".log")).collect();
    logs.sort();
    logs
}

/// The segments of the partition directories whose names hold `topic`, and of no other.
pub fn segments(data_dir: &Path, topic: &str) -> Vec<PathBuf> {
    list(data_dir)
        .filter(|partition| partition.file_name().to_string_lossy().contains(topic))
        .flat_map(|partition| segments_in(&partition.path()))
        .collect()
}

pub fn log_bytes(data_dir: &Path, topic: &str) -> u64 {
    size_of_all(&segments(data_dir, topic))
}

/// Blocks until the topic's segments hold what was appended, and returns how much of it they do. It
/// gives up once they have stopped growing, since this broker may hold only a part of the topic.
pub fn await_segments(data_dir: &Path, topic: &str, appended_bytes: u64) -> u64 {
    let mut held_bytes = log_bytes(data_dir, topic);
    let mut grown = Instant::now();
    while held_bytes < appended_bytes && grown.elapsed() < MAX_SEGMENT_LAG {
        std::thread::sleep(SEGMENT_POLL_PAUSE);
        let now_bytes = log_bytes(data_dir, topic);
        if now_bytes > held_bytes {
            held_bytes = now_bytes;
            grown = Instant::now();
        }
    }
    held_bytes.min(appended_bytes)
}

pub fn size_of_all(files: &[PathBuf]) -> u64 {
    files.iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// The offset that a segment is named by.
pub fn base_offset(segment: &Path) -> Option<i64> {
    segment.file_stem()?.to_str()?.parse().ok()
}

/// `option` is the one that makes a run smaller.
pub fn ensure_space(dir: &Path, needed_bytes: u64, option: &str) -> Result<()> {
    let disk = statvfs(dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let free = ByteSize(disk.f_bavail * disk.f_frsize);
    let needed = ByteSize(needed_bytes);
    ensure!(
        free >= needed,
        "{} has {free} free and a run may need {needed}: see --work-dir and {option}",
        dir.display()
    );
    Ok(())
}

/// From 0 to 1, or `None` where the kernel or the filesystem cannot tell.
pub fn resident_share(data_dir: &Path, topic: &str) -> Result<Option<f64>> {
    let total = log_bytes(data_dir, topic);
    ensure!(total > 0, "{} holds no segment of {topic}", data_dir.display());
    Ok(cached_bytes(&segments(data_dir, topic))?.map(|cached| cached as f64 / total as f64))
}

/// `None` where the kernel or the filesystem cannot tell.
pub fn cached_bytes(files: &[PathBuf]) -> Result<Option<u64>> {
    let mut cached = 0;
    for path in files {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        match cached_pages(&file) {
            Ok(count) => cached += (count * page_bytes()).min(file.metadata()?.len()),
            Err(error) if is_unavailable(&error) => return Ok(None),
            Err(error) => return Err(error).context(format!("cachestat of {}", path.display())),
        }
    }
    Ok(Some(cached))
}

/// What an eviction leaves of a file.
#[derive(Debug, Clone, Copy)]
pub enum Keep {
    Nothing,
    /// A last page that is not full, which the next append would have to read back.
    OpenPage,
}

/// Drops a file's clean pages, and starts writing its dirty ones.
pub fn evict(path: &Path, keep: Keep) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let size_bytes = match keep {
        Keep::Nothing => file.metadata()?.len(),
        Keep::OpenPage => file.metadata()?.len() / page_bytes() * page_bytes(),
    };
    // A length of 0 would mean all of it.
    if let length @ Some(_) = NonZeroU64::new(size_bytes) {
        fadvise(&file, 0, length, Advice::DontNeed)
            .with_context(|| format!("cannot evict {}", path.display()))?;
    }
    Ok(())
}

/// [`cached_bytes`], for an experiment that means nothing without it.
pub fn confirmed_cached_bytes(files: &[PathBuf]) -> Result<u64> {
    cached_bytes(files)?.context("this benchmark needs cachestat (Linux 6.5)")
}

/// Takes synced files out of the page cache, and confirms that.
pub async fn evict_all(files: &[PathBuf]) -> Result<()> {
    let most_bytes = size_of_all(files) as f64 * MAX_CACHED_SHARE;
    let is_out = async || {
        files.iter().try_for_each(|file| evict(file, Keep::Nothing))?;
        Ok(confirmed_cached_bytes(files)? as f64 <= most_bytes)
    };
    until("the history leaves the cache", EVICTION_TIMEOUT, Duration::from_millis(20), is_out).await
}

/// Waits, if much was freed. A virtual machine may hand free pages and blocks back to its host over
/// the next seconds, which could disturb a phase.
pub async fn settle(freed_bytes: u64) {
    if freed_bytes > SETTLES_FROM_BYTES {
        tokio::time::sleep(SETTLING_TIME).await;
    }
}

/// Drops its segments from the page cache, and fails if they stay.
pub fn evict_topic(data_dir: &Path, topic: &str) -> Result<()> {
    segments(data_dir, topic).iter().try_for_each(|path| evict(path, Keep::Nothing))?;
    let share = resident_share(data_dir, topic)?.unwrap_or(0.0);
    ensure!(share < 0.05, "{:.0}% of {topic} will not leave the page cache", share * 100.0);
    Ok(())
}

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

fn is_unavailable(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::EOPNOTSUPP))
}

pub fn load_into_cache(data_dir: &Path, topic: &str) -> Result<()> {
    segments(data_dir, topic).iter().try_for_each(|path| {
        let read = File::open(path).and_then(|mut file| io::copy(&mut file, &mut io::sink()));
        read.map(drop).with_context(|| format!("cannot read {}", path.display()))
    })
}
