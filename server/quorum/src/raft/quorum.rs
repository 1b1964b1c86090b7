//! This node's part in the quorum, as the rest of `cluster` uses it.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tailrace_metadata::{Answer, Call, Command, Image, NodeId, Outcome, RemoteSegments};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use uuid::Uuid;

use super::answer::answer;
use super::forward::{bounded, to_leader};
use super::frame::Duplex;
use super::host::Host;
use super::join::{catch_up, join};
use super::lead::hand_over;
use super::links::lock;
use super::messages::{Request, Response};
use super::node::{Admission, Asked, Process, failed};
use super::peers::{Peers, Reach};
use super::records::Owner;
use super::session::{Permit, serve};
use super::store::{BeforeWrite, Store};
use super::timing::{TIMEOUT, Timing};
use super::types::RaftId;
use crate::error::ClusterError;
use crate::roster::Roster;

/// Calls that the controller has yet to take. More wait with their callers.
const QUEUED_CALLS: usize = 256;

/// Who this node is, and where its store and its peers are.
#[derive(Clone)]
pub struct Setup {
    pub dir: PathBuf,
    pub node: NodeId,
    pub directory_id: Uuid,
    pub cluster_id: String,
    /// Until it is, `cluster_id` serves only for a cluster that this node forms by itself.
    pub is_cluster_id_final: bool,
    pub before_write: BeforeWrite,
    /// `None` for a node that is alone.
    pub reach: Option<Reach>,
    pub fetch_timeout: Duration,
    pub join_timeout: Duration,
}

impl Setup {
    pub fn alone(dir: &std::path::Path, node: NodeId, directory_id: Uuid, id: &str) -> Setup {
        Setup {
            dir: dir.to_owned(),
            node,
            directory_id,
            cluster_id: id.to_owned(),
            is_cluster_id_final: true,
            before_write: Arc::new(|| true),
            reach: None,
            fetch_timeout: Duration::from_secs(2),
            join_timeout: TIMEOUT,
        }
    }
}

pub struct Quorum {
    host: Host,
    own_cluster_id: String,
    join_timeout: Duration,
    calls: Mutex<Option<mpsc::Receiver<Asked>>>,
    runtime: Handle,
}

impl Quorum {
    /// Its tasks and connections live on the calling runtime, whoever uses it later.
    pub async fn open(setup: Setup) -> Result<Self, ClusterError> {
        let Setup { dir, cluster_id, is_cluster_id_final, join_timeout, .. } = setup;
        let id = RaftId { node: setup.node, directory: setup.directory_id };
        let owner = Owner { id, cluster_id: cluster_id.clone() };
        let store = Store::open(&dir, owner, is_cluster_id_final, setup.before_write).await;
        let (calls, untaken) = mpsc::channel(QUEUED_CALLS);
        let host = Host::new(Process {
            peers: Arc::new(Peers::new(id, Timing(setup.fetch_timeout), setup.reach)),
            incarnation: Uuid::new_v4().as_u64_pair().1,
            store: store.map_err(|cause| ClusterError::Open { dir, cause })?,
            leadership: watch::Sender::new(None),
            calls,
            admission: watch::Sender::new(Admission::Pending),
        });
        let (calls, runtime) = (Some(untaken).into(), Handle::current());
        Ok(Self { host, own_cluster_id: cluster_id, join_timeout, calls, runtime })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Runs `work` in the caller's task, with what it opens or spawns on the quorum's runtime. Heartbeats
    /// reuse those connections, and must not depend on a runtime that clients keep busy.
    fn at_home<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        let mut work = Box::pin(work);
        poll_fn(move |context| {
            let _entered = self.runtime.enter();
            work.as_mut().poll(context)
        })
    }

    pub async fn join(&self) -> Result<(), ClusterError> {
        self.at_home(join(&self.host, &self.own_cluster_id, self.join_timeout)).await
    }

