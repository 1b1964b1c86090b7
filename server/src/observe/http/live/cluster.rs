//! Gathers what this node can learn of the cluster, and has it judged.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kafka_protocol::messages::DescribeLogDirsRequest;
use tailrace_config::Address;
use tailrace_metadata::{BrokerMeta, BrokerState, NodeId, PartitionKey, PartitionMeta};
use tailrace_report::health::{self, Nodes, PartitionProblem, Quorum, State};
use tailrace_report::sickness::Sickness;
use tailrace_report::status::{Broker, Cluster, Overview};
use tokio::task::coop::consume_budget;

use crate::catalog::{Catalog, TopicEntry};
use crate::observe::status::{Phase, Status};
use crate::peers::Peers;

const DESCRIBE_LOG_DIRS_VERSION: i16 = 4;

/// The overview's `cluster` and `problems`.
pub async fn judge(status: &Status, phase: &Phase, quorum: Quorum) -> Overview {
    let sentences =
        |nodes: &Nodes| Vec::from_iter(nodes.problems().iter().map(|it| it.to_string()));
    let Some((catalog, peers)) = phase.catalog().zip(phase.peers.as_ref()) else {
        let nodes = Nodes { quorum, brokers: BTreeMap::new() };
        return Overview { problems: sentences(&nodes), ..Overview::default() };
    };
    let image = &catalog.image;
    let ids = Vec::from_iter(image.brokers().map(|it| it.id));
    let probed = join_all(ids.iter().map(|&id| probe(status, &catalog, peers, id))).await;
    let nodes = Nodes { quorum, brokers: ids.iter().map(|id| id.0).zip(probed).collect() };

    let listed = |meta: &BrokerMeta| (meta.id, broker(meta, &nodes.brokers[&meta.id.0].state));
    let mut brokers = BTreeMap::from_iter(image.brokers().map(listed));
    let controller = image.controller().filter(|_| !matches!(nodes.quorum, Quorum::Lost));
    let mut cluster = Cluster {
        id: image.cluster_id().into(),
        node_id: catalog.settings.broker().node_id,
        controller: controller.map(|it| it.0),
        ..Cluster::default()
    };
    let mut counts = BTreeMap::<PartitionProblem, usize>::new();
    for topic in catalog.entries() {
        cluster.topics += 1;
        for (key, meta) in topic.meta.keyed() {
            cluster.partitions += 1;
            cluster.reassigning += usize::from(meta.is_moving());
            if let Some(problem) = nodes.judge(&partition(&catalog, topic, key, meta)) {
                *counts.entry(problem).or_default() += 1;
            }
            for node in &meta.replicas {
                if let Some(broker) = brokers.get_mut(node) {
                    broker.replicas += 1;
                    broker.leaders += usize::from(meta.leader == Some(*node));
                }
            }
            consume_budget().await;
        }
    }
    let count = |problem| counts.get(&problem).copied().unwrap_or(0);
    cluster.lost = count(PartitionProblem::Lost);
    cluster.offline = cluster.lost + count(PartitionProblem::NoLeader);
    cluster.under_min_isr = count(PartitionProblem::UnderMinIsr);
    cluster.under_replicated = count(PartitionProblem::UnderReplicated);
    cluster.brokers = brokers.into_values().collect();
    let mut problems = sentences(&nodes);
    problems.extend(counts.into_iter().map(|(problem, count)| problem.sentence(count)));
    Overview { cluster: Some(cluster), problems, ..Overview::default() }
}

async fn probe(status: &Status, catalog: &Catalog, peers: &Peers, id: NodeId) -> health::Broker {
    let mut state = match catalog.image.status(id).map(|it| it.state) {
        Some(BrokerState::Active) => State::Active,
        Some(BrokerState::Stopped) => State::Stopped,
        Some(BrokerState::Fenced) | None => State::Fenced,
    };
    let (mut offline_dirs, mut sickness) = (Ok(Vec::new()), Sickness::default());
    if id.0 == catalog.settings.broker().node_id {
        let offline = status.dirs.iter().filter(|dir| !dir.is_online());
        offline_dirs = Ok(offline.map(|dir| dir.path.display().to_string()).collect());
        sickness = Sickness::clone(&status.dirs.sickness().borrow());
    } else if state == State::Active {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        match peers.try_call((&catalog.image, id), &request, DESCRIBE_LOG_DIRS_VERSION).await {
            Ok(response) => {
                offline_dirs = health::offline_dirs(&response);
                sickness = Sickness::of(&response);
            }
            Err(why) => state = State::Unreachable(why),
        }
    }
    health::Broker { state, offline_dirs, sickness }
}

fn broker(meta: &BrokerMeta, state: &State) -> Broker {
    let endpoints = meta.endpoints.iter().map(|it| {
        format!("{}://{}", it.listener, Address { host: it.host.clone(), port: it.port })
    });
    Broker {
        id: meta.id.0,
        state: state.name().into(),
        rack: meta.rack.clone(),
        endpoints: endpoints.collect(),
        ..Broker::default()
    }
}

/// As clients are told it: a replica that is out of service here neither leads nor is in sync.
fn partition(
    catalog: &Catalog,
    topic: &TopicEntry,
    key: PartitionKey,
    meta: &PartitionMeta,
) -> health::Partition {
    let ids = |nodes: &[NodeId]| Vec::from_iter(nodes.iter().map(|node| node.0));
    let this_node = catalog.settings.broker().node_id;
    let failed = catalog.is_offline(key.topic, key.index).then_some(this_node);
    let works = |id: &i32| Some(*id) != failed;
    health::Partition {
        leader: meta.leader.map(|node| node.0).filter(works),
        replicas: ids(&meta.replicas),
        isr: meta.isr.iter().map(|node| node.0).filter(works).collect(),
        adding: ids(&meta.adding),
        offline: meta.offline.iter().map(|node| node.0).chain(failed).collect(),
        awaited: Some(meta.eligible.iter().chain(&meta.last_known).map(|node| node.0).collect()),
        min_isr: meta.min_isr(topic.min_isr),
    }
}
