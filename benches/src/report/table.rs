//! The report as text.

use super::metric::METRICS;
use super::results::{Report, ScenarioResult, Spread};
use crate::measure::Sample;

pub fn render(report: &Report) -> String {
    let mut lines = vec![
        report.command.clone(),
        report.hardware.to_string(),
        format!("load generator: CPUs {}", report.generator_cpus),
    ];
    for broker in &report.brokers {
        let start_s = number(broker.start_s);
        lines.push(format!("{}: CPUs {}, started in {start_s} s", broker.version, broker.cpus));
    }
    lines.extend(report.tls.map(|terms| format!("tls-*: {terms}")));
    lines.push("Figures are medians, with the lowest and highest run in brackets.".to_owned());
    for result in &report.scenarios {
        lines.push(String::new());
        lines.extend(align(&rows(result)));
    }
    if !report.warnings.is_empty() {
        lines.push(String::new());
        lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    }
    lines.join("\n")
}

/// One sample's main figures.
pub fn progress_line(sample: &Sample) -> String {
    let shown = ["mb_per_s", "requests_per_s", "cpu_s_per_gb", "p99_ms", "jit_percent"];
    let figures = METRICS.iter().filter(|metric| shown.contains(&metric.key));
    let figures = figures.filter_map(|m| Some(format!("{} {}", number((m.of)(sample)?), m.label)));
    figures.collect::<Vec<_>>().join(", ")
}

fn rows(result: &ScenarioResult) -> Vec<Vec<String>> {
    let brokers = &result.brokers;
    let mut heading = vec![result.workload.scenario.to_string()];
    heading.extend(brokers.iter().map(|runs| runs.broker.clone()));
    if let [first, second] = &brokers[..] {
        heading.push(format!("{}/{}", first.broker, second.broker));
    }
    heading.extend(result.limit.iter().map(|runs| runs.broker.clone()));
    let mut rows = vec![heading];
    for metric in METRICS {
        let spreads: Vec<_> = brokers.iter().map(|runs| runs.summary.get(metric.key)).collect();
        if spreads.iter().any(Option::is_some) {
            let mut row = vec![format!("  {}", metric.label)];
            row.extend(spreads.into_iter().map(|spread| spread.map_or("-".to_owned(), cell)));
            row.extend(result.ratios.get(metric.key).map(|ratio| format!("{ratio:.2}x")));
            row.extend(
                result.limit.iter().filter_map(|runs| runs.summary.get(metric.key)).map(cell),
            );
            rows.push(row);
        }
    }
    let mut bound = vec!["  client-bound runs".to_owned()];
    bound.extend(brokers.iter().map(|r| format!("{} of {}", r.client_bound_runs, r.samples.len())));
    rows.push(bound);
    rows
}

pub fn cell(spread: &Spread) -> String {
    let [median, min, max] = [spread.median, spread.min, spread.max].map(number);
    if min == max { median } else { format!("{median} ({min}-{max})") }
}

/// About three significant digits.
pub fn number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

pub fn align(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0) + 3
    };
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(n, cell)| format!("{cell:0$}", width(n)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
