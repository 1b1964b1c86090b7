//! The topic that is uploaded and replayed: one partition of full segments, and a few batches more
//! that seal the last. Nothing is added to it once it is written.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::options::Tiering;
use crate::broker::Broker;
use crate::load::{Acknowledged, Payload, RECORDS_PER_BATCH, Topic, TopicSpec, write_history};
use crate::measure::{base_offset, segments_of, size_of_all};

pub struct History {
    pub topic: Arc<Topic>,
    pub payload: Arc<Payload>,
    pub acked: Arc<Acknowledged>,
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
    pub async fn write(broker: &mut Broker, args: &Tiering) -> Result<Self> {
        let segment_bytes = args.segment_mib << 20;
        let configs = [("segment.bytes", segment_bytes as i64), ("retention.ms", -1)];
        let topic = Arc::new(broker.cluster.create_topic(&TopicSpec::new(1, 1, &configs)).await?);
        // The batches' own overhead, about 1%, spills into the open segment.
        let (payload, acked) =
            write_history(&topic, 1, segment_bytes * args.segments as u64).await?;

        let all = segments_of(broker.data_dir(0), &topic.name, 0);
        let (open, sealed) = all.split_last().context("the history has no segment")?;
        ensure!(sealed.len() >= args.segments, "the history sealed {} segments", sealed.len());
        let base_offset = |file: &PathBuf| {
            base_offset(file)
                .with_context(|| format!("{} is not named by its offset", file.display()))
        };
        let batch_records = RECORDS_PER_BATCH as i64;
        Ok(Self {
            topic,
            payload,
            acked: Arc::new(acked),
            files: sealed.to_vec(),
            sealed_bytes: size_of_all(sealed),
            sealed_end_offset: base_offset(open)?,
            middle_offset: base_offset(&all[1])? / 2 / batch_records * batch_records,
            size_bytes: size_of_all(&all),
        })
    }
}
