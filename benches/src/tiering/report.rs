//! Holds the figures against the three targets, and shows both as text. The JSON is [`Report`],
//! field for field.

use serde::Serialize;

use super::figures::Figure::{self, *};
use super::figures::{Figures, Phase, Results};
use crate::measure::Hardware;
use crate::report::{align, cell, number};
use crate::storm::{Check, Grade, Verdict, check, verdict_lines};

const MAX_TIMES_QUIET: f64 = 2.0;
const MAX_ROUND_TRIPS: f64 = 5.0;
const MIN_SHARE_OF_DOWNLOAD: f64 = 0.7;
/// A replay from the broker's cache would say nothing of the store.
const MIN_DOWNLOADED_PERCENT: f64 = 95.0;

#[derive(Debug, Serialize)]
pub struct Report {
    pub format_version: u32,
    pub command: String,
    pub hardware: Hardware,
    pub broker_cpus: String,
    pub generator_cpus: String,
    pub broker: String,
    pub store: String,
    pub segments: usize,
    pub segment_mib: u64,
    pub live_mb_per_s: u32,
    pub results: Results,
    pub verdicts: Vec<Verdict>,
    pub warnings: Vec<&'static str>,
}

pub fn verdicts(results: &Results) -> Vec<Verdict> {
    let verdict = |target, checks: Vec<Check>| {
        let grade = checks.iter().map(|check| check.grade).max().unwrap_or(Grade::NotMeasured);
        Verdict { target, grade, checks }
    };
    let most = results.spread(Phase::FirstFetch, StoreRequests).map(|spread| spread.max);
    let what = "requests to the store, in the worst run".to_owned();
    vec![
        verdict("the live stream stays fast", latency(results)),
        verdict("the first fetch is short", vec![check(what, most, true, Some(MAX_ROUND_TRIPS))]),
        verdict("the replay keeps up with a download", bandwidth(results)),
    ]
}

fn latency(results: &Results) -> Vec<Check> {
    let checks = |(phase, quiet): (Phase, Phase)| {
        [ProduceP99Ms, EndToEndP99Ms].map(|figure| {
            let what = format!("{}: {}, against quiet", phase.label(), figure.label());
            let bound = median(results, quiet, figure).map(|ms| ms * MAX_TIMES_QUIET);
            check(what, median(results, phase, figure), true, bound)
        })
    };
    [(Phase::Upload, Phase::QuietBeforeUpload), (Phase::Replay, Phase::QuietBeforeReplay)]
        .into_iter()
        .flat_map(checks)
        .collect()
}

fn bandwidth(results: &Results) -> Vec<Check> {
    let checks = |(replay, download): (Phase, Phase)| {
        let what = |figure: Figure| format!("{}: {}", replay.label(), figure.label());
        let least = median(results, download, MbPerS).map(|rate| rate * MIN_SHARE_OF_DOWNLOAD);
        [(MbPerS, least), (DownloadedPercent, Some(MIN_DOWNLOADED_PERCENT))].map(
            |(figure, least)| check(what(figure), median(results, replay, figure), false, least),
        )
    };
    [(Phase::Replay, Phase::Download), (Phase::ReplayAlone, Phase::DownloadAlone)]
        .into_iter()
        .flat_map(checks)
        .collect()
}

fn median(results: &Results, phase: Phase, figure: Figure) -> Option<f64> {
    results.spread(phase, figure).map(|spread| spread.median)
}

pub fn render(report: &Report) -> String {
    let Report { segments, segment_mib, live_mb_per_s, broker_cpus, generator_cpus, .. } = report;
    let mut lines = vec![
        report.command.clone(),
        report.hardware.to_string(),
        report.broker.clone(),
        report.store.clone(),
        format!("broker: CPUs {broker_cpus}, load generator: CPUs {generator_cpus}"),
        format!(
            "{segments} x {segment_mib} MiB of history, and a live stream of {live_mb_per_s} MB/s"
        ),
        "Figures are medians, with the lowest and highest run in brackets.".to_owned(),
    ];
    let mut rows = Vec::new();
    for (phase, runs) in &report.results.0 {
        rows.extend([Vec::new(), vec![phase.label().to_owned()]]);
        rows.extend(runs.summary.iter().map(|(f, s)| vec![format!("  {}", f.label()), cell(s)]));
    }
    lines.extend(align(&rows));
    lines.push(String::new());
    lines.extend((1..).zip(&report.verdicts).flat_map(|(n, verdict)| verdict_lines(n, verdict)));
    if !report.warnings.is_empty() {
        lines.push(String::new());
        lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    }
    lines.join("\n")
}

/// One phase's main figures.
pub fn progress_line(figures: &Figures) -> String {
    let figure = |f: &Figure| Some(format!("{} {}", number(*figures.get(f)?), f.label()));
    let shown = [ProduceP99Ms, MbPerS, Ms, StoreRequests];
    shown.iter().filter_map(figure).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::Grade::{Fail, NotMeasured, Pass};
    use super::*;

    fn grades(results: &Results) -> Vec<Grade> {
        verdicts(results).iter().map(|verdict| verdict.grade).collect()
    }

    fn results(p99_ms: f64, requests: f64, mb_per_s: f64, downloaded_percent: f64) -> Results {
        let mut results = Results::default();
        let mut add = |phases: &[Phase], ms, mb_per_s| {
            let figures = [
                (ProduceP99Ms, ms),
                (EndToEndP99Ms, ms),
                (MbPerS, mb_per_s),
                (StoreRequests, requests),
                (DownloadedPercent, downloaded_percent),
            ];
            phases.iter().for_each(|&phase| results.add(phase, figures.into()));
        };
        add(&[Phase::QuietBeforeUpload, Phase::QuietBeforeReplay], 1.0, 0.0);
        add(&[Phase::Download, Phase::DownloadAlone], 9.0, 1000.0);
        add(
            &[Phase::Upload, Phase::FirstFetch, Phase::Replay, Phase::ReplayAlone],
            p99_ms,
            mb_per_s,
        );
        results
    }

    #[test]
    fn each_target_passes_at_its_bound_and_fails_beyond_it() {
        assert_eq!(grades(&results(2.0, 5.0, 700.0, 100.0)), [Pass; 3]);
        assert_eq!(grades(&results(2.1, 6.0, 699.0, 100.0)), [Fail; 3]);
        assert_eq!(grades(&Results::default()), [NotMeasured; 3]);
    }

    #[test]
    fn replay_from_the_cache_does_not_pass() {
        assert_eq!(grades(&results(1.0, 2.0, 5000.0, 50.0)), [Pass, Pass, Fail]);
    }
}
