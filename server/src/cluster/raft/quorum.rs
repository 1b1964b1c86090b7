//! Starts, writes to and stops this node's Raft instance. No wait here outlasts [`TIMEOUT`].

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use openraft::{Config, EmptyNode, ServerState, SnapshotPolicy};
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use super::log::Log;
use super::machine::Machine;
use super::network::NoPeers;
use super::records::Owner;
use super::store::{BeforeWrite, Store};
use super::types::{RaftId, Types};
use crate::cluster::command::{Command, Outcome};
use crate::cluster::controller::{Answer, Call};
use crate::cluster::error::ClusterError;
use crate::cluster::image::Image;
use crate::cluster::model::NodeId;
use crate::cluster::roster::{Member, Roster};

pub const TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the log, and so the entries that a start replays.
pub(super) const ENTRIES_PER_SNAPSHOT: u64 = 256;
pub(super) const ENTRIES_KEPT_BEHIND_SNAPSHOT: u64 = 32;

type Raft = openraft::Raft<Types, Machine>;

pub struct Quorum {
    /// Taken at shutdown, because some of openraft's tasks live as long as its handle.
    raft: Mutex<Option<Raft>>,
    store: Store,
    images: watch::Receiver<Arc<Image>>,
    id: RaftId,
    leadership: watch::Sender<Option<u64>>,
    calls: mpsc::Sender<(Call, oneshot::Sender<Answer>)>,
    untaken: Mutex<Option<mpsc::Receiver<(Call, oneshot::Sender<Answer>)>>>,
}

impl Quorum {
    /// Returns once this node leads and has applied its whole log. On failure the store is closed.
    pub async fn start(
        dir: &Path,
        node: NodeId,
        directory: Uuid,
        cluster_id: &str,
        before_write: BeforeWrite,
    ) -> Result<Self, ClusterError> {
        let owner = Owner { id: RaftId { node, directory }, cluster_id: cluster_id.to_owned() };
        let cannot_open = |cause| ClusterError::Open { dir: dir.to_owned(), cause };
        let store = Store::open(dir, owner.clone(), before_write).await.map_err(cannot_open)?;
        let machine = Machine::load(store.clone()).await.map_err(cannot_open)?;
        let images = machine.images();
        let config = Arc::new(config().validate().map_err(failed)?);
        let raft = Raft::new(owner.id, config, NoPeers, Log(store.clone()), machine);
        let raft = raft.await.map_err(failed)?;
        let (calls, untaken) = mpsc::channel(256);
        let quorum = Self {
            raft: Mutex::new(Some(raft.clone())),
            store,
            images,
            id: owner.id,
            leadership: watch::Sender::new(None),
            calls,
            untaken: Mutex::new(Some(untaken)),
        };
        match bounded(take_over(raft, owner)).await {
            Ok(term) => {
                quorum.leadership.send_replace(Some(term));
                Ok(quorum)
            }
            Err(error) => {
                // The first failure is the one to report.
                let _ = quorum.shutdown().await;
                Err(error)
            }
        }
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        let mut images = self.images.clone();
        images.mark_unchanged();
        images
    }

    /// Commits and applies `command`.
    pub async fn write(&self, command: Command) -> Result<Outcome, ClusterError> {
        let raft = self.raft().clone().ok_or(ClusterError::Stopped)?;
        bounded(async {
            // A write that met a full disk would stop Raft for good.
            if !self.store.has_room().await {
                return Err(ClusterError::DiskFull);
            }
            match raft.client_write(command).await {
                Ok(response) => Ok(response.data),
                Err(_) if self.raft().is_none() => Err(ClusterError::Stopped),
                Err(error) => Err(failed(error)),
            }
        })
        .await
    }

    pub fn leadership(&self) -> watch::Receiver<Option<u64>> {
        self.leadership.subscribe()
    }

    pub async fn write_as_leader(&self, command: Command) -> Result<Outcome, ClusterError> {
        self.write(command).await
    }

