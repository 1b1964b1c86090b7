//! Times producers, alone or with consumers at their tail.

use std::sync::Arc;

use anyhow::Result;

use super::workload::Workload;
use crate::load::{Producers, Scanners, Tail, TailSpec, Topic};
use crate::measure::{Meter, Percentiles, Sample, Subject, warm_free_pages};

const READ_BACK_CONNECTIONS: usize = 4;

/// The topic is read back and checked after the window has closed.
pub async fn alone(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let payload = workload.payload();
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    warm_free_pages(subject, workload.most_written_bytes())?;
    let meter = Meter::start(subject)?;
    let (traffic, acked) = producers.run(workload.plan()).await?;
    let sample = meter.stop(&traffic)?.made_by(workload.producers.connections);
    let scanners = Scanners::connect(topic, &payload, READ_BACK_CONNECTIONS).await?;
    scanners.run(&Arc::new(acked), None).await?;
    Ok(sample)
}

/// Times each record from when it was due to be sent: to its acknowledgement, and to its arrival.
pub async fn tailed(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let payload = workload.payload();
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let tail = Tail::start(topic, &payload, &vec![TailSpec::SINGLE; workload.tails]).await?;
    warm_free_pages(subject, workload.most_written_bytes())?;
    let meter = Meter::start(subject)?;
    let (produced, acked) = producers.run(workload.plan()).await?;
    // The sync in `stop` blocks this thread, and would count against the last records' arrival.
    let consumed = tail.finish(acked).await?;
    let sample = meter.stop(&produced)?.made_by(workload.producers.connections + workload.tails);
    let end_to_end_ms = Some(Percentiles::in_ms(&consumed.latency_ns));
    Ok(Sample { end_to_end_ms, payload_bytes: consumed.payload_bytes, ..sample })
}