    pub async fn serve(&self, stream: Box<dyn Duplex>, from: IpAddr, permit: &Permit) {
        serve(&self.host, stream, from, permit).await;
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.host.images()
    }

    pub fn remote_segments(&self) -> watch::Receiver<Arc<RemoteSegments>> {
        self.host.remote_segments()
    }

    pub fn leadership(&self) -> watch::Receiver<Option<u64>> {
        self.host.process.leadership.subscribe()
    }

    /// Has the leader commit `command`, and waits until it is applied here.
    pub async fn write(&self, command: Command) -> Result<Outcome, ClusterError> {
        let node = self.host.node()?;
        let write = async {
            match to_leader(&node, Request::Write(command)).await? {
                Response::Written { index, outcome } => node.applied(index).await.map(|()| outcome),
                other => Err(other.into_error()),
            }
        };
        self.at_home(bounded(&node, TIMEOUT, write)).await
    }

    pub async fn write_as_leader(&self, command: Command) -> Result<Outcome, ClusterError> {
        let node = self.host.node()?;
        let known = *node.leader.borrow();
        bounded(&node, TIMEOUT, async {
            tokio::select! {
                response = answer(&node, Request::Write(command)) => match response? {
                    Response::Written { outcome, .. } => Ok(outcome),
                    other => Err(other.into_error()),
                },
                () = node.succeeded(known, false) => Err(ClusterError::Unsettled),
            }
        })
        .await
    }

    /// Returns once the image shows every write that was answered, on any node, before the call.
    pub async fn catch_up(&self) -> Result<(), ClusterError> {
        let node = self.host.node()?;
        if self.is_alone() {
            return Ok(());
        }
        self.at_home(bounded(&node, TIMEOUT, catch_up(&node))).await
    }

    pub async fn ask(&self, call: Call, within: Duration) -> Result<Answer, ClusterError> {
        let node = self.host.node()?;
        match self.at_home(bounded(&node, within, to_leader(&node, Request::Call(call)))).await? {
            Response::Answer(answer) => Ok(answer),
            other => Err(other.into_error()),
        }
    }

    pub fn take_calls(&self) -> mpsc::Receiver<Asked> {
        lock(&self.calls).take().unwrap_or_else(|| mpsc::channel(1).1)
    }

    pub async fn hand_over(&self) {
        if let Ok(node) = self.host.node() {
            self.at_home(hand_over(&node)).await;
        }
    }

    pub async fn describe(&self) -> Result<Roster, ClusterError> {
        let node = self.host.node()?;
        match self.at_home(bounded(&node, TIMEOUT, to_leader(&node, Request::Describe))).await? {
            Response::Roster(roster) => Ok(roster),
            other => Err(other.into_error()),
        }
    }

    pub fn is_alone(&self) -> bool {
        self.host.process.peers.reach.is_none()
    }

    pub fn voter_count(&self) -> usize {
        self.host.node().map_or(0, |it| it.metrics().membership_config.voter_ids().count())
    }

    /// Those that vote, and those that this node lists, which may have yet to be taken in.
    pub fn expected_voters(&self) -> BTreeSet<NodeId> {
        let mut voters: BTreeSet<_> = self.host.process.peers.listed().collect();
        if let Ok(node) = self.host.node() {
            voters.extend(node.metrics().membership_config.voter_ids().map(|it| it.node));
        }
        voters
    }

    /// Asks a voter whether it holds partitions. `None` if it does not say.
    pub async fn is_broker(&self, voter: NodeId, cluster_id: &str) -> Option<bool> {
        self.host.process.peers.probe_node(voter, cluster_id).await?.is_broker
    }

    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        let stopping = async {
            self.host.stop().await?;
            self.host.process.store.close().await.map_err(failed)
        };
        timeout(TIMEOUT, stopping).await.map_err(|_| ClusterError::TimedOut(TIMEOUT))?
    }

    #[cfg(test)]
    pub(super) fn log(&self) -> super::log::Log {
        super::log::Log(self.host.process.store.clone())
    }
}
