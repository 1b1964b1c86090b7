//! [`Remote`]: the list of remote segments and the store together, for any thread.

use std::sync::Arc;

use kafka_protocol::ResponseError::NotLeaderOrFollower;
use tailrace_config::{Settings, keys};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{
    AttemptId, Image, NodeId, PartitionKey, Refusal, RemoteChange, RemoteSegments, Step,
};
use tailrace_quorum::Cluster;
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::access::Access;
use crate::store::Traffic;

/// A broker with no store has one too, since topics that were tiered before may still be.
pub struct Remote {
    pub(crate) access: Option<Arc<Access>>,
    pub(crate) cluster: Cluster,
    /// Raft's connections must belong to its own threads.
    pub(crate) control: Handle,
    segments: watch::Receiver<Arc<RemoteSegments>>,
    images: watch::Receiver<Arc<Image>>,
}

impl Remote {
    /// Must be called on the control runtime, once the node has joined.
    pub fn new(cluster: Cluster, access: Option<Arc<Access>>) -> Remote {
        let (segments, images) = (cluster.remote_segments(), cluster.images());
        Remote { access, cluster, control: Handle::current(), segments, images }
    }

    pub fn segments(&self) -> Arc<RemoteSegments> {
        self.segments.borrow().clone()
    }

    pub fn has_store(&self) -> bool {
        self.access.is_some()
    }

    pub fn traffic(&self) -> Option<&Traffic> {
        self.access.as_ref().map(|access| &access.store.traffic)
    }

    /// What the cache's chunks take.
    pub fn cache_bytes(&self) -> usize {
        self.access.as_ref().map_or(0, |access| access.cache.pool.used_bytes())
    }

    /// The active broker with the lowest id.
    pub(crate) fn first_broker(&self) -> Option<NodeId> {
        let image = self.images.borrow();
        image.brokers().map(|broker| broker.id).find(|&id| image.is_active(id))
    }

    /// Whether the partition is still in this epoch, as far as this node knows.
    pub(crate) fn is_current(&self, key: PartitionKey, epoch: LeaderEpoch) -> bool {
        self.images.borrow().partition(key).is_some_and(|it| it.leader_epoch == epoch)
    }

    /// `None` if the topic has been deleted.
    pub(crate) fn object_key(&self, key: PartitionKey, id: AttemptId) -> Option<String> {
        let image = self.images.borrow();
        Some(id.key(image.cluster_id(), &image.topic_by_id(key.topic)?.name, key))
    }

    pub fn set_throttles(&self, settings: &Settings) {
        if let Some(access) = &self.access {
            access.copy_throttle.set(settings.throttle(keys::REMOTE_COPY_RATE));
            access.fetch_throttle.set(settings.throttle(keys::REMOTE_FETCH_RATE));
        }
    }

    /// Commits changes in one entry. After an error, one may yet take effect.
    pub(crate) async fn commit(&self, changes: Vec<RemoteChange>) -> Vec<Result<(), Refusal>> {
        let cluster = self.cluster.clone();
        let task = self.control.spawn(async move { cluster.change_remote(changes).await });
        task.await.unwrap_or_default()
    }

    /// Commits one step of a partition's leader.
    pub(crate) async fn step(
        &self,
        key: PartitionKey,
        epoch: LeaderEpoch,
        step: Step,
    ) -> Result<(), Refusal> {
        let stopped = || Refusal::new(NotLeaderOrFollower, "the broker is stopping");
        self.commit(vec![RemoteChange::Led { key, epoch, step }]).await.pop().ok_or_else(stopped)?
    }

    /// Drops what is remote, or on its way there, before `start`.
    pub async fn trim(
        &self,
        key: PartitionKey,
        epoch: LeaderEpoch,
        start: Offset,
    ) -> Result<(), Refusal> {
        match self.segments().partition(key).is_some_and(|it| it.reaches_below(start)) {
            true => self.step(key, epoch, Step::Trim(start)).await,
            false => Ok(()),
        }
    }
}