    pub async fn ask(&self, call: Call, within: Duration) -> Result<Answer, ClusterError> {
        let asking = async {
            loop {
                let (answer, answered) = oneshot::channel();
                self.calls.send((call.clone(), answer)).await.map_err(|_| ClusterError::Stopped)?;
                if let Ok(answer) = answered.await {
                    return Ok(answer);
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(within, asking).await.map_err(|_| ClusterError::TimedOut(within))?
    }

    pub fn take_calls(&self) -> mpsc::Receiver<(Call, oneshot::Sender<Answer>)> {
        let calls = self.untaken.lock().unwrap_or_else(PoisonError::into_inner).take();
        calls.unwrap_or_else(|| mpsc::channel(1).1)
    }

    pub async fn hand_over(&self) {}

    pub async fn describe(&self) -> Result<Roster, ClusterError> {
        let raft = self.raft().clone().ok_or(ClusterError::Stopped)?;
        let now = raft.wait(Some(TIMEOUT)).metrics(|_| true, "describe").await.map_err(failed)?;
        let RaftId { node, directory } = self.id;
        let voters = vec![Member {
            node,
            directory,
            matched: now.last_log_index,
            last_contact_ms: None,
            endpoint: None,
        }];
        let committed = now.last_applied.map_or(0, |it| it.index);
        Ok(Roster {
            leader: node,
            term: now.current_term,
            committed,
            voters,
            observers: Vec::new(),
        })
    }

    pub fn is_alone(&self) -> bool {
        true
    }

    pub fn voter_count(&self) -> usize {
        1
    }

    pub fn directory_id(&self) -> Uuid {
        self.id.directory
    }

    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        let raft = self.raft().take();
        self.leadership.send_replace(None);
        bounded(async {
            if let Some(raft) = raft {
                raft.shutdown().await.map_err(failed)?;
            }
            // openraft does not join the tasks that apply entries and build snapshots.
            let mut images = self.images();
            while images.changed().await.is_ok() {}
            self.store.close().await.map_err(failed)
        })
        .await
    }

    #[cfg(test)]
    pub(super) fn log(&self) -> Log {
        Log(self.store.clone())
    }

    fn raft(&self) -> MutexGuard<'_, Option<Raft>> {
        self.raft.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn config() -> Config {
    Config {
        cluster_name: "metadata".to_owned(),
        // A lone voter has nobody to send heartbeats to or to time out on, so no timer runs.
        enable_tick: false,
        // Every start is a new term, whose first entry commits whatever the last one left.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(ENTRIES_PER_SNAPSHOT),
        max_in_snapshot_log_to_keep: ENTRIES_KEPT_BEHIND_SNAPSHOT,
        ..Config::default()
    }
}

/// Forms the quorum if it is new, and wins its election without waiting for a timeout.
async fn take_over(raft: Raft, Owner { id, cluster_id }: Owner) -> Result<u64, ClusterError> {
    if raft.is_initialized().await.map_err(failed)? {
        raft.trigger().elect(false).await.map_err(failed)?;
    } else {
        raft.initialize(BTreeMap::from([(id, EmptyNode {})])).await.map_err(failed)?;
    }
    let wait = raft.wait(Some(TIMEOUT));
    let elected =
        wait.metrics(|now| now.state == ServerState::Leader || now.running_state.is_err(), "lead");
    elected.await.map_err(failed)?.running_state.map_err(failed)?;
    let command = Command::TakeOver { controller: id.node, cluster_id };
    raft.client_write(command).await.map(|it| it.log_id.leader_id.term).map_err(failed)
}

async fn bounded<T>(
    work: impl Future<Output = Result<T, ClusterError>>,
) -> Result<T, ClusterError> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| ClusterError::TimedOut(TIMEOUT))?
}

fn failed(error: impl Error + Send + Sync + 'static) -> ClusterError {
    ClusterError::Quorum(Box::new(error))
}
