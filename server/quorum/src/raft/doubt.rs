//! Keeps a voter whose store is a copy from breaking promises that it has forgotten.
//!
//! The copy may lack votes that the original gave, and entries that it was counted for. So the node fetches
//! like an empty one, and counts for nothing, until it has caught up with a leader. Where the others cannot
//! have a leader without it, it asks all of them how far they are: whatever it promised, one of them knows.

use std::collections::BTreeSet;
use std::sync::Mutex;

use futures_util::future::join_all;
use tailrace_metadata::NodeId;
use tokio::time::sleep;

use super::election::ask_trial;
use super::lock;
use super::node::{Node, failed};
use super::types::{LogId, RaftId, Vote};
use crate::error::ClusterError;

pub struct Doubt(Mutex<State>);

#[derive(Clone, Copy)]
enum State {
    Sure,
    Unbounded,
    Bounded(Bound),
}

/// The latest vote and entry of any voter, and so the most that this one can have promised.
#[derive(Clone, Copy)]
struct Bound {
    vote: Vote,
    last: Option<LogId>,
}

impl Doubt {
    pub fn new(is_copy: bool) -> Doubt {
        Doubt(Mutex::new(if is_copy { State::Unbounded } else { State::Sure }))
    }

    pub fn is_raised(&self) -> bool {
        !matches!(*lock(&self.0), State::Sure)
    }

    /// Refuses a leader that this node may have promised not to follow.
    pub fn check_leader(&self, vote: Vote) -> Result<(), ClusterError> {
        let why = "its store is a copy, and it has yet to catch up";
        let is_allowed = self.allows(|bound| vote.leader_id >= bound.vote.leader_id);
        is_allowed.then_some(()).ok_or_else(|| ClusterError::Quorum(why.into()))
    }

    pub fn allows_candidate(&self, vote: Vote, last: Option<LogId>) -> bool {
        self.allows(|bound| vote.leader_id >= bound.vote.leader_id && last >= bound.last)
    }

    fn allows(&self, is_beyond: impl FnOnce(Bound) -> bool) -> bool {
        match *lock(&self.0) {
            State::Sure => true,
            State::Unbounded => false,
            State::Bounded(bound) => is_beyond(bound),
        }
    }
}

/// Returns once every other voter has said how far it is, or there is no more doubt.
pub async fn bound_doubt(node: &Node) {
    let (doubt, peers) = (&node.process.doubt, node.peers());
    while doubt.is_raised() {
        if let Some(bound) = survey(node).await
            && let Ok(last) = node.last_log_id().await
        {
            let mut state = lock(&doubt.0);
            if matches!(*state, State::Unbounded) {
                *state = State::Bounded(bound);
                node.raft.runtime_config().elect(peers.wants_to_vote() && last >= bound.last);
            }
            return;
        }
        sleep(peers.timing.retry() * 4).await;
    }
}

/// The listed nodes are asked too, since they may have become voters after the copy was made.
async fn survey(node: &Node) -> Option<Bound> {
    let voters = node.voters().await.ok()?;
    let mut others: BTreeSet<NodeId> = voters.iter().map(|id| id.node).collect();
    others.extend(node.peers().listed());
    others.remove(&node.id.node);
    let own = Bound { vote: node.metrics().vote, last: None };
    let ask = async |other: NodeId| {
        let card = node.peers().probe_node(other, &node.cluster_id).await?;
        if card.is_empty {
            // A voter that has lost its disk may have been the one that knew.
            return voters.iter().all(|id: &RaftId| id.node != other).then_some(own);
        }
        let ballot = ask_trial(node, card.id, Vote::new(0, node.id), None).await?;
        Some(Bound { vote: ballot.vote, last: ballot.last_log_id })
    };
    join_all(others.into_iter().map(ask)).await.into_iter().try_fold(own, |most, bound| {
        let Bound { vote, last } = bound?;
        let vote = if vote.leader_id > most.vote.leader_id { vote } else { most.vote };
        Some(Bound { vote, last: last.max(most.last) })
    })
}

/// For a node that holds all that was committed when it started. Its store is the original from here on.
pub async fn end_doubt(node: &Node) -> Result<(), ClusterError> {
    let (process, peers) = (&node.process, node.peers());
    process.store.record_origin().await.map_err(failed)?;
    let old = std::mem::replace(&mut *lock(&process.doubt.0), State::Sure);
    if !matches!(old, State::Sure) && peers.reach.is_some() {
        node.raft.runtime_config().elect(peers.wants_to_vote());
    }
    Ok(())
}
