//! The metrics of links.

use std::time::Duration;

use tailrace_report::link::Progress;

use super::page::Page;
use crate::observe::status::Phase;

pub fn figures(page: &mut Page, phase: &Phase) {
    let (mut lags, mut delays, mut stopped, mut copied, mut failing) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    if let Some((links, catalog)) = phase.links.as_ref().zip(phase.catalog()) {
        for link in catalog.image.links() {
            let (name, Progress { partitions, problems, .. }) =
                (link.name.clone(), links.progress(link.id));
            failing.push((name.clone(), problems.len()));
            let lag: i64 =
                partitions.iter().filter_map(|it| Some((it.source?.1 - it.end).max(0))).sum();
            let behind_ms = partitions.iter().map(|it| it.behind_ms).max().unwrap_or(0);
            let courses =
                partitions.iter().filter_map(|it| catalog.image.topic(&it.topic)?.course(it.index));
            lags.push((name.clone(), lag as u64));
            delays.push((name.clone(), Duration::from_millis(behind_ms)));
            stopped
                .push((name.clone(), courses.filter(|it| it.stopped_because().is_some()).count()));
            copied.push((name, links.copied_bytes(link.id)));
        }
    }
    page.gauge("tailrace_link_lag_records", "Offsets that the linked partitions led here lack.")
        .by("link", lags);
    page.gauge(
        "tailrace_link_lag_seconds",
        "The longest since one of those had all of its source.",
    )
    .by("link", delays);
    page.gauge("tailrace_link_stopped_partitions", "Those that no longer match their source.")
        .by("link", stopped);
    page.gauge(
        "tailrace_link_failures",
        "How many of leaders, offsets and metadata fail to follow.",
    )
    .by("link", failing);
    page.counter("tailrace_link_copied_bytes", "Bytes copied from a link's source.")
        .by("link", copied);
}
