//! What an experiment must say, and what is done for it: CPUs, interruption and publishing.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::options::{CommonArgs, HostArgs};
use crate::broker::{Broker, Launch};
use crate::cpus::Cpus;
use crate::interrupt::Interrupt;
use crate::measure::Hardware;
use crate::report::{BrokerInfo, Report, Verdict};

pub trait Experiment {
    fn placement(&self) -> Placement<'_>;

    /// Adds each run to the rig's report, and returns the verdicts on them. An interruption drops it.
    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>>;

    /// Undoes what a drop cannot, however the run ended.
    async fn clean_up(&mut self) {}

    /// Draws the charts that were asked for.
    fn draw(&self, _report: &Report) -> Result<()> {
        Ok(())
    }
}

/// Where the brokers run, unless the options name their CPUs.
pub enum Placement<'a> {
    /// On CPUs that the load generator does not use.
    Apart(&'a HostArgs),
    /// On the load generator's CPUs.
    Together(&'a HostArgs),
    /// Someone else started them, on this data directory if that is known.
    Elsewhere(Option<&'a Path>),
}

/// What an experiment runs with. Its own thread is on the load generator's CPUs.
pub struct Rig {
    /// The brokers'.
    pub cpus: Cpus,
    /// Those that the program was allowed at its start.
    pub all_cpus: Cpus,
    pub report: Report,
}

impl Rig {
    /// Names a kind of broker in the report, with the settings that it first had.
    pub fn introduce(&mut self, launch: &Launch) -> Result<&mut BrokerInfo> {
        let (brokers, name) = (&mut self.report.brokers, launch.kind.name());
        let index = brokers.iter().take_while(|broker| broker.name != name).count();
        if index == brokers.len() {
            let (version, cpus) = (launch.version()?, self.cpus.to_string());
            brokers.push(BrokerInfo { name, version, cpus, start_s: None });
        }
        Ok(&mut brokers[index])
    }

    pub fn note_strays(&mut self, broker: &Broker) {
        broker.stray_threads().into_iter().for_each(|warning| self.report.warn(warning));
    }
}

/// The order of runs: each of the sides once, and then all again, so that drift in the machine's
/// speed falls on all alike.
pub fn interleaved<I: IntoIterator<IntoIter: Clone>>(
    repeats: usize,
    sides: I,
) -> impl Iterator<Item = I::Item> {
    std::iter::repeat_n(sides.into_iter(), repeats).flatten()
}

/// Runs an experiment and publishes its report. A missed target is no error.
pub fn conduct(
    mut experiment: impl Experiment,
    args: &CommonArgs,
    interrupt: Interrupt,
) -> Result<()> {
    let (all_cpus, chosen) = (Cpus::allowed()?, args.generator_cpus.as_ref());
    let shared = (all_cpus.clone(), chosen.unwrap_or(&all_cpus).clone());
    let placement = experiment.placement();
    let ((cpus, generator), dir) = match placement {
        Placement::Elsewhere(dir) => (shared, dir),
        Placement::Together(host) if host.broker_cpus.is_none() => (shared, Some(&*host.work_dir)),
        Placement::Apart(host) | Placement::Together(host) => {
            (Cpus::divide(host.broker_cpus.as_ref(), chosen)?, Some(&*host.work_dir))
        }
    };
    let mut report = Report::new(Hardware::describe(dir), generator.to_string());
    if cfg!(debug_assertions) {
        report.warn("this is a debug build");
    }
    let are_apart = generator.without(&cpus).as_ref() == Some(&generator);
    if matches!(placement, Placement::Apart(_)) && !are_apart {
        report.warn("the brokers share CPUs with the load generator");
    }
    let mut rig = Rig { cpus, all_cpus, report };
    let verdicts = generator.runtime()?.block_on(async {
        let verdicts = interrupt.guard(experiment.run(&mut rig)).await;
        experiment.clean_up().await;
        verdicts
    })?;
    rig.report.conclude(verdicts);
    publish(&rig.report, args.json.as_deref())?;
    experiment.draw(&rig.report)?;
    ensure!(rig.report.failures.is_empty(), "{}", rig.report.failures.join("\n"));
    Ok(())
}

fn publish(report: &Report, json_file: Option<&Path>) -> Result<()> {
    let mut stdout = std::io::stdout();
    write!(stdout, "{report}")?;
    match json_file {
        Some(file) => std::fs::write(file, serde_json::to_string_pretty(report)? + "\n")
            .with_context(|| format!("cannot write {}", file.display())),
        None => Ok(writeln!(stdout, "\n{}", serde_json::to_string(report)?)?),
    }
}
