//! Tailrace beside a release that did not sync by default: `buffered` is as cheap as that was, and
//! the default takes no more memory and starts no later.

use std::path::Path;

use anyhow::Result;

use super::fixture::Fixture;
use crate::broker::{Broker, Launch};
use crate::experiments::experiment::interleaved;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::{Check, Report, Run, Verdict};
use crate::workloads::Workload;
use crate::workloads::figures::{MB_PER_CPU_S, REQUESTS_PER_CPU_S, RSS_MB, START};

const BUFFERED: &str = "buffered";
const BASELINE: &str = "baseline";
const SYNCED: &str = "synced";
/// The medians of one binary, measured twice, can differ by this share.
const NOISE: f64 = 0.1;
/// A start is short, and varies more than a run does.
const STARTS_PER_REPEAT: usize = 3;

pub async fn run(fixture: &Fixture, report: &mut Report, binary: &Path) -> Result<Verdict> {
    let synced = &fixture.tailrace;
    let buffered = &synced.with(&["tailrace.durability=buffered"]);
    let baseline = &Launch { program: std::path::absolute(binary)?, ..synced.clone() };
    report.conditions.push(format!("The baseline is {}.", binary.display()));

    let two = [(BUFFERED, buffered), (BASELINE, baseline)];
    let three = [two[0], two[1], (SYNCED, synced)];
    measure(fixture, report, "produce", &two).await?;
    measure(fixture, report, "unbatched", &two).await?;
    measure(fixture, report, "many-partitions", &three).await?;
    let starts = fixture.repeats * STARTS_PER_REPEAT;
    for (side, launch) in interleaved(starts, [(SYNCED, synced), (BASELINE, baseline)]) {
        let start_s = Broker::start(launch).await?.start_time.as_secs_f64();
        report.add(&table("start"), side, Run::of([(START, start_s)]));
    }

    let no_less = AtLeast(1.0 - NOISE);
    let no_more = AtMost(1.0 + NOISE);
    let rows = [
        ("produce", BUFFERED, MB_PER_CPU_S, no_less),
        ("unbatched", BUFFERED, REQUESTS_PER_CPU_S, no_less),
        ("many-partitions", BUFFERED, MB_PER_CPU_S, no_less),
        ("many-partitions", SYNCED, RSS_MB, no_more),
        ("start", SYNCED, START, no_more),
    ];
    let checks = rows.map(|(name, side, figure, bound)| {
        let sides =
            [side, BASELINE].map(|side| report.results.measured(&table(name), side, figure));
        Check::ratio(format!("{name}, {side}"), sides, bound)
    });
    Ok(Verdict::new("Tailrace beside the baseline", checks))
}

/// On new brokers, so that no RSS holds what another workload left.
async fn measure(
    fixture: &Fixture,
    report: &mut Report,
    name: &str,
    sides: &[(&str, &Launch)],
) -> Result<()> {
    let workload = fixture.fit(Workload::named(name));
    let mut brokers = Vec::new();
    for &(side, launch) in sides {
        let mut broker = Broker::start(launch).await?;
        // A warm-up.
        broker.run(&workload).await?;
        brokers.push((side, broker));
    }
    for index in interleaved(fixture.repeats, 0..brokers.len()) {
        let (side, broker) = &mut brokers[index];
        report.add(&table(name), side, workload.figures(broker.run(&workload).await?));
    }
    Ok(())
}

/// The runs beside Kafka have the plain name.
fn table(name: &str) -> String {
    format!("{name} beside the baseline")
}
