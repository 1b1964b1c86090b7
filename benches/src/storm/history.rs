//! The old data in a broker's topic: sealed segments, which the live stream never touches. A note
//! beside the data directory lets a later run use them again.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::load::{
    Address, Part, Payload, Plan, ProducerSpec, Producers, Source, Topic, TopicSpec,
};
use crate::measure::{Keep, cached_bytes, ensure_space, evict, segments_in};

pub const RECORD_BYTES: usize = 1024;
pub const BATCH_BYTES: usize = 16 * RECORD_BYTES;
pub const RECORDS_PER_BATCH: u64 = (BATCH_BYTES / RECORD_BYTES) as u64;
const PARTITIONS: u64 = 16;
const SEGMENT_BYTES: u64 = 128 << 20;
pub const MAX_WRITE_TIME: Duration = Duration::from_secs(24 * 3600);
/// Reads that a closed connection left under way may refill the cache for this long.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CACHED_SHARE: f64 = 0.001;
const SETTLES_FROM_BYTES: u64 = 256 << 20;
pub const SETTLING_TIME: Duration = Duration::from_secs(4);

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
    dir: PathBuf,
    pub files: Vec<PathBuf>,
    pub size_bytes: u64,
    end_offset: i64,
}

impl Log {
    fn read(dir: PathBuf, segments: usize) -> Result<Self> {
        let mut files = segments_in(&dir);
        let base_offset = |file: &PathBuf| file.file_stem()?.to_str()?.parse().ok();
        let end_offset = files.get(segments).and_then(base_offset).filter(|&offset| offset > 0);
        let end_offset =
            end_offset.with_context(|| format!("{} lacks the history", dir.display()))?;
        files.truncate(segments);
        let size_bytes = files.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        Ok(Self { dir, files, size_bytes, end_offset })
    }

    /// The segments after the history.
    pub fn live_files(&self) -> Vec<PathBuf> {
        segments_in(&self.dir).into_iter().skip(self.files.len()).collect()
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

    pub async fn write(broker: &mut Broker, work_dir: &Path, size_mib: u64) -> Result<()> {
        eprintln!("Writing {size_mib} MiB of history to {}", broker.name);
        ensure_space(work_dir, (size_mib << 20) * 5 / 4, "--history-mib")?;
        // Each partition's share fills whole segments, and a little more seals the last.
        let share_bytes = (size_mib << 20) / PARTITIONS;
        let segments = share_bytes.div_ceil(SEGMENT_BYTES);
        let segment_bytes = share_bytes / segments + 2 * BATCH_BYTES as u64;
        let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
        let configs = configs.map(|(key, value)| (key.to_owned(), value.to_string())).into();
        let spec = TopicSpec { partitions: PARTITIONS as i32, replication_factor: 1, configs };
        let topic = broker.cluster.create_topic(&spec).await?;
        let spec =
            ProducerSpec { connections: 4, in_flight: 5, batches_per_request: PARTITIONS as usize };
        let plan = Plan {
            duration: MAX_WRITE_TIME,
            max_payload_bytes: segment_bytes * segments * PARTITIONS,
            requests_per_second: None,
        };
        let payload = Payload::new(RECORD_BYTES, BATCH_BYTES);
        Producers::connect(&topic, &payload, spec).await?.run(plan).await?;
        broker.cluster.set_topic_config(&topic, "segment.bytes", SEGMENT_BYTES as i64).await?;

        let topic = topic.name.to_string();
        let sealed = |n| segments_in(&partition_dir(broker, &topic, n)).len().saturating_sub(1);
        let segments = (0..PARTITIONS as usize).map(sealed).collect();
        let note = serde_json::to_string(&Note { topic, asked_mib: size_mib, segments })?;
        fs::write(note_file(work_dir), note).context("cannot note the history")
    }

    pub async fn open(broker: &Broker, work_dir: &Path, size_mib: u64) -> Result<Self> {
        let file = note_file(work_dir);
        let note = fs::read(&file).and_then(|text| Ok(serde_json::from_slice(&text)?));
        let Note { topic, asked_mib, segments } =
            note.with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(
            asked_mib == size_mib,
            "{} holds another history: pass --history-mib {asked_mib}, or delete it",
            work_dir.display()
        );
        let log = |(n, &segments)| Log::read(partition_dir(broker, &topic, n), segments);
        let logs = segments.iter().enumerate().map(log).collect::<Result<_>>()?;
        Ok(Self { topic: broker.cluster.open_topic(&topic).await?, logs })
    }

    pub fn cached_bytes(&self) -> Result<u64> {
        cached(self.logs.iter().flat_map(|log| log.files.clone()))
    }

    pub fn cached_live_bytes(&self) -> Result<u64> {
        cached(self.logs.iter().flat_map(Log::live_files))
    }

    /// Takes it out of the page cache, and confirms that. It must have been synced.
    pub async fn evict(&self) -> Result<()> {
        evict_all(&self.logs.iter().flat_map(|log| log.files.clone()).collect::<Vec<_>>()).await
    }

    /// Evicts it, and if that frees much memory, waits. A virtual machine may hand free pages back to
    /// its host over the next seconds, which could disturb a phase.
    pub async fn evict_and_settle(&self) -> Result<()> {
        let freed_bytes = self.cached_bytes()?;
        self.evict().await?;
        if freed_bytes > SETTLES_FROM_BYTES {
            tokio::time::sleep(SETTLING_TIME).await;
        }
        Ok(())
    }

    /// Cuts it into two parts for each partition, each with its leader's address.
    pub fn halves(&self) -> Vec<(Address, Source)> {
        let mut sources = Vec::new();
        for (address, partitions) in &self.topic.leaders {
            for (&partition, log) in partitions.iter().zip(&self.logs) {
                let batches = log.end_offset as u64 / RECORDS_PER_BATCH;
                let middle = (batches / 2 * RECORDS_PER_BATCH) as i64;
                sources.extend([0..middle, middle..log.end_offset].map(|offsets| {
                    let part = Part {
                        topic: self.topic.name.clone(),
                        partition,
                        offsets,
                        records_per_batch: RECORDS_PER_BATCH,
                        bytes_per_batch: log.size_bytes / batches,
                    };
                    (address.clone(), Source::Fetch(part))
                }));
            }
        }
        sources
    }
}

/// Takes synced files out of the page cache, and confirms that.
pub async fn evict_all(files: &[PathBuf]) -> Result<()> {
    let size_bytes: u64 = files.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
    let deadline = Instant::now() + EVICTION_TIMEOUT;
    loop {
        files.iter().try_for_each(|file| evict(file, Keep::Nothing))?;
        let cached_bytes = cached(files.iter().cloned())?;
        if cached_bytes as f64 <= size_bytes as f64 * MAX_CACHED_SHARE {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "{cached_bytes} bytes of history stay in the cache");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn note_file(work_dir: &Path) -> PathBuf {
    work_dir.join("history.json")
}

fn partition_dir(broker: &Broker, topic: &str, partition: usize) -> PathBuf {
    broker.data_dir.join(format!("{topic}-{partition}"))
}

fn cached(files: impl Iterator<Item = PathBuf>) -> Result<u64> {
    cached_bytes(&files.collect::<Vec<_>>())?.context("cold-storm needs cachestat (Linux 6.5)")
}
