//! Answers one request, from a peer or from this node itself.

use openraft::ReadPolicy;
use openraft::raft::{AppendError, TransferLeaderRequest, VoteRequest};
use tailrace_metadata::{Answer, Call};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::lead::roster;
use super::messages::{Request, Response, Sent};
use super::node::{Node, failed};
use super::timing::TIMEOUT;
use super::{election, level, lock};
use crate::error::ClusterError;

/// A fetch is `feed`'s to answer. The caller bounds the time.
pub async fn answer(node: &Node, request: Request) -> Result<Response, ClusterError> {
    let (doubt, unsynced) = (&node.process.doubt, &node.process.store.unsynced);
    match request {
        Request::Append(append) => {
            doubt.check_leader(append.vote.0)?;
            // The leader soon gives up on a heartbeat, and its connection with it.
            let limit =
                if append.entries.is_empty() { node.peers().timing.heartbeat() } else { TIMEOUT };
            let response = node.append(append).await?;
            if !matches!(response, Err(AppendError::HigherVote(_))) {
                *lock(&node.pushed_at) = Some(Instant::now());
            }
            if response.is_ok() {
                let synced = timeout(limit, unsynced.votes_synced()).await;
                synced.map_err(|_| ClusterError::TimedOut(limit))?;
            }
            Ok(response.into())
        }
        Request::Install(install) => {
            doubt.check_leader(install.vote.0)?;
            let vote = node.install(install).await?;
            unsynced.votes_synced().await;
            Ok(Response::Vote(Sent(vote)))
        }
        Request::Vote { vote, last, is_trial, is_handed } => {
            let last_log_id = last.map(|it| it.0);
            // The request does not say which leader handed over. No read relies on a lease.
            let leadership_transfer_from = is_handed.then(|| node.metrics().vote);
            let request = VoteRequest { vote: vote.0, last_log_id, leadership_transfer_from };
            let ballot = election::vote(node, request, is_trial).await?;
            let (vote, last) = (Sent(ballot.vote), ballot.last_log_id.map(Sent));
            Ok(Response::Ballot { vote, last, is_granted: ballot.vote_granted })
        }
        Request::HandOver { vote, to, last } => {
            // An heir has the leader's whole log, so it lacks nothing that was committed.
            doubt.check_leader(vote.0)?;
            let request = TransferLeaderRequest::new(vote.0, to, last.map(|it| it.0));
            node.raft.handle_transfer_leader(request).await.map_err(failed)?.map_err(failed)?;
            Ok(Response::Done)
        }
        Request::Write(command) => {
            check_leads(node)?;
            node.feature_level().allows(command.level(), format_args!("A command to {command}"))?;
            let (index, outcome) = node.write(command).await?;
            Ok(Response::Written { index, outcome })
        }
        Request::Barrier => confirm_lead(node).await.map(Response::Index),
        Request::Call(call) => deliver(node, call).await.map(Response::Answer),
        // A leader that has just lost its majority would otherwise report a sound quorum.
        Request::Describe => {
            confirm_lead(node).await.and_then(|_| roster(node)).map(Response::Roster)
        }
        Request::RaiseLevel { level, validate_only } => {
            check_leads(node)?;
            level::raise(node, level, validate_only).await.map(Response::Index)
        }
        Request::Fetch(_) => Err(ClusterError::NotLeader),
    }
}

/// A storage failure ends the leadership too, and is the better thing to report.
fn check_leads(node: &Node) -> Result<(), ClusterError> {
    if !node.leads() {
        node.metrics().running_state.map_err(failed)?;
        return Err(ClusterError::NotLeader);
    }
    Ok(())
}

/// Has a majority confirm that this node leads. Returns an index that covers every answered write.
async fn confirm_lead(node: &Node) -> Result<u64, ClusterError> {
    check_leads(node)?;
    let read = node.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
    Ok(read.map_err(|_| ClusterError::NotLeader)?.index())
}

async fn deliver(node: &Node, call: Call) -> Result<Answer, ClusterError> {
    check_leads(node)?;
    let (answer, answered) = oneshot::channel();
    node.process.calls.send((call, answer)).await.map_err(|_| ClusterError::NotLeader)?;
    answered.await.map_err(|_| ClusterError::NotLeader)
}
