//! On the leader, raises the feature level once every node supports the new one.
//!
//! What a node supports is not in the metadata, which the oldest release must be able to read and which
//! would not show that a node has gone back. So each must be running to say it: a voter on its card, and
//! any other when it fetches.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::InvalidUpdateVersion;
use tailrace_metadata::{Command, FeatureLevel, NodeId, Refusal};

use super::node::Node;
use super::types::RaftId;
use crate::error::ClusterError;

/// Returns an index at which the cluster has `level`, unless it was only asked whether it could.
pub async fn raise(
    node: &Node,
    level: FeatureLevel,
    validate_only: bool,
) -> Result<u64, ClusterError> {
    let is_reached = is_reached(node.feature_level(), level)?;
    if !is_reached {
        let obstacle = |(id, supported): (NodeId, Option<FeatureLevel>)| match supported {
            Some(newest) if newest >= level => None,
            Some(newest) => Some(format!("node {id} supports only level {newest}")),
            None => Some(format!("node {id} is not running")),
        };
        let obstacles = Vec::from_iter(survey(node).await?.into_iter().filter_map(obstacle));
        if !obstacles.is_empty() {
            return Err(refused(format!(
                "The feature level cannot rise to {level}: {}. Every voter and registered broker \
                 must be running a release that supports it.",
                obstacles.join(", ")
            )));
        }
    }
    if is_reached || validate_only {
        return Ok(node.metrics().last_applied.map_or(0, |it| it.index));
    }
    let (index, _) = node.write(Command::RaiseFeatureLevel(level)).await?;
    tracing::warn!(
        "the feature level is now {level}, and no release without it can run here again"
    );
    Ok(index)
}

/// Whether a cluster at `current` is at `wanted` already. An error if it is beyond it.
pub fn is_reached(current: FeatureLevel, wanted: FeatureLevel) -> Result<bool, ClusterError> {
    if wanted < current {
        return Err(refused(format!("The feature level is {current}, and cannot be lowered.")));
    }
    Ok(wanted == current)
}

/// Why `id` may take no part in a cluster at `level`, if it may not.
pub fn too_old(id: RaftId, supported: FeatureLevel, level: FeatureLevel) -> Option<String> {
    (supported < level).then(|| {
        format!(
            "the cluster is at feature level {level}, and the release on node {} supports only \
             level {supported}; upgrade it",
            id.node
        )
    })
}

/// The newest level of each voter, registered broker, and broker that is about to register.
async fn survey(node: &Node) -> Result<BTreeMap<NodeId, Option<FeatureLevel>>, ClusterError> {
    let peers = node.peers();
    let ask = async |id: RaftId| {
        if id == node.id {
            return (id.node, Some(peers.supported_level));
        }
        let card = peers.probe_node(id.node, &node.cluster_id).await.filter(|card| card.id == id);
        (id.node, card.map(|card| card.supported_level))
    };
    let voters = join_all(node.voters().await?.into_iter().map(ask)).await;
    let mut levels = BTreeMap::from_iter(node.image().brokers().map(|broker| (broker.id, None)));
    let observers = node.observers.recent().into_iter();
    let live = observers.filter(|observer| observer.is_live(peers.timing.silence()));
    levels.extend(live.map(|observer| (observer.id.node, Some(observer.supported_level))));
    levels.extend(voters);
    Ok(levels)
}

fn refused(message: String) -> ClusterError {
    ClusterError::Refused(Refusal::new(InvalidUpdateVersion, message))
}
