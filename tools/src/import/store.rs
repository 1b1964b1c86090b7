//! Gives a directory its identity, and a metadata store that holds what was planned.

use std::path::Path;

use anyhow::Result;
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{ConfigChange, ConfigOwner, NodeId, PartitionMeta, Topic};
use tailrace_quorum::{Cluster, DataDirs, Setup};

use super::plan::Plan;

/// Where the counters start.
#[derive(Clone, Copy)]
pub struct Firsts {
    pub leader_epoch: LeaderEpoch,
    pub producer_id: i64,
}

pub async fn create(dir: &Path, node: NodeId, plan: &Plan, firsts: Firsts) -> Result<()> {
    let mut dirs = DataDirs::open(&[dir.to_owned()], node)?;
    if let Some(id) = &plan.cluster_id {
        dirs.adopt(id)?;
    }
    let setup = dirs.store_setup(plan.broker.plain.broker());
    let cluster = Cluster::open(Setup { is_cluster_id_final: true, ..setup }).await?;
    let filled = fill(&cluster, node, plan, firsts).await;
    let closed = cluster.shutdown().await;
    filled?;
    closed?;
    Ok(dirs.record()?)
}

async fn fill(cluster: &Cluster, node: NodeId, plan: &Plan, firsts: Firsts) -> Result<()> {
    cluster.join().await?;
    cluster.skip_producer_ids(firsts.producer_id).await?;
    let leader_epoch = firsts.leader_epoch;
    let partition = PartitionMeta { leader_epoch, ..PartitionMeta::new(vec![node], vec![node]) };
    let topics = plan.topics.iter().map(|topic| Topic {
        link: None,
        name: topic.name.clone(),
        id: topic.id,
        configs: topic.configs.clone(),
        partitions: vec![partition.clone(); topic.logs.len()],
    });
    let created = cluster.adopt_topics(topics.collect()).await;
    created.into_iter().try_for_each(|it| it.map(drop))?;

    let owners = [
        (ConfigOwner::Cluster, &plan.broker.cluster_wide),
        (ConfigOwner::Broker(node), &plan.broker.this_broker),
    ];
    let groups = plan.broker.groups.iter().map(|(id, it)| (ConfigOwner::Group(id.clone()), it));
    let owners = owners.into_iter().chain(groups);
    let changes =
        owners.map(|(owner, configs)| Ok(ConfigChange { owner, configs: configs.clone() }));
    let changes = Vec::from_iter(changes);
    let configured = cluster.change_configs(|_| changes.clone(), false).await;
    configured.into_iter().try_for_each(|it| it.map(drop))?;

    let mut results = cluster.change_quotas(plan.quotas.clone(), false).await;
    results.extend(cluster.create_acls(plan.acls.clone()).await);
    results.extend(cluster.change_credentials(plan.credentials.clone()).await);
    Ok(results.into_iter().collect::<Result<(), _>>()?)
}
