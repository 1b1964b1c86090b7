//! On the leader, moves the voters towards `controller.quorum.voters`, one at a time.
//!
//! Lists differ while nodes are restarted with a new one. So a node is taken in only if it and the
//! leader both list it, and is dropped only if no voter that answers does.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use openraft::{ChangeMembers, EmptyNode};
use tokio::time::{sleep, timeout};

use super::node::{Metrics, Node};
use super::timing::{ENTRIES_KEPT_BEHIND_SNAPSHOT, TIMEOUT};
use super::types::RaftId;

type Voters = BTreeSet<RaftId>;

/// It does not return.
pub async fn keep_voters(node: &Node) {
    let (mut leadership, timing) = (node.process.leadership.subscribe(), node.peers().timing);
    loop {
        let _ = leadership.wait_for(Option::is_some).await;
        if let Ok(now) = node.as_leader()
            && let Some(goal) = next_voters(node, &now).await
        {
            change(node, &now, goal).await;
        }
        sleep(timing.heartbeat()).await;
    }
}

async fn next_voters(node: &Node, now: &Metrics) -> Option<Voters> {
    match now.membership_config.membership().get_joint_config().as_slice() {
        [voters] => match with_newcomer(node, now, voters).await {
            None => without_unlisted(node, voters).await,
            goal => goal,
        },
        // An earlier leader stopped half-way through a change.
        halves => halves.last().cloned(),
    }
}

async fn with_newcomer(node: &Node, now: &Metrics, voters: &Voters) -> Option<Voters> {
    let peers = node.peers();
    let is_caught_up = |index: u64| {
        Some(index.saturating_add(ENTRIES_KEPT_BEHIND_SNAPSHOT))
            >= now.last_applied.map(|it| it.index)
    };
    for newcomer in node.observers.recent() {
        let id = newcomer.id;
        let is_ready = newcomer.wants_to_vote
            && !voters.contains(&id)
            && newcomer.is_live(peers.timing.silence())
            && newcomer.matched.is_some_and(is_caught_up);
        if is_ready
            && peers.listed_at(id.node).is_some()
            && peers.probe_node(id.node, &node.cluster_id).await.is_some_and(|it| it.id == id)
        {
            return Some(
                voters.iter().copied().filter(|it| it.node != id.node).chain([id]).collect(),
            );
        }
    }
    None
}

async fn without_unlisted(node: &Node, voters: &Voters) -> Option<Voters> {
    let peers = node.peers();
    let unlisted: Vec<_> = voters.iter().filter(|it| peers.listed_at(it.node).is_none()).collect();
    if unlisted.is_empty() {
        return None;
    }
    let ask = async |&id: &RaftId| {
        peers.probe_node(id.node, &node.cluster_id).await.filter(|card| card.id == id)
    };
    let cards = join_all(voters.iter().filter(|&&id| id != node.id).map(ask)).await;
    let cards: Vec<_> = cards.into_iter().flatten().collect();
    let is_unwanted = |id: &&RaftId| cards.iter().all(|card| !card.listed.contains(&id.node));
    let dropped = unlisted.into_iter().find(is_unwanted)?;
    let has_majority = (cards.len() + 1) * 2 > voters.len();
    has_majority.then(|| voters.iter().filter(|it| *it != dropped).copied().collect())
}

async fn change(node: &Node, now: &Metrics, goal: Voters) {
    // While others were asked, another leader may have changed the voters.
    if node.metrics().vote != now.vote {
        return;
    }
    let names = goal.iter().map(RaftId::to_string).collect::<Vec<_>>().join(", ");
    let nodes = ChangeMembers::AddNodes(goal.iter().map(|&id| (id, EmptyNode {})).collect());
    let change = ChangeMembers::Batch(vec![nodes, ChangeMembers::ReplaceAllVoters(goal)]);
    match timeout(TIMEOUT, node.raft.change_membership(change, false)).await {
        Ok(Ok(_)) => tracing::info!("the voters are now {names}"),
        Ok(Err(error)) => tracing::debug!("the voters could not be changed yet: {error}"),
        Err(_) => tracing::warn!("too few voters answer to change them to {names}"),
    }
}
