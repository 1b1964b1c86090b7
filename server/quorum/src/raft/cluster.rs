//! [`Cluster`]: this node's part in the quorum, and its way to whichever node leads.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tailrace_metadata::{
    Answer, Call, Command, FeatureLevel, Image, NodeId, Outcome, RemoteSegments,
};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::answer::answer;
use super::forward::{bounded, to_leader};
use super::frame::Duplex;
use super::host::{Host, Setup};
use super::join::{catch_up, join};
use super::lead::hand_over;
use super::level::is_reached;
use super::lifelines::call_roll;
use super::messages::{Request, Response};
use super::node::{Asked, failed};
use super::session::{Permit, serve};
use super::timing::TIMEOUT;
use crate::error::ClusterError;
use crate::roster::Roster;

const PRODUCER_ID_BLOCK: u32 = 1000;

/// This node's access to the cluster's metadata. Its methods need a tokio runtime with timers.
///
/// When a write returns, the change is durable and [`Cluster::images`] shows it. A write whose
/// future is dropped happens either wholly or not at all.
#[derive(Clone)]
pub struct Cluster {
    pub(super) host: Arc<Host>,
    runtime: Handle,
    /// The unused part of this node's block. A restart forgets it, so no id is given twice.
    producer_ids: Arc<Mutex<Range<i64>>>,
    editing: Arc<Mutex<()>>,
    joined: Arc<OnceLock<Instant>>,
}

impl Cluster {
    /// Opens the store, or creates it. A store that was made for another node, directory or cluster
    /// is refused. Until [`Cluster::join`] returns, the node can only serve peers and shut down.
    pub async fn open(setup: Setup) -> Result<Self, ClusterError> {
        Ok(Self {
            host: Arc::new(Host::open(setup).await?),
            runtime: Handle::current(),
            producer_ids: Arc::default(),
            editing: Arc::default(),
            joined: Arc::default(),
        })
    }

    /// The runtime that opened it, which is kept for the quorum, the controller and heartbeats.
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

    /// Forms the cluster or joins it, and returns once the image holds all that was committed.
    pub async fn join(&self) -> Result<(), ClusterError> {
        self.at_home(join(&self.host)).await?;
        self.host.process.store.wait_for_room(true);
        self.joined.get_or_init(Instant::now);
        Ok(())
    }

    pub(crate) fn time_since_joining(&self) -> Duration {
        self.joined.get_or_init(Instant::now).elapsed()
    }

    pub(crate) fn node(&self) -> NodeId {
        self.host.process.peers.me.node
    }

    /// Serves a connection to the controller listener until it ends.
    pub async fn serve_peer(&self, stream: Box<dyn Duplex>, from: IpAddr, permit: &Permit) {
        serve(&self.host, stream, from, permit).await;
    }

