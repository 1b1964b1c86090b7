//! `tailrace cluster`.

mod give_up;
mod health;
mod level;
mod partitions;

use anyhow::{Context, Result};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::{PartitionData as Quorum, ReplicaState};
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeQuorumRequest,
};
use serde_json::{Value, json};
use tailrace_protocol::client::ClientError;
use tailrace_runtime::now_ms;

use super::layout::{GLANCE, Layout, known};
use super::options::address_text;
use super::refusal::check_with;
use super::session::{Session, To, topic_name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cluster's id, its controller and its brokers
    Info,
    /// List the brokers, and how many partitions each leads and holds
    Brokers,
    /// Show which node is the controller
    Controller,
    /// Show the metadata quorum, and how far each node is behind
    Quorum,
    /// List what is wrong, and exit with 1 if anything is
    Health,
    /// Bring partitions that have no leader back, without the records that their replicas lack
    GiveUp(give_up::Args),
    /// Show the feature level, and the newest that each broker supports
    Level,
    /// Raise the feature level after an upgrade, which ends the way back
    RaiseLevel(level::RaiseArgs),
}

pub fn run(session: &mut Session, command: Command) -> Result<()> {
    let report = session.report;
    match command {
        Command::Info => {
            let (cluster, layout) = (describe(session)?, Layout::existing(session, None)?);
            let quorum = session.retry_within(GLANCE, quorum);
            report.object(&json!({
                "cluster": *cluster.cluster_id,
                "controller": session.tolerate(quorum).map(|it| it.leader_id.0),
                "topics": layout.0.len(),
                "partitions": layout.iter().count(),
                "brokers": brokers(&cluster, &layout),
            }))
        }
        Command::Brokers => {
            let rows = brokers(&describe(session)?, &Layout::existing(session, None)?);
            report.rows(&rows, "There are no brokers.")
        }
        Command::Controller => {
            let quorum = quorum(session)?;
            report
                .object(&json!({ "controller": quorum.leader_id.0, "epoch": quorum.leader_epoch }))
        }
        Command::Quorum => report.object(&quorum_json(&quorum(session)?)),
        Command::Health => health::run(session),
        Command::GiveUp(args) => give_up::run(session, args),
        Command::Level => level::show(session),
        Command::RaiseLevel(args) => level::raise(session, args),
    }
}

fn describe(session: &mut Session) -> Result<DescribeClusterResponse> {
    let mut ask = |with_fenced| {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced);
        session
            .ask(To::Any, &request, |it| check_with(it.error_code, &it.error_message).map(|()| it))
    };
    let mut cluster = match ask(true) {
        // Kafka lists fenced brokers from 4.0.
        Err(error) if matches!(error.downcast_ref(), Some(ClientError::Encode { .. })) => {
            ask(false)
        }
        outcome => outcome,
    }?;
    cluster.brokers.sort_by_key(|it| it.broker_id.0);
    Ok(cluster)
}

fn brokers(cluster: &DescribeClusterResponse, layout: &Layout) -> Vec<Value> {
    let partitions = || layout.0.values().flat_map(|it| &it.partitions);
    Vec::from_iter(cluster.brokers.iter().map(|broker| {
        json!({
            "broker": broker.broker_id.0,
            "address": address_text(&broker.host, broker.port),
            "rack": broker.rack.as_deref(),
            "state": if broker.is_fenced { "fenced" } else { "up" },
            "leaders": partitions().filter(|it| it.leader_id == broker.broker_id).count(),
            "replicas": partitions().filter(|it| it.replica_nodes.contains(&broker.broker_id)).count(),
        })
    }))
}

/// Metadata names any broker as the controller, so only this tells the real one.
fn quorum(session: &mut Session) -> Result<Quorum> {
    let topic = TopicData::default()
        .with_topic_name(topic_name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    let quorum = session.ask(To::Any, &request, |mut response| {
        check_with(response.error_code, &response.error_message)?;
        let partition = response.topics.pop().and_then(|mut it| it.partitions.pop());
        let it = partition.context("the answer is empty")?;
        check_with(it.error_code, &it.error_message).map(|()| it)
    });
    quorum.context("cannot ask the controller")
}

fn quorum_json(quorum: &Quorum) -> Value {
    let voters = quorum.current_voters.iter().map(|it| (it, "voter"));
    let nodes = voters.chain(quorum.observers.iter().map(|it| (it, "observer"))).map(|(it, role)| {
        json!({
            "node": it.replica_id.0,
            "role": if it.replica_id == quorum.leader_id { "leader" } else { role },
            "end": known(it.log_end_offset),
            "lag": known(it.log_end_offset).map(|end| quorum.high_watermark.saturating_sub(end).max(0)),
            "silent_ms": silent_ms(quorum, it),
        })
    });
    json!({
        "leader": quorum.leader_id.0,
        "epoch": quorum.leader_epoch,
        "high_watermark": quorum.high_watermark,
        "nodes": Value::from_iter(nodes),
    })
}

/// By the controller's clock, which may differ from ours.
fn silent_ms(quorum: &Quorum, node: &ReplicaState) -> Option<i64> {
    let leader = quorum.current_voters.iter().find(|it| it.replica_id == quorum.leader_id);
    let clock_ms = leader.and_then(|it| known(it.last_fetch_timestamp)).unwrap_or_else(now_ms);
    known(node.last_fetch_timestamp).map(|at| (clock_ms - at).max(0))
}
