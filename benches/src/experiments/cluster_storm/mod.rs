//! `tailrace-bench cluster-storm`: a replicated live stream on three brokers, timed while consumers
//! replay history from them and a fourth copies it. docs/benchmarks/cluster-storm.md has the method.
//!
//! `course` takes a cluster through the phases, `tally` reads the brokers' own counts, and `targets`
//! holds the figures against their bounds.

mod course;
mod history;
mod options;
mod tally;
mod targets;

use anyhow::{Result, ensure};

use self::history::HOLDERS;
pub use self::options::ClusterStorm;
use super::experiment::{Experiment, Placement, Rig};
use crate::broker::{Broker, BrokerKind, Launch};
use crate::report::Verdict;

const SETTINGS: [&str; 2] =
    ["replica.lag.time.max.ms=10000", "replica.socket.receive.buffer.bytes=-1"];
const TAILRACE_BUDGET: &str = "tailrace.memory.bytes=268435456";

impl Experiment for ClusterStorm {
    fn placement(&self) -> Placement<'_> {
        Placement::Together(&self.launch.host)
    }

    /// A cluster that fails has no figures, and a warning says why. It is an error if all fail.
    async fn run(&mut self, rig: &mut Rig) -> Result<Vec<Verdict>> {
        let Self { history_mib, live_rate, hold, .. } = *self;
        let sizes = format!("{history_mib} MiB of history, and a live stream of {live_rate} MB/s");
        rig.report.conditions.push(sizes);
        if history_mib < 2048
            || hold.as_secs() < 20
            || !self.launch.host.tailrace_override.is_empty()
        {
            rig.report.warn("the targets are for 2 GiB of history, a hold of 20 s and no override");
        }
        let mut failures = Vec::new();
        for &kind in &self.launch.brokers {
            let mut settings = SETTINGS.to_vec();
            settings.extend((kind == BrokerKind::Tailrace).then_some(TAILRACE_BUDGET));
            let launch =
                Launch { has_metrics: true, ..self.launch.of(kind, &rig.cpus, &settings)? };
            rig.introduce(&launch)?;
            if let Err(error) = measure(self, rig, &launch).await {
                failures.push(format!("{error:#}"));
            }
        }
        ensure!(failures.len() < self.launch.brokers.len(), "{}", failures.join("\n"));
        failures.into_iter().for_each(|failure| rig.report.warn(failure));
        Ok(targets::verdicts(&rig.report.results))
    }
}

async fn measure(args: &ClusterStorm, rig: &mut Rig, launch: &Launch) -> Result<()> {
    let name = launch.kind.name();
    eprintln!("Starting four brokers of {name}");
    let mut brokers = Broker::spawn_cluster(launch, HOLDERS, HOLDERS + 1)?;
    let runs = course::run(args, &mut brokers).await;
    args.logs.iter().try_for_each(|dir| brokers.copy_logs(dir))?;
    for (phase, run) in runs.map_err(|error| brokers.explain(error, "as a cluster"))? {
        rig.report.add(phase, name, run);
    }
    Ok(())
}
