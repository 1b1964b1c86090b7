//! What a broker shows of itself while it starts, serves and stops. `broker` keeps it current, and
//! `http` reads it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tailrace_coordinator::group::Coordinator;
use tailrace_engine::local::JournalStats;
use tailrace_quorum::{Cluster, Elections};
use tailrace_runtime::ShardHandle;
use tailrace_tiering::{Lags, Remote};
use tokio::sync::watch;

use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::link::Links;
use crate::log_dirs::{LogDirs, ShardJournal};
use crate::observe::Meters;
use crate::observe::forecast::Forecaster;
use crate::peers::Peers;
use crate::replication::Replication;
use crate::shard::Shard;
use crate::share::StateClient;

/// How long another broker has to answer a question for the page or the metrics.
const PEER_PATIENCE: Duration = Duration::from_secs(2);

pub struct Status {
    pub meters: Arc<Meters>,
    pub dirs: LogDirs,
    pub elections: Arc<Elections>,
    pub forecaster: Arc<Forecaster>,
    phase: Mutex<Phase>,
}

/// Where the broker is in its life, and the parts that are running.
#[derive(Clone, Default)]
pub struct Phase {
    pub stage: Stage,
    /// `None` until the node has joined the metadata quorum.
    pub cluster: Option<Cluster>,
    pub peers: Option<Arc<Peers>>,
    pub replication: Option<Arc<Replication>>,
    pub shards: Option<RunningShards>,
    /// These four are there while it serves clients.
    pub groups: Option<Arc<Coordinator>>,
    pub share_states: Option<Arc<StateClient>>,
    catalogs: Option<watch::Receiver<Catalog>>,
    pub links: Option<Arc<Links>>,
    pub remote: Option<Arc<Remote>>,
    pub upload_lags: Option<watch::Receiver<Lags>>,
}

#[derive(Clone, Copy, Default)]
pub enum Stage {
    #[default]
    Recovering,
    Serving,
    Stopping,
}

#[derive(Clone)]
pub struct RunningShards {
    pub handle: ShardHandle<Shard>,
    /// Kept here so that they can be read while a shard is stuck.
    pub budgets: Arc<[Budget]>,
    /// The same, by shard.
    journals: Arc<[Vec<ShardJournal>]>,
}

impl Phase {
    /// The metadata in force, while the broker serves.
    pub fn catalog(&self) -> Option<Catalog> {
        self.catalogs.as_ref().map(|it| it.borrow().clone())
    }

    /// Each directory's journals, in the order of the shards.
    pub fn journals(&self) -> BTreeMap<String, Vec<&JournalStats>> {
        let mut by_dir = BTreeMap::<_, Vec<_>>::new();
        for ShardJournal { dir, stats } in self.shards.iter().flat_map(|it| &*it.journals).flatten()
        {
            by_dir.entry(dir.to_string_lossy().into_owned()).or_default().push(&**stats);
        }
        by_dir
    }
}

impl Status {
    /// It blocks.
    pub fn new(meters: Arc<Meters>, dirs: LogDirs) -> Status {
        let forecaster = Arc::new(Forecaster::new(dirs.clone()));
        Status { meters, dirs, elections: Arc::default(), forecaster, phase: Mutex::default() }
    }

    pub fn phase(&self) -> Phase {
        self.lock().clone()
    }

    pub fn joined(&self, cluster: &Cluster, replication: Arc<Replication>) {
        let mut phase = self.lock();
        phase.cluster = Some(cluster.clone());
        phase.peers = Some(Arc::new(Peers::new(replication.clone(), "status", PEER_PATIENCE)));
        phase.replication = Some(replication);
    }

    pub async fn shards_started(&self, handle: &ShardHandle<Shard>) {
        let mut parts = (Vec::new(), Vec::new());
        for shard in 0..handle.shard_count() {
            parts.extend(
                handle.run(shard, async |it| (it.budget.clone(), it.journals.clone())).await,
            );
        }
        let (budgets, journals) = (parts.0.into(), parts.1.into());
        self.lock().shards = Some(RunningShards { handle: handle.clone(), budgets, journals });
    }

    pub fn serving(
        &self,
        coordinator: Arc<Coordinator>,
        share_states: Arc<StateClient>,
        catalogs: watch::Receiver<Catalog>,
    ) {
        let mut phase = self.lock();
        assert!(matches!(phase.stage, Stage::Recovering), "a node starts once");
        phase.stage = Stage::Serving;
        (phase.groups, phase.catalogs) = (Some(coordinator), Some(catalogs));
        phase.share_states = Some(share_states);
    }

    pub fn linking(&self, links: Arc<Links>) {
        self.lock().links = Some(links);
    }

    pub fn tiering(&self, remote: Arc<Remote>, lags: watch::Receiver<Lags>) {
        let mut phase = self.lock();
        (phase.remote, phase.upload_lags) = (Some(remote), Some(lags));
    }

    /// For a node that is only a controller.
    pub fn voting(&self, cluster: &Cluster) {
        let mut phase = self.lock();
        assert!(matches!(phase.stage, Stage::Recovering), "a node starts once");
        (phase.stage, phase.cluster) = (Stage::Serving, Some(cluster.clone()));
    }

    pub fn draining(&self) {
        let mut phase = self.lock();
        (phase.stage, phase.groups, phase.catalogs) = (Stage::Stopping, None, None);
        (phase.share_states, phase.links) = (None, None);
    }

    /// Must come before the shards stop, or they would be taken for dead.
    pub fn shards_stopping(&self) {
        self.lock().shards = None;
    }

    fn lock(&self) -> MutexGuard<'_, Phase> {
        self.phase.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
