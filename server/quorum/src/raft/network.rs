//! Carries openraft's requests to the other voters.

use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::time::timeout;

use super::election::is_waiting_for_disk;
use super::links::Links;
use super::messages::{Install, Request, Response, Sent};
use super::store::Store;
use super::timing::{TIMEOUT, Timing};
use super::types::{RaftId, Snapshot, Types, Vote};

#[derive(Clone)]
pub struct Network {
    pub links: Links,
    pub store: Store,
    pub timing: Timing,
}

pub struct Voter {
    network: Network,
    id: RaftId,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Voter;

    async fn new_client(&mut self, id: RaftId, _: &EmptyNode) -> Voter {
        Voter { network: self.clone(), id }
    }
}

fn unreachable(why: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(why))
}

impl Voter {
    async fn call(&self, request: Request) -> Result<Response, Unreachable<Types>> {
        self.network.links.call(self.id, request).await.map_err(unreachable)
    }

    /// openraft never gives up on a small request. Behind a stalled one, votes would pile up and
    /// heartbeats would stop.
    async fn call_within(
        &self,
        patience: Duration,
        request: Request,
    ) -> Result<Response, Unreachable<Types>> {
        timeout(patience, self.call(request)).await.map_err(unreachable)?
    }

    async fn canvass(
        &self,
        request: VoteRequest<Types>,
        patience: Duration,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (Sent(request.vote), request.last_log_id.map(Sent));
        let is_handed = request.leadership_transfer_from.is_some();
        let request = Request::Vote { vote, last, is_trial, is_handed };
        match self.call_within(patience, request).await? {
            Response::Ballot { vote, last, is_granted } => {
                Ok(VoteResponse::new(vote.0, last.map(|it| it.0), is_granted))
            }
            other => Err(unreachable(other.into_error()).into()),
        }
    }
}

impl RaftNetworkV2<Types> for Voter {
    type SnapshotData = Vec<u8>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|it| it.log_id).or(previous);
        let (is_empty, request) = (request.entries.is_empty(), Request::Append(request.into()));
        let response = match is_empty {
            // Two heartbeats' time, which leaves room for another within the leader's lease.
            true => self.call_within(2 * option.hard_ttl(), request).await,
            false => self.call(request).await,
        };
        match (response?, previous) {
            (Response::Done, _) => Ok(Ok(last)),
            (Response::Conflict, Some(log_id)) => {
                Ok(Err(AppendError::Conflict { log_id, hint: None }))
            }
            (Response::Vote(vote), _) => Ok(Err(AppendError::HigherVote(vote.0))),
            (other, _) => Err(unreachable(other.into_error()).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        // Each side syncs its vote, which may take many election timeouts. A silent peer fails sooner.
        timeout(TIMEOUT, self.network.store.unsynced.votes_synced()).await.map_err(unreachable)?;
        self.canvass(request, TIMEOUT, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        if is_waiting_for_disk(&self.network.store, self.network.timing) {
            return Err(unreachable("this node is waiting for its disk").into());
        }
        self.canvass(request, option.hard_ttl(), true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot: image }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = Request::Install(Install { vote: Sent(vote), meta: Sent(meta), image });
        tokio::select! {
            closed = cancel => Err(closed.into()),
            response = self.call(request) => match response? {
                Response::Vote(vote) => Ok(SnapshotResponse::new(vote.0)),
                other => Err(unreachable(other.into_error()).into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, to) = (Sent(*request.from_leader()), *request.to_node_id());
        let last = request.last_log_id().copied().map(Sent);
        match self.call_within(option.hard_ttl(), Request::HandOver { vote, to, last }).await? {
            Response::Done => Ok(Ok(())),
            other => Err(unreachable(other.into_error()).into()),
        }
    }
}
