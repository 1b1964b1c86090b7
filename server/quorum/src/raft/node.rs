//! A running Raft instance, and what the tasks around it share.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::{Arc, Mutex};

use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, RaftError};
use openraft::raft::{AppendResult, VoteRequest};
use openraft::type_config::alias::WatchReceiverOf;
use openraft::{RaftMetrics, ServerState};
use tailrace_metadata::{Answer, Call, Command, FeatureLevel, Image, Outcome};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::doubt::Doubt;
use super::links::Links;
use super::log::Log;
use super::machine::Machine;
use super::messages::{Append, Install};
use super::network::Network;
use super::observers::Observers;
use super::peers::Peers;
use super::store::Store;
use super::types::{LogId, RaftId, Snapshot, Types, Vote};
use crate::error::ClusterError;

pub type Metrics = RaftMetrics<Types>;
pub type Asked = (Call, oneshot::Sender<Answer>);

/// What outlasts a [`Node`], which an empty node replaces when it changes its cluster.
pub struct Process {
    pub peers: Arc<Peers>,
    pub incarnation: u64,
    pub store: Store,
    pub doubt: Doubt,
    pub leadership: watch::Sender<Option<u64>>,
    pub calls: mpsc::Sender<Asked>,
    pub admission: watch::Sender<Admission>,
}

/// Whether a leader has made sure that this process is the only one with its `node.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    Pending,
    Granted,
    Refused(String),
}

pub struct Node {
    pub process: Arc<Process>,
    pub id: RaftId,
    pub cluster_id: String,
    pub raft: openraft::Raft<Types, Machine>,
    pub links: Links,
    /// The vote of the newest leader that this node has heard of.
    pub leader: watch::Sender<Option<Vote>>,
    pub is_stopped: watch::Sender<bool>,
    /// When a leader last reached this node unasked.
    pub pushed_at: Mutex<Option<Instant>>,
    /// When the last roll call that ended had begun.
    pub roll_called_at: tokio::sync::Mutex<Option<Instant>>,
    pub observers: Observers,
    images: watch::Receiver<Arc<Image>>,
}

impl Node {
    /// It runs no timers yet.
    pub async fn start(
        process: Arc<Process>,
        cluster_id: &str,
        machine: Machine,
    ) -> Result<Node, ClusterError> {
        let id = process.peers.me;
        let images = machine.published().images;
        let links = Links::new(process.peers.clone(), cluster_id, images.clone());
        let config = Arc::new(process.peers.timing.raft_config().validate().map_err(failed)?);
        let log = Log(process.store.clone());
        let network =
            Network { links: links.clone(), store: log.0.clone(), timing: process.peers.timing };
        let raft = openraft::Raft::new(id, config, network, log, machine).await;
        Ok(Node {
            process,
            id,
            cluster_id: cluster_id.to_owned(),
            raft: raft.map_err(failed)?,
            links,
            leader: watch::Sender::new(None),
            is_stopped: watch::Sender::new(false),
            pushed_at: Mutex::default(),
            roll_called_at: Default::default(),
            observers: Observers::default(),
            images,
        })
    }

    pub fn peers(&self) -> &Peers {
        &self.process.peers
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// The cluster's, as far as this node has applied the log.
    pub fn feature_level(&self) -> FeatureLevel {
        self.images.borrow().feature_level()
    }

    pub fn watch(&self) -> WatchReceiverOf<Types, Metrics> {
        self.raft.metrics()
    }

    pub fn metrics(&self) -> Metrics {
        self.watch().borrow_watched().clone()
    }

    /// Waits without bound, but not beyond a failure of Raft.
    pub async fn until(
        &self,
        holds: impl Fn(&Metrics) -> bool + Send,
    ) -> Result<Metrics, ClusterError> {
        let mut metrics = self.watch();
        loop {
            {
                let now = metrics.borrow_and_update();
                now.running_state.clone().map_err(failed)?;
                if holds(&now) {
                    return Ok(now.clone());
                }
            }
            metrics.changed().await.map_err(|_| ClusterError::Stopped)?;
        }
    }

    pub async fn applied(&self, index: u64) -> Result<(), ClusterError> {
        self.until(|now| now.last_applied.is_some_and(|it| it.index >= index)).await.map(drop)
    }

    /// Unlike the metrics, this is right from the very start.
    pub async fn voters(&self) -> Result<BTreeSet<RaftId>, ClusterError> {
        let read = self.raft.with_raft_state(|it| {
            it.membership_state.effective().membership().voter_ids().collect()
        });
        read.await.map_err(failed)
    }

    pub async fn last_log_id(&self) -> Result<Option<LogId>, ClusterError> {
        // A trial changes nothing, and its answer is the only place where openraft shows this at once.
        let ballot = self.raft.pre_vote(VoteRequest::new(Vote::new(0, self.id), None)).await;
        Ok(ballot.map_err(failed)?.last_log_id)
    }

    pub fn leads(&self) -> bool {
        self.process.leadership.borrow().is_some()
    }

    /// The metrics of a node that leads.
    pub fn as_leader(&self) -> Result<Metrics, ClusterError> {
        let now = self.metrics();
        let leads = self.leads() && now.state == ServerState::Leader;
        leads.then_some(now).ok_or(ClusterError::NotLeader)
    }

    /// Ends a little after another leader than `known` appears. In that time the old leader can
    /// still learn what became of its last entries.
    pub async fn succeeded(&self, known: Option<Vote>, with_grace: bool) {
        let _ = self.leader.subscribe().wait_for(|now| *now > known).await;
        if with_grace {
            sleep(self.peers().timing.silence() / 2).await;
        }
    }

    /// Commits and applies `command` here. Returns its index too.
    pub async fn write(&self, command: Command) -> Result<(u64, Outcome), ClusterError> {
        self.check_room().await?;
        match self.raft.client_write(command).await {
            Ok(response) => Ok((response.log_id.index, response.data)),
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => {
                Err(ClusterError::NotLeader)
            }
            Err(RaftError::APIError(_)) => Err(ClusterError::Unsettled),
            Err(_) if *self.is_stopped.borrow() => Err(ClusterError::Stopped),
            Err(error) => Err(failed(error)),
        }
    }

    /// With no room the entries wait in memory, so that the node still learns who leads its partitions.
    pub async fn append(&self, append: Append) -> Result<AppendResult<Types>, ClusterError> {
        let disk = &self.process.store.disk;
        if !append.entries.is_empty() && !disk.has_room().await && !*self.is_stopped.borrow() {
            disk.hold_writes_back(true);
        }
        self.raft.append_entries(append.into()).await.map_err(failed)
    }

    /// Returns this node's vote.
    pub async fn install(&self, install: Install) -> Result<Vote, ClusterError> {
        self.check_room().await?;
        let snapshot = Snapshot { meta: install.meta.0, snapshot: install.image };
        Ok(self.raft.install_full_snapshot(install.vote.0, snapshot).await.map_err(failed)?.vote)
    }

    /// So that a caller hears of a full disk, and does not wait with the write.
    async fn check_room(&self) -> Result<(), ClusterError> {
        self.process.store.disk.has_room().await.then_some(()).ok_or(ClusterError::DiskFull)
    }
}

pub fn failed(error: impl Error + Send + Sync + 'static) -> ClusterError {
    ClusterError::Quorum(Box::new(error))
}
