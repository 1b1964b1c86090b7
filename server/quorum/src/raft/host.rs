//! Holds this process's [`Node`], if it has one yet, with the tasks that run beside it.

use std::io;
use std::sync::{Arc, Mutex};

use tailrace_metadata::{Image, RemoteSegments};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::follow::follow;
use super::lead::{give_way_when_full, lead};
use super::links::lock;
use super::machine::Machine;
use super::messages::Card;
use super::node::{Node, Process, failed};
use super::types::RaftId;
use super::voters::keep_voters;
use crate::error::ClusterError;

pub struct Host {
    pub process: Arc<Process>,
    running: Mutex<Option<Running>>,
    /// Of the last node to start. Closed until then.
    images: Mutex<watch::Receiver<Arc<Image>>>,
    remote_segments: Mutex<watch::Receiver<Arc<RemoteSegments>>>,
}

struct Running {
    node: Arc<Node>,
    founders: Vec<RaftId>,
    tasks: JoinSet<()>,
    has_mingled: bool,
}

impl Host {
    pub fn new(process: Process) -> Host {
        let images = Mutex::new(watch::channel(Arc::default()).1);
        let remote_segments = Mutex::new(watch::channel(Arc::default()).1);
        Host { process: Arc::new(process), running: Mutex::default(), images, remote_segments }
    }

    pub fn node(&self) -> Result<Arc<Node>, ClusterError> {
        lock(&self.running).as_ref().map(|it| it.node.clone()).ok_or(ClusterError::Stopped)
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        let mut images = lock(&self.images).clone();
        images.mark_unchanged();
        images
    }

    pub fn remote_segments(&self) -> watch::Receiver<Arc<RemoteSegments>> {
        lock(&self.remote_segments).clone()
    }

    pub async fn card(&self) -> io::Result<Card> {
        let Process { peers, incarnation, store, .. } = &*self.process;
        let stored = store.cluster_with_data().await?;
        let running = lock(&self.running);
        let node = running.as_ref().map(|it| &it.node);
        let leader = node.and_then(|it| *it.leader.borrow()).map(|it| it.leader_id.node_id.node);
        Ok(Card {
            id: peers.me,
            incarnation: *incarnation,
            is_empty: stored.is_none(),
            cluster_id: stored.or_else(|| Some(node?.cluster_id.clone())),
            founders: running.as_ref().map(|it| it.founders.clone()).unwrap_or_default(),
            listed: peers.listed().collect(),
            is_broker: peers.reach.as_ref().map(|it| it.is_broker),
            leads: node.is_some_and(|it| it.leads()),
            leader: leader.and_then(|it| Some((it, peers.address_of(it)?))),
        })
    }

    /// Starts Raft, as a member of the cluster that an empty store is first given to. It stays
    /// passive until [`Host::mingle`].
    pub async fn start(
        &self,
        cluster_id: &str,
        founders: Vec<RaftId>,
    ) -> Result<Arc<Node>, ClusterError> {
        self.stop().await?;
        let store = &self.process.store;
        let cannot_open = |cause| ClusterError::Open { dir: store.dir().to_owned(), cause };
        let cluster_id = store.enlist(cluster_id, founders.clone()).await.map_err(cannot_open)?;
        let machine = Machine::load(store.clone()).await.map_err(cannot_open)?;
        *lock(&self.images) = machine.images();
        *lock(&self.remote_segments) = machine.remote_segments();
        let node = Arc::new(Node::start(self.process.clone(), &cluster_id, machine).await?);
        let (mut tasks, leading) = (JoinSet::new(), node.clone());
        tasks.spawn(async move { lead(&leading).await });
        *lock(&self.running) =
            Some(Running { node: node.clone(), founders, tasks, has_mingled: false });
        Ok(node)
    }

    /// Starts what only a node with peers needs, which is all that takes a timer.
    pub fn mingle(&self) {
        if let Some(Running { node, tasks, has_mingled, .. }) = &mut *lock(&self.running)
            && !std::mem::replace(has_mingled, true)
        {
            node.raft.runtime_config().elect(node.peers().wants_to_vote());
            node.raft.runtime_config().tick(true);
            let node = node.clone();
            tasks.spawn(async move {
                tokio::join!(follow(&node), keep_voters(&node), give_way_when_full(&node));
            });
        }
    }

    /// When it returns, nothing more is written to the store.
    pub async fn stop(&self) -> Result<(), ClusterError> {
        let running = lock(&self.running).take();
        if let Some(Running { node, mut tasks, .. }) = running {
            node.is_stopped.send_replace(true);
            tasks.shutdown().await;
            self.process.leadership.send_replace(None);
            node.raft.shutdown().await.map_err(failed)?;
        }
        // openraft does not join the tasks that apply entries and build snapshots.
        let mut images = self.images();
        while images.changed().await.is_ok() {}
        self.process.store.settle().await;
        Ok(())
    }
}
