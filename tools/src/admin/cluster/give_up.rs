//! `tailrace cluster give-up`: an unclean election, after which no group skips a new record. For a
//! leader that is damaged, it lets that go on without the records which no copy has.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use serde_json::json;
use tailrace_report::health::{self, Nodes, PartitionProblem, Quorum};
use tailrace_report::sickness::{Damaged, Repair};

use super::health::{probe, registered};
use super::{describe, partitions};
use crate::admin::group::rewind::Readers;
use crate::admin::layout::{Layout, Partition, nest};
use crate::admin::options::Consent;
use crate::admin::refusal::check_with;
use crate::admin::session::{Session, To};
use crate::admin::terminal::{confirm, count};

const UNCLEAN: i8 = 1;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Partitions with no leader, or a damaged one [default: those of the topic that are lost, or have lost records]
    #[arg(value_name = "PARTITION", value_delimiter = ',')]
    partitions: Vec<i32>,
    #[command(flatten)]
    consent: Consent,
}

pub fn run(session: &mut Session, args: Args) -> Result<()> {
    let topics = std::slice::from_ref(&args.topic);
    let layout = Layout::of(session, topics)?;
    let named = layout.select(&args.partitions)?;
    let mut chosen = partitions::outlined(&layout);
    chosen.extend(partitions::detailed(session, topics)?);
    chosen.retain(|place, _| named.binary_search(place).is_ok());
    let listed = describe(session)?.brokers;
    let damaged = damaged_leaders(session, &listed, &chosen);
    if args.partitions.is_empty() {
        let brokers = listed.iter().map(|it| (it.broker_id.0, registered(it))).collect();
        let nodes = Nodes { quorum: Quorum::Unknown, brokers };
        chosen.retain(|place, facts| {
            nodes.judge(facts) == Some(PartitionProblem::Lost)
                || damaged.get(place).is_some_and(|it| it.repair == Repair::NoCopy)
        });
        ensure!(!chosen.is_empty(), "topic {} has no lost partition", args.topic);
    }
    for (place, facts) in &chosen {
        let has_loss = facts.leader.is_none() || damaged.contains_key(place);
        ensure!(has_loss, "{place} has a leader, so there is nothing to give up");
    }
    let details = Vec::from_iter(chosen.iter().map(|(place, facts)| match damaged.get(place) {
        Some(Damaged { repair: Repair::Waiting(source), .. }) => {
            format!("{place}: {}, which {source} may have.", damaged[place].offsets_text())
        }
        Some(it) => format!("{place}: {}.", it.offsets_text()),
        None => loss(place, facts),
    }));
    let reuses = chosen.keys().any(|it| !damaged.contains_key(it));
    let action = format!(
        "give up for good the records of {} that no running replica holds{}",
        count(chosen.len(), "partition"),
        if reuses { ", and let new records take their offsets" } else { "" }
    );
    confirm(args.consent, &details, &action)?;

    let readers = Readers::of(session, |it| chosen.contains_key(it) && !damaged.contains_key(it));
    let topic = |name, all| TopicPartitions::default().with_topic(name).with_partitions(all);
    let request = ElectLeadersRequest::default()
        .with_election_type(UNCLEAN)
        .with_topic_partitions(Some(nest(chosen.keys(), |it| it.index, topic)))
        .with_timeout_ms(session.timeout_ms());
    let results = session.ask(To::Any, &request, |response| {
        check_with(response.error_code, &None).map(|()| response.replica_election_results)
    })?;
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for result in results.iter().flat_map(|topic| &topic.partition_result) {
        let place = Partition::new(&args.topic, result.partition_id);
        let elected = check_with(result.error_code, &result.error_message);
        if session.tolerate(elected.with_context(|| format!("cannot give up {place}"))).is_some() {
            if let Some(it) = damaged.get(&place) {
                rows.push(json!({ "topic": place.topic, "partition": place.index, "rewound": [] }));
                lines.push(format!(
                    "Gave up {} of {place}. Readers will skip them.",
                    it.offsets_text()
                ));
                continue;
            }
            let last_epoch = layout.get(&place).map_or(-1, |it| it.leader_epoch);
            let moved = readers.rewind(session, &place, last_epoch);
            let groups = Vec::from_iter(moved.iter().map(|(group, _)| group));
            rows.push(json!({ "topic": place.topic, "partition": place.index, "rewound": groups }));
            lines.push(format!("Gave up the missing records of {place}. It has a leader again."));
            lines.extend(
                moved.iter().map(|(group, to)| format!("Moved group {group} back to {to}.")),
            );
        }
    }
    session.report.either(&rows, &lines)
}

/// What the leaders of these partitions say of their own damage.
fn damaged_leaders(
    session: &mut Session,
    brokers: &[DescribeClusterBroker],
    partitions: &partitions::Facts,
) -> BTreeMap<Partition, Damaged> {
    let mut damaged = BTreeMap::new();
    for broker in brokers {
        let leads = |facts: &health::Partition| facts.leader == Some(broker.broker_id.0);
        if partitions.values().any(leads) {
            let all = probe(session, broker).sickness.damaged.into_iter();
            let placed = all.map(|it| (Partition::new(&it.topic, it.partition), it));
            damaged.extend(placed.filter(|(place, _)| partitions.get(place).is_some_and(leads)));
        }
    }
    damaged
}

fn loss(place: &Partition, facts: &health::Partition) -> String {
    let holders = [facts.isr.as_slice(), facts.awaited.as_deref().unwrap_or_default()].concat();
    if holders.is_empty() {
        return format!("{place}: no replica is known to hold every committed record.");
    }
    format!(
        "{place}: brokers {holders:?} may hold every committed record. Starting them would save those."
    )
}
