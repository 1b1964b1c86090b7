//! A topic's log files under a data directory laid out as Kafka's: their size, and how much of
//! them is in the page cache.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, sysconf};

use crate::sys::cached_pages;

/// The segments of the partition directories whose names hold `topic`, and of no other.
fn segments(data_dir: &Path, topic: &str) -> Vec<PathBuf> {
    // The broker may be deleting as we look, so what cannot be listed is taken as gone.
    let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    list(data_dir)
        .filter(|partition| partition.file_name().to_string_lossy().contains(topic))
        .flat_map(|partition| list(&partition.path()).map(|file| file.path()))
        .filter(|file| file.to_string_lossy().ends_with(".log"))
        .collect()
}

pub fn log_bytes(data_dir: &Path, topic: &str) -> u64 {
    segments(data_dir, topic).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// From 0 to 1, or `None` where the kernel or the filesystem cannot tell.
pub fn resident_share(data_dir: &Path, topic: &str) -> Result<Option<f64>> {
    let page_bytes = sysconf(SysconfVar::PAGE_SIZE)?.context("no page size")? as u64;
    let (mut cached, mut total) = (0, 0);
    for path in segments(data_dir, topic) {
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let pages = file.metadata()?.len().div_ceil(page_bytes);
        match cached_pages(&file) {
            Ok(count) => cached += count.min(pages),
            Err(error) if is_unavailable(&error) => return Ok(None),
            Err(error) => return Err(error).context(format!("cachestat of {}", path.display())),
        }
        total += pages;
    }
    anyhow::ensure!(total > 0, "{} holds no segment of {topic}", data_dir.display());
    Ok(Some(cached as f64 / total as f64))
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
