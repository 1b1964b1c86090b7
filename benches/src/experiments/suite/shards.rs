//! The CPU that a byte costs on two shards and on one, and how evenly the two share it.

use anyhow::{Context, Result};

use super::fixture::{Fixture, Strain};
use crate::broker::{Broker, Launch};
use crate::cpus::Cpus;
use crate::experiments::experiment::interleaved;
use crate::measure::thread_seconds;
use crate::report::Bound::AtMost;
use crate::report::{Check, Figure, Measured, Report, Run};
use crate::workloads::Workload;
use crate::workloads::figures::CPU_S_PER_GB;

const SHARDS: Strain = Strain { scenario: "shards", with: "two", without: "one" };
const BUSY: Figure = Figure::new("shard_cpu_s", "CPU-s");

pub async fn run(fixture: &Fixture, report: &mut Report) -> Result<Vec<Check>> {
    let cpus = &fixture.tailrace.cpus;
    // Where the brokers have one CPU, the second shard shares the generator's.
    let two = cpus.first(2).or(cpus.with(&Cpus::allowed()?).first(2));
    let two = two.context("two shards need two CPUs")?;
    let one = cpus.first(1).context("the brokers have no CPU")?;
    let [two, one] = [two, one].map(|cpus| Launch { cpus, ..fixture.tailrace.clone() });
    let mut brokers = [Broker::start(&two).await?, Broker::start(&one).await?];
    let workload = fixture.fit(Workload::named("produce"));
    // A warm-up.
    for broker in &mut brokers {
        broker.run(&workload).await?;
    }
    for (index, side) in interleaved(fixture.repeats, [(0, SHARDS.with), (1, SHARDS.without)]) {
        let cost = workload.figures(brokers[index].run(&workload).await?).get(CPU_S_PER_GB);
        let cost = cost.context("the broker's cost is unknown")?;
        report.add(SHARDS.scenario, side, Run::of([(CPU_S_PER_GB, cost)]));
    }
    let busy = thread_seconds(brokers[0].pid(), "shard-");
    let extremes =
        [f64::max, f64::min].map(|pick| Measured::of(BUSY, busy.iter().copied().reduce(pick)));
    Ok(vec![
        SHARDS.at_most(&report.results, "Two shards, beside one", CPU_S_PER_GB, 1.2),
        Check::ratio("The busier shard, beside the other", extremes, AtMost(1.2)),
    ])
}
