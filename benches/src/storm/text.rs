//! The storm's report as text.

use std::collections::{BTreeMap, BTreeSet};

use super::figure::Figure;
use super::results::{Check, Grade, Report, Run, Runs, Server, Verdict};
use crate::cli::Variant;
use crate::report::{align, cell, number};

pub fn render(report: &Report) -> String {
    let mut lines = report.setup.lines(report.tls, report.history_mib, report.live_mb_per_s);
    lines.push("Figures are medians, with the lowest and highest run in brackets.".to_owned());
    for (&variant, servers) in &report.results.0 {
        lines.push(String::new());
        lines.extend(align(&rows(variant, servers)));
    }
    lines.push(String::new());
    lines.extend((1..).zip(&report.verdicts).flat_map(|(n, verdict)| verdict_lines(n, verdict)));
    if !report.warnings.is_empty() {
        lines.push(String::new());
        lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    }
    lines.join("\n")
}

/// One run's main figures.
pub fn progress_line(run: &Run) -> String {
    let shown = [Figure::QuietProduceP99Ms, Figure::StormProduceP99Ms, Figure::ReplayMbPerS];
    let figure = |f: &Figure| Some(format!("{} {}", number(*run.figures.get(f)?), f.label()));
    shown.iter().filter_map(figure).collect::<Vec<_>>().join("; ")
}

fn rows(variant: Variant, servers: &BTreeMap<Server, Runs>) -> Vec<Vec<String>> {
    let heading = [variant.to_string()].into_iter().chain(servers.keys().map(Server::to_string));
    let figures: BTreeSet<_> = servers.values().flat_map(|runs| runs.summary.keys()).collect();
    let row = |figure: &Figure| {
        let cells =
            servers.values().map(|runs| runs.summary.get(figure).map_or("-".to_owned(), cell));
        [format!("  {}", figure.label())].into_iter().chain(cells).collect()
    };
    [heading.collect()].into_iter().chain(figures.into_iter().map(row)).collect()
}

/// A target's grade, then its checks. Those of variants that were not run are left out.
pub fn verdict_lines(n: usize, verdict: &Verdict) -> Vec<String> {
    let row = |check: &Check| {
        let relation = if check.is_ceiling { "at most" } else { "at least" };
        let bound = format!("{relation} {}", check.bound.map_or("-".to_owned(), number));
        let (what, measured) = (format!("  {}", check.what), number(check.measured?));
        Some(vec![what, measured, bound, word(check.grade).to_owned()])
    };
    let count = |grade| verdict.checks.iter().filter(|check| check.grade == grade).count();
    let [passed, failed, missing] = [Grade::Pass, Grade::Fail, Grade::NotMeasured].map(count);
    let (target, grade) = (verdict.target, word(verdict.grade));
    let heading = format!(
        "Target {n}, {target}: {grade} ({passed} met, {failed} missed, {missing} not measured)"
    );
    [vec![heading], align(&verdict.checks.iter().filter_map(row).collect::<Vec<_>>())].concat()
}

fn word(grade: Grade) -> &'static str {
    match grade {
        Grade::Pass => "pass",
        Grade::NotMeasured => "incomplete",
        Grade::Fail => "FAIL",
    }
}
