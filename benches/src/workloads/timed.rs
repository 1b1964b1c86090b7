//! The timed windows of this program's own clients.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::workload::Workload;
use crate::load::{Plan, Producers, Scanners, Tail, TailSpec, Topic};
use crate::measure::{
    Meter, Percentiles, Sample, Subject, load_into_cache, resident_share, warm_free_pages,
};

const READ_BACK_CONNECTIONS: usize = 4;
const MAX_FILL_TIME: Duration = Duration::from_secs(60);

/// Times each record from when it was due to be sent: to its acknowledgement, and to its arrival at
/// any tail. With no tail, the topic is read back and checked after the window has closed.
pub async fn produce(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let (payload, clients) = (workload.payload(), workload.producers.connections + workload.tails);
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let tail = Tail::start(topic, &payload, &vec![TailSpec::SINGLE; workload.tails]).await?;
    warm_free_pages(subject, workload.most_written_bytes())?;
    let meter = Meter::start(subject)?.writing(&topic.name);
    let (produced, acked) = producers.run(workload.plan()).await?;
    if workload.tails == 0 {
        let sample = meter.stop(&produced, clients)?;
        let scanners = Scanners::connect(topic, &payload, READ_BACK_CONNECTIONS).await?;
        return scanners.run(&Arc::new(acked), None).await.map(|_| sample);
    }
    // The sync in `stop` blocks this thread, and would count against the last records' arrival.
    let consumed = tail.finish(acked).await?;
    let sample = meter.stop(&produced, clients)?;
    let end_to_end_ms = Some(Percentiles::in_ms(&consumed.latency_ns));
    Ok(Sample { end_to_end_ms, payload_bytes: consumed.payload_bytes, ..sample })
}

/// Times consumers that read the same data over and over from the page cache.
pub async fn hot_fetch(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let (payload, plan) = (workload.payload(), workload.plan());
    let connections = workload.producers.connections;
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let fill = Plan { duration: MAX_FILL_TIME, requests_per_second: None, ..plan };
    let (filled, acked) = producers.run(fill).await?;
    let acked = Arc::new(acked);
    subject.await_segments(&topic.name, filled.appended_bytes);
    // One whole pass checks every record, however few the window reaches.
    Scanners::connect(topic, &payload, connections).await?.run(&acked, None).await?;

    let data_dir = subject.data_dirs.first();
    let residency = || data_dir.map_or(Ok(None), |dir| resident_share(dir, &topic.name));
    // A broker may keep what it writes or reads out of the cache, and some machines drop idle pages.
    if let Some(dir) = data_dir
        && residency()? != Some(1.0)
    {
        load_into_cache(dir, &topic.name)?;
    }
    let scanners = Scanners::connect(topic, &payload, connections).await?;
    let before = residency()?;
    let meter = Meter::start(subject)?;
    let traffic = scanners.run(&acked, Some(plan.duration)).await?;
    let sample = meter.stop(&traffic, connections)?;
    let resident_share = before.zip(residency()?).map(|(before, after)| before.min(after));
    Ok(Sample { resident_share, ..sample })
}
