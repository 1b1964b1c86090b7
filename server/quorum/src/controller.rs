//! Runs the controller for as long as this node leads the quorum.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tailrace_config::Settings;
use tailrace_metadata::{
    Answer, Command, Controller, Image, Note, Outcome, Plan, Policies, Policy, Refusal, Timing,
    Topic,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::error::ClusterError;
use crate::raft::{Asked, Cluster};

const TICK_EVERY: Duration = Duration::from_millis(100);

/// How many calls are answered between two looks at the sessions.
const CALLS_PER_TICK: usize = 256;

/// What this node has decided as the controller.
#[derive(Default)]
pub struct Elections {
    /// Every change to a new leader, of partitions with more than one replica.
    pub all: AtomicU64,
    pub unclean: AtomicU64,
}

/// Ends when the quorum stops.
pub async fn run_controller(cluster: Cluster, settings: Arc<Settings>, elections: Arc<Elections>) {
    let (mut calls, mut leadership) = (cluster.take_calls(), cluster.leadership());
    let seat = Seat { cluster, settings, elections, origin: Instant::now() };
    loop {
        let is_leading = leadership.borrow_and_update().is_some();
        let work = async {
            match is_leading {
                true => seat.control(&mut calls).await,
                false => while calls.recv().await.is_some() {},
            }
        };
        tokio::select! {
            biased;
            changed = leadership.changed() => if changed.is_err() { return },
            () = work => return,
        }
    }
}

struct Seat {
    cluster: Cluster,
    settings: Arc<Settings>,
    elections: Arc<Elections>,
    origin: Instant,
}

impl Seat {
    async fn control(&self, calls: &mut mpsc::Receiver<Asked>) {
        let (config, is_alone) = (self.settings.broker().replication, self.cluster.is_alone());
        // A lone broker has no session to lose. Its last process is dead, since this one has the directory.
        let session = if is_alone { Duration::MAX } else { config.session_timeout };
        let timing = Timing { session, rebalance_every: config.rebalance_every };
        let mut controller = Controller::new(self.origin.elapsed(), timing);
        let (mut images, mut asked) = (self.cluster.images(), Vec::new());
        let mut losses = self.cluster.losses();
        // The last controller's death may be why this one runs.
        losses.mark_changed();
        loop {
            tokio::select! {
                count = calls.recv_many(&mut asked, CALLS_PER_TICK) => if count == 0 { return },
                Ok(()) = images.changed(), if !is_alone => {}
                Ok(()) = losses.changed(), if !is_alone => {}
                () = sleep(TICK_EVERY), if !is_alone => {}
            }
            for (call, answer) in asked.drain(..).filter(|(_, answer)| !answer.is_closed()) {
                let (plan, reply) =
                    self.plan(|now, image, policies| controller.handle(now, image, policies, call));
                let reply = match self.commit(plan).await {
                    Ok(()) => reply,
                    Err(Some(refusal)) => Err(refusal),
                    Err(None) => continue,
                };
                let _ = answer.send(Answer { version: images.borrow().version(), reply });
            }
            if !is_alone {
                // Each time, since a dead broker's last heartbeat may have been among those calls.
                for node in self.cluster.dead_nodes() {
                    controller.note_death(self.origin.elapsed(), node);
                }
                let plan = self.plan(|now, image, policies| controller.tick(now, image, policies));
                let _ = self.commit(plan).await;
            }
        }
    }

    fn plan<T>(&self, plan: impl FnOnce(Duration, &Image, Policies) -> T) -> T {
        let (image, settings) = (self.cluster.image(), OnceCell::new());
        let policies = |topic: &Topic| {
            let settings = settings.get_or_init(|| {
                let own = image.broker_configs(Some(self.cluster.node()));
                self.settings.with_dynamic(image.broker_configs(None), own)
            });
            let config = settings.topic(&topic.configs);
            Policy {
                min_isr: config.min_insync_replicas,
                allows_unclean: config.allows_unclean_election,
            }
        };
        plan(self.origin.elapsed(), &image, &policies)
    }

    /// Fails with a refusal only if asking again would not help.
    async fn commit(&self, plan: Plan) -> Result<(), Option<Refusal>> {
        for decision in plan.decisions {
            match self.cluster.write_as_leader(Command::Decide(decision)).await {
                Ok(Outcome::Configs(results)) if results.iter().all(Result::is_ok) => {}
                Err(error @ ClusterError::DiskFull) => return Err(Some(error.into())),
                _ => return Err(None),
            }
        }
        for note in plan.notes {
            match note {
                Note::Routine(line) => tracing::info!("{line}"),
                Note::Warning(line) => tracing::warn!("{line}"),
                Note::Election(line) => {
                    self.elections.all.fetch_add(1, Relaxed);
                    tracing::info!("{line}");
                }
                Note::UncleanElection(line) => {
                    self.elections.unclean.fetch_add(1, Relaxed);
                    tracing::warn!("{line}");
                }
            }
        }
        Ok(())
    }
}
