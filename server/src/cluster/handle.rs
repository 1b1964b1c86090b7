//! [`Cluster`]: turns the broker's requests into commands and waits for their outcome.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, mpsc, oneshot, watch};
use uuid::Uuid;

use super::acls::{Acl, MAX_ACL_BYTES, MAX_ACLS};
use super::command::{Command, Outcome, TopicResult};
use super::controller::{Answer, Call};
use super::credentials::{CredentialChange, Hidden, MAX_SCRAM_USERS};
use super::error::{ClusterError, Refusal};
use super::growth::plan_growth;
use super::image::Image;
use super::model::{ConfigChange, MorePartitions, NewTopic, NodeId, Topic, TopicId, random_id};
use super::quotas::{MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES, QuotaChange};
use super::raft::{BeforeWrite, Quorum, TIMEOUT};
use super::roster::Roster;
use super::topics::{MAX_PARTITIONS, plan_creation, plan_deletion};

const PRODUCER_ID_BLOCK: u32 = 1000;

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
    /// It is true while the last of them may yet commit, as after a time-out.
    editing: Arc<Mutex<bool>>,
}

impl Cluster {
    /// [`Cluster::start_with`], with nothing to do before a write.
    #[cfg(test)]
    pub async fn start(
        dir: &Path,
        node: NodeId,
        directory_id: Uuid,
        cluster_id: &str,
    ) -> Result<Self, ClusterError> {
        Self::start_with(dir, node, directory_id, cluster_id, Arc::new(|| true)).await
    }

    /// Opens the store in `dir`, or creates it, and returns once the image holds all that was
    /// committed. A store that was made for another node, directory or cluster is refused.
    pub async fn start_with(
        dir: &Path,
        node: NodeId,
        directory_id: Uuid,
        cluster_id: &str,
        before_write: BeforeWrite,
    ) -> Result<Self, ClusterError> {
        let quorum = Quorum::start(dir, node, directory_id, cluster_id, before_write).await?;
        Ok(Self {
            node,
            quorum: Arc::new(quorum),
            producer_ids: Arc::default(),
            editing: Arc::default(),
        })
    }

    /// Registers as releases with no controller did.
    #[cfg(test)]
    pub async fn register_broker(&self, broker: super::BrokerMeta) -> Result<(), ClusterError> {
        self.quorum.write(Command::RegisterBroker(broker)).await.map(drop)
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
        let plan = plan_creation(&self.image(), topics, || TopicId(random_id()));
        if validate_only {
            return plan;
        }
        let topics = plan.iter().flatten().map(|topic| Topic::clone(topic)).collect();
        self.commit(plan, Command::CreateTopics { topics, partition_limit: MAX_PARTITIONS }).await
    }

    /// Deletes topics in one log entry, and returns each as it last was, in the order of `ids`.
    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Vec<Result<Arc<Topic>, Refusal>> {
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
    /// change of settings comes between the two, so none is lost. The results are in `plan`'s order.
    pub async fn change_configs(
        &self,
        plan: impl FnOnce(&Image) -> Vec<Result<ConfigChange, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<ConfigChange, Refusal>> {
        let mut turn = self.turn_to_edit().await;
        let image = self.image();
        let mut plan = plan(&image);
        let changes: Vec<ConfigChange> = plan.iter().flatten().cloned().collect();
        let results = match &mut turn {
            Err(refusal) => vec![Err(refusal.clone()); changes.len()],
            Ok(_) if validate_only || changes.iter().all(|change| image.has(change)) => {
                return plan;
            }
            Ok(is_unsettled) => {
                **is_unsettled = true;
                let results =
                    self.write_changes(changes.len(), Command::SetConfigs { changes }).await;
                **is_unsettled = results.iter().any(Result::is_err);
                results
            }
        };
        for (planned, result) in plan.iter_mut().filter(|it| it.is_ok()).zip(results) {
            if let Err(refusal) = result {
                *planned = Err(refusal);
            }
        }
        plan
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
    pub fn take_calls(&self) -> mpsc::Receiver<(Call, oneshot::Sender<Answer>)> {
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

    pub fn directory_id(&self) -> Uuid {
        self.quorum.directory_id()
    }

    /// Stops the quorum and closes the store, for every clone. Later writes fail.
    pub async fn shutdown(&self) -> Result<(), ClusterError> {
        self.quorum.shutdown().await
    }

    fn image(&self) -> Arc<Image> {
        self.images().borrow().clone()
    }

    async fn turn_to_edit(&self) -> Result<MutexGuard<'_, bool>, Refusal> {
        let turn = tokio::time::timeout(TIMEOUT, self.editing.lock()).await;
        let mut is_unsettled = turn.map_err(|_| ClusterError::TimedOut(TIMEOUT))?;
        if *is_unsettled {
            // Once an empty change has committed behind that one, the image is final.
            self.quorum.write(Command::SetConfigs { changes: Vec::new() }).await?;
            *is_unsettled = false;
        }
        Ok(is_unsettled)
    }

    async fn write_changes(&self, count: usize, command: Command) -> Vec<Result<(), Refusal>> {
        let error = match self.quorum.write(command).await {
            Ok(Outcome::Configs(results)) => return results,
            Ok(other) => ClusterError::Quorum(format!("a settings change gave {other:?}").into()),
            Err(error) => error,
        };
        vec![Err(error.into()); count]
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
