//! The p99 of fifteen partitions while the sixteenth takes 80% of the traffic, and while it takes
//! its share. The total is the same.

use std::sync::Arc;

use anyhow::Result;

use super::Rig;
use super::grade::Grade;
use crate::broker::Broker;
use crate::load::{Plan, Producers, Scanners};
use crate::measure::{Percentiles, warm_free_pages};
use crate::scenario::{Scenario, Workload};

const REQUESTS_PER_SECOND: u32 = 4000;

pub async fn run(rig: &Rig<'_>) -> Result<Vec<Grade>> {
    let mut broker = rig.start(rig.cpus, &[]).await?;
    let mut workload = rig.workload(Scenario::Tailed);
    workload.requests_per_second = Some(REQUESTS_PER_SECOND);
    let mut sides = [Vec::new(), Vec::new()];
    for repeat in 1..=rig.args.repeats() {
        for (share, p99s) in [0.8, 1.0 / 16.0].into_iter().zip(&mut sides) {
            let p99 = others_p99_ms(&mut broker, &workload, share).await?;
            eprintln!("skew, {share} on one partition, run {repeat}: {p99:.3} p99 ms");
            p99s.push(p99);
        }
    }
    Ok(Vec::from_iter(Grade::at_most("80% on one partition: the others' p99", "ms", sides, 2.0)))
}

async fn others_p99_ms(broker: &mut Broker, workload: &Workload, share: f64) -> Result<f64> {
    let (topic, payload) =
        (broker.cluster.create_topic(&workload.topic).await?, workload.payload());
    let (one, others) = (topic.only(|&index| index == 0), topic.only(|&index| index != 0));
    let one = Producers::connect(&one, &payload, workload.producers).await?;
    let others = Producers::connect(&others, &payload, workload.producers).await?;
    let plan = |share: f64| {
        let rate = (f64::from(REQUESTS_PER_SECOND) * share) as u32;
        Plan { requests_per_second: Some(rate), ..workload.plan() }
    };
    warm_free_pages(&broker.subject(), workload.most_written_bytes())?;
    let ((_, mut ledger), (traffic, more)) =
        tokio::try_join!(one.run(plan(share)), others.run(plan(1.0 - share)))?;
    ledger.merge(more);
    Scanners::connect(&topic, &payload, 4).await?.run(&Arc::new(ledger), None).await?;
    broker.clear().await?;
    Ok(Percentiles::in_ms(&traffic.latency_ns).p99)
}
