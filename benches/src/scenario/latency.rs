//! Times each record from when it was due to be sent: to its acknowledgement, and to its arrival
//! at the consumers that follow the tail.

use anyhow::Result;

use super::workload::Workload;
use crate::load::{Producers, Tail, TailSpec, Topic};
use crate::measure::{Meter, Percentiles, Sample, Subject, warm_free_pages};

pub async fn run(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let payload = workload.payload();
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let mut tail = Tail::start(topic, &payload, TailSpec::SINGLE).await?;
    for _ in 1..workload.tails {
        tail.add(topic, &payload, TailSpec::SINGLE).await?;
    }
    warm_free_pages(subject, workload.most_written_bytes())?;
    let meter = Meter::start(subject)?;
    let (produced, ledger) = producers.run(workload.plan()).await?;
    // The sync in `stop` blocks this thread, and would count against the last records' arrival.
    let consumed = tail.finish(ledger).await?;
    let sample = meter.stop(&produced)?.made_by(workload.producers.connections + workload.tails);
    let end_to_end_ms = Some(Percentiles::in_ms(&consumed.latency_ns));
    Ok(Sample { end_to_end_ms, payload_bytes: consumed.payload_bytes, ..sample })
}
