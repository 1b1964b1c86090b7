//! A broker with 10,000 partitions, 5,000 connections and 2 GiB, beside one with a tenth of each.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Rig;
use super::grade::Grade;
use crate::broker::{Broker, temporary_dir};
use crate::load::{Plan, ProducerSpec, Producers, Scanners};
use crate::measure::{Meter, evict_topic, process_seconds, rss_bytes, warm_free_pages};
use crate::scenario::{Scenario, Workload};

/// Of each connection.
const PARTITIONS_EACH: usize = 8;
const MAX_WRITE_TIME: Duration = Duration::from_secs(300);

/// Each run is long, and two runs differ little.
const MAX_REPEATS: usize = 3;

#[derive(Debug)]
struct Figures {
    cpu_us_per_request: f64,
    kb_per_partition: f64,
    restart_s: f64,
    recovery_s: f64,
    idle_percent: f64,
}

pub async fn run(rig: &Rig<'_>) -> Result<Vec<Grade>> {
    let mut sides = [Vec::new(), Vec::new()];
    for repeat in 1..=rig.args.repeats().min(MAX_REPEATS) {
        for (size, runs) in [10, 1].into_iter().zip(&mut sides) {
            let figures = measure(rig, size).await?;
            eprintln!("scale, size {size}, run {repeat}: {figures:.3?}");
            runs.push(figures);
        }
    }
    let of =
        |figure: fn(&Figures) -> f64| sides.each_ref().map(|it| it.iter().map(figure).collect());
    let [idle, _] = of(|it| it.idle_percent);
    let grades = [
        Grade::at_most(
            "Ten times the size: CPU per request",
            "µs",
            of(|it| it.cpu_us_per_request),
            1.5,
        ),
        Grade::at_most(
            "Ten times the size: RSS per partition",
            "kB",
            of(|it| it.kb_per_partition),
            1.0,
        ),
        Grade::at_most("Ten times the size: restart", "s", of(|it| it.restart_s), 10.0),
        Grade::at_most(
            "Ten times the size: restart after kill -9",
            "s",
            of(|it| it.recovery_s),
            10.0,
        ),
        Grade::at_most("Idle at that size, beside a whole core", "%", [idle, vec![100.0]], 0.01),
    ];
    Ok(grades.into_iter().flatten().collect())
}

fn workload(rig: &Rig<'_>, size: usize) -> Workload {
    let mut workload = Workload::standard(Scenario::Produce);
    workload.topic.partitions = 1000 * size as i32;
    workload.producers =
        ProducerSpec { connections: 500 * size, in_flight: 1, batches_per_request: 1 };
    workload.batch_bytes = 4096;
    workload.max_payload_bytes = (if rig.args.quick { 20 } else { 200 } << 20) * size as u64;
    workload
}

async fn measure(rig: &Rig<'_>, size: usize) -> Result<Figures> {
    let (workload, dir) = (workload(rig, size), temporary_dir(&rig.args.launch.work_dir)?);
    let start = async || Broker::start_in(&rig.tailrace, dir.path(), rig.cpus, false).await;
    let mut broker = start().await?;
    let (pid, subject, payload) = (broker.pid(), broker.subject(), workload.payload());
    let rss = || rss_bytes(pid).map(|it| it as f64).context("cannot read the broker's RSS");
    let empty_bytes = rss()?;

    let topic = broker.cluster.create_topic(&workload.topic).await?;
    let connect =
        || Producers::connect_to_few(&topic, &payload, workload.producers, PARTITIONS_EACH);
    let producers = connect().await?;
    warm_free_pages(&subject, workload.max_payload_bytes)?;
    let meter = Meter::start(&subject)?;
    let (traffic, ledger) =
        producers.run(Plan { duration: MAX_WRITE_TIME, ..workload.plan() }).await?;
    let cpu_s = meter.stop(&traffic)?.cost.context("the broker's cost is unknown")?.broker_cpu_s;
    let loaded_bytes = rss()?;

    // Idle, with as many connections open.
    let idlers = connect().await?;
    let pause = Duration::from_secs(if rig.args.quick { 2 } else { 10 });
    tokio::time::sleep(pause).await;
    let before_s = process_seconds(pid)?;
    tokio::time::sleep(pause).await;
    let idle_percent = (process_seconds(pid)? - before_s) / pause.as_secs_f64() * 100.0;
    let loaded_bytes = loaded_bytes.max(rss()?);
    drop(idlers);

    let restart = async |broker: Broker| {
        let data_dir = broker.data_dir.clone();
        drop(broker);
        // Otherwise only the longer run may have lost its cached pages. The meter has synced them.
        evict_topic(&data_dir, &topic.name)?;
        let started = Instant::now();
        let broker = start().await?;
        let topic = broker.cluster.open_topic(&topic.name).await?;
        anyhow::Ok((started.elapsed().as_secs_f64(), broker, topic))
    };
    broker.kill()?;
    let (recovery_s, broker, _) = restart(broker).await?;
    let (restart_s, mut broker, topic) = restart(broker).await?;
    Scanners::connect(&topic, &payload, 4).await?.run(&Arc::new(ledger), None).await?;
    broker.kill()?;
    Ok(Figures {
        cpu_us_per_request: cpu_s * 1e6 / traffic.requests as f64,
        kb_per_partition: (loaded_bytes - empty_bytes) / 1e3 / f64::from(workload.topic.partitions),
        restart_s,
        recovery_s,
        idle_percent,
    })
}
