//! A link's status, for people.

use anyhow::Result;
use serde_json::json;
use tailrace_report::link::Status;

use crate::admin::report::{Report, table};
use crate::admin::terminal::count;
use crate::units;

pub fn status(report: Report, status: &Status) -> Result<()> {
    let link = &status.summary;
    let mut lines = vec![format!(
        "Link {} is {}: from cluster {} at {}",
        link.name,
        link.state,
        link.source_cluster,
        link.source.join(",")
    )];
    if link.state != "promoted" {
        lines.extend(figures(status));
    }
    let rows = status.topics.iter().map(|it| {
        json!({
            "topic": it.topic,
            "state": it.state,
            "partitions": it.partitions,
            "size_bytes": it.size_bytes,
            "lag": it.lag_records,
            "left_bytes": it.lag_bytes,
            "progress": it.progress_percent.map(|it| format!("{it}%")),
        })
    });
    lines.push(String::new());
    lines.extend(table(&Vec::from_iter(rows)));
    lines.extend(
        status
            .topics
            .is_empty()
            .then(|| format!("No topic that matches {} is linked.", link.pattern)),
    );
    for (heading, items) in [
        ("Problems:", &status.problems),
        ("Not copied:", &status.left_out),
        ("Users without a password here (see `tailrace user create`):", &status.missing_users),
    ] {
        if !items.is_empty() {
            lines.extend([String::new(), heading.to_owned()]);
            lines.extend(items.iter().map(|it| format!("  {it}")));
        }
    }
    report.either(status, &lines)
}

fn figures(status: &Status) -> Vec<String> {
    let size = |bytes: u64| units::bytes(bytes as f64);
    let mut lag = status.lag_records.map_or("unknown".to_owned(), |it| count(it, "record"));
    lag.extend(status.lag_bytes.filter(|&it| it > 0).map(|it| format!(", about {}", size(it))));
    lag.extend(status.progress_percent.map(|it| format!("; {it}% has arrived")));
    lag.extend(
        status
            .time_left_ms
            .filter(|&it| it > 0)
            .map(|it| format!("; {} left", units::time(it as f64 / 1e3))),
    );
    let others = [(status.groups, "group"), (status.acls, "ACL"), (status.quotas, "quota")];
    let others =
        Vec::from_iter(others.into_iter().filter_map(|(number, noun)| Some(count(number?, noun))));
    let mut lines = vec![
        format!("Lag:   {lag}"),
        format!(
            "Rate:  {}/s; history is held to {}/s for each broker",
            size(status.rate_bytes),
            size(status.summary.rate_limit_bytes)
        ),
    ];
    lines.extend((!others.is_empty()).then(|| format!("Also:  {}", others.join(", "))));
    lines
}