    /// The newest image, marked as seen. The channel closes when the quorum stops, whether by
    /// [`Cluster::shutdown`] or by a storage failure.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.host.published().images
    }

    pub(crate) fn image(&self) -> Arc<Image> {
        self.images().borrow().clone()
    }

    /// The newest record of remote segments. It is at least as new as any image seen before.
    pub fn remote_segments(&self) -> watch::Receiver<Arc<RemoteSegments>> {
        self.host.published().remote_segments
    }

    /// The term in which this node leads, from when its image shows that it has taken over.
    pub fn leadership(&self) -> watch::Receiver<Option<u64>> {
        self.host.process.leadership.subscribe()
    }

    /// Has the leader commit `command`, and waits until it is applied here.
    pub(crate) async fn write(&self, command: Command) -> Result<Outcome, ClusterError> {
        let node = self.host.node()?;
        let write = async {
            match to_leader(&node, Request::Write(command)).await? {
                Response::Written { index, outcome } => node.applied(index).await.map(|()| outcome),
                other => Err(other.into_error()),
            }
        };
        self.at_home(bounded(&node, TIMEOUT, write)).await
    }

    /// A write that is never forwarded.
    pub(crate) async fn write_as_leader(&self, command: Command) -> Result<Outcome, ClusterError> {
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

    /// Held from reading the image, which is then current, to the commit, by changes that build on it.
    pub(crate) async fn turn_to_edit(&self) -> Result<MutexGuard<'_, ()>, ClusterError> {
        let turn = timeout(TIMEOUT, self.editing.lock()).await;
        let turn = turn.map_err(|_| ClusterError::TimedOut(TIMEOUT))?;
        self.catch_up().await?;
        Ok(turn)
    }

    /// A producer id that the cluster has never given out.
    pub async fn next_producer_id(&self) -> Result<i64, ClusterError> {
        let mut block = self.producer_ids.lock().await;
        if block.is_empty() || self.image().has_retired(block.start) {
            let command = Command::AllocateProducerIds { count: PRODUCER_ID_BLOCK };
            if let Outcome::ProducerIds(ids) = self.write(command).await? {
                *block = ids;
            }
        }
        block.next().ok_or_else(|| ClusterError::Quorum("it has no producer ids left".into()))
    }

    /// Delivers `call` to the controller, perhaps more than once, and follows it as it moves.
    /// The local image may not show the answer's version yet.
    pub async fn ask(&self, call: Call, within: Duration) -> Result<Answer, ClusterError> {
        let node = self.host.node()?;
        match self.at_home(bounded(&node, within, to_leader(&node, Request::Call(call)))).await? {
            Response::Answer(answer) => Ok(answer),
            other => Err(other.into_error()),
        }
    }

    /// The controller's end of [`Cluster::ask`]. A call whose sender is dropped is made again.
    /// For all but the first caller, the channel is closed.
    pub(crate) fn take_calls(&self) -> mpsc::Receiver<Asked> {
        self.host.take_calls().unwrap_or_else(|| mpsc::channel(1).1)
    }

    /// If this node leads, lets another voter lead. It gives up after an election timeout or two.
    pub async fn hand_over(&self) {
        if let Ok(node) = self.host.node() {
            self.at_home(hand_over(&node)).await;
        }
    }

    /// Tells the voters that this process is about to end on purpose, so that they do not take it for dead
    /// and its session runs out as usual. It waits no longer than for one dial.
    pub async fn announce_stop(&self) {
        if let Ok(node) = self.host.node() {
            self.at_home(node.peers().announce_stop(&node.cluster_id)).await;
        }
    }

    /// The nodes whose processes this one has just seen die.
    pub(crate) fn dead_nodes(&self) -> Vec<NodeId> {
        self.host.process.peers.presence.dead()
    }

    /// Changes whenever [`Cluster::dead_nodes`] may have.
    pub(crate) fn losses(&self) -> watch::Receiver<()> {
        self.host.process.peers.presence.changes()
    }

    /// If an active broker seems to have just died, waits until it is fenced or turns out to be alive, for up
    /// to half of `controller.quorum.fetch.timeout.ms` from its death.
    ///
    /// A client asks for metadata the moment that it loses a broker. If that broker is still named as a
    /// leader, librdkafka does not ask again for up to a second.
    pub async fn await_failover(&self) {
        let peers = &self.host.process.peers;
        if let Ok(node) = self.host.node() {
            let _ = self.at_home(timeout(peers.timing.roll_call(), call_roll(&node))).await;
        }
        let (mut images, mut losses) = (self.images(), self.losses());
        loop {
            let image = images.borrow_and_update().clone();
            let deaths = peers.presence.possible_deaths().into_iter();
            let first = deaths.filter(|loss| image.is_active(loss.node)).map(|loss| loss.at).min();
            let Some(died_at) = first else { return };
            tokio::select! {
                () = sleep_until(died_at + peers.timing.0 / 2) => return,
                changed = images.changed() => if changed.is_err() { return },
                _ = losses.changed() => {}
            }
        }
    }

    /// Asks the leader.
    pub async fn describe_quorum(&self) -> Result<Roster, ClusterError> {
        let node = self.host.node()?;
        match self.at_home(bounded(&node, TIMEOUT, to_leader(&node, Request::Describe))).await? {
            Response::Roster(roster) => Ok(roster),
            other => Err(other.into_error()),
        }
    }

    /// The cluster's, as far as this node knows.
    pub fn feature_level(&self) -> FeatureLevel {
        self.image().feature_level()
    }

    /// Raises the feature level for good, if every voter and registered broker runs and supports `level`.
    pub async fn raise_feature_level(
        &self,
        level: FeatureLevel,
        validate_only: bool,
    ) -> Result<(), ClusterError> {
        let node = self.host.node()?;
        if is_reached(node.feature_level(), level)? {
            return Ok(());
        }
        let raise = async {
            match to_leader(&node, Request::RaiseLevel { level, validate_only }).await? {
                Response::Index(index) => node.applied(index).await,
                other => Err(other.into_error()),
            }
        };
        self.at_home(bounded(&node, TIMEOUT, raise)).await
    }

    /// Whether no other node can join while this process runs.
    pub fn is_alone(&self) -> bool {
        self.host.process.peers.reach.is_none()
    }

    /// Whether no other node votes, or is listed to.
    pub fn is_only_voter(&self) -> bool {
        self.expected_voters().iter().all(|&voter| voter == self.node())
    }

    /// As far as this node knows.
    pub fn voter_count(&self) -> usize {
        self.host.node().map_or(0, |it| it.metrics().membership_config.voter_ids().count())
    }

    /// Those that vote, and those that this node lists, which may have yet to be taken in.
    pub(crate) fn expected_voters(&self) -> BTreeSet<NodeId> {
        let mut voters: BTreeSet<_> = self.host.process.peers.listed().collect();
        if let Ok(node) = self.host.node() {
            voters.extend(node.metrics().membership_config.voter_ids().map(|it| it.node));
        }
        voters
    }

    /// Asks a voter whether it holds partitions. `None` if it does not say.
    pub(crate) async fn is_broker(&self, voter: NodeId, cluster_id: &str) -> Option<bool> {
        self.host.process.peers.probe_node(voter, cluster_id).await?.is_broker
    }

    /// Stops the quorum and closes the store, for every clone. Later writes fail.
    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        let stopping = async {
            self.host.stop().await?;
            self.host.process.store.close().await.map_err(failed)
        };
        timeout(TIMEOUT, stopping).await.map_err(|_| ClusterError::TimedOut(TIMEOUT))?
    }
}
