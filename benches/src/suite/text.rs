//! The suite's report: each scenario in full, and then the grades as Markdown tables.

use super::Suite;
use super::grade::Grade;
use crate::report::{self, cell, number};

pub fn render(suite: &Suite) -> String {
    let mut lines = vec![report::render(&suite.report)];
    for (grades, heading) in [
        (&suite.targets, "Workload | Unit | Tailrace | Kafka or the loop"),
        (&suite.tools, "Kafka's tool | Unit | Tailrace | Kafka"),
        (&suite.holds, "Tailrace alone | Unit | With | Without"),
    ] {
        if !grades.is_empty() {
            lines.push(format!("\n| {heading} | Ratio | Target | |\n{}|", "|---".repeat(7)));
            lines.extend(grades.iter().map(row));
        }
    }
    lines.push("\nNo RSS counts the page cache.".into());
    if suite.is_quick {
        lines.push("\nA quick run does not warm Kafka up, so these ratios measure nothing.".into());
    }
    lines.join("\n")
}

fn row(grade: &Grade) -> String {
    let verdict = grade.is_met.map(|is_met| if is_met { "met" } else { "**short**" });
    let remarks = verdict.into_iter().chain(grade.is_client_bound.then_some("client-bound"));
    let remarks = remarks.chain(grade.is_doubtful.then_some("doubtful"));
    let cells = [
        grade.name.clone(),
        grade.unit.to_owned(),
        cell(&grade.measured),
        cell(&grade.yardstick),
        number(grade.ratio),
        grade.bound.map(|bound| bound.to_string()).unwrap_or_default(),
        remarks.collect::<Vec<_>>().join(", "),
    ];
    format!("| {} |", cells.join(" | "))
}
