//! A topic's log files under a data directory laid out as Kafka's: their size, the room for
//! them, and their place in the page cache.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::statvfs::statvfs;
use nix::unistd::{SysconfVar, sysconf};

use crate::sys::cached_pages;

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
fn segments(data_dir: &Path, topic: &str) -> Vec<PathBuf> {
    list(data_dir)
        .filter(|partition| partition.file_name().to_string_lossy().contains(topic))
        .flat_map(|partition| segments_in(&partition.path()))
        .collect()
}

pub fn log_bytes(data_dir: &Path, topic: &str) -> u64 {
    segments(data_dir, topic).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// `option` is the one that makes a run smaller.
pub fn ensure_space(dir: &Path, needed_bytes: u64, option: &str) -> Result<()> {
    let disk = statvfs(dir).with_context(|| format!("cannot use {}", dir.display()))?;
    let (free_mib, needed_mib) =
        ((disk.blocks_available() * disk.fragment_size()) >> 20, needed_bytes >> 20);
    ensure!(
        free_mib >= needed_mib,
        "{} has {free_mib} MiB free and a run may need {needed_mib}: see --work-dir and {option}",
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
            Ok(count) => cached += (count * page_bytes()?).min(file.metadata()?.len()),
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
        Keep::OpenPage => file.metadata()?.len() / page_bytes()? * page_bytes()?,
    };
    // A length of 0 would mean all of it.
    if size_bytes > 0 {
        posix_fadvise(&file, 0, size_bytes as i64, PosixFadviseAdvice::POSIX_FADV_DONTNEED)
            .with_context(|| format!("cannot evict {}", path.display()))?;
    }
    Ok(())
}

/// Drops its segments from the page cache, and fails if they stay.
pub fn evict_topic(data_dir: &Path, topic: &str) -> Result<()> {
    segments(data_dir, topic).iter().try_for_each(|path| evict(path, Keep::Nothing))?;
    let share = resident_share(data_dir, topic)?.unwrap_or(0.0);
    ensure!(share < 0.05, "{:.0}% of {topic} will not leave the page cache", share * 100.0);
    Ok(())
}

fn page_bytes() -> Result<u64> {
    Ok(sysconf(SysconfVar::PAGE_SIZE)?.context("no page size")? as u64)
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
