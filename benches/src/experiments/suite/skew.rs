//! The p99 of fifteen partitions while the sixteenth takes 80% of the traffic, and while it takes
//! its share. The total is the same.

use std::sync::Arc;

use anyhow::Result;

use super::fixture::{Fixture, Strain};
use crate::broker::Broker;
use crate::experiments::experiment::interleaved;
use crate::load::{Plan, Producers, Scanners};
use crate::measure::{Percentiles, warm_free_pages};
use crate::report::{Check, Report, Run};
use crate::workloads::Workload;
use crate::workloads::figures::P99;

const SKEW: Strain = Strain { scenario: "skew", with: "80% on one", without: "even" };
const REQUESTS_PER_SECOND: u32 = 4000;

pub async fn run(fixture: &Fixture, report: &mut Report) -> Result<Vec<Check>> {
    let mut broker = Broker::start(&fixture.tailrace).await?;
    let mut workload = fixture.fit(Workload::named("tailed").brief());
    workload.requests_per_second = Some(REQUESTS_PER_SECOND);
    for (side, share) in
        interleaved(fixture.repeats, [(SKEW.with, 0.8), (SKEW.without, 1.0 / 16.0)])
    {
        let p99 = others_p99_ms(&mut broker, &workload, share).await?;
        report.add(SKEW.scenario, side, Run::of([(P99, p99)]));
    }
    Ok(vec![SKEW.at_most(&report.results, "80% on one partition: the others' p99", P99, 2.0)])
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
    let ((_, mut acked), (traffic, more)) =
        tokio::try_join!(one.run(plan(share)), others.run(plan(1.0 - share)))?;
    acked.merge(more);
    Scanners::connect(&topic, &payload, 4).await?.run(&Arc::new(acked), None).await?;
    broker.clear().await?;
    Ok(Percentiles::in_ms(&traffic.latency_ns).p99)
}
