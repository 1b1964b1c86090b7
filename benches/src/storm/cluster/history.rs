//! The replicated topic that is replayed and rebuilt. Nothing is added to it once it is written.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::nodes::{HOLDERS, Nodes, PARTITIONS, eventually};
use crate::broker::Broker;
use crate::load::{Address, Part, Payload, Plan, ProducerSpec, Producers, Source, Topic};
use crate::measure::{ensure_space, log_bytes, segments_in};
use crate::storm::history::{BATCH_BYTES, MAX_WRITE_TIME, RECORD_BYTES, RECORDS_PER_BATCH};

const SEGMENT_BYTES: u64 = 64 << 20;
const CONSUMERS_PER_PARTITION: u64 = 3;

pub struct History {
    pub topic: Topic,
    /// Of one copy.
    pub size_bytes: u64,
    /// The segments of all three copies.
    pub files: Vec<PathBuf>,
    parts: Vec<(Address, Part)>,
}

impl History {
    pub async fn write(nodes: &mut Nodes, size_mib: u64) -> Result<Self> {
        let needed_bytes = (size_mib << 20) * (nodes.brokers.len() as u64 + 1);
        ensure_space(&nodes.brokers[0].data_dir, needed_bytes, "--history-mib")?;
        let topic = nodes.create_topic(SEGMENT_BYTES).await?;
        let spec = ProducerSpec { connections: 4, in_flight: 5, batches_per_request: PARTITIONS };
        let plan = Plan {
            duration: MAX_WRITE_TIME,
            max_payload_bytes: size_mib << 20,
            requests_per_second: None,
        };
        let payload = Payload::new(RECORD_BYTES, BATCH_BYTES);
        Producers::connect(&topic, &payload, spec).await?.run(plan).await?;

        let holders = &nodes.brokers[..HOLDERS];
        let size_on = |broker: &Broker| log_bytes(&broker.data_dir, &topic.name);
        let are_alike = async || Ok(holders.iter().all(|b| size_on(b) == size_on(&holders[0])));
        eventually("three brokers hold the history", are_alike).await?;
        let segments = |broker: &Broker, partition| {
            segments_in(&broker.data_dir.join(format!("{}-{partition}", topic.name.0)))
        };
        let (ends, mut files, mut parts) = (topic.end_offsets().await?, Vec::new(), Vec::new());
        for (address, partitions) in &topic.leaders {
            for &partition in partitions {
                files.extend(holders.iter().flat_map(|broker| segments(broker, partition)));
                let sizes = segments(&holders[0], partition).into_iter().flat_map(fs::metadata);
                let size_bytes: u64 = sizes.map(|file| file.len()).sum();
                let batches = ends.get(&partition).map(|&end| end as u64 / RECORDS_PER_BATCH);
                let batches = batches.filter(|&batches| batches >= CONSUMERS_PER_PARTITION);
                let batches = batches.context("a partition got too little of the history")?;
                let edge = |n| (batches * n / CONSUMERS_PER_PARTITION * RECORDS_PER_BATCH) as i64;
                parts.extend((0..CONSUMERS_PER_PARTITION).map(|n| {
                    let part = Part {
                        topic: topic.name.clone(),
                        partition,
                        offsets: edge(n)..edge(n + 1),
                        records_per_batch: RECORDS_PER_BATCH,
                        bytes_per_batch: size_bytes / batches,
                    };
                    (address.clone(), part)
                }));
            }
        }
        Ok(Self { size_bytes: size_on(&holders[0]), topic, files, parts })
    }

    /// Connections that together read all of it once.
    pub fn sources(&self) -> Vec<(Address, Source)> {
        self.parts.iter().cloned().map(|(at, part)| (at, Source::FetchOnce(part))).collect()
    }
}
