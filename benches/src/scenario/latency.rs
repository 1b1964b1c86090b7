//! Times each record from when it was due to be sent: to its acknowledgement, and to its arrival
//! at a consumer that follows the tail.

use anyhow::Result;

use super::workload::Workload;
use crate::load::{Producers, Tail, TailSpec, Topic};
use crate::measure::{Meter, Percentiles, Sample, Subject};

pub async fn run(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let payload = workload.payload();
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let tail = Tail::start(topic, &payload, TailSpec::SINGLE).await?;
    let meter = Meter::start(subject)?;
    let (produced, ledger) = producers.run(workload.plan()).await?;
    // The sync in `stop` blocks this thread, and would count against the last records' arrival.
    let consumed = tail.finish(ledger).await?;
    let sample = meter.stop(&produced)?;
    Ok(Sample { end_to_end_ms: Some(Percentiles::in_ms(&consumed.latency_ns)), ..sample })
}
