//! The old data of a topic, as it lies on a broker's disk, and how a replay shares it out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::load::{Part, RECORDS_PER_BATCH, Topic};
use crate::measure::{base_offset, segments_in, size_of_all};

/// One partition's history.
#[derive(Debug, Clone)]
pub struct Log {
    dir: PathBuf,
    pub files: Vec<PathBuf>,
    pub end_offset: i64,
}

impl Log {
    /// All of a partition, which ends at `end_offset`.
    pub fn whole(data_dir: &Path, topic: &str, partition: i32, end_offset: i64) -> Self {
        let dir = data_dir.join(format!("{topic}-{partition}"));
        Self { files: segments_in(&dir), dir, end_offset }
    }

    /// Its first `segments`, or with no count all but the open one.
    pub fn sealed(
        data_dir: &Path,
        topic: &str,
        partition: i32,
        segments: Option<usize>,
    ) -> Result<Self> {
        let Self { dir, mut files, .. } = Self::whole(data_dir, topic, partition, 0);
        let segments = segments.unwrap_or(files.len().saturating_sub(1));
        let end = files.get(segments).and_then(|file| base_offset(file)).filter(|&end| end > 0);
        let end_offset = end.with_context(|| format!("{} lacks the history", dir.display()))?;
        files.truncate(segments);
        Ok(Self { dir, files, end_offset })
    }

    pub fn size_bytes(&self) -> u64 {
        size_of_all(&self.files)
    }

    /// The segments after the history.
    pub fn live_files(&self) -> Vec<PathBuf> {
        segments_in(&self.dir).into_iter().skip(self.files.len()).collect()
    }
}

/// Cuts each partition's log into `count` even parts.
pub fn split(topic: &Topic, logs: &[Log], count: u64) -> Result<Vec<Part>> {
    let mut parts = Vec::new();
    for (leader, partitions) in &topic.leaders {
        for &partition in partitions {
            let log = logs.get(partition as usize).context("a partition has no history")?;
            let batches = log.end_offset as u64 / RECORDS_PER_BATCH;
            ensure!(batches >= count, "a partition got too little of the history");
            let edge = |n| (batches * n / count * RECORDS_PER_BATCH) as i64;
            parts.extend((0..count).map(|n| Part {
                leader: leader.clone(),
                topic: topic.key(),
                partition,
                offsets: edge(n)..edge(n + 1),
                bytes_per_batch: log.size_bytes() / batches,
            }));
        }
    }
    Ok(parts)
}
