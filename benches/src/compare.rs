//! `tailrace-bench compare`: starts each broker once, and has them take turns at every scenario.
//!
//! The brokers stay up between turns, so that a JVM stays warm and drift in the machine's speed
//! falls on both. Only one has load or data at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use crate::broker::{Broker, Kafka, Launch, Tailrace};
use crate::cli::{BrokerKind, CompareArgs, LaunchArgs};
use crate::cpus::Cpus;
use crate::load::TLS_TERMS;
use crate::measure::{Hardware, ensure_space};
use crate::report::{BrokerInfo, Report, Runs, ScenarioResult, progress_line};
use crate::scenario::{Scenario, Workload};

/// A warm JVM still compiles in bursts. This many runs of a scenario may be retaken for that.
const MAX_RETAKES: usize = 3;

pub async fn compare(args: &CompareArgs, cpus: &Cpus) -> Result<Report> {
    let workloads = args.common.workloads(Scenario::value_variants())?;
    let has_tls = workloads.iter().any(|workload| workload.scenario.is_tls());
    // Twice the payload leaves room for the headers of small batches.
    let needed_bytes = workloads.iter().map(|w| w.max_payload_bytes).max().unwrap_or(0) * 2;
    ensure_space(&args.launch.work_dir, needed_bytes, "--max-mib")?;
    let generator_cpus = Cpus::allowed()?;
    let hardware = Hardware::describe(Some(&args.launch.work_dir));
    let mut report = Report::new(hardware, generator_cpus.to_string());
    report.tls = has_tls.then_some(TLS_TERMS);
    if generator_cpus.without(cpus).as_ref() != Some(&generator_cpus) {
        report.warnings.push("the brokers share CPUs with the load generator".to_owned());
    }
    let mut brokers = Vec::new();
    for launch in launches(&args.launch)? {
        let version = launch.version()?;
        let broker = Broker::start(&*launch, &args.launch.work_dir, cpus, has_tls).await?;
        eprintln!("{version} is process {}", broker.pid());
        let (name, start_s) = (broker.name.to_owned(), broker.start_time.as_secs_f64());
        report.brokers.push(BrokerInfo { name, version, cpus: cpus.to_string(), start_s });
        brokers.push(broker);
    }
    let (default_warm_up, retakes) = if args.common.quick { (0, 0) } else { (40, MAX_RETAKES) };
    let max_warm_up = Duration::from_secs(args.launch.max_warm_up.unwrap_or(default_warm_up));
    let mut strays = BTreeSet::new();
    for workload in workloads {
        for broker in &mut brokers {
            let heading = format!("{}, {}, warm-up", workload.scenario, broker.name);
            let progress = |sample: &_| eprintln!("{heading}: {}", progress_line(sample));
            broker.warm_up(&workload, max_warm_up, progress).await?;
        }
        let runs = take_turns(&mut brokers, &workload, args.common.repeats(), retakes).await?;
        report.add(ScenarioResult::new(workload, runs));
        for broker in &brokers {
            let stray =
                |name| format!("{}: thread {name} may run outside CPUs {cpus}", broker.name);
            strays.extend(broker.stray_threads().into_iter().map(stray));
        }
    }
    report.warnings.extend(strays);
    Ok(report)
}

/// Tailrace comes first, so that ratios are always Tailrace's figure over Kafka's.
fn launches(args: &LaunchArgs) -> Result<Vec<Box<dyn Launch>>> {
    let mut launches: Vec<Box<dyn Launch>> = Vec::new();
    if args.brokers.contains(&BrokerKind::Tailrace) {
        let overrides = args.tailrace_override.clone();
        launches.push(Box::new(Tailrace::locate(args.tailrace_bin.clone(), overrides)?));
    }
    if args.brokers.contains(&BrokerKind::Kafka) {
        launches
            .push(Box::new(Kafka::locate(args.kafka_jars.clone(), args.kafka_override.clone())?));
    }
    Ok(launches)
}

async fn take_turns(
    brokers: &mut [Broker],
    workload: &Workload,
    repeats: usize,
    mut retakes: usize,
) -> Result<Vec<Runs>> {
    let mut samples = vec![Vec::new(); brokers.len()];
    for repeat in 1..=repeats {
        for (broker, samples) in brokers.iter_mut().zip(&mut samples) {
            let heading = format!("{}, {}, run {repeat}", workload.scenario, broker.name);
            let mut sample = broker.run(workload).await?;
            while sample.was_compiling() && retakes > 0 {
                eprintln!("{heading}, discarded: {}", progress_line(&sample));
                retakes -= 1;
                sample = broker.run(workload).await?;
            }
            eprintln!("{heading}: {}", progress_line(&sample));
            samples.push(sample);
        }
    }
    Ok(brokers.iter().zip(samples).map(|(broker, runs)| Runs::new(broker.name, runs)).collect())
}
