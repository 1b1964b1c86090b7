//! `tailrace-bench run`: the scenarios against a cluster that someone else started.

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use crate::cli::RunArgs;
use crate::cpus::Cpus;
use crate::interrupt::Interrupt;
use crate::load::{Address, Cluster, TOPIC_PREFIX};
use crate::measure::{Hardware, Subject};
use crate::report::{Report, Runs, ScenarioResult, progress_line};
use crate::scenario::{self, Scenario};

pub async fn run(args: &RunArgs, interrupt: Interrupt) -> Result<Report> {
    let mut cluster = Cluster::new(Address::new(&args.bootstrap, false));
    let report = interrupt.guard(measure(args, &mut cluster)).await;
    if let Err(error) = cluster.delete_topics().await {
        eprintln!("A topic named {TOPIC_PREFIX}... may be left on the cluster: {error:#}");
    }
    report
}

async fn measure(args: &RunArgs, cluster: &mut Cluster) -> Result<Report> {
    let pids = args.broker_pid.map(Pid::from_raw).into_iter().collect();
    let subject = Subject { pids, data_dir: args.data_dir.clone() };
    let hardware = Hardware::describe(args.data_dir.as_deref());
    let mut report = Report::new(hardware, Cpus::allowed()?.to_string());
    let mut plaintext = Scenario::BASIC.to_vec();
    plaintext.retain(|scenario| !scenario.is_tls());
    let workloads = args.common.workloads(&plaintext)?;
    ensure!(
        workloads
            .iter()
            .all(|workload| !workload.scenario.is_tls() && !workload.scenario.is_kafkas()),
        "only `compare` runs the TLS scenarios and Kafka's tools"
    );
    for mut workload in workloads {
        workload.topic.replication_factor =
            args.replication_factor.max(workload.topic.replication_factor);
        let (name, mut samples) = (workload.scenario, Vec::new());
        for repeat in 1..=args.common.repeats() {
            let sample = scenario::run(&workload, cluster, &subject).await;
            let sample = sample.with_context(|| format!("{name} failed"))?;
            cluster.delete_topics().await?;
            eprintln!("{name}, run {repeat}: {}", progress_line(&sample));
            samples.push(sample);
        }
        report.add(ScenarioResult::new(workload, vec![Runs::new(&args.bootstrap, samples)]));
    }
    Ok(report)
}
