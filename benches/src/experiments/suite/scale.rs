//! A broker with 10,000 partitions, 5,000 connections and 2 GiB, beside one with a tenth of each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::fixture::{Fixture, Strain};
use crate::broker::{Broker, temporary_dir};
use crate::experiments::experiment::interleaved;
use crate::load::{Plan, ProducerSpec, Producers, Scanners};
use crate::measure::{Meter, evict_topic, process_seconds, rss_bytes, warm_free_pages};
use crate::report::Bound::AtMost;
use crate::report::{Check, Figure, Report, Run};
use crate::workloads::Workload;

const SCALE: Strain = Strain { scenario: "scale", with: "full size", without: "a tenth" };
const REQUEST_CPU: Figure = Figure::headline("cpu_us_per_request", "CPU µs per request");
const PARTITION_RSS: Figure = Figure::headline("kb_per_partition", "RSS kB per partition");
const RESTART: Figure = Figure::headline("restart_s", "restart s");
const RECOVERY: Figure = Figure::headline("recovery_s", "restart s after kill -9");
const IDLE: Figure = Figure::headline("idle_percent", "idle % of a CPU");

/// Of each connection.
const PARTITIONS_EACH: usize = 8;
const MAX_WRITE_TIME: Duration = Duration::from_secs(300);

/// Each run is long, and two runs differ little.
const MAX_REPEATS: usize = 3;

pub async fn run(fixture: &Fixture, report: &mut Report) -> Result<Vec<Check>> {
    let sides = [(SCALE.with, 10), (SCALE.without, 1)];
    for (side, size) in interleaved(fixture.repeats.min(MAX_REPEATS), sides) {
        report.add(SCALE.scenario, side, measure(fixture, size).await?);
    }
    let bounds = [(REQUEST_CPU, 1.5), (PARTITION_RSS, 1.0), (RESTART, 10.0), (RECOVERY, 10.0)];
    let checks = bounds
        .map(|(figure, most)| SCALE.at_most(&report.results, "Ten times the size", figure, most));
    let idle = report.results.measured(SCALE.scenario, SCALE.with, IDLE);
    Ok(checks.into_iter().chain([Check::of("Idle at that size", idle, AtMost(1.0))]).collect())
}

fn workload(fixture: &Fixture, size: usize) -> Workload {
    let mut workload = Workload::named("produce");
    workload.topic.partitions = 1000 * size as i32;
    workload.producers =
        ProducerSpec { connections: 500 * size, in_flight: 1, batches_per_request: 1 };
    workload.batch_bytes = 4096;
    workload.max_payload_bytes = (if fixture.is_quick { 20 } else { 200 } << 20) * size as u64;
    workload
}

async fn measure(fixture: &Fixture, size: usize) -> Result<Run> {
    let (workload, dir) = (workload(fixture, size), temporary_dir(&fixture.tailrace.parent_dir)?);
    let start = || Broker::start_in(&fixture.tailrace, dir.path());
    let mut broker = start().await?;
    let (pid, subject, payload) = (broker.pid(), broker.subject(), workload.payload());
    let rss = || rss_bytes(pid).map(|it| it as f64).context("cannot read the broker's RSS");
    let empty_bytes = rss()?;

    let topic = broker.cluster.create_topic(&workload.topic).await?;
    let connect =
        || Producers::connect_to_few(&topic, &payload, workload.producers, PARTITIONS_EACH);
    let producers = connect().await?;
    warm_free_pages(&subject, workload.max_payload_bytes)?;
    let meter = Meter::start(&subject)?.writing(&topic.name);
    let (traffic, acked) =
        producers.run(Plan { duration: MAX_WRITE_TIME, ..workload.plan() }).await?;
    let cost = meter.stop(&traffic, workload.producers.connections)?.cost;
    let cpu_s = cost.context("the broker's cost is unknown")?.broker_cpu_s;
    let loaded_bytes = rss()?;

    // Idle, with as many connections open.
    let idlers = connect().await?;
    let pause = Duration::from_secs(if fixture.is_quick { 2 } else { 10 });
    tokio::time::sleep(pause).await;
    let before_s = process_seconds(pid)?;
    tokio::time::sleep(pause).await;
    let idle_percent = (process_seconds(pid)? - before_s) / pause.as_secs_f64() * 100.0;
    let loaded_bytes = loaded_bytes.max(rss()?);
    drop(idlers);

    let restart = async |broker: Broker| {
        let data_dir = broker.data_dir(0).to_owned();
        drop(broker);
        // Otherwise only the longer run may have lost its cached pages. The meter has synced them.
        evict_topic(&data_dir, &topic.name)?;
        let started = Instant::now();
        let broker = start().await?;
        let topic = broker.cluster.open_topic(&topic.name).await?;
        anyhow::Ok((started.elapsed().as_secs_f64(), broker, topic))
    };
    broker.signal(Signal::KILL)?;
    let (recovery_s, broker, _) = restart(broker).await?;
    let (restart_s, mut broker, topic) = restart(broker).await?;
    Scanners::connect(&topic, &payload, 4).await?.run(&Arc::new(acked), None).await?;
    broker.signal(Signal::KILL)?;
    Ok(Run::of([
        (REQUEST_CPU, cpu_s * 1e6 / traffic.requests as f64),
        (PARTITION_RSS, (loaded_bytes - empty_bytes) / 1e3 / f64::from(workload.topic.partitions)),
        (RESTART, restart_s),
        (RECOVERY, recovery_s),
        (IDLE, idle_percent),
    ]))
}
