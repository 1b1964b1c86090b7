//! Times producers alone. The topic is read back and checked after the window has closed.

use std::sync::Arc;

use anyhow::Result;

use super::workload::{Scenario, Workload};
use crate::load::{Cluster, Producers, Scanners, Topic};
use crate::measure::{Meter, Sample, Subject, warm_free_pages};

const READ_BACK_CONNECTIONS: usize = 4;

pub async fn run(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let payload = workload.payload();
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    warm_free_pages(subject, workload.most_written_bytes())?;
    let meter = Meter::start(subject)?;
    let (traffic, ledger) = producers.run(workload.plan()).await?;
    let sample = meter.stop(&traffic)?.made_by(workload.producers.connections);
    let scanners = Scanners::connect(topic, &payload, READ_BACK_CONNECTIONS).await?;
    scanners.run(&Arc::new(ledger), None).await?;
    Ok(sample)
}

/// Creates a topic of one partition and has one record acknowledged: the end of a broker's start.
pub async fn first_record(cluster: &mut Cluster) -> Result<()> {
    let mut workload = Workload::standard(Scenario::Unbatched);
    workload.topic.partitions = 1;
    workload.producers.connections = 1;
    workload.max_payload_bytes = 1;
    let topic = cluster.create_topic(&workload.topic).await?;
    let producers = Producers::connect(&topic, &workload.payload(), workload.producers).await?;
    producers.run(workload.plan()).await.map(drop)
}
