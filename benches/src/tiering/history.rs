//! The topic that is uploaded and replayed: one partition of full segments, and a few batches more
//! that seal the last. Nothing is added to it once it is written.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::broker::Broker;
use crate::cli::TieringArgs;
use crate::load::{Ledger, Payload, Plan, ProducerSpec, Producers, Topic, TopicSpec};
use crate::measure::segments_in;
use crate::storm::{BATCH_BYTES, MAX_WRITE_TIME, RECORD_BYTES, RECORDS_PER_BATCH};

pub struct History {
    pub topic: Arc<Topic>,
    pub payload: Arc<Payload>,
    pub ledger: Arc<Ledger>,
    /// The sealed segments, and their size.
    pub files: Vec<PathBuf>,
    pub sealed_bytes: u64,
    /// Where the open segment starts.
    pub sealed_end_offset: i64,
    /// The start of a batch halfway through the first segment.
    pub middle_offset: i64,
    /// With the open segment.
    pub size_bytes: u64,
}

impl History {
    pub async fn write(broker: &mut Broker, args: &TieringArgs) -> Result<Self> {
        let segment_bytes = args.segment_mib << 20;
        let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
        let configs = configs.map(|(key, value)| (key.to_owned(), value.to_string())).into();
        let spec = TopicSpec { partitions: 1, replication_factor: 1, configs };
        let topic = Arc::new(broker.cluster.create_topic(&spec).await?);
        let payload = Arc::new(Payload::new(RECORD_BYTES, BATCH_BYTES));
        let spec = ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 1 };
        // The batches' own overhead, about 1%, spills into the open segment.
        let plan = Plan {
            duration: MAX_WRITE_TIME,
            max_payload_bytes: segment_bytes * args.segments as u64,
            requests_per_second: None,
        };
        let (_, ledger) = Producers::connect(&topic, &payload, spec).await?.run(plan).await?;

        let all = segments_in(&broker.data_dir.join(format!("{}-0", topic.name.0)));
        let (open, sealed) = all.split_last().context("the history has no segment")?;
        ensure!(sealed.len() >= args.segments, "the history sealed {} segments", sealed.len());
        let size = |files: &[PathBuf]| files.iter().flat_map(fs::metadata).map(|f| f.len()).sum();
        let base_offset = |file: &PathBuf| {
            let offset = file.file_stem().and_then(|stem| stem.to_str()?.parse::<i64>().ok());
            offset.with_context(|| format!("{} is not named by its offset", file.display()))
        };
        let batch_records = RECORDS_PER_BATCH as i64;
        Ok(Self {
            topic,
            payload,
            ledger: Arc::new(ledger),
            files: sealed.to_vec(),
            sealed_bytes: size(sealed),
            sealed_end_offset: base_offset(open)?,
            middle_offset: base_offset(&all[1])? / 2 / batch_records * batch_records,
            size_bytes: size(&all),
        })
    }
}
