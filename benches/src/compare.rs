//! `tailrace-bench compare`: starts each broker once, and has them take turns at every scenario.
//!
//! The brokers stay up between turns, so that a JVM stays warm and drift in the machine's speed
//! falls on both. Only one has load or data at a time.

use std::time::Duration;

use anyhow::Result;

use crate::broker::{Broker, Kafka, Launch, Tailrace};
use crate::cli::{BrokerKind, CompareArgs, LaunchArgs};
use crate::cpus::Cpus;
use crate::limit;
use crate::load::TLS_TERMS;
use crate::measure::{Hardware, Sample, ensure_space};
use crate::report::{BrokerInfo, Report, Runs, ScenarioResult, progress_line};
use crate::scenario::{Scenario, Workload};

/// A warm JVM still compiles in bursts. This many runs of a scenario may be retaken for that.
const MAX_RETAKES: usize = 3;
const MAX_WARM_UP_S: u64 = 40;

pub async fn compare(args: &CompareArgs, cpus: &Cpus) -> Result<Report> {
    let workloads = args.common.workloads(&Scenario::BASIC)?;
    let (repeats, is_quick) = (args.common.repeats(), args.common.quick);
    let mut arena = Arena::new(&args.launch, cpus, &workloads, repeats, is_quick)?;
    for mut workload in workloads {
        arena.warm_up(&mut workload).await?;
        arena.take_turns(workload).await?;
    }
    Ok(arena.into_report())
}

/// The brokers under comparison, and what has been measured of them.
pub struct Arena<'a> {
    args: &'a LaunchArgs,
    cpus: &'a Cpus,
    launches: Vec<Box<dyn Launch>>,
    /// One of each kind, or the first member of each kind's cluster.
    brokers: Vec<Broker>,
    members: usize,
    kafka_tuning: Vec<String>,
    repeats: usize,
    is_quick: bool,
    report: Report,
}

impl<'a> Arena<'a> {
    pub fn new(
        args: &'a LaunchArgs,
        cpus: &'a Cpus,
        workloads: &[Workload],
        repeats: usize,
        is_quick: bool,
    ) -> Result<Self> {
        // Twice the payload leaves room for the headers of small batches.
        let needed_bytes =
            workloads.iter().map(Workload::most_written_bytes).max().unwrap_or(0) * 2;
        ensure_space(&args.work_dir, needed_bytes, "--max-mib")?;
        let generator_cpus = Cpus::allowed()?;
        let hardware = Hardware::describe(Some(&args.work_dir));
        let mut report = Report::new(hardware, generator_cpus.to_string());
        report.tls = workloads.iter().any(|it| it.scenario.is_tls()).then_some(TLS_TERMS);
        if generator_cpus.without(cpus).as_ref() != Some(&generator_cpus) {
            report.warnings.push("the brokers share CPUs with the load generator".to_owned());
        }
        let (launches, brokers) = (launches(args)?, Vec::new());
        let kafka_tuning = Vec::new();
        Ok(Self {
            args,
            cpus,
            launches,
            brokers,
            members: 0,
            kafka_tuning,
            repeats,
            is_quick,
            report,
        })
    }

    /// Ends the brokers.
    pub fn into_report(self) -> Report {
        self.report
    }

    /// Starts each broker anew in turn, and returns its name and the seconds that each start took.
    pub async fn time_starts(&mut self) -> Result<Vec<(&'static str, Vec<f64>)>> {
        self.end_brokers();
        let mut times = Vec::from_iter(self.launches.iter().map(|it| (it.name(), Vec::new())));
        for repeat in 1..=self.repeats {
            for (launch, (name, times)) in self.launches.iter().zip(&mut times) {
                let broker =
                    Broker::start(&**launch, &self.args.work_dir, self.cpus, false).await?;
                eprintln!("start, {name}, run {repeat}: {:.3?}", broker.start_time);
                times.push(broker.start_time.as_secs_f64());
            }
        }
        Ok(times)
    }

