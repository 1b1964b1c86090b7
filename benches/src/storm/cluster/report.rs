//! Each cluster's figures, the verdicts on Tailrace's, and both as text. The JSON form is
//! [`Report`], field for field.

use serde::Serialize;

use super::tally::Between;
use crate::report::{align, number};
use crate::storm::results::{Check, Grade, Verdict};
use crate::storm::setup::Setup;
use crate::storm::text::verdict_lines;
use crate::storm::verdict::check;

#[derive(Debug, Default, Serialize)]
pub struct Phase {
    pub seconds: f64,
    pub produce_p50_ms: f64,
    pub produce_p99_ms: f64,
    pub in_sync_fetches: u64,
    pub in_sync_fetch_p99_ms: Option<f64>,
    /// With the rebuild's.
    pub follower_fetches: u64,
    pub follower_fetch_p99_ms: Option<f64>,
    pub commit_p99_ms: Option<Between>,
    /// Of one CPU, by all four brokers.
    pub broker_cpu_percent: f64,
    pub jit_percent: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Figures {
    pub quiet: Phase,
    /// Until the replay and the rebuild had both finished.
    pub storm: Phase,
    /// `None` if it did not finish.
    pub replay_s: Option<f64>,
    pub rebuild_s: Option<f64>,
    /// Whole replays, in the storm and the hold.
    pub passes: u32,
    /// The storm and the hold together.
    pub held_s: f64,
    pub isr_shrinks: Option<u64>,
    /// The most replicas that Metadata showed out of an ISR at once. This also sees a fenced broker.
    pub most_missing: usize,
    pub in_sync_disk_bytes: Option<u64>,
    pub catch_up_disk_mib: Option<f64>,
    pub storm_disk_mib: f64,
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub setup: Setup,
    pub history_mib: u64,
    pub live_mb_per_s: u32,
    pub tailrace: Option<Figures>,
    pub kafka: Option<Figures>,
    pub verdicts: Vec<Verdict>,
    pub warnings: Vec<String>,
}

pub fn verdicts(tailrace: Option<&Figures>, kafka: Option<&Figures>) -> Vec<Verdict> {
    let verdict = |target, checks: Vec<Check>| {
        let grade = checks.iter().map(|check| check.grade).max().unwrap_or(Grade::NotMeasured);
        Verdict { target, grade, checks }
    };
    let none = |what: &str, count: fn(&Figures) -> Option<u64>| {
        check(what.to_owned(), tailrace.and_then(count).map(|count| count as f64), true, Some(0.0))
    };
    let lower = |what: &str, p99: fn(&Phase) -> Option<Between>| {
        let [ours, theirs] = [tailrace, kafka].map(|figures| p99(&figures?.storm));
        lower_than(format!("{what} in the storm, against Kafka"), ours, theirs)
    };
    vec![
        verdict(
            "no ISR shrinks",
            vec![
                none("shrinks", |f| f.isr_shrinks),
                none("replicas seen out of an ISR", |f| Some(f.most_missing as u64)),
            ],
        ),
        verdict(
            "in-sync followers read no disk",
            vec![none("bytes admitted to in_sync", |f| f.in_sync_disk_bytes)],
        ),
        verdict(
            "the replay and the rebuild finish",
            vec![
                none("replays unfinished", |f| Some(f.replay_s.is_none().into())),
                none("rebuilds unfinished", |f| Some(f.rebuild_s.is_none().into())),
            ],
        ),
        verdict(
            "followers in sync are served sooner than Kafka's",
            vec![
                lower("in-sync follower fetch p99 ms", |phase| {
                    phase.in_sync_fetch_p99_ms.map(Between::exactly)
                }),
                lower("write to commit p99 ms", |phase| phase.commit_p99_ms),
            ],
        ),
        verdict(
            "acks=all is answered sooner than by Kafka",
            vec![lower("produce p99 ms", |phase| Some(Between::exactly(phase.produce_p99_ms)))],
        ),
    ]
}

/// Ranges that overlap decide nothing.
fn lower_than(what: String, ours: Option<Between>, theirs: Option<Between>) -> Check {
    let grade = match ours.zip(theirs) {
        Some((ours, theirs)) if ours.high < theirs.low => Grade::Pass,
        Some((ours, theirs)) if ours.low >= theirs.high => Grade::Fail,
        _ => Grade::NotMeasured,
    };
    let (measured, bound) = (ours.map(|range| range.high), theirs.map(|range| range.low));
    Check { what, measured, is_ceiling: true, bound, grade }
}

pub fn render(report: &Report) -> String {
    let mut lines = report.setup.lines(None, report.history_mib, report.live_mb_per_s);
    lines.push(String::new());
    let clusters = [report.tailrace.as_ref(), report.kafka.as_ref()];
    lines.extend(align(&phase_rows(clusters)));
    lines.push(String::new());
    lines.extend(align(&run_rows(clusters)));
    lines.push(String::new());
    lines.extend((1..).zip(&report.verdicts).flat_map(|(n, verdict)| verdict_lines(n, verdict)));
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.join("\n")
}

fn phase_rows(clusters: [Option<&Figures>; 2]) -> Vec<Vec<String>> {
    let phases = clusters.map(|it| [it.map(|f| &f.quiet), it.map(|f| &f.storm)]).concat();
    let range = |Between { low, high }| match low == high {
        true => number(high),
        false => format!("{}-{}", number(low), number(high)),
    };
    vec![
        ["", "Tailrace, quiet", "storm", "Kafka, quiet", "storm"].map(String::from).into(),
        row("seconds", &phases, |p| Some(number(p.seconds))),
        row("acks=all p50 ms", &phases, |p| Some(number(p.produce_p50_ms))),
        row("acks=all p99 ms", &phases, |p| Some(number(p.produce_p99_ms))),
        row("write to commit p99 ms", &phases, |p| p.commit_p99_ms.map(range)),
        row("in-sync follower fetch p99 ms", &phases, |p| p.in_sync_fetch_p99_ms.map(number)),
        row("  fetches", &phases, |p| Some(p.in_sync_fetches.to_string())),
        row("any follower's fetch p99 ms", &phases, |p| p.follower_fetch_p99_ms.map(number)),
        row("  fetches", &phases, |p| Some(p.follower_fetches.to_string())),
        row("brokers' CPU %", &phases, |p| Some(number(p.broker_cpu_percent))),
        row("  JIT's share %", &phases, |p| p.jit_percent.map(number)),
    ]
}

fn run_rows(clusters: [Option<&Figures>; 2]) -> Vec<Vec<String>> {
    let time = |seconds: Option<f64>| Some(seconds.map_or("unfinished".to_owned(), number));
    vec![
        ["", "Tailrace", "Kafka"].map(String::from).into(),
        row("replay s", &clusters, |f| time(f.replay_s)),
        row("rebuild s", &clusters, |f| time(f.rebuild_s)),
        row("read from disk in the storm, MiB", &clusters, |f| Some(number(f.storm_disk_mib))),
        row("  admitted to catch_up", &clusters, |f| f.catch_up_disk_mib.map(number)),
        row("storm and hold s", &clusters, |f| Some(number(f.held_s))),
        row("  whole replays", &clusters, |f| Some(f.passes.to_string())),
        row("  ISR shrinks", &clusters, |f| Some(f.isr_shrinks?.to_string())),
        row("  most replicas out of an ISR", &clusters, |f| Some(f.most_missing.to_string())),
        row("  bytes admitted to in_sync", &clusters, |f| Some(f.in_sync_disk_bytes?.to_string())),
    ]
}

fn row<T>(label: &str, columns: &[Option<&T>], cell: impl Fn(&T) -> Option<String>) -> Vec<String> {
    let cells = columns.iter().map(|column| column.and_then(&cell).unwrap_or("-".to_owned()));
    [label.to_owned()].into_iter().chain(cells).collect()
}

#[cfg(test)]
mod tests {
    use super::Grade::*;
    use super::*;

