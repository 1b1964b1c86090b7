//! [`Cluster`]: turns the broker's requests into commands and waits for their outcome.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tailrace_metadata::{
    Acl, Answer, Call, Command, ConfigChange, ConfigOwner, CredentialChange, Hidden, Image,
    MAX_ACL_BYTES, MAX_ACLS, MAX_PARTITIONS, MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES,
    MAX_REMOTE_OBJECTS, MAX_SCRAM_USERS, MorePartitions, NewTopic, NodeId, Outcome, QuotaChange,
    Refusal, RemoteChange, RemoteSegments, Topic, TopicId, TopicResult, plan_creation,
    plan_deletion, plan_growth, random_id,
};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot, watch};
use tokio::time::Instant;
use uuid::Uuid;

use crate::default_factor::default_factor;
use crate::error::ClusterError;
use crate::raft::{Duplex, Permit, Quorum, Setup, TIMEOUT};
use crate::roster::Roster;

const PRODUCER_ID_BLOCK: u32 = 1000;
/// How often a change of settings is planned again, because another node's came first.
const MAX_PLANS: usize = 32;

/// This node's access to the cluster's metadata. Its methods need a tokio runtime with timers.
///
/// When a write returns, the change is durable and [`Cluster::images`] shows it. A write whose
/// future is dropped happens either wholly or not at all.
#[derive(Clone)]
pub struct Cluster {
    node: NodeId,
    quorum: Arc<Quorum>,
    /// The unused part of this node's block. A restart forgets it, so no id is given twice.
    producer_ids: Arc<Mutex<Range<i64>>>,
    /// Held from reading the image to the commit, by changes that build on what they read.
    editing: Arc<Mutex<()>>,
    joined: Arc<OnceLock<Instant>>,
}

impl Cluster {
    /// Opens and joins, as a node that is alone.
    pub async fn start(
        dir: &std::path::Path,
        node: NodeId,
        directory_id: Uuid,
        cluster_id: &str,
    ) -> Result<Self, ClusterError> {
        let cluster = Self::open(Setup::alone(dir, node, directory_id, cluster_id)).await?;
        cluster.join().await.map(|()| cluster)
    }

    /// Opens the store, or creates it. A store that was made for another node, directory or cluster
    /// is refused. Until [`Cluster::join`] returns, the node can only serve peers and shut down.
    pub async fn open(setup: Setup) -> Result<Self, ClusterError> {
        Ok(Self {
            node: setup.node,
            quorum: Arc::new(Quorum::open(setup).await?),
            producer_ids: Arc::default(),
            editing: Arc::default(),
            joined: Arc::default(),
        })
    }

    /// Forms the cluster or joins it, and returns once the image holds all that was committed.
    pub async fn join(&self) -> Result<(), ClusterError> {
        self.quorum.join().await?;
        self.joined.get_or_init(Instant::now);
        Ok(())
    }

    /// The runtime that opened it, which is kept for the quorum, the controller and heartbeats.
    pub fn runtime(&self) -> &Handle {
        self.quorum.runtime()
    }

    /// The replication factor where `default.replication.factor` is not set. While the cluster forms,
    /// it waits `within` this time for the brokers that are still to come.
    pub async fn default_replication_factor(&self, within: Duration) -> Result<i16, Refusal> {
        default_factor(&self.quorum, *self.joined.get_or_init(Instant::now), within).await
    }

    /// Serves a connection to the controller listener until it ends.
    pub async fn serve_peer(&self, stream: Box<dyn Duplex>, from: IpAddr, permit: &Permit) {
        self.quorum.serve(stream, from, permit).await;
    }

    /// Returns once the image shows every write that any node has answered.
    pub async fn catch_up(&self) -> Result<(), ClusterError> {
        self.quorum.catch_up().await
    }

