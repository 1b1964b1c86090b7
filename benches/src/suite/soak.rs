//! A long stream with segments rolling and retention deleting, between two short ones without.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Rig;
use super::grade::Grade;
use crate::broker::Broker;
use crate::load::{Producers, TOPIC_PREFIX, Tail, TailSpec};
use crate::measure::{
    Percentiles, descriptors, ensure_space, log_bytes, rss_bytes, warm_free_pages,
};
use crate::scenario::{Scenario, Workload};

/// About 20 MB/s, with which each partition rolls a segment and deletes another every 7 s.
const REQUESTS_PER_SECOND: u32 = 1250;
const CHURN: [(&str, &str); 2] = [("segment.bytes", "8388608"), ("retention.bytes", "8388608")];
const CHURN_BYTES: u64 = 16 * 3 * 8_388_608;
const READINGS: f64 = 180.0;
/// In less, retention would delete too little to be noticed.
const LEAST_SECONDS: f64 = 30.0;

/// The length of each run without churn, as a share of the soak's. They keep all that they write.
const CALM_SHARE: f64 = 1.0 / 30.0;

#[derive(Debug, Serialize)]
pub struct Reading {
    pub at_s: f64,
    pub rss_mb: f64,
    pub descriptors: usize,
    pub stored_mb: f64,
}

pub async fn run(rig: &Rig<'_>, readings: &mut Vec<Reading>) -> Result<Vec<Grade>> {
    ensure!(rig.args.soak_seconds() >= LEAST_SECONDS, "a soak takes {LEAST_SECONDS} s or more");
    let mut broker = rig.start(rig.cpus, &["log.retention.check.interval.ms=1000"]).await?;
    let mut churn = Workload::standard(Scenario::Tailed);
    (churn.seconds, churn.max_payload_bytes) = (rig.args.soak_seconds(), u64::MAX);
    churn.requests_per_second = Some(REQUESTS_PER_SECOND);
    let calm = Workload { seconds: (churn.seconds * CALM_SHARE).max(3.0), ..churn.clone() };
    churn.topic.configs.extend(CHURN.map(|(key, value)| (key.into(), value.into())));
    ensure_space(&broker.data_dir, calm.most_written_bytes() + CHURN_BYTES, "--soak")?;

    let mut p99s = [Vec::new(), Vec::new()];
    p99s[1].push(p99_ms(&mut broker, &calm, &mut Vec::new()).await?);
    p99s[0].push(p99_ms(&mut broker, &churn, readings).await?);
    p99s[1].push(p99_ms(&mut broker, &calm, &mut Vec::new()).await?);
    let most_mb = readings.iter().map(|it| it.stored_mb).fold(0.0, f64::max);
    let allowed_bytes = (2 * CHURN_BYTES).min(churn.most_written_bytes() * 3 / 4);
    ensure!(most_mb * 1e6 < allowed_bytes as f64, "retention fell behind: {most_mb:.0} MB");

    // The first sixth is left for caches to fill.
    let sixth = readings.len() / 6;
    let ends = [&readings[readings.len() - sixth..], &readings[sixth..2 * sixth]];
    let of = |figure: fn(&Reading) -> f64| ends.map(|it| it.iter().map(figure).collect());
    let grades = [
        Grade::at_most("Rolling and deleting: end-to-end p99", "ms", p99s, 1.5),
        Grade::at_most("Its last sixth, beside its second: RSS", "MB", of(|it| it.rss_mb), 1.1),
        Grade::at_most("The same: descriptors", "open", of(|it| it.descriptors as f64), 1.1),
    ];
    Ok(grades.into_iter().flatten().collect())
}

async fn p99_ms(
    broker: &mut Broker,
    workload: &Workload,
    readings: &mut Vec<Reading>,
) -> Result<f64> {
    let (topic, payload) =
        (broker.cluster.create_topic(&workload.topic).await?, workload.payload());
    let producers = Producers::connect(&topic, &payload, workload.producers).await?;
    let tail = Tail::start(&topic, &payload, TailSpec::SINGLE).await?;
    let is_churning = !workload.topic.configs.is_empty();
    let written_bytes = if is_churning { CHURN_BYTES } else { workload.most_written_bytes() };
    warm_free_pages(&broker.subject(), written_bytes)?;

    let pause = Duration::from_secs_f64((workload.seconds / READINGS).max(1.0));
    let stream = async { tail.finish(producers.run(workload.plan()).await?.1).await };
    let consumed = tokio::select! {
        consumed = stream => consumed?,
        Err(error) = watch(broker, pause, readings) => return Err(error),
    };
    broker.clear().await?;
    let Percentiles { p50, p99, p99_9, max } = Percentiles::in_ms(&consumed.latency_ns);
    let name = if is_churning { "with churn" } else { "without" };
    eprintln!("soak, {name}: {p50:.3} p50, {p99:.3} p99, {p99_9:.3} p99.9, {max:.3} max ms");
    Ok(p99)
}

/// Ends only on an error.
async fn watch(broker: &Broker, pause: Duration, readings: &mut Vec<Reading>) -> Result<()> {
    let started = Instant::now();
    loop {
        tokio::time::sleep(pause).await;
        let (pid, dir) = (broker.pid(), broker.data_dir.clone());
        // Off the thread that times the stream.
        let reading = tokio::task::spawn_blocking(move || {
            Some(Reading {
                at_s: started.elapsed().as_secs_f64(),
                rss_mb: rss_bytes(pid)? as f64 / 1e6,
                descriptors: descriptors(pid)?,
                stored_mb: log_bytes(&dir, TOPIC_PREFIX) as f64 / 1e6,
            })
        });
        readings.push(reading.await?.context("the broker has ended")?);
    }
}
