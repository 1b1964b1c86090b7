//! `tailrace-bench suite`: every target, and everything that must also hold, in one run.

mod chart;
mod grade;
mod scale;
mod shards;
mod skew;
mod soak;
mod targets;
mod text;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::chart::charts;
use self::grade::Grade;
pub use self::text::render;
use crate::broker::{Broker, Tailrace};
use crate::cli::{BrokerKind, Part, SuiteArgs};
use crate::compare::Arena;
use crate::cpus::Cpus;
use crate::report::Report;
use crate::scenario::{Scenario, Workload};

/// The memory row's budget, for up to 16 shards. Every other row runs with it too.
const BUDGET_BYTES: usize = 128 << 20;
const LEAST_SHARD_BYTES: usize = 8 << 20;

#[derive(Debug, Serialize)]
pub struct Suite {
    #[serde(flatten)]
    pub report: Report,
    /// If so, Kafka was cold and the runs were short, and nothing is graded.
    pub is_quick: bool,
    /// Tailrace over Kafka, or over the bare loop.
    pub targets: Vec<Grade>,
    /// The same, with Kafka's tools as the clients.
    pub tools: Vec<Grade>,
    /// Tailrace under some strain, over Tailrace without it.
    pub holds: Vec<Grade>,
    pub soak: Vec<soak::Reading>,
    /// The parts that could not be measured. They fail the command.
    pub failures: Vec<String>,
}

pub async fn run(args: &SuiteArgs, cpus: &Cpus) -> Result<Suite> {
    let mut launch = args.launch.clone();
    ensure!(launch.brokers.contains(&BrokerKind::Tailrace), "the suite needs Tailrace");
    let budget_bytes = BUDGET_BYTES.max(LEAST_SHARD_BYTES * cpus.count());
    launch.tailrace_override.insert(0, format!("tailrace.memory.bytes={budget_bytes}"));
    let tailrace = Tailrace::locate(launch.tailrace_bin.clone(), launch.tailrace_override.clone())?;
    if !args.has(Part::Targets) && !args.has(Part::Tools) {
        launch.brokers = vec![BrokerKind::Tailrace];
    }
    let rig = Rig { args, cpus, tailrace };

    let is_wanted =
        |it: &&Scenario| args.has(if it.is_kafkas() { Part::Tools } else { Part::Targets });
    let workloads =
        Vec::from_iter(targets::SCENARIOS.iter().filter(is_wanted).map(|&it| rig.workload(it)));
    let mut arena = Arena::new(&launch, cpus, &workloads, args.repeats(), args.quick)?;
    let starts = if args.has(Part::Targets) { arena.time_starts().await? } else { Vec::new() };
    // What has been measured so far is worth more than the error of one part.
    let mut failures = Vec::new();
    for workload in workloads {
        let scenario = workload.scenario;
        if let Err(error) = measure(&mut arena, cpus, workload).await {
            failures.push(format!("{scenario} failed: {error:#}"));
            arena.end_brokers();
        }
    }
    let report = arena.into_report();
    let (targets, tools) = (targets::grade(&report, &starts), targets::confirm(&report));
    let is_quick = args.quick;
    let (holds, soak) = Default::default();
    let mut suite = Suite { report, is_quick, targets, tools, holds, soak, failures };

    for part in [Part::Skew, Part::Shards, Part::Scale, Part::Soak] {
        let grades = match part {
            _ if !args.has(part) => continue,
            Part::Skew => skew::run(&rig).await,
            Part::Shards => shards::run(&rig).await,
            Part::Scale => scale::run(&rig).await,
            _ => soak::run(&rig, &mut suite.soak).await,
        };
        match grades {
            Ok(grades) => suite.holds.extend(grades),
            Err(error) => suite.failures.push(format!("{part:?} failed: {error:#}")),
        }
    }
    if is_quick {
        suite.targets.iter_mut().chain(&mut suite.holds).for_each(|it| it.is_met = None);
    }
    Ok(suite)
}

async fn measure(arena: &mut Arena<'_>, cpus: &Cpus, mut workload: Workload) -> Result<()> {
    arena.tune_kafka(targets::kafka_threads(&workload, cpus.count()))?;
    arena.warm_up(&mut workload).await?;
    if workload.scenario == Scenario::Tailed {
        targets::halve_the_peak(arena, &mut workload).await?;
    }
    arena.take_turns(workload).await
}

/// What the parts that measure Tailrace alone have in common.
struct Rig<'a> {
    args: &'a SuiteArgs,
    cpus: &'a Cpus,
    tailrace: Tailrace,
}

impl Rig<'_> {
    fn workload(&self, scenario: Scenario) -> Workload {
        let mut workload = Workload::standard(scenario);
        // A connection is served by one shard, so more CPUs need more of them.
        let wanted = (4 * self.cpus.count()).min(workload.topic.partitions as usize);
        workload.producers.connections = workload.producers.connections.max(wanted);
        if self.args.quick {
            workload.shorten();
        }
        workload
    }

    async fn start(&self, cpus: &Cpus, settings: &[&str]) -> Result<Broker> {
        let mut tailrace = self.tailrace.clone();
        settings.iter().for_each(|setting| tailrace.set(setting));
        Broker::start(&tailrace, &self.args.launch.work_dir, cpus, false).await
    }
}
