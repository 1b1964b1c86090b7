//! Fetches from the leader whenever the leader does not push: on a node that does not vote, on a
//! voter that has yet to be taken in or has been replaced, and once at every start. The leader pushes
//! no more until the last entries are synced, so a voter whose disk has stalled or is full fetches too.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::lock;
use super::messages::{Append, Fetch, Request, Response, Sent};
use super::node::{Admission, Node, failed};
use super::types::{LogId, RaftId};
use crate::error::ClusterError;

/// How many entries a node applies ahead of a stalled disk. Beyond that its image grows stale.
const MAX_UNSYNCED_ENTRIES: usize = 4096;

/// It does not return.
pub async fn follow(node: &Node) {
    let (timing, admission) = (node.peers().timing, &node.process.admission);
    let (mut source, mut held, mut refused_since) = (None, None, None);
    loop {
        let is_admitted = *admission.borrow() == Admission::Granted;
        let is_pushed = lock(&node.pushed_at).is_some_and(|at| at.elapsed() < timing.silence());
        if node.leads() || (is_admitted && is_pushed && !is_stalled(node)) {
            source = None;
            sleep(timing.heartbeat()).await;
            continue;
        }
        if source.is_none() {
            source = find_leader(node).await;
        }
        held = held.max(node.metrics().last_applied);
        let fetched = match source {
            Some(leader) => fetch(node, leader, held, is_admitted).await,
            None => Err(ClusterError::NotLeader),
        };
        match fetched {
            Ok(last) => {
                held = last;
                admission.send_replace(Admission::Granted);
                continue;
            }
            // The leader may not have noticed yet that this node's last process has ended.
            Err(ClusterError::Excluded(why)) if !is_admitted => {
                if refused_since.get_or_insert_with(Instant::now).elapsed() > timing.0 {
                    admission.send_replace(Admission::Refused(why));
                }
            }
            Err(ClusterError::NotLeader) => {}
            Err(error) => node.peers().complaints.warn(format!("cannot fetch metadata: {error}")),
        }
        source = None;
        sleep(timing.retry() * 2).await;
    }
}

/// The first to say that it leads. A voter that is silent holds this up only briefly.
async fn find_leader(node: &Node) -> Option<RaftId> {
    let (peers, cluster_id) = (node.peers(), Some(node.cluster_id.as_str()));
    let ask = async |address| loop {
        if let Ok(card) = peers.probe(&address, cluster_id).await
            && card.cluster_id.as_deref() == cluster_id
        {
            peers.learn(card.id.node, &address);
            if card.leads {
                return Some(card.id);
            }
            if let Some((leader, at)) = card.leader
                && peers.address_of(leader).is_none()
            {
                peers.learn(leader, &at);
                return None;
            }
        }
        if node.leads() {
            return None;
        }
        sleep(peers.timing.retry() * 2).await;
    };
    let mut asking: FuturesUnordered<_> = peers.others().into_iter().map(ask).collect();
    // In that time this node may have learned of more addresses.
    tokio::time::timeout(peers.timing.dial() * 2, asking.next()).await.ok()??
}

/// Returns the last committed entry that this node now holds.
async fn fetch(
    node: &Node,
    leader: RaftId,
    held: Option<LogId>,
    is_admitted: bool,
) -> Result<Option<LogId>, ClusterError> {
    let fetch = Fetch {
        incarnation: node.process.incarnation,
        vote: Sent(node.metrics().vote),
        after: held.map(Sent),
        wants_to_vote: node.peers().wants_to_vote(),
        is_admitted,
    };
    let response = node.links.call(leader, Request::Fetch(fetch)).await;
    match response.map_err(failed)? {
        Response::Append(append) => take(node, append).await,
        Response::Install(install) => {
            let (vote, last) = (install.vote.0, install.meta.0.last_log_id);
            (node.install(install).await? == vote).then_some(last).ok_or(ClusterError::NotLeader)
        }
        other => Err(other.into_error()),
    }
}

/// What is fetched is committed, so it need not be on a stalled disk before more is fetched.
async fn take(node: &Node, append: Append) -> Result<Option<LogId>, ClusterError> {
    let last = append.committed.as_ref().map(|it| it.0);
    let now = node.metrics();
    if is_stalled(node) && append.vote.0 == now.vote && last <= now.last_applied {
        return Ok(last);
    }
    let applied_ahead = async {
        let unsynced = &node.process.store.unsynced;
        while !is_stalled(node) || unsynced.entry_count() >= MAX_UNSYNCED_ENTRIES {
            sleep(node.peers().timing.retry()).await;
        }
        node.until(|now| now.last_applied >= last).await
    };
    tokio::select! {
        biased;
        taken = node.append(append) => taken?.map(|_| last).map_err(|_| ClusterError::NotLeader),
        applied = applied_ahead => applied.map(|_| last),
    }
}

fn is_stalled(node: &Node) -> bool {
    node.process.store.disk.is_stalled(node.peers().timing.stall())
}
