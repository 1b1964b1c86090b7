//! Times consumers that read the same data over and over from the page cache.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::workload::Workload;
use crate::load::{Plan, Producers, Scanners, Topic};
use crate::measure::{Meter, Sample, Subject, load_into_cache, resident_share};

const MAX_FILL_TIME: Duration = Duration::from_secs(60);

pub async fn run(workload: &Workload, topic: &Topic, subject: &Subject) -> Result<Sample> {
    let (payload, plan) = (workload.payload(), workload.plan());
    let connections = workload.producers.connections;
    let producers = Producers::connect(topic, &payload, workload.producers).await?;
    let fill = Plan { duration: MAX_FILL_TIME, requests_per_second: None, ..plan };
    let acked = Arc::new(producers.run(fill).await?.1);
    // One whole pass checks every record, however few the window reaches.
    Scanners::connect(topic, &payload, connections).await?.run(&acked, None).await?;

    let data_dir = subject.data_dir.as_deref();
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
    let sample = meter.stop(&traffic)?.made_by(workload.producers.connections);
    let resident_share = before.zip(residency()?).map(|(before, after)| before.min(after));
    Ok(Sample { resident_share, ..sample })
}
