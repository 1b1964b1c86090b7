//! The old data in a broker's topic: sealed segments, which the live stream never touches. A note
//! beside the data directory lets a later run use them again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::broker::Broker;
use crate::experiments::history::{Log, split};
use crate::load::{BATCH_BYTES, Source, Topic, TopicSpec, write_history};
use crate::measure::{confirmed_cached_bytes, ensure_space, evict_all, settle};

pub const NOTE_FILE: &str = "history.json";
const PARTITIONS: u64 = 16;
const SEGMENT_BYTES: u64 = 128 << 20;

#[derive(Serialize, Deserialize)]
struct Note {
    topic: String,
    asked_mib: u64,
    /// For each partition, how many of its first segments are history.
    segments: Vec<usize>,
}

pub struct History {
    pub topic: Topic,
    /// By partition.
    pub logs: Vec<Log>,
    /// Two connections for each partition, which read it over and over.
    pub halves: Vec<Source>,
}

impl History {
    /// Writes it first, unless an earlier broker has.
    pub async fn load(broker: &mut Broker, work_dir: &Path, size_mib: u64) -> Result<Self> {
        let file = work_dir.join(NOTE_FILE);
        if !file.exists() {
            eprintln!("Writing {size_mib} MiB of history to {}", broker.kind.name());
            ensure_space(work_dir, (size_mib << 20) * 5 / 4, "--history-mib")?;
            let note = serde_json::to_string(&write(broker, size_mib).await?)?;
            fs::write(&file, note).context("cannot note the history")?;
        }
        let note = fs::read(&file).and_then(|text| Ok(serde_json::from_slice(&text)?));
        let Note { topic, asked_mib, segments } =
            note.with_context(|| format!("cannot read {}", file.display()))?;
        ensure!(
            asked_mib == size_mib,
            "{} holds another history: pass --history-mib {asked_mib}, or delete it",
            work_dir.display()
        );
        let log = |(index, count)| Log::sealed(broker.data_dir(0), &topic, index, Some(count));
        let logs = (0..).zip(segments).map(log).collect::<Result<Vec<_>>>()?;
        let topic = broker.cluster.open_topic(&topic).await?;
        let halves = split(&topic, &logs, 2)?.into_iter().map(Source::Fetch).collect();
        Ok(Self { topic, logs, halves })
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.logs.iter().flat_map(|log| log.files.clone()).collect()
    }

    /// Takes it out of the page cache, and lets the machine settle. It must have been synced.
    pub async fn evict_and_settle(&self) -> Result<()> {
        let freed_bytes = confirmed_cached_bytes(&self.files())?;
        evict_all(&self.files()).await?;
        settle(freed_bytes).await;
        Ok(())
    }
}

async fn write(broker: &mut Broker, size_mib: u64) -> Result<Note> {
    // Each partition's share fills whole segments, and a little more seals the last.
    let share_bytes = (size_mib << 20) / PARTITIONS;
    let segments = share_bytes.div_ceil(SEGMENT_BYTES);
    let segment_bytes = share_bytes / segments + 2 * BATCH_BYTES as u64;
    let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
    let spec = TopicSpec::new(PARTITIONS as i32, 1, &configs);
    let topic = broker.cluster.create_topic(&spec).await?;
    let size_bytes = segment_bytes * segments * PARTITIONS;
    let written = write_history(&topic, PARTITIONS as usize, size_bytes).await?;
    broker.subject().await_segments(&topic.name, written.appended_bytes);
    broker.cluster.set_topic_config(&topic, "segment.bytes", SEGMENT_BYTES).await?;

    let sealed = |index| Ok(Log::sealed(broker.data_dir(0), &topic.name, index, None)?.files.len());
    let segments = (0..spec.partitions).map(sealed).collect::<Result<_>>()?;
    Ok(Note { topic: topic.name.to_string(), asked_mib: size_mib, segments })
}
