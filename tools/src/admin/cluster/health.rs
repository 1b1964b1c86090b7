//! `tailrace cluster health`: gathers the facts over the wire, and has them judged.

use anyhow::{Context, Result};
use kafka_protocol::ResponseError::ClusterAuthorizationFailed;
use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use serde_json::{Value, json};
use tailrace_config::keys::MIN_INSYNC_REPLICAS;
use tailrace_report::health::{self, Broker, NodeProblem, Nodes, PartitionProblem, Quorum, State};
use tailrace_report::sickness::Sickness;

use super::partitions::{self, Facts};
use super::{describe, quorum, silent_ms};
use crate::admin::config;
use crate::admin::layout::{GLANCE, Layout, Partition};
use crate::admin::options::address_text;
use crate::admin::refusal::code_of;
use crate::admin::session::{Session, To};

pub fn run(session: &mut Session) -> Result<()> {
    let (cluster, layout) = (describe(session)?, Layout::existing(session, None)?);
    let brokers = cluster.brokers.iter().map(|it| (it.broker_id.0, probe(session, it))).collect();
    let (controller, quorum) = match session.retry_within(GLANCE, quorum) {
        Ok(led) => {
            let voters = led.current_voters.iter().filter(|it| it.replica_id != led.leader_id);
            let silences = voters.map(|voter| (voter.replica_id.0, silent_ms(&led, voter)));
            (Some(led.leader_id.0), Quorum::Led(silences.collect()))
        }
        Err(error) if code_of(&error) == Some(ClusterAuthorizationFailed) => {
            session.complain(&error);
            (None, Quorum::Unknown)
        }
        Err(_) => (None, Quorum::Lost),
    };
    let nodes = Nodes { quorum, brokers };
    // A question for a missing controller times out, and the next broker in line may be dead.
    if let Some((&id, _)) = nodes.brokers.iter().find(|(_, it)| it.state == State::Active)
        && controller.is_none()
    {
        session.prefer(id);
    }
    let facts = partition_facts(session, &layout, controller.is_some());

    let of_nodes = nodes.problems().into_iter().map(|it| node_row(&it, &cluster.brokers));
    let of_partitions = facts
        .iter()
        .filter_map(|(place, facts)| Some(partition_row(nodes.judge(facts)?, place, facts)));
    let problems = Vec::from_iter(of_nodes.chain(of_partitions));
    session.has_failed |= !problems.is_empty();
    session.report.object(&json!({
        "healthy": !session.has_failed,
        "controller": controller,
        "brokers": cluster.brokers.len(),
        "partitions": facts.len(),
        "problems": problems,
    }))
}

/// What the metadata says of a broker.
pub fn registered(broker: &DescribeClusterBroker) -> Broker {
    let state = if broker.is_fenced { State::Fenced } else { State::Active };
    Broker { state, offline_dirs: Ok(Vec::new()), sickness: Sickness::default() }
}

/// The same, with what the broker says of itself.
pub fn probe(session: &mut Session, listed: &DescribeClusterBroker) -> Broker {
    let mut broker = registered(listed);
    if broker.state == State::Active {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        // One attempt, so that each dead broker does not add its retries.
        let once = |it: &mut Session| Ok(it.call(To::Broker(listed.broker_id.0), &request));
        match session.retry_within(GLANCE, once).flatten() {
            Ok(response) => {
                broker.offline_dirs = health::offline_dirs(&response);
                broker.sickness = Sickness::of(&response);
            }
            Err(error) => broker.state = State::Unreachable(crate::explain(&error)),
        }
    }
    broker
}

/// Metadata is all that it takes to pass a partition. The topics of the others get a closer look.
fn partition_facts(session: &mut Session, layout: &Layout, has_controller: bool) -> Facts {
    let mut facts = partitions::outlined(layout);
    let doubtful = layout.0.iter().filter(|(_, topic)| {
        topic.partitions.iter().any(|it| it.isr_nodes.len() < it.replica_nodes.len())
    });
    let topics = Vec::from_iter(doubtful.map(|(name, _)| name.clone()));
    if topics.is_empty() {
        return facts;
    }
    // In this order, so that a move which has ended since `layout` is seen to have.
    let adding = has_controller.then(|| session.retry_within(GLANCE, partitions::adding));
    let adding =
        adding.and_then(|it| session.tolerate(it.context("cannot list the reassignments")));
    let detailed = session.retry_within(GLANCE, |it| partitions::detailed(it, &topics));
    facts.extend(session.tolerate(detailed).into_iter().flatten());
    let settings = session.retry_within(GLANCE, |it| {
        config::of_topics(it, To::Any, &topics, &[MIN_INSYNC_REPLICAS.name()])
    });
    let settings =
        session.tolerate(settings.context("cannot read min.insync.replicas")).unwrap_or_default();
    let minimum = |topic: &str| settings.get(topic)?.first()?.value.as_ref()?.parse().ok();
    let mut adding = adding.unwrap_or_default();
    for (place, facts) in &mut facts {
        facts.adding = adding.remove(place).unwrap_or_default();
        facts.min_isr = minimum(&place.topic).unwrap_or(1);
    }
    facts
}

fn row(kind: &str, place: String, detail: String) -> Value {
    json!({ "problem": kind, "where": place, "detail": detail })
}

fn node_row(problem: &NodeProblem<'_>, brokers: &[DescribeClusterBroker]) -> Value {
    let (place, detail) = match *problem {
        NodeProblem::NoController => ("cluster".into(), problem.to_string()),
        NodeProblem::VoterSilent(id) => (format!("node {id}"), problem.to_string()),
        NodeProblem::BrokerAway(id, State::Unreachable(why)) => {
            (format!("broker {id}"), why.clone())
        }
        NodeProblem::BrokerAway(id, _) => {
            let listed = brokers.iter().find(|it| it.broker_id.0 == id);
            let address = listed.map(|it| address_text(&it.host, it.port));
            (format!("broker {id}"), address.unwrap_or_default())
        }
        NodeProblem::DirectoryOffline(id, dir) => (format!("broker {id}"), dir.to_owned()),
        NodeProblem::DirectoryStalled(id, it) => (format!("broker {id}"), it.dir.clone()),
        NodeProblem::ReplicaDamaged(id, it) => (format!("broker {id}"), it.to_string()),
        NodeProblem::DirectoriesUnknown(id, _) | NodeProblem::MoreDamaged(id, _) => {
            (format!("broker {id}"), problem.to_string())
        }
    };
    row(problem.kind(), place, detail)
}

fn partition_row(problem: PartitionProblem, place: &Partition, facts: &health::Partition) -> Value {
    let health::Partition { replicas, isr, awaited, .. } = facts;
    let detail = match (problem, awaited) {
        (PartitionProblem::Lost, _) => format!(
            "no replica of {replicas:?} has every committed record; to go on without them, run \
             tailrace cluster give-up {} {}",
            place.topic, place.index
        ),
        (PartitionProblem::NoLeader, Some(awaited)) if !awaited.is_empty() => {
            format!("replicas {replicas:?}, waiting for {awaited:?}")
        }
        _ => format!("replicas {replicas:?}, in sync {isr:?}"),
    };
    row(problem.kind(), place.to_string(), detail)
}
