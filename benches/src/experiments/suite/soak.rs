//! A long stream with segments rolling and retention deleting, between two short ones without.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::fixture::{Fixture, Strain};
use crate::broker::Broker;
use crate::load::{Producers, TOPIC_PREFIX, Tail, TailSpec};
use crate::measure::{
    Percentiles, descriptors, ensure_space, log_bytes, rss_bytes, warm_free_pages,
};
use crate::report::Bound::AtMost;
use crate::report::{Check, Figure, Line, Measured, Panel, Report, Results, Run, draw_lines};
use crate::workloads::Workload;
use crate::workloads::figures::{END_TO_END_P50, END_TO_END_P99, END_TO_END_P99_9, RSS_MB};

const SOAK: Strain = Strain { scenario: "soak", with: "with churn", without: "without" };
const LONGEST: Figure = Figure::headline("end_to_end_max_ms", "end-to-end max ms");
const DESCRIPTORS: Figure = Figure::new("descriptors", "open descriptors");
const STORED: Figure = Figure::new("stored_mb", "stored MB");
/// Those that are followed over time.
const WATCHED: [Figure; 3] = [RSS_MB, DESCRIPTORS, STORED];

/// About 20 MB/s, with which each partition rolls a segment and deletes another every 7 s.
const REQUESTS_PER_SECOND: u32 = 1250;
const CHURN: [(&str, &str); 2] = [("segment.bytes", "8388608"), ("retention.bytes", "8388608")];
const CHURN_BYTES: u64 = 16 * 3 * 8_388_608;
const READINGS: f64 = 180.0;
/// In less, retention would delete too little to be noticed.
const LEAST_SECONDS: f64 = 30.0;

/// The length of each run without churn, as a share of the soak's. They keep all that they write.
const CALM_SHARE: f64 = 1.0 / 30.0;

/// For each of [`WATCHED`], the seconds from the start and its value then.
type Readings = [Vec<(f64, f64)>; 3];

pub async fn run(fixture: &Fixture, report: &mut Report, seconds: f64) -> Result<Vec<Check>> {
    ensure!(seconds >= LEAST_SECONDS, "a soak takes {LEAST_SECONDS} s or more");
    let launch = fixture.tailrace.with(&["log.retention.check.interval.ms=1000"]);
    let mut broker = Broker::start(&launch).await?;
    let mut churn = Workload { seconds, max_payload_bytes: u64::MAX, ..Workload::named("tailed") };
    churn.requests_per_second = Some(REQUESTS_PER_SECOND);
    let calm = Workload { seconds: (seconds * CALM_SHARE).max(3.0), ..churn.clone() };
    churn.topic.configs.extend(CHURN.map(|(key, value)| (key.into(), value.into())));
    ensure_space(broker.data_dir(0), calm.most_written_bytes() + CHURN_BYTES, "--soak")?;

    for (side, workload) in [(SOAK.without, &calm), (SOAK.with, &churn), (SOAK.without, &calm)] {
        let (mut run, mut readings) = (Run::default(), Readings::default());
        let outcome = stream(&mut broker, workload, &mut readings).await;
        if let Ok(Percentiles { p50, p99, p99_9, max }) = outcome {
            let figures = [END_TO_END_P50, END_TO_END_P99, END_TO_END_P99_9, LONGEST];
            run = Run::of(figures.into_iter().zip([p50, p99, p99_9, max]));
        }
        // The readings up to a failure may explain it.
        for (figure, points) in WATCHED.into_iter().zip(readings) {
            run.set_series(figure, points);
        }
        report.add(SOAK.scenario, side, run);
        outcome?;
    }
    let values = |figure| {
        let points = report.results.series(SOAK.scenario, SOAK.with, figure);
        Vec::from_iter(points.into_iter().map(|(_, value)| value))
    };
    let most_mb = values(STORED).into_iter().fold(0.0, f64::max);
    let allowed_bytes = (2 * CHURN_BYTES).min(churn.most_written_bytes() * 3 / 4);
    ensure!(most_mb * 1e6 < allowed_bytes as f64, "retention fell behind: {most_mb:.0} MB");

    // The first sixth is left for caches to fill.
    let growth = |figure| {
        let values = values(figure);
        let sixth = values.len() / 6;
        let ends = [&values[values.len() - sixth..], &values[sixth..2 * sixth]];
        let ends = ends.map(|values| Measured::of(figure, values.iter().copied()));
        Check::ratio("Its last sixth, beside its second", ends, AtMost(1.1))
    };
    let latency = SOAK.at_most(&report.results, "Rolling and deleting", END_TO_END_P99, 1.5);
    Ok(vec![latency, growth(RSS_MB), growth(DESCRIPTORS)])
}

/// Draws nothing if there was no soak.
pub fn draw(results: &Results, file: &Path) -> Result<()> {
    let panels = WATCHED.map(|figure| {
        let points = results.series(SOAK.scenario, SOAK.with, figure);
        let lines = vec![Line { name: "Tailrace".to_owned(), points }];
        Panel { caption: figure.label.to_owned(), lines, onset_s: None }
    });
    if panels[0].lines[0].points.len() < 2 {
        return Ok(());
    }
    draw_lines(file, "Tailrace with segments rolling and retention deleting", &panels, false)
}

/// Returns the end-to-end latencies.
async fn stream(
    broker: &mut Broker,
    workload: &Workload,
    readings: &mut Readings,
) -> Result<Percentiles> {
    let (topic, payload) =
        (broker.cluster.create_topic(&workload.topic).await?, workload.payload());
    let producers = Producers::connect(&topic, &payload, workload.producers).await?;
    let tail = Tail::start(&topic, &payload, &[TailSpec::SINGLE]).await?;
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
    Ok(Percentiles::in_ms(&consumed.latency_ns))
}

/// Ends only on an error.
async fn watch(broker: &Broker, pause: Duration, readings: &mut Readings) -> Result<()> {
    let started = Instant::now();
    loop {
        tokio::time::sleep(pause).await;
        let (pid, dir) = (broker.pid(), broker.data_dir(0).to_owned());
        // Off the thread that times the stream.
        let reading = tokio::task::spawn_blocking(move || {
            let at_s = started.elapsed().as_secs_f64();
            let stored_mb = log_bytes(&dir, TOPIC_PREFIX) as f64 / 1e6;
            let values = [rss_bytes(pid)? as f64 / 1e6, descriptors(pid)? as f64, stored_mb];
            Some(values.map(|value| (at_s, value)))
        });
        let points = reading.await?.context("the broker has ended")?;
        readings.iter_mut().zip(points).for_each(|(series, point)| series.push(point));
    }
}
