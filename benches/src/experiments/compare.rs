//! `tailrace-bench compare`: starts each broker once, and has them take turns at every scenario.
//!
//! The brokers stay up between turns, so that a JVM stays warm and drift in the machine's speed
//! falls on both. Only one has load or data at a time.

use anyhow::Result;
use clap::Args;

use super::experiment::{Experiment, Placement, Rig};
use super::options::{LaunchArgs, ScenarioArgs};
use crate::broker::{Broker, BrokerKind, Launch, bare_loop};
use crate::load::TLS_TERMS;
use crate::measure::ensure_space;
use crate::report::{BARE_LOOP, Verdict};
use crate::workloads::Workload;

/// A warm JVM still compiles in bursts. This many runs of a scenario may be retaken for that.
const MAX_RETAKES: usize = 3;
const MAX_WARM_UP_S: u64 = 40;

#[derive(Debug, Args)]
pub struct Compare {
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    scenarios: ScenarioArgs,
}

impl Experiment for Compare {
    fn placement(&self) -> Placement<'_> {
        Placement::Apart(&self.launch.host)
    }

    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>> {
        let workloads = self.scenarios.workloads(|_| true)?;
        let mut comparison = Comparison::new(&self.launch, rig, &workloads, self.scenarios.quick)?;
        for mut workload in workloads {
            comparison.warm_up(rig, &mut workload).await?;
            comparison.measure(rig, &workload, self.scenarios.repeats()).await?;
        }
        Ok(Vec::new())
    }
}

/// The brokers under comparison. Dropping it ends them.
pub struct Comparison<'a> {
    args: &'a LaunchArgs,
    /// Tailrace first.
    launches: Vec<Launch>,
    has_tls: bool,
    /// One of each kind, or none.
    brokers: Vec<Broker>,
    kafka_tuning: Vec<String>,
    is_quick: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        args: &'a LaunchArgs,
        rig: &mut Rig,
        workloads: &[Workload],
        is_quick: bool,
    ) -> Result<Self> {
        // Twice the payload leaves room for the headers of small batches.
        let most_bytes = workloads.iter().map(Workload::most_written_bytes).max().unwrap_or(0);
        ensure_space(&args.host.work_dir, most_bytes * 2, "--max-mib")?;
        let has_tls = workloads.iter().any(|workload| workload.scenario.is_tls);
        rig.report.conditions.extend(has_tls.then(|| format!("tls-*: {TLS_TERMS}")));
        let kinds = [BrokerKind::Tailrace, BrokerKind::Kafka];
        let chosen = kinds.into_iter().filter(|kind| args.brokers.contains(kind));
        let launches = chosen.map(|kind| args.of(kind, &rig.cpus, &[])).collect::<Result<_>>()?;
        let (brokers, kafka_tuning) = (Vec::new(), Vec::new());
        Ok(Self { args, launches, has_tls, brokers, kafka_tuning, is_quick })
    }

    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// Starts the brokers that the workload needs, and warms them up for it.
    pub async fn warm_up(&mut self, rig: &mut Rig, workload: &mut Workload) -> Result<()> {
        if workload.scenario.is_kafkas() {
            workload.kafka_jars = Some(self.args.kafka_jars()?);
        }
        let members = workload.topic.replication_factor as usize;
        if self.brokers.first().is_none_or(|broker| broker.pids().len() != members) {
            self.start(rig, members).await?;
        }
        // The members of a cluster share the CPUs, and each has its own code to compile.
        let usual_s = if self.is_quick { 0 } else { MAX_WARM_UP_S * members as u64 };
        for broker in &mut self.brokers {
            broker.warm_up(workload, self.args.warm_up_limit(usual_s)).await?;
        }
        Ok(())
    }

    /// Must follow the workload's warm-up. Reports all its runs, or after an error none.
    pub async fn measure(
        &mut self,
        rig: &mut Rig,
        workload: &Workload,
        repeats: usize,
    ) -> Result<()> {
        let (name, mut retakes) = (workload.name(), if self.is_quick { 0 } else { MAX_RETAKES });
        let outcome = async {
            for _ in 0..repeats {
                for broker in &mut self.brokers {
                    let mut sample = broker.run(workload).await?;
                    while sample.was_compiling() && retakes > 0 {
                        let discarded = workload.figures(sample);
                        eprintln!("{name}, {}, discarded: {discarded}", broker.kind.name());
                        retakes -= 1;
                        sample = broker.run(workload).await?;
                    }
                    rig.report.add(name, broker.kind.name(), workload.figures(sample));
                }
                if workload.scenario.has_bare_loop && workload.requests_per_second.is_none() {
                    let sample =
                        bare_loop::run(workload, &self.args.host.work_dir, &rig.cpus).await?;
                    rig.report.add(name, BARE_LOOP, workload.figures(sample));
                }
            }
            anyhow::Ok(())
        };
        outcome.await.inspect_err(|_| rig.report.results.discard(name))?;
        rig.report.results.describe(name, serde_json::to_value(workload)?);
        self.brokers.iter().for_each(|broker| rig.note_strays(broker));
        Ok(())
    }

    /// Gives Kafka these settings, under those of the command line. A change ends the brokers.
    pub fn tune_kafka(&mut self, settings: Vec<String>) {
        if settings != self.kafka_tuning {
            if let Some(kafka) = self.launches.iter_mut().find(|it| it.kind == BrokerKind::Kafka) {
                kafka.overrides.splice(..self.kafka_tuning.len(), settings.clone());
            }
            self.kafka_tuning = settings;
            self.end_brokers();
        }
    }

    /// The next warm-up starts others.
    pub fn end_brokers(&mut self) {
        self.brokers.clear();
    }

    async fn start(&mut self, rig: &mut Rig, members: usize) -> Result<()> {
        self.end_brokers();
        for launch in &self.launches {
            let broker = if members == 1 {
                Broker::start(&Launch { has_tls: self.has_tls, ..launch.clone() }).await?
            } else {
                let mut cluster = Broker::spawn_cluster(launch, members, members)?;
                cluster.await_ready().await?;
                cluster
            };
            let info = rig.introduce(launch)?;
            info.start_s.get_or_insert(broker.start_time.as_secs_f64());
            eprintln!("{} is process {}", info.name, broker.pid());
            self.brokers.push(broker);
        }
        Ok(())
    }
}
