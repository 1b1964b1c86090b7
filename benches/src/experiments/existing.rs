//! `tailrace-bench run`: the scenarios against a cluster that someone else started.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use rustix::process::Pid;

use super::experiment::{Experiment, Placement, Rig};
use super::options::ScenarioArgs;
use crate::load::{Address, Cluster, TOPIC_PREFIX};
use crate::measure::Subject;
use crate::report::Verdict;
use crate::workloads::{self, Scenario};

#[derive(Debug, Args)]
pub struct Existing {
    /// Any broker of the cluster
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap: String,
    /// The broker's process on this machine, to report its CPU and memory
    #[arg(long, value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    broker_pid: Option<i32>,
    /// The broker's data directory, to confirm that hot data is in the page cache
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Replicas of each partition
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i16).range(1..))]
    replication_factor: i16,
    #[command(flatten)]
    scenarios: ScenarioArgs,
    /// Knows the topics that are still to be deleted.
    #[arg(skip)]
    cluster: Option<Cluster>,
}

impl Experiment for Existing {
    fn placement(&self) -> Placement<'_> {
        Placement::Elsewhere(self.data_dir.as_deref())
    }

    async fn run(&mut self, Rig { report, .. }: &mut Rig) -> Result<Vec<Verdict>> {
        let cluster = self.cluster.insert(Cluster::new(Address::new(&self.bootstrap, false)));
        let pids = Vec::from_iter(self.broker_pid.and_then(Pid::from_raw));
        let subject = Subject { pids, data_dirs: Vec::from_iter(self.data_dir.clone()) };
        let can_run = |scenario: &Scenario| !scenario.is_tls && !scenario.is_kafkas();
        let workloads = self.scenarios.workloads(can_run)?;
        ensure!(
            workloads.iter().all(|workload| can_run(&workload.scenario)),
            "only `compare` runs the TLS scenarios and Kafka's tools"
        );
        for mut workload in workloads {
            let name = workload.name();
            workload.topic.replication_factor =
                self.replication_factor.max(workload.topic.replication_factor);
            for _ in 0..self.scenarios.repeats() {
                let sample = workloads::run(&workload, cluster, &subject).await;
                let sample = sample.with_context(|| format!("{name} failed"))?;
                cluster.delete_topics().await?;
                report.add(name, &self.bootstrap, workload.figures(sample));
            }
            report.results.describe(name, serde_json::to_value(&workload)?);
        }
        Ok(Vec::new())
    }

    async fn clean_up(&mut self) {
        if let Some(cluster) = &mut self.cluster
            && let Err(error) = cluster.delete_topics().await
        {
            eprintln!("A topic named {TOPIC_PREFIX}... may be left on the cluster: {error:#}");
        }
    }
}
