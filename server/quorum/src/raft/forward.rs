//! Gets a request to whichever node leads.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;

use super::answer::answer;
use super::messages::{Fault, Request, Response};
use super::node::{Node, failed};
use super::types::Vote;
use crate::error::ClusterError;

/// Tries until it is answered. A write that may have been logged is not sent again, unless a second
/// copy would do no harm.
pub async fn to_leader(node: &Node, request: Request) -> Result<Response, ClusterError> {
    let can_repeat = !matches!(&request, Request::Write(command) if !command.can_repeat());
    loop {
        let known = *node.leader.borrow();
        if let Some(vote) = known {
            match attempt(node, vote, request.clone(), can_repeat).await {
                Err(ClusterError::NotLeader) => {}
                Err(ClusterError::Unsettled) if can_repeat => {}
                done => return done,
            }
        }
        node.watch().borrow_watched().running_state.clone().map_err(failed)?;
        let _ = timeout(node.peers().timing.retry(), node.succeeded(known, false)).await;
    }
}

async fn attempt(
    node: &Node,
    leader: Vote,
    request: Request,
    can_repeat: bool,
) -> Result<Response, ClusterError> {
    let (to, known) = (leader.leader_id.node_id, Some(leader));
    let line = match to == node.id {
        true => None,
        false => tokio::select! {
            line = node.links.line(to, &request) => Some(line.map_err(|_| ClusterError::NotLeader)?),
            () = node.succeeded(known, false) => return Err(ClusterError::NotLeader),
        },
    };
    let exchange = async {
        let Some(line) = line else { return answer(node, request).await };
        match line.exchange(request).await {
            Ok(Response::Failed(Fault::Other(_))) | Err(_) => Err(ClusterError::Unsettled),
            Ok(failure @ Response::Failed(_)) => Err(failure.into_error()),
            Ok(response) => Ok(response),
        }
    };
    tokio::select! {
        response = exchange => response,
        () = node.succeeded(known, !can_repeat) => Err(ClusterError::Unsettled),
    }
}

/// Runs `work` for at most `limit`, and no longer than the node does.
pub async fn bounded<T>(
    node: &Node,
    limit: Duration,
    work: impl Future<Output = Result<T, ClusterError>>,
) -> Result<T, ClusterError> {
    let mut is_stopped = node.is_stopped.subscribe();
    tokio::select! {
        biased;
        _ = is_stopped.wait_for(|it| *it) => Err(ClusterError::Stopped),
        done = timeout(limit, Box::pin(work)) => done.map_err(|_| ClusterError::TimedOut(limit))?,
    }
}
