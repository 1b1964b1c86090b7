//! A report as text: a table for each scenario, and one in Markdown for each target.

use std::fmt::{self, Display, Formatter};
use std::io::Write;

use tabwriter::TabWriter;

use super::figure::{Figure, Spread};
use super::grade::{Bound, Check, Grade, Verdict};
use super::results::{Run, Runs, Scenario};
use super::{BrokerInfo, Report};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.command, self.hardware)?;
        writeln!(f, "load generator: CPUs {}", self.generator_cpus)?;
        for BrokerInfo { version, cpus, start_s, .. } in &self.brokers {
            let start = start_s.map(|seconds| format!(", started in {} s", number(seconds)));
            writeln!(f, "{version}: CPUs {cpus}{}", start.unwrap_or_default())?;
        }
        self.conditions.iter().try_for_each(|condition| writeln!(f, "{condition}"))?;
        writeln!(f, "Figures are medians, with the lowest and highest run in brackets.")?;
        self.results.0.iter().try_for_each(|scenario| write!(f, "\n{scenario}"))?;
        for (number, verdict) in (1..).zip(&self.verdicts) {
            write!(f, "\nTarget {number}, {verdict}")?;
        }
        f.write_str(if self.warnings.is_empty() { "" } else { "\n" })?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))
    }
}

/// Its headline figures.
impl Display for Run {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let headlines = self.figures.0.iter().filter(|(figure, _)| figure.is_headline);
        let parts = headlines.map(|(figure, value)| format!("{} {}", number(*value), figure.label));
        f.write_str(&Vec::from_iter(parts).join("; "))
    }
}

impl Display for Scenario {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let row = |label: &str, cell: &dyn Fn(&Runs) -> String, ratio: Option<String>| {
            let cells = Vec::from_iter(self.brokers.iter().map(cell));
            format!("{label}\t{}\t{}", cells.join("\t"), ratio.unwrap_or_default())
        };
        let pair = self.brokers.first_chunk().map(|[a, b]| format!("{}/{}", a.broker, b.broker));
        let mut rows = vec![row(&self.name, &|runs| runs.broker.clone(), pair)];
        for figure @ Figure { label, .. } in self.figures() {
            let ratio = self.ratios.get(figure).filter(|ratio| ratio.is_finite());
            let ratio = ratio.map(|ratio| format!("{ratio:.2}x"));
            let spread = |runs: &Runs| cell(runs.summary.get(figure).copied());
            rows.push(row(&format!("  {label}"), &spread, ratio));
        }
        if self.brokers.iter().flat_map(|runs| &runs.runs).any(|run| run.sample.is_some()) {
            let count = |runs: &Runs| format!("{} of {}", runs.client_bound_runs, runs.runs.len());
            rows.push(row("  client-bound runs", &count, None));
        }
        align(f, &rows, 3)
    }
}

/// Its grade, and then those of its checks that were run.
impl Display for Verdict {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(self.target)?;
        if let Some(grade) = self.grade {
            let count =
                |grade| self.checks.iter().filter(|check| check.grade == Some(grade)).count();
            let [met, short, open] = [Grade::Met, Grade::Short, Grade::Open].map(count);
            write!(f, ": {} ({met} met, {short} short, {open} open)", word(grade))?;
        }
        let mut cells =
            self.checks.iter().filter(|check| check.measured.is_some()).map(row).peekable();
        if cells.peek().is_none() {
            return writeln!(f);
        }
        let heading = ["Check", "Figure", "Measured", "Beside", "Ratio", "Target", "Grade"];
        let cells = [heading, ["---"; 7]].map(|row| row.map(String::from)).into_iter().chain(cells);
        f.write_str("\n\n")?;
        align(f, &Vec::from_iter(cells.map(|row| format!("| {}\t|", row.join("\t| ")))), 1)
    }
}

/// Writes rows whose cells end in tabs.
fn align(f: &mut Formatter<'_>, rows: &[String], padding: usize) -> fmt::Result {
    let mut table = TabWriter::new(Vec::new()).padding(padding);
    writeln!(table, "{}", rows.join("\n")).map_err(|_| fmt::Error)?;
    let table = table.into_inner().map_err(|_| fmt::Error)?;
    String::from_utf8_lossy(&table).lines().try_for_each(|line| writeln!(f, "{}", line.trim_end()))
}

fn row(check: &Check) -> [String; 7] {
    let short = |value: f64| (value * 1000.0).round() / 1000.0;
    let target = match check.bound {
        Some(Bound::AtLeast(least)) => format!("at least {}", short(least)),
        Some(Bound::AtMost(most)) => format!("at most {}", short(most)),
        Some(Bound::WhollyBelow) => "wholly below".to_owned(),
        None => String::new(),
    };
    let remarks = check.grade.map(word).into_iter().chain(check.remarks.iter().copied());
    [
        check.what.clone(),
        check.figure.label.trim_start().to_owned(),
        cell(check.measured),
        cell(check.yardstick),
        check.ratio.map_or("-".to_owned(), number),
        target,
        Vec::from_iter(remarks).join(", "),
    ]
}

fn word(grade: Grade) -> &'static str {
    match grade {
        Grade::Met => "met",
        Grade::Open => "open",
        Grade::Short => "**short**",
    }
}

fn cell(spread: Option<Spread>) -> String {
    let Some(spread) = spread else { return "-".to_owned() };
    let [median, min, max] = [spread.median, spread.min, spread.max].map(number);
    if min == max { median } else { format!("{median} ({min}-{max})") }
}

/// About three significant digits, and a count as it is.
pub(super) fn number(value: f64) -> String {
    let is_below = |limit: &&f64| value < **limit && value.fract() != 0.0;
    let decimals = [100.0, 10.0, 1.0].iter().take_while(is_below).count();
    format!("{value:.decimals$}")
}
