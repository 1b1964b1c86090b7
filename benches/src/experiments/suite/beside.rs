//! The rows that set Tailrace beside Kafka and the bare loop. The catalog of workloads has their
//! targets.

use anyhow::Result;

use super::fixture::Fixture;
use crate::broker::Broker;
use crate::experiments::compare::Comparison;
use crate::experiments::experiment::{Rig, interleaved};
use crate::experiments::options::LaunchArgs;
use crate::report::Bound::AtMost;
use crate::report::{BARE_LOOP, Check, KAFKA, Results, Run, TAILRACE, Verdict};
use crate::workloads::figures::START;
use crate::workloads::{Scenario, Workload, Yardstick};

pub const TARGETS: &str = "Tailrace beside Kafka, or beside the bare loop";
const MAX_LONG_REPEATS: usize = 3;

pub async fn run(
    args: &LaunchArgs,
    fixture: &Fixture,
    rig: &mut Rig,
    scenarios: impl Iterator<Item = Scenario>,
    times_starts: bool,
) -> Result<Vec<Verdict>> {
    let workloads = Vec::from_iter(scenarios.map(|each| fixture.fit(Workload::standard(each))));
    if workloads.is_empty() {
        return Ok(Vec::new());
    }
    let mut comparison = Comparison::new(args, rig, &workloads, fixture.is_quick)?;
    let starts = if times_starts { fixture.repeats } else { 0 };
    for launch in interleaved(starts, comparison.launches()) {
        let broker = Broker::start(launch).await?;
        let run = Run::of([(START, broker.start_time.as_secs_f64())]);
        rig.report.add("start", broker.kind.name(), run);
    }
    let (mut targets, mut tools) = (Vec::new(), Vec::new());
    for workload in workloads {
        let scenario = workload.scenario;
        // What has been measured so far is worth more than the error of one scenario.
        if let Err(error) = measure(&mut comparison, rig, workload, fixture.repeats).await {
            rig.report.failures.push(format!("{} failed: {error:#}", scenario.name));
            comparison.end_brokers();
        }
        let rows = if scenario.is_kafkas() { &mut tools } else { &mut targets };
        rows.extend(checks(&rig.report.results, scenario));
    }
    let starts =
        [TAILRACE, KAFKA].map(|broker| rig.report.results.measured("start", broker, START));
    targets
        .extend(times_starts.then(|| Check::ratio("Start to first produce", starts, AtMost(0.05))));
    Ok(vec![
        Verdict::new(TARGETS, targets),
        Verdict::new("with Kafka's tools as the clients", tools),
    ])
}

fn checks(results: &Results, scenario: Scenario) -> impl Iterator<Item = Check> {
    scenario.targets.iter().map(move |target| {
        let of = |broker| results.measured(scenario.name, broker, target.figure);
        let beside = |other| Check::ratio(target.row, [of(TAILRACE), of(other)], target.bound);
        match target.yardstick {
            Yardstick::Kafka => beside(KAFKA),
            Yardstick::BareLoop => beside(BARE_LOOP),
            Yardstick::None => Check::of(target.row, of(TAILRACE), target.bound),
        }
    })
}

async fn measure(
    comparison: &mut Comparison<'_>,
    rig: &mut Rig,
    mut workload: Workload,
    repeats: usize,
) -> Result<()> {
    comparison.tune_kafka(kafka_threads(&workload, rig.cpus.count()));
    comparison.warm_up(rig, &mut workload).await?;
    let repeats = if workload.is_long() { repeats.min(MAX_LONG_REPEATS) } else { repeats };
    comparison.measure(rig, &workload, repeats).await
}

/// Kafka's thread pools, sized for its CPUs. Its defaults cost it more CPU on one, and hold it back
/// on many. A handler is held through an fsync, so with those each partition gets one.
fn kafka_threads(Workload { topic, .. }: &Workload, cpus: usize) -> Vec<String> {
    let syncing = if topic.configs.contains_key("flush.messages") { topic.partitions } else { 0 };
    vec![
        format!("num.network.threads={cpus}"),
        format!("num.io.threads={}", (syncing as usize).max(2 * cpus)),
        format!("num.replica.fetchers={}", cpus.div_ceil(4)),
    ]
}
