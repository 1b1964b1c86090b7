//! `tailrace-bench suite`: every target, and everything that must also hold, in one run.
//!
//! `beside` sets Tailrace beside Kafka and the bare loop. `baseline` sets it beside an earlier
//! release. The other parts measure it alone, under some strain and without it.

mod baseline;
mod beside;
mod fixture;
mod scale;
mod shards;
mod skew;
mod soak;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use self::fixture::Fixture;
use super::experiment::{Experiment, Placement, Rig};
use super::options::{LaunchArgs, count, seconds};
use crate::broker::BrokerKind;
use crate::report::{Report, Verdict, draw_gains};
use crate::workloads::{SCENARIOS, Scenario};

/// The memory row's budget, for up to 16 shards. Every other row runs with it too.
const BUDGET_BYTES: usize = 128 << 20;
const LEAST_SHARD_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Tailrace, which syncs, beside a Kafka that does not: the workloads that write
    Durable,
    /// The other workloads that have a target, and the start
    Targets,
    /// Kafka's own tools as the clients
    Tools,
    /// Tailrace beside the release that --baseline names
    Baseline,
    /// Tailrace alone: most of the traffic on one partition
    Skew,
    /// Tailrace alone: two shards beside one
    Shards,
    /// Tailrace alone: ten times the partitions, connections and bytes, and then idle
    Scale,
    /// Tailrace alone: a long run with segments rolling and retention deleting
    Soak,
}

impl Part {
    fn of(scenario: &Scenario) -> Self {
        if scenario.weighs_durability {
            Self::Durable
        } else if scenario.is_kafkas() {
            Self::Tools
        } else {
            Self::Targets
        }
    }
}

#[derive(Debug, Args)]
pub struct Suite {
    #[command(flatten)]
    launch: LaunchArgs,
    /// The parts to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Runs of each workload on each broker [default: 5]
    #[arg(long, value_name = "N", value_parser = count(1, 1000))]
    repeats: Option<usize>,
    /// One short run of everything with no warm-up: a check, not a measurement
    #[arg(long)]
    quick: bool,
    /// The length of the soak [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    soak: Option<f64>,
    /// The binary of a release that did not sync by default, for the part `baseline`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Draw the charts in this directory
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
}

impl Experiment for Suite {
    fn placement(&self) -> Placement<'_> {
        Placement::Apart(&self.launch.host)
    }

    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>> {
        if let Some(dir) = &self.charts {
            ensure!(dir.is_dir(), "{} is not a directory", dir.display());
        }
        ensure!(self.launch.brokers.contains(&BrokerKind::Tailrace), "the suite needs Tailrace");
        match &self.baseline {
            Some(file) => ensure!(file.is_file(), "there is no {}", file.display()),
            None => ensure!(!self.parts.contains(&Part::Baseline), "that part needs --baseline"),
        }
        let budget_bytes = BUDGET_BYTES.max(LEAST_SHARD_BYTES * rig.cpus.count());
        let budget = format!("tailrace.memory.bytes={budget_bytes}");
        self.launch.host.tailrace_override.insert(0, budget);
        let fixture = &Fixture {
            tailrace: self.launch.host.tailrace(&rig.cpus, &[])?,
            repeats: self.repeats.unwrap_or(if self.quick { 1 } else { 5 }),
            is_quick: self.quick,
        };
        rig.introduce(&fixture.tailrace)?;
        rig.report.conditions.push("No RSS counts the page cache.".to_owned());

        let has = |part| self.parts.is_empty() || self.parts.contains(&part);
        let scenarios = SCENARIOS
            .iter()
            .filter(|scenario| !scenario.targets.is_empty() && has(Part::of(scenario)));
        let mut verdicts =
            beside::run(&self.launch, fixture, rig, scenarios.copied(), has(Part::Targets)).await?;
        let (report, mut holds) = (&mut rig.report, Vec::new());
        if let Some(binary) = self.baseline.as_ref().filter(|_| has(Part::Baseline)) {
            match baseline::run(fixture, report, binary).await {
                Ok(verdict) => verdicts.push(verdict),
                Err(error) => report.failures.push(format!("Baseline failed: {error:#}")),
            }
        }
        let soak_s = self.soak.unwrap_or(if self.quick { 30.0 } else { 1800.0 });
        for &part in Part::value_variants().iter().filter(|&&part| has(part)) {
            let checks = match part {
                Part::Durable | Part::Targets | Part::Tools | Part::Baseline => continue,
                Part::Skew => skew::run(fixture, report).await,
                Part::Shards => shards::run(fixture, report).await,
                Part::Scale => scale::run(fixture, report).await,
                Part::Soak => soak::run(fixture, report, soak_s).await,
            };
            // What has been measured so far is worth more than the error of one part.
            match checks {
                Ok(checks) => holds.extend(checks),
                Err(error) => report.failures.push(format!("{part:?} failed: {error:#}")),
            }
        }
        verdicts.push(Verdict::new("Tailrace under strain, beside Tailrace without it", holds));
        verdicts.retain(|verdict| !verdict.is_empty());
        if self.quick {
            verdicts.iter_mut().for_each(Verdict::leave_open);
            report.warn("a quick run does not warm Kafka up, so these ratios measure nothing");
        }
        Ok(verdicts)
    }

    fn draw(&self, report: &Report) -> Result<()> {
        let Some(dir) = &self.charts else { return Ok(()) };
        for verdict in report.verdicts.iter().filter(|it| it.target == beside::TARGETS) {
            let title = "How many times better Tailrace is than Kafka, or than the bare loop";
            draw_gains(&dir.join("targets.svg"), title, verdict)?;
        }
        soak::draw(&report.results, &dir.join("soak.svg"))
    }
}