    /// Starts the brokers that the workload needs, and warms them up for it.
    pub async fn warm_up(&mut self, workload: &mut Workload) -> Result<()> {
        if workload.scenario.is_kafkas() {
            let kafka = Kafka::locate(self.args.kafka_jars.clone(), Vec::new())?;
            workload.kafka_jars = Some(kafka.jars().into());
        }
        self.start(workload.topic.replication_factor as usize).await?;
        // The members of a cluster share the CPUs, and each has its own code to compile.
        let usual_s = if self.is_quick { 0 } else { MAX_WARM_UP_S * self.members as u64 };
        let limit = Duration::from_secs(self.args.max_warm_up.unwrap_or(usual_s));
        for broker in &mut self.brokers {
            let heading = format!("{}, {}, warm-up", workload.scenario, broker.name);
            let progress = |sample: &_| eprintln!("{heading}: {}", progress_line(sample));
            broker.warm_up(workload, limit, progress).await?;
        }
        Ok(())
    }

    /// One unreported run on the last broker, which is Kafka if it takes part.
    pub async fn try_on_last(&mut self, workload: &Workload) -> Result<Sample> {
        let last = self.brokers.len() - 1;
        self.brokers[last].run(workload).await
    }

    /// Must follow the workload's warm-up.
    pub async fn take_turns(&mut self, workload: Workload) -> Result<()> {
        let mut retakes = if self.is_quick { 0 } else { MAX_RETAKES };
        let (mut samples, mut limits) = (vec![Vec::new(); self.brokers.len()], Vec::new());
        for repeat in 1..=self.repeats {
            let heading = |name| format!("{}, {name}, run {repeat}", workload.scenario);
            for (broker, samples) in self.brokers.iter_mut().zip(&mut samples) {
                let mut sample = broker.run(&workload).await?;
                while sample.was_compiling() && retakes > 0 {
                    eprintln!("{}, discarded: {}", heading(broker.name), progress_line(&sample));
                    retakes -= 1;
                    sample = broker.run(&workload).await?;
                }
                eprintln!("{}: {}", heading(broker.name), progress_line(&sample));
                samples.push(sample);
            }
            if limit::has_limit(workload.scenario) && workload.requests_per_second.is_none() {
                let sample = limit::run(&workload, &self.args.work_dir, self.cpus).await?;
                eprintln!("{}: {}", heading("limit"), progress_line(&sample));
                limits.push(sample);
            }
        }
        let runs = self.brokers.iter().zip(samples).map(|(it, runs)| Runs::new(it.name, runs));
        let limit = (!limits.is_empty()).then(|| Runs::new("limit", limits));
        self.report.add(ScenarioResult { limit, ..ScenarioResult::new(workload, runs.collect()) });
        self.note_strays();
        Ok(())
    }

    /// Replaces the brokers, unless they have this many members.
    async fn start(&mut self, members: usize) -> Result<()> {
        if members == self.members {
            return Ok(());
        }
        (self.brokers, self.members) = (Vec::new(), members);
        let (dir, cpus, has_tls) = (&self.args.work_dir, self.cpus, self.report.tls.is_some());
        for launch in &self.launches {
            let version = launch.version()?;
            let broker = match members {
                1 => Broker::start(&**launch, dir, cpus, has_tls).await?,
                _ => Broker::start_cluster(&**launch, dir, cpus, members).await?,
            };
            eprintln!("{version} is process {}", broker.pid());
            if self.report.brokers.len() < self.launches.len() {
                let (name, cpus) = (broker.name.to_owned(), cpus.to_string());
                let start_s = broker.start_time.as_secs_f64();
                self.report.brokers.push(BrokerInfo { name, version, cpus, start_s });
            }
            self.brokers.push(broker);
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        if !self.report.warnings.contains(&warning) {
            self.report.warnings.push(warning);
        }
    }

    /// Gives Kafka these settings, under those of the command line. A change ends the brokers.
    pub fn tune_kafka(&mut self, settings: Vec<String>) -> Result<()> {
        if settings != self.kafka_tuning {
            let mut args = self.args.clone();
            args.kafka_override.splice(..0, settings.iter().cloned());
            (self.launches, self.kafka_tuning) = (launches(&args)?, settings);
            self.end_brokers();
        }
        Ok(())
    }

    /// The next warm-up starts others.
    pub fn end_brokers(&mut self) {
        (self.brokers, self.members) = (Vec::new(), 0);
    }

    fn note_strays(&mut self) {
        let mut warnings = Vec::new();
        for broker in &self.brokers {
            for thread in broker.stray_threads() {
                let (name, cpus) = (broker.name, self.cpus);
                warnings.push(format!("{name}: thread {thread} may run outside CPUs {cpus}"));
            }
        }
        warnings.into_iter().for_each(|it| self.warn(it));
    }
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
