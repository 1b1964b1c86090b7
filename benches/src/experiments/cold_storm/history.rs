//! The old data in a broker's topic: sealed segments, which the live stream never touches. A note
//! beside the data directory lets a later run use them again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::load::{Address, BATCH_BYTES, Part, Source, Topic, TopicSpec, write_history};
use crate::measure::{
    base_offset, confirmed_cached_bytes, ensure_space, evict_all, segments_of, settle, size_of_all,
};

const PARTITIONS: u64 = 16;
const SEGMENT_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Note {
    topic: String,
    asked_mib: u64,
    /// For each partition, how many of its first segments are history.
    segments: Vec<usize>,
}

/// One partition's history.
#[derive(Debug, Clone)]
pub struct Log {
    data_dir: PathBuf,
    topic: String,
    partition: i32,
    pub files: Vec<PathBuf>,
    pub size_bytes: u64,
    end_offset: i64,
}

impl Log {
    fn read(data_dir: &Path, topic: &str, partition: i32, segments: usize) -> Result<Self> {
        let mut files = segments_of(data_dir, topic, partition);
        let end_offset =
            files.get(segments).and_then(|file| base_offset(file)).filter(|&end| end > 0);
        let lacking = || format!("{}/{topic}-{partition} lacks the history", data_dir.display());
        let end_offset = end_offset.with_context(lacking)?;
        files.truncate(segments);
        let (data_dir, topic) = (data_dir.to_owned(), topic.to_owned());
        Ok(Self { data_dir, topic, partition, size_bytes: size_of_all(&files), files, end_offset })
    }

    /// The segments after the history.
    pub fn live_files(&self) -> Vec<PathBuf> {
        let all = segments_of(&self.data_dir, &self.topic, self.partition);
        all.into_iter().skip(self.files.len()).collect()
    }
}

pub struct History {
    pub topic: Topic,
    /// By partition.
    pub logs: Vec<Log>,
}

impl History {
    pub fn exists_in(work_dir: &Path) -> bool {
        note_file(work_dir).exists()
    }

    async fn write(broker: &mut Broker, work_dir: &Path, size_mib: u64) -> Result<()> {
        eprintln!("Writing {size_mib} MiB of history to {}", broker.kind.name());
        ensure_space(work_dir, (size_mib << 20) * 5 / 4, "--history-mib")?;
        // Each partition's share fills whole segments, and a little more seals the last.
        let share_bytes = (size_mib << 20) / PARTITIONS;
        let segments = share_bytes.div_ceil(SEGMENT_BYTES);
        let segment_bytes = share_bytes / segments + 2 * BATCH_BYTES as u64;
        let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
        let topic =
            broker.cluster.create_topic(&TopicSpec::new(PARTITIONS as i32, 1, &configs)).await?;
        write_history(&topic, PARTITIONS as usize, segment_bytes * segments * PARTITIONS).await?;
        broker.cluster.set_topic_config(&topic, "segment.bytes", SEGMENT_BYTES as i64).await?;

        let topic = topic.name.to_string();
        let sealed = |n| segments_of(broker.data_dir(0), &topic, n).len().saturating_sub(1);
        let segments = (0..PARTITIONS as i32).map(sealed).collect();
        let note = serde_json::to_string(&Note { topic, asked_mib: size_mib, segments })?;
        fs::write(note_file(work_dir), note).context("cannot note the history")
    }

    /// Writes it first, unless an earlier broker has.
    pub async fn load(broker: &mut Broker, work_dir: &Path, size_mib: u64) -> Result<Self> {
        if !Self::exists_in(work_dir) {
            Self::write(broker, work_dir, size_mib).await?;
        }
        let file = note_file(work_dir);
        let note = fs::read(&file).and_then(|text| Ok(serde_json::from_slice(&text)?));
        let Note { topic, asked_mib, segments } =
            note.with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(
            asked_mib == size_mib,
            "{} holds another history: pass --history-mib {asked_mib}, or delete it",
            work_dir.display()
        );
        let log =
            |(partition, segments)| Log::read(broker.data_dir(0), &topic, partition, segments);
        let logs = (0..).zip(segments).map(log).collect::<Result<_>>()?;
        Ok(Self { topic: broker.cluster.open_topic(&topic).await?, logs })
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.logs.iter().flat_map(|log| log.files.clone()).collect()
    }

    pub fn live_files(&self) -> Vec<PathBuf> {
        self.logs.iter().flat_map(Log::live_files).collect()
    }

    /// Takes it out of the page cache, and lets the machine settle. It must have been synced.
    pub async fn evict_and_settle(&self) -> Result<()> {
        let freed_bytes = confirmed_cached_bytes(&self.files())?;
        evict_all(&self.files()).await?;
        settle(freed_bytes).await;
        Ok(())
    }

    /// Cuts it into two parts for each partition, each with its leader's address.
    pub fn halves(&self) -> Result<Vec<(Address, Source)>> {
        let leader = self.topic.leaders.keys().next().context("the history has no leader")?;
        let mut sources = Vec::new();
        for log in &self.logs {
            let parts = Part::split(&self.topic, log.partition, log.end_offset, log.size_bytes, 2)?;
            sources.extend(parts.into_iter().map(|part| (leader.clone(), Source::Fetch(part))));
        }
        Ok(sources)
    }
}

fn note_file(work_dir: &Path) -> PathBuf {
    work_dir.join("history.json")
}
