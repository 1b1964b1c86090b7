//! What this node adds to Raft's elections: one at once when the leader is dead, and patience while votes
//! are being synced.
//!
//! A voter that has seen the leader die gives a trial vote in spite of its lease. One that gets a majority
//! of those campaigns as if it had been handed the lead. So a false alarm on a minority changes nothing.
//! Two candidates cannot split a term, since openraft lets the higher id take the other's votes.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::time::{sleep, timeout};

use super::messages::{Request, Response, Sent};
use super::node::{Metrics, Node, failed};
use super::store::Store;
use super::timing::Timing;
use super::types::{LogId, RaftId, Types, Vote};
use crate::error::ClusterError;

/// Between one voter's first trial and the next one's, and before the second, which doubles from there.
const STAGGER: Duration = Duration::from_millis(5);

/// Whether this node neither asks for trial votes nor gives them. An election takes two syncs, which may be
/// far longer than Raft's timeouts, and another one would only start those again.
pub fn is_waiting_for_disk(store: &Store, timing: Timing) -> bool {
    store.unsynced.is_voting(timing.heartbeat()) || store.disk.is_stalled(timing.stall())
}

/// Answers a candidate. The caller bounds the time.
pub async fn vote(
    node: &Node,
    request: VoteRequest<Types>,
    is_trial: bool,
) -> Result<VoteResponse<Types>, ClusterError> {
    let store = &node.process.store;
    let VoteRequest { vote, last_log_id: last, .. } = request;
    let is_allowed = node.process.doubt.allows_candidate(vote, last);
    if is_allowed && !is_trial {
        let ballot = node.raft.vote(request).await.map_err(failed)?;
        if ballot.vote_granted {
            store.unsynced.votes_synced().await;
        }
        return Ok(ballot);
    }
    let mut ballot = node.raft.pre_vote(request).await.map_err(failed)?;
    let can_succeed =
        is_dead_leader(node, ballot.vote) && vote > ballot.vote && last >= ballot.last_log_id;
    ballot.vote_granted = (ballot.vote_granted || can_succeed)
        && is_allowed
        && !is_waiting_for_disk(store, node.peers().timing);
    Ok(ballot)
}

/// It does not return.
pub async fn succeed_dead_leaders(node: &Node) {
    let timing = node.peers().timing;
    let mut changes = node.peers().presence.changes();
    loop {
        let now = node.metrics();
        if is_dead_leader(node, now.vote) {
            let is_ahead = |id: &RaftId| *id > node.id && *id != now.vote.leader_id.node_id;
            let ahead = now.membership_config.voter_ids().filter(is_ahead).count();
            sleep(STAGGER * ahead as u32).await;
        }
        // The others may not have seen the death yet.
        let mut pause = STAGGER;
        while is_dead_leader(node, node.metrics().vote) {
            let _ = timeout(timing.heartbeat(), campaign(node, node.metrics())).await;
            sleep(pause).await;
            pause = timing.retry().min(pause * 2);
        }
        let _ = changes.changed().await;
    }
}

fn is_dead_leader(node: &Node, vote: Vote) -> bool {
    vote.committed && node.peers().presence.dead().contains(&vote.leader_id.node_id.node)
}

async fn campaign(node: &Node, now: Metrics) -> Result<(), ClusterError> {
    let members = &now.membership_config;
    let may_campaign = members.voter_ids().any(|id| id == node.id)
        && node.peers().wants_to_vote()
        && !node.process.doubt.is_raised()
        && !is_waiting_for_disk(&node.process.store, node.peers().timing);
    if !may_campaign {
        return Ok(());
    }
    let last = node.last_log_id().await?;
    let next = Vote::new(now.vote.leader_id.term + 1, node.id);
    let ask = async |id| match ask_trial(node, id, next, last).await {
        Some(ballot) if ballot.vote_granted => Some(id),
        _ => None,
    };
    let survivors = members.voter_ids().filter(|&id| id != now.vote.leader_id.node_id);
    let mut trials: FuturesUnordered<_> = survivors.filter(|&id| id != node.id).map(ask).collect();
    let mut granted = BTreeSet::from([node.id]);
    while let Some(voter) = trials.next().await {
        granted.extend(voter);
        let is_won = |set: &BTreeSet<RaftId>| set.intersection(&granted).count() * 2 > set.len();
        if members.membership().get_joint_config().iter().all(is_won) {
            // Raft ignores it if this node has voted meanwhile.
            let request = TransferLeaderRequest::new(now.vote, node.id, None);
            return node.raft.handle_transfer_leader(request).await.map(drop).map_err(failed);
        }
    }
    Ok(())
}

/// Whether `voter` would vote, with its own vote and last entry. `None` if it does not answer.
pub async fn ask_trial(
    node: &Node,
    voter: RaftId,
    vote: Vote,
    last: Option<LogId>,
) -> Option<VoteResponse<Types>> {
    let request =
        Request::Vote { vote: Sent(vote), last: last.map(Sent), is_trial: true, is_handed: false };
    match node.links.call(voter, request).await.ok()? {
        Response::Ballot { vote, last, is_granted } => {
            Some(VoteResponse::new(vote.0, last.map(|it| it.0), is_granted))
        }
        _ => None,
    }
}
