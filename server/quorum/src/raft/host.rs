//! Holds this process's [`Node`], if it has one yet, with the tasks that run beside it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tailrace_metadata::{FeatureLevel, NodeId};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use uuid::Uuid;

use super::disk::BeforeWrite;
use super::doubt::{Doubt, bound_doubt};
use super::election::succeed_dead_leaders;
use super::follow::follow;
use super::lead::{give_way_when_full, give_way_when_hung, lead};
use super::lifelines::{dial_suspects, hold_lifelines};
use super::lock;
use super::machine::{Machine, Published};
use super::messages::Card;
use super::node::{Admission, Asked, Node, Process, failed};
use super::peers::{Peers, Reach};
use super::records::Owner;
use super::store::Store;
use super::timing::{TIMEOUT, Timing};
use super::types::RaftId;
use super::voters::keep_voters;
use crate::error::ClusterError;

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
    /// The newest, except where a test plays an older release.
    pub supported_level: FeatureLevel,
}

impl Setup {
    pub fn alone(dir: &Path, node: NodeId, directory_id: Uuid, id: &str) -> Setup {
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
            supported_level: FeatureLevel::NEWEST,
        }
    }
}

pub struct Host {
    pub process: Arc<Process>,
    /// Names the cluster if this node forms one by itself.
    pub own_cluster_id: String,
    pub join_timeout: Duration,
    running: Mutex<Option<Running>>,
    /// By the last node to start. Closed until then.
    published: Mutex<Published>,
    calls: Mutex<Option<mpsc::Receiver<Asked>>>,
}

/// The first voters of a new cluster, and the newest level that all of them support.
#[derive(Default)]
pub struct Founding {
    pub voters: Vec<RaftId>,
    pub level: FeatureLevel,
}

struct Running {
    node: Arc<Node>,
    founders: Vec<RaftId>,
    tasks: JoinSet<()>,
    has_mingled: bool,
}

impl Host {
    pub async fn open(setup: Setup) -> Result<Host, ClusterError> {
        let Setup { dir, cluster_id, is_cluster_id_final, join_timeout, .. } = setup;
        let id = RaftId { node: setup.node, directory: setup.directory_id };
        let owner = Owner { id, cluster_id: cluster_id.clone() };
        let store = Store::open(&dir, owner, is_cluster_id_final, setup.before_write).await;
        let cannot_open = |cause| ClusterError::Open { dir: dir.clone(), cause };
        let store = store.map_err(cannot_open)?;
        let doubt = Doubt::new(store.is_copy().await.map_err(cannot_open)?);
        let (calls, untaken) = mpsc::channel(QUEUED_CALLS);
        let process = Arc::new(Process {
            peers: Arc::new(Peers::new(
                id,
                setup.supported_level,
                Timing(setup.fetch_timeout),
                setup.reach,
            )),
            incarnation: Uuid::new_v4().as_u64_pair().1,
            store,
            doubt,
            leadership: watch::Sender::new(None),
            calls,
            admission: watch::Sender::new(Admission::Pending),
        });
        let published = Mutex::new(Published {
            images: watch::channel(Arc::default()).1,
            remote_segments: watch::channel(Arc::default()).1,
        });
        let (running, calls) = (Mutex::default(), Mutex::new(Some(untaken)));
        Ok(Host { process, own_cluster_id: cluster_id, join_timeout, running, published, calls })
    }

    pub fn node(&self) -> Result<Arc<Node>, ClusterError> {
        lock(&self.running).as_ref().map(|it| it.node.clone()).ok_or(ClusterError::Stopped)
    }

    /// Its image is marked as seen.
    pub fn published(&self) -> Published {
        let mut published = lock(&self.published).clone();
        published.images.mark_unchanged();
        published
    }

    pub fn take_calls(&self) -> Option<mpsc::Receiver<Asked>> {
        lock(&self.calls).take()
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
            supported_level: peers.supported_level,
            leads: node.is_some_and(|it| it.leads()),
            leader: leader.and_then(|it| Some((it, peers.address_of(it)?))),
        })
    }

    /// Starts Raft, as a member of the cluster that an empty store is first given to. It stays
    /// passive until [`Host::mingle`].
    pub async fn start(
        &self,
        cluster_id: &str,
        Founding { voters: founders, level }: Founding,
    ) -> Result<Arc<Node>, ClusterError> {
        self.stop().await?;
        let store = &self.process.store;
        let cannot_open = |cause| ClusterError::Open { dir: store.dir().to_owned(), cause };
        let is_new = store.cluster_with_data().await.map_err(cannot_open)?.is_none();
        let first_level = if is_new { level } else { FeatureLevel::FIRST };
        let cluster_id = store.enlist(cluster_id, founders.clone()).await.map_err(cannot_open)?;
        let machine = Machine::load(store.clone()).await.map_err(cannot_open)?;
        *lock(&self.published) = machine.published();
        let node = Arc::new(Node::start(self.process.clone(), &cluster_id, machine).await?);
        let (mut tasks, leading) = (JoinSet::new(), node.clone());
        tasks.spawn(async move { lead(&leading, first_level).await });
        *lock(&self.running) =
            Some(Running { node: node.clone(), founders, tasks, has_mingled: false });
        Ok(node)
    }

    /// Starts what only a node with peers needs, which is all that takes a timer.
    pub fn mingle(&self) {
        if let Some(Running { node, tasks, has_mingled, .. }) = &mut *lock(&self.running)
            && !std::mem::replace(has_mingled, true)
        {
            self.process.store.wait_for_room(true);
            let may_campaign = node.peers().wants_to_vote() && !self.process.doubt.is_raised();
            node.raft.runtime_config().elect(may_campaign);
            node.raft.runtime_config().tick(true);
            let (node, watching) = (node.clone(), node.clone());
            tasks.spawn(async move {
                tokio::join!(
                    follow(&node),
                    keep_voters(&node),
                    give_way_when_full(&node),
                    give_way_when_hung(&node),
                    bound_doubt(&node),
                );
            });
            tasks.spawn(async move {
                let node = &*watching;
                tokio::join!(hold_lifelines(node), dial_suspects(node), succeed_dead_leaders(node));
            });
        }
    }

    /// When it returns, nothing more is written to the store.
    pub async fn stop(&self) -> Result<(), ClusterError> {
        let running = lock(&self.running).take();
        if let Some(Running { node, mut tasks, .. }) = running {
            node.is_stopped.send_replace(true);
            self.process.store.disk.hold_writes_back(false);
            self.process.store.wait_for_room(false);
            tasks.shutdown().await;
            self.process.leadership.send_replace(None);
            node.raft.shutdown().await.map_err(failed)?;
        }
        // openraft does not join the tasks that apply entries and build snapshots.
        let mut images = self.published().images;
        while images.changed().await.is_ok() {}
        self.process.store.settle().await;
        Ok(())
    }
}
