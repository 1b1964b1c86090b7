//! Whether the node serves, and the cluster can do without another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_config::Settings;
use tailrace_metadata::{Ailment, NodeId};
use tailrace_quorum::Roster;
use tailrace_report::health::Quorum;
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use super::liveness::{Verdict, liveness};
use super::rejoining::Rejoining;
use crate::catalog::Catalog;
use crate::observe::status::{Stage, Status};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// An election takes about one `controller.quorum.fetch.timeout.ms`, and must not count as an outage.
const LOST_AFTER_FETCH_TIMEOUTS: u32 = 2;

/// How long a verdict waits to hear whether this node votes.
const ROSTER_WITHIN: Duration = Duration::from_secs(2);

pub struct Readiness {
    node: NodeId,
    /// It is listed as a voter, and has not yet been seen to be one.
    awaits_vote: AtomicBool,
    status: Arc<Status>,
    quorum: watch::Sender<Quorum>,
    rejoining: Mutex<Rejoining>,
}

impl Readiness {
    /// Keeps asking the controller until the current runtime ends, since a node that is cut off is
    /// told nothing.
    pub fn start(status: Arc<Status>, settings: &Settings) -> Arc<Readiness> {
        let config = settings.broker();
        let readiness = Arc::new(Readiness {
            node: NodeId(config.node_id),
            awaits_vote: config.quorum.voters.contains_key(&config.node_id).into(),
            status,
            quorum: watch::Sender::default(),
            rejoining: Mutex::default(),
        });
        let patience = config.quorum.fetch_timeout * LOST_AFTER_FETCH_TIMEOUTS;
        tokio::spawn(readiness.clone().watch(patience));
        readiness
    }

    /// What last came of asking the controller.
    pub fn quorum(&self) -> Quorum {
        self.quorum.borrow().clone()
    }

    pub async fn verdict(&self) -> Verdict {
        liveness(&self.status).await?;
        let dirs = &self.status.dirs;
        let (online, all) = (dirs.iter().filter(|it| it.is_online()).count(), dirs.len());
        let hung = dirs.iter().filter(|it| it.ailment() == Some(Ailment::Hung)).count();
        let phase = self.status.phase();
        match phase.stage {
            Stage::Recovering if phase.cluster.is_none() => {
                Err("joining the metadata quorum".into())
            }
            Stage::Recovering => Err("recovering".into()),
            Stage::Stopping => Err("stopping".into()),
            Stage::Serving if online == 0 => Err("every log directory is offline".into()),
            Stage::Serving if hung >= online => Err("every log directory hangs".into()),
            Stage::Serving if matches!(self.quorum(), Quorum::Lost) => {
                Err("no metadata quorum".into())
            }
            Stage::Serving if self.lacks_vote().await => Err("not yet a voter".into()),
            Stage::Serving if online < all => {
                self.check_in_step().await?;
                Ok(format!("serving, with {online} of {all} log directories online"))
            }
            Stage::Serving => self.check_in_step().await.map(|()| "serving".into()),
        }
    }

    async fn lacks_vote(&self) -> bool {
        let Some(cluster) = self.status.phase().cluster.filter(|it| !it.is_alone()) else {
            return false;
        };
        if self.awaits_vote.load(Relaxed)
            && let Ok(Ok(roster)) = timeout(ROSTER_WITHIN, cluster.describe_quorum()).await
        {
            self.note_vote(&roster);
        }
        self.awaits_vote.load(Relaxed)
    }

    fn note_vote(&self, roster: &Roster) {
        self.awaits_vote.fetch_and(!roster.has_vote(self.node), Relaxed);
    }

    async fn check_in_step(&self) -> Result<(), String> {
        let mut rejoining = self.rejoining.lock().await;
        let Some(catalog) = self.status.phase().catalog() else { return Ok(()) };
        if !is_active(&catalog) {
            return Err("not active in the cluster".into());
        }
        match rejoining.count(&catalog).await {
            0 => Ok(()),
            1 => Err("catching up on 1 partition".into()),
            count => Err(format!("catching up on {count} partitions")),
        }
    }

    async fn watch(self: Arc<Self>, patience: Duration) {
        loop {
            sleep(LOOK_EVERY).await;
            let Some(cluster) = self.status.phase().cluster.filter(|it| !it.is_alone()) else {
                continue;
            };
            // So that the verdict does not depend on when it was last asked for.
            let _ = self.check_in_step().await;
            self.quorum.send_replace(match timeout(patience, cluster.describe_quorum()).await {
                Ok(Ok(roster)) => {
                    self.note_vote(&roster);
                    led(&roster)
                }
                _ => Quorum::Lost,
            });
        }
    }
}

fn is_active(catalog: &Catalog) -> bool {
    catalog.own_epoch.is_some()
        && catalog.image.is_active(NodeId(catalog.settings.broker().node_id))
}

/// By the controller's clock, which may differ from this node's.
fn led(roster: &Roster) -> Quorum {
    let leader = roster.voters.iter().find(|voter| voter.node == roster.leader);
    let Some(now_ms) = leader.and_then(|it| it.last_contact_ms) else { return Quorum::Unknown };
    let voters = roster.voters.iter();
    Quorum::Led(voters.map(|it| (it.node.0, it.last_contact_ms.map(|at| now_ms - at))).collect())
}
