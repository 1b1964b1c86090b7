//! `tailrace cluster`.

use anyhow::{Context, Result};
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::PartitionData as Quorum;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeLogDirsRequest, DescribeQuorumRequest,
};
use serde_json::{Value, json};
use tailrace_engine::internal::now_ms;
use tailrace_server::internal::client::ClientError;

use super::config;
use super::layout::{GLANCE, Layout, ids, known};
use super::options::address_text;
use super::refusal::{check, check_with};
use super::session::{Session, To, topic_name};

/// A voter that the controller has not heard from for this long counts as down.
const SILENCE_MS: i64 = 10_000;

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
        Command::Health => health(session),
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
        let it = response
            .topics
            .pop()
            .and_then(|mut it| it.partitions.pop())
            .context("the answer is empty")?;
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
            "silent_ms": known(it.last_fetch_timestamp).map(|at| (clock_ms(quorum) - at).max(0)),
        })
    });
    json!({
        "leader": quorum.leader_id.0,
        "epoch": quorum.leader_epoch,
        "high_watermark": quorum.high_watermark,
        "nodes": Value::from_iter(nodes),
    })
}

/// The controller's clock, which may differ from ours.
fn clock_ms(quorum: &Quorum) -> i64 {
    let leader = quorum.current_voters.iter().find(|it| it.replica_id == quorum.leader_id);
    leader.and_then(|it| known(it.last_fetch_timestamp)).unwrap_or_else(now_ms)
}

fn problem(kind: &str, place: impl ToString, detail: impl ToString) -> Value {
    json!({ "problem": kind, "where": place.to_string(), "detail": detail.to_string() })
}

fn health(session: &mut Session) -> Result<()> {
    let (cluster, layout) = (describe(session)?, Layout::existing(session, None)?);
    let mut problems = Vec::new();
    let quorum = session.retry_within(GLANCE, quorum);
    match &quorum {
        Err(error) => problems.push(problem("no-controller", "cluster", crate::explain(error))),
        Ok(quorum) => {
            for it in quorum.current_voters.iter().filter(|it| it.replica_id != quorum.leader_id) {
                if known(it.last_fetch_timestamp)
                    .is_none_or(|at| clock_ms(quorum) - at > SILENCE_MS)
                {
                    let node = format!("node {}", it.replica_id.0);
                    problems.push(problem(
                        "voter-silent",
                        node,
                        "the controller does not hear from it",
                    ));
                }
            }
        }
    }
    for broker in &cluster.brokers {
        let name = format!("broker {}", broker.broker_id.0);
        if broker.is_fenced {
            problems.push(problem("broker-fenced", name, address_text(&broker.host, broker.port)));
            continue;
        }
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        match session.retry_within(GLANCE, |it| it.call(To::Broker(broker.broker_id.0), &request)) {
            Err(error) => {
                problems.push(problem("broker-unreachable", name, crate::explain(&error)))
            }
            Ok(response) => {
                let offline = response.results.iter().filter(|it| check(it.error_code).is_err());
                problems.extend(offline.map(|it| problem("directory-offline", &name, &it.log_dir)));
            }
        }
    }
    problems.extend(partition_problems(session, &layout));
    session.has_failed |= !problems.is_empty();
    session.report.object(&json!({
        "healthy": !session.has_failed,
        "controller": quorum.ok().map(|it| it.leader_id.0),
        "brokers": cluster.brokers.len(),
        "partitions": layout.iter().count(),
        "problems": problems,
    }))
}

fn partition_problems(session: &mut Session, layout: &Layout) -> Vec<Value> {
    let topics = Vec::from_iter(layout.0.keys().cloned());
    let settings = session.retry_within(GLANCE, |it| {
        config::of_topics(it, To::Any, &topics, &["min.insync.replicas"])
    });
    let settings =
        session.tolerate(settings.context("cannot read min.insync.replicas")).unwrap_or_default();
    let minimum = |topic: &str| settings.get(topic)?.first()?.value.as_ref()?.parse().ok();
    let problems = layout.iter().filter_map(|(partition, it)| {
        let (isr, replicas) = (ids(&it.isr_nodes), ids(&it.replica_nodes));
        let kind = match isr.len() {
            _ if it.leader_id.0 < 0 => "no-leader",
            in_sync if in_sync >= replicas.len() => return None,
            in_sync if in_sync < minimum(&partition.topic).unwrap_or(1) => "under-min-isr",
            _ => "under-replicated",
        };
        Some(problem(kind, partition, format!("replicas {replicas:?}, in sync {isr:?}")))
    });
    problems.collect()
}