    /// The newest image, marked as seen. The channel closes when the quorum stops, whether by
    /// [`Cluster::shutdown`] or by a storage failure.
    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.quorum.images()
    }

    /// Creates the acceptable topics in one log entry. The results are in the order of `topics`.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        if let Err(error) = self.catch_up().await {
            return vec![Err(error.into()); topics.len()];
        }
        let plan = plan_creation(&self.image(), topics, || TopicId(random_id()));
        if validate_only {
            return plan;
        }
        let topics = plan.iter().flatten().map(|topic| Topic::clone(topic)).collect();
        self.commit(plan, Command::CreateTopics { topics, partition_limit: MAX_PARTITIONS }).await
    }

    /// Creates topics that exist elsewhere, with their ids and epochs, in one log entry.
    pub async fn adopt_topics(&self, topics: Vec<Topic>) -> Vec<Result<Arc<Topic>, Refusal>> {
        let plan = topics.iter().map(|topic| Ok(Arc::new(topic.clone()))).collect();
        self.commit(plan, Command::CreateTopics { topics, partition_limit: MAX_PARTITIONS }).await
    }

    /// Deletes topics in one log entry, and returns each as it last was, in the order of `ids`.
    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Vec<Result<Arc<Topic>, Refusal>> {
        if let Err(error) = self.catch_up().await {
            return vec![Err(error.into()); ids.len()];
        }
        let plan = plan_deletion(&self.image(), &ids);
        let ids = plan.iter().flatten().map(|topic| topic.id).collect();
        self.commit(plan, Command::DeleteTopics { ids }).await
    }

    /// Adds partitions in one log entry, and returns each topic as it now is, in the given order.
    pub async fn add_partitions(
        &self,
        requests: Vec<MorePartitions>,
        validate_only: bool,
    ) -> Vec<Result<Arc<Topic>, Refusal>> {
        let _turn = match self.turn_to_edit().await {
            Ok(turn) => turn,
            Err(refusal) => return vec![Err(refusal); requests.len()],
        };
        let (growths, plan) = plan_growth(&self.image(), requests);
        if validate_only {
            return plan;
        }
        self.commit(plan, Command::AddPartitions { growths, partition_limit: MAX_PARTITIONS }).await
    }

    /// Commits, in one log entry, the changes that `plan` derives from the newest image. No other
    /// change of the same settings comes between the two, so none is lost: `plan` is asked again if
    /// one does. The results are in `plan`'s order.
    pub async fn change_configs(
        &self,
        mut plan: impl FnMut(&Image) -> Vec<Result<ConfigChange, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<ConfigChange, Refusal>> {
        let turn = self.turn_to_edit().await;
        let mut plans_left = MAX_PLANS;
        loop {
            let image = self.image();
            let mut plan = plan(&image);
            let changes: Vec<ConfigChange> = plan.iter().flatten().cloned().collect();
            let count = changes.len();
            let results = match &turn {
                Err(refusal) => vec![Err(refusal.clone()); count],
                Ok(_) if validate_only || changes.iter().all(|it| image.has(it)) => return plan,
                Ok(_) => {
                    plans_left -= 1;
                    let expected =
                        changes.iter().filter_map(|it| current(&image, it.owner)).collect();
                    match self.quorum.write(Command::SetConfigs { changes, expected }).await {
                        Ok(Outcome::Stale) if plans_left > 0 => continue,
                        written => each_result(count, written),
                    }
                }
            };
            for (planned, result) in plan.iter_mut().filter(|it| it.is_ok()).zip(results) {
                if let Err(refusal) = result {
                    *planned = Err(refusal);
                }
            }
            return plan;
        }
    }

    /// Changes quotas in one log entry. The results are in the order of `changes`.
    pub async fn change_quotas(
        &self,
        changes: Vec<QuotaChange>,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        let (entity_limit, name_bytes_limit) = (MAX_QUOTA_ENTITIES, Some(MAX_QUOTA_NAME_BYTES));
        if validate_only || changes.is_empty() {
            let mut quotas = self.image().quotas().clone();
            let apply = |change| quotas.apply(change, entity_limit, name_bytes_limit);
            return changes.into_iter().map(apply).collect();
        }
        let count = changes.len();
        let command = Command::ChangeQuotas { changes, entity_limit, name_bytes_limit };
        self.write_changes(count, command).await
    }

    /// Changes SCRAM credentials in one log entry. The results are in the order of `changes`.
    pub async fn change_credentials(
        &self,
        changes: Vec<CredentialChange>,
    ) -> Vec<Result<(), Refusal>> {
        if changes.is_empty() {
            return Vec::new();
        }
        let (count, decoy_key) = (changes.len(), Hidden(Uuid::new_v4().into_bytes().into()));
        let command =
            Command::ChangeCredentials { changes, user_limit: MAX_SCRAM_USERS, decoy_key };
        self.write_changes(count, command).await
    }

    /// Creates ACLs in one log entry. The results are in the order of `acls`.
    pub async fn create_acls(&self, acls: Vec<Acl>) -> Vec<Result<(), Refusal>> {
        if acls.is_empty() {
            return Vec::new();
        }
        let count = acls.len();
        let command =
            Command::CreateAcls { acls, count_limit: MAX_ACLS, bytes_limit: MAX_ACL_BYTES };
        self.write_changes(count, command).await
    }

    /// Deletes, in one log entry, those of `acls` that exist.
    pub async fn delete_acls(&self, acls: Vec<Acl>) -> Result<(), ClusterError> {
        if acls.is_empty() {
            return Ok(());
        }
        self.quorum.write(Command::DeleteAcls { acls }).await.map(drop)
    }

    /// The newest record of remote segments. It is at least as new as any image seen before.
    pub fn remote_segments(&self) -> watch::Receiver<Arc<RemoteSegments>> {
        self.quorum.remote_segments()
    }

    /// Changes the remote segments in one log entry. The results are in the order of `changes`.
    pub async fn change_remote(&self, changes: Vec<RemoteChange>) -> Vec<Result<(), Refusal>> {
        if changes.is_empty() {
            return Vec::new();
        }
        let count = changes.len();
        self.write_changes(
            count,
            Command::ChangeRemote { changes, object_limit: MAX_REMOTE_OBJECTS },
        )
        .await
    }

    /// Records that this node has durably removed the files of these deleted topics.
    pub async fn forget_deleted(&self, ids: Vec<TopicId>) -> Result<(), ClusterError> {
        if ids.is_empty() {
            return Ok(());
        }
        self.quorum.write(Command::ForgetDeleted { node: self.node, ids }).await.map(drop)
    }

    /// A producer id that the cluster has never given out.
    pub async fn next_producer_id(&self) -> Result<i64, ClusterError> {
        let mut block = self.producer_ids.lock().await;
        if block.is_empty() {
            let command = Command::AllocateProducerIds { count: PRODUCER_ID_BLOCK };
            if let Outcome::ProducerIds(ids) = self.quorum.write(command).await? {
                *block = ids;
            }
        }
        block.next().ok_or_else(|| ClusterError::Quorum("it has no producer ids left".into()))
    }

    /// Passes over the next `count` producer ids, with a log entry for every 2^32.
    pub async fn skip_producer_ids(&self, mut count: i64) -> Result<(), ClusterError> {
        while count > 0 {
            let step = u32::try_from(count).unwrap_or(u32::MAX);
            self.quorum.write(Command::AllocateProducerIds { count: step }).await?;
            count -= i64::from(step);
        }
        Ok(())
    }

    /// The term in which this node leads, from when its image shows that it has taken over.
    pub fn leadership(&self) -> watch::Receiver<Option<u64>> {
        self.quorum.leadership()
    }

    /// A write that is never forwarded.
    pub(super) async fn write_as_leader(&self, command: Command) -> Result<Outcome, ClusterError> {
        self.quorum.write_as_leader(command).await
    }

    /// Delivers `call` to the controller, perhaps more than once, and follows it as it moves.
    /// The local image may not show the answer's version yet.
    pub async fn ask(&self, call: Call, within: Duration) -> Result<Answer, ClusterError> {
        self.quorum.ask(call, within).await
    }

    /// The controller's end of [`Cluster::ask`]. A call whose sender is dropped is made again.
    /// For all but the first caller, the channel is closed.
    pub(super) fn take_calls(&self) -> mpsc::Receiver<(Call, oneshot::Sender<Answer>)> {
        self.quorum.take_calls()
    }

    /// If this node leads, lets another voter lead. It gives up after an election timeout or two.
    pub async fn hand_over(&self) {
        self.quorum.hand_over().await;
    }

    /// Asks the leader.
    pub async fn describe_quorum(&self) -> Result<Roster, ClusterError> {
        self.quorum.describe().await
    }

    /// Whether no other node can join while this process runs.
    pub fn is_alone(&self) -> bool {
        self.quorum.is_alone()
    }

    /// As far as this node knows.
    pub fn voter_count(&self) -> usize {
        self.quorum.voter_count()
    }

    /// Whether no other node votes, or is listed to.
    pub fn is_only_voter(&self) -> bool {
        self.quorum.expected_voters().iter().all(|&voter| voter == self.node)
    }

    /// Stops the quorum and closes the store, for every clone. Later writes fail.
    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        self.quorum.shutdown().await
    }

    fn image(&self) -> Arc<Image> {
        self.images().borrow().clone()
    }

    /// With an image that is current.
    async fn turn_to_edit(&self) -> Result<MutexGuard<'_, ()>, Refusal> {
        let turn = tokio::time::timeout(TIMEOUT, self.editing.lock()).await;
        let turn = turn.map_err(|_| ClusterError::TimedOut(TIMEOUT))?;
        self.catch_up().await?;
        Ok(turn)
    }

    async fn write_changes(&self, count: usize, command: Command) -> Vec<Result<(), Refusal>> {
        each_result(count, self.quorum.write(command).await)
    }

    /// Logs `command`, which holds the accepted part of `plan`, and puts its results in their place.
    async fn commit(&self, mut plan: Vec<TopicResult>, command: Command) -> Vec<TopicResult> {
        if plan.iter().all(Result::is_err) {
            return plan;
        }
        let accepted = plan.iter_mut().filter(|planned| planned.is_ok());
        let refusal = Refusal::from(match self.quorum.write(command).await {
            Ok(Outcome::Topics(results)) => {
                accepted.zip(results).for_each(|(planned, result)| *planned = result);
                return plan;
            }
            Ok(other) => ClusterError::Quorum(format!("a topic change gave {other:?}").into()),
            Err(error) => error,
        });
        accepted.for_each(|planned| *planned = Err(refusal.clone()));
        plan
    }
}

fn each_result(count: usize, written: Result<Outcome, ClusterError>) -> Vec<Result<(), Refusal>> {
    let error = match written {
        Ok(Outcome::Configs(results)) => return results,
        Ok(Outcome::Stale) => ClusterError::Quorum("other changes kept coming first".into()),
        Ok(other) => ClusterError::Quorum(format!("a settings change gave {other:?}").into()),
        Err(error) => error,
    };
    vec![Err(error.into()); count]
}

/// All of an owner's dynamic settings, if it exists.
fn current(image: &Image, owner: ConfigOwner) -> Option<ConfigChange> {
    let configs = match owner {
        ConfigOwner::Topic(id) => &image.topic_by_id(id)?.configs,
        ConfigOwner::Broker(node) => image.broker_configs(Some(node)),
        ConfigOwner::Cluster => image.broker_configs(None),
    };
    Some(ConfigChange { owner, configs: configs.clone() })
}
