//! The leader's answer to a fetch. It gives only committed entries, so a fetcher counts for nothing
//! in the quorum and needs no listener.

use std::sync::{Arc, Weak};

use openraft::RaftLogReader;
use openraft::raft::VoteRequest;
use tokio::time::{Instant, timeout};

use super::log::Log;
use super::messages::{Append, Fetch, Hello, Install, Response, Sent};
use super::node::{Metrics, Node, failed};
use super::observers::Observer;
use super::types::{LogId, Snapshot, Vote};
use crate::error::ClusterError;

pub async fn answer(
    node: &Node,
    from: &Hello,
    connection: &Arc<()>,
    fetch: Fetch,
) -> Result<Response, ClusterError> {
    node.as_leader()?;
    let after = fetch.after.as_ref().map(|it| it.0);
    admit(node, from, Arc::downgrade(connection), &fetch).await?;
    if fetch.is_admitted {
        let news = node.until(|now| now.last_applied > after);
        let _ = timeout(node.peers().timing.heartbeat() * 2, news).await;
    }
    let now = node.as_leader()?;
    if fetch.vote.0.leader_id > now.vote.leader_id {
        return Err(give_way(node, fetch.vote.0).await);
    }
    read(node, &now, after).await
}

/// Refuses a second process with the id of one that runs.
async fn admit(
    node: &Node,
    &Hello { from: id, supported_level, .. }: &Hello,
    connection: Weak<()>,
    fetch: &Fetch,
) -> Result<(), ClusterError> {
    let Fetch { incarnation, wants_to_vote, .. } = *fetch;
    let peers = node.peers();
    if !fetch.is_admitted {
        let is_taken = id.node == node.id.node
            || node.observers.namesake(id).is_some_and(|it| {
                it.incarnation != incarnation && it.is_live(peers.timing.silence())
            })
            || peers.probe_node(id.node, &node.cluster_id).await.is_some_and(|it| {
                let is_ours = it.cluster_id.as_ref() == Some(&node.cluster_id);
                is_ours && it.id.node == id.node && it.incarnation != incarnation
            });
        if is_taken {
            let why = format!("another running node has node.id {}", id.node);
            peers.complaints.warn(format!("refused {id}: {why}"));
            return Err(ClusterError::Excluded(why));
        }
    }
    let (matched, seen_at) = (fetch.after.as_ref().map(|it| it.0.index), Instant::now());
    node.observers.note(Observer {
        id,
        incarnation,
        supported_level,
        matched,
        wants_to_vote,
        seen_at,
        connection,
    });
    Ok(())
}

/// A former voter that lost an election takes no entries from an older term, and cannot campaign to
/// say so. Taking its vote leads to an election in a later one.
async fn give_way(node: &Node, vote: Vote) -> ClusterError {
    let request = VoteRequest {
        vote: Vote { committed: false, ..vote },
        // Later than any entry here. The fetcher does not count the vote.
        last_log_id: Some(LogId::new(vote.leader_id, 0)),
        leadership_transfer_from: Some(node.metrics().vote),
    };
    node.raft.vote(request).await.map_or_else(failed, |_| ClusterError::NotLeader)
}

async fn read(node: &Node, now: &Metrics, after: Option<LogId>) -> Result<Response, ClusterError> {
    let next_after = |id: Option<LogId>| id.map_or(0, |it| it.index.saturating_add(1));
    let (first, end, vote) = (next_after(after), next_after(now.last_applied), Sent(now.vote));
    let mut entries = Vec::new();
    if first < end {
        let mut log = Log(node.process.store.clone());
        entries = log.limited_get_log_entries(first, end).await.map_err(failed)?;
        match entries.first().map(|it| it.log_id).filter(|it| it.index == first) {
            None => return snapshot(node, now.vote).await,
            Some(next) if Some(next) < after => {
                return Err(ClusterError::Excluded("its log has parted from the leader's".into()));
            }
            Some(_) => {}
        }
    }
    let committed = entries.last().map(|it| it.log_id).or(after).map(Sent);
    let entries = entries.into_iter().map(Sent).collect();
    Ok(Response::Append(Append { vote, previous: after.map(Sent), entries, committed }))
}

async fn snapshot(node: &Node, vote: Vote) -> Result<Response, ClusterError> {
    match node.raft.get_snapshot().await.map_err(failed)? {
        Some(Snapshot { meta, snapshot: image })
            if meta.last_log_id.is_some_and(|it| it.leader_id <= vote.leader_id) =>
        {
            Ok(Response::Install(Install { vote: Sent(vote), meta: Sent(meta), image }))
        }
        _ => Err(ClusterError::NotLeader),
    }
}
