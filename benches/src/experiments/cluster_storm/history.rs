//! Where the topics are, and the one that is replayed and rebuilt. Nothing is added to that once it
//! is written. The first three brokers hold the topics, and the fourth starts with nothing.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kafka_protocol::messages::BrokerId;

use crate::broker::Broker;
use crate::experiments::history::{Log, split};
use crate::load::{Source, Topic, TopicSpec, write_history};
use crate::measure::{ensure_space, log_bytes, segments};
use crate::wait::until;

pub const HOLDERS: usize = 3;
pub const NEWCOMER: BrokerId = BrokerId(HOLDERS as i32 + 1);
pub const POLL_PAUSE: Duration = Duration::from_millis(100);
pub const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
const PARTITIONS: usize = 12;
const SEGMENT_BYTES: i64 = 64 << 20;
const CONSUMERS_PER_PARTITION: u64 = 3;

pub struct History {
    pub topic: Topic,
    /// Of one copy.
    pub size_bytes: u64,
    /// The segments of all three copies.
    pub files: Vec<PathBuf>,
    /// Connections that together read all of it once.
    pub sources: Vec<Source>,
}

impl History {
    pub async fn write(brokers: &mut Broker, size_mib: u64) -> Result<Self> {
        // Four copies, and room to spare.
        ensure_space(brokers.data_dir(0), (size_mib << 20) * 5, "--history-mib")?;
        let topic = create_topic(brokers, SEGMENT_BYTES).await?;
        let size_bytes = write_history(&topic, PARTITIONS, size_mib << 20).await?.appended_bytes;
        let size_on = |holder| log_bytes(brokers.data_dir(holder), &topic.name);
        let are_whole = async || Ok((0..HOLDERS).all(|holder| size_on(holder) == size_bytes));
        until("three brokers hold the history", SETTLE_TIMEOUT, POLL_PAUSE, are_whole).await?;

        let log = |(index, end)| Log::whole(brokers.data_dir(0), &topic.name, index, end);
        let logs = Vec::from_iter(topic.end_offsets().await?.into_iter().map(log));
        let parts = split(&topic, &logs, CONSUMERS_PER_PARTITION)?;
        let sources = parts.into_iter().map(Source::FetchOnce).collect();
        let files = (0..HOLDERS).flat_map(|n| segments(brokers.data_dir(n), &topic.name)).collect();
        Ok(Self { size_bytes, topic, files, sources })
    }
}

pub async fn create_topic(brokers: &mut Broker, segment_bytes: i64) -> Result<Topic> {
    let configs = [("segment.bytes", segment_bytes), ("min.insync.replicas", 2)];
    let spec = TopicSpec::new(PARTITIONS as i32, HOLDERS as i16, &configs);
    brokers.cluster.create_topic_on(&spec, &replicas(None)).await
}

/// Of each partition: the holders, which lead in turn, and then `added`.
pub fn replicas(added: Option<BrokerId>) -> Vec<Vec<BrokerId>> {
    let holders = |first| (first..first + HOLDERS).map(|n| BrokerId((n % HOLDERS) as i32 + 1));
    (0..PARTITIONS).map(|partition| holders(partition).chain(added).collect()).collect()
}
