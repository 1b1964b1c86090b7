//! The metrics of replication and of the controller.

use std::sync::atomic::Ordering::Relaxed;

use tailrace_metadata::{BrokerState, FeatureLevel};
use tailrace_quorum::Elections;

use super::page::Page;
use super::survey::Survey;
use crate::observe::status::Phase;
use crate::partition::Census;

type CountOf = fn(&Census) -> usize;

#[rustfmt::skip]
const COUNTS: &[(&str, &str, CountOf)] = &[
    ("tailrace_replicas", "Partitions that this broker has a replica of.", |it| it.held),
    ("tailrace_leaders", "Partitions that it leads.", |it| it.led),
    ("tailrace_under_replicated_partitions", "Those led with a replica out of sync.", |it| it.under_replicated),
    ("tailrace_under_min_isr_partitions", "Those led that refuse acks=all.", |it| it.under_min_isr),
    ("tailrace_reassigning_partitions", "Those led that are being reassigned.", |it| it.moving),
    ("tailrace_offline_partitions", "The cluster's partitions with no leader.", |it| it.offline),
];

pub fn replication(page: &mut Page, phase: &Phase, survey: &Survey) {
    for (name, help, count) in COUNTS {
        page.gauge(name, help).known(survey.census.as_ref().map(count));
    }
    let shared = phase.replication.as_ref();
    page.counter("tailrace_isr_shrinks", "Followers that have left an ISR which is led here.")
        .add(&[], shared.map_or(0, |it| it.isr_shrinks.load(Relaxed)));
    page.counter("tailrace_isr_expands", "Followers that have joined one.")
        .add(&[], shared.map_or(0, |it| it.isr_expands.load(Relaxed)));

    let lags = survey.totals.iter().flat_map(|it| &it.follower_lags);
    let lags = Vec::from_iter(lags.map(|(&(node, is_in_sync), lag)| {
        (node.to_string(), if is_in_sync { "true" } else { "false" }, lag)
    }));
    let totals = page.gauge("tailrace_follower_lag_records", "Records that a follower lacks.");
    for (node, in_sync, lag) in &lags {
        totals.add(&[("follower", node), ("in_sync", in_sync)], lag.total);
    }
    let help = "The most that it lacks of one partition.";
    let largest = page.gauge("tailrace_follower_max_lag_records", help);
    for (node, in_sync, lag) in &lags {
        largest.add(&[("follower", node), ("in_sync", in_sync)], lag.largest);
    }
}

pub fn controller(page: &mut Page, phase: &Phase, elections: &Elections) {
    let term = phase.cluster.as_ref().and_then(|it| *it.leadership().borrow());
    page.gauge("tailrace_controller", "Whether this node is the controller.")
        .add(&[], term.is_some());
    page.gauge("tailrace_raft_term", "The Raft term in which it is.").known(term);
    page.counter("tailrace_elections", "Leaders that it has elected as the controller.")
        .add(&[], elections.all.load(Relaxed));
    page.counter("tailrace_unclean_elections", "Those that may have lacked committed records.")
        .add(&[], elections.unclean.load(Relaxed));

    let level = phase.cluster.as_ref().map(|cluster| cluster.feature_level().0 as u64);
    page.gauge("tailrace_feature_level", "The cluster's feature level.").known(level);
    page.gauge("tailrace_supported_feature_level", "The newest that this node supports.")
        .add(&[], FeatureLevel::NEWEST.0 as u64);

    let brokers = page.gauge("tailrace_brokers", "Registered brokers, by state.");
    let Some(image) = phase.catalog().map(|it| it.image) else { return };
    for (name, state) in [
        ("active", BrokerState::Active),
        ("fenced", BrokerState::Fenced),
        ("stopped", BrokerState::Stopped),
    ] {
        let statuses = image.brokers().filter_map(|it| image.status(it.id));
        brokers.add(&[("state", name)], statuses.filter(|it| it.state == state).count());
    }
}