    fn figures(low: f64, high: f64) -> Figures {
        let range = Some(Between { low, high });
        Figures {
            storm: Phase {
                produce_p99_ms: high,
                in_sync_fetch_p99_ms: Some(high),
                commit_p99_ms: range,
                ..Phase::default()
            },
            replay_s: Some(1.0),
            rebuild_s: Some(1.0),
            isr_shrinks: Some(0),
            in_sync_disk_bytes: Some(0),
            ..Figures::default()
        }
    }

    fn grades(tailrace: Figures) -> Vec<Grade> {
        let verdicts = verdicts(Some(&tailrace), Some(&figures(9.0, 11.0)));
        verdicts.iter().map(|verdict| verdict.grade).collect()
    }

    #[test]
    fn range_passes_only_when_all_of_it_is_below_kafkas() {
        assert_eq!(grades(figures(2.5, 5.0)), [Pass; 5]);
        assert_eq!(grades(figures(5.0, 10.0))[3..], [NotMeasured, Pass]);
        assert_eq!(grades(figures(25.0, 50.0))[3..], [Fail, Fail]);
        let mut slow_fetches = figures(2.5, 5.0);
        slow_fetches.storm.in_sync_fetch_p99_ms = Some(11.2);
        assert_eq!(grades(slow_fetches)[3..], [Fail, Pass]);
    }

    #[test]
    fn lost_replica_disk_read_or_unfinished_rebuild_fails_and_a_missing_count_never_passes() {
        let good = || figures(1.0, 2.0);
        let bad =
            Figures { most_missing: 1, in_sync_disk_bytes: Some(1), rebuild_s: None, ..good() };
        assert_eq!(grades(bad)[..3], [Fail; 3]);
        let blind = Figures { isr_shrinks: None, in_sync_disk_bytes: None, ..good() };
        assert_eq!(grades(blind)[..2], [NotMeasured; 2]);
    }
}
