//! The CPU that a byte costs on two shards and on one, and how evenly the two share it.

use anyhow::{Context, Result};

use super::Rig;
use super::grade::Grade;
use crate::cpus::Cpus;
use crate::measure::thread_seconds;
use crate::scenario::Scenario;

pub async fn run(rig: &Rig<'_>) -> Result<Vec<Grade>> {
    // Where the brokers have one CPU, the second shard shares the generator's.
    let two = rig.cpus.first(2).or(rig.cpus.with(&Cpus::allowed()?).first(2));
    let two = two.context("two shards need two CPUs")?;
    let one = rig.cpus.first(1).context("the brokers have no CPU")?;
    let mut brokers = [rig.start(&two, &[]).await?, rig.start(&one, &[]).await?];
    let workload = rig.workload(Scenario::Produce);
    let mut costs = [Vec::new(), Vec::new()];
    for repeat in 0..=rig.args.repeats() {
        for ((broker, costs), name) in brokers.iter_mut().zip(&mut costs).zip(["two", "one"]) {
            let sample = broker.run(&workload).await?;
            let cpu_s = sample.cost.context("the broker's cost is unknown")?.broker_cpu_s;
            let cost = cpu_s / sample.payload_bytes as f64 * 1e9;
            eprintln!("shards, {name}, run {repeat}: {cost:.3} CPU-s per GB");
            // The first is a warm-up.
            costs.extend((repeat > 0).then_some(cost));
        }
    }
    let busy = thread_seconds(brokers[0].pid(), "shard-");
    let extremes =
        [f64::max, f64::min].map(|pick| Vec::from_iter(busy.iter().copied().reduce(pick)));
    let grades = [
        Grade::at_most("Two shards, beside one", "CPU-s per GB", costs, 1.2),
        Grade::at_most("The busier shard, beside the other", "CPU-s", extremes, 1.2),
    ];
    Ok(grades.into_iter().flatten().collect())
}
