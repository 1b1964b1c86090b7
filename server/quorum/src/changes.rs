//! Turns the broker's requests into commands, and waits for their outcome.

use std::sync::Arc;

use tailrace_metadata::{
    Acl, Command, ConfigChange, ConfigOwner, CredentialChange, FeatureLevel, Hidden, Image,
    LinkChange, MAX_ACL_BYTES, MAX_ACLS, MAX_PARTITIONS, MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES,
    MAX_REMOTE_OBJECTS, MAX_SCRAM_USERS, MorePartitions, NewTopic, Outcome, QuotaChange, Refusal,
    RemoteChange, Topic, TopicId, TopicResult, plan_creation, plan_deletion, plan_growth,
    random_id,
};
use uuid::Uuid;

use crate::error::ClusterError;
use crate::raft::Cluster;

/// How often a change of settings is planned again, because another node's came first.
const MAX_PLANS: usize = 32;

/// One for each change, in their order.
type Results = Vec<Result<(), Refusal>>;

/// # Changes
///
/// Each takes one log entry for all that it is given, and answers for each item in their order.
impl Cluster {
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<TopicResult> {
        if let Err(error) = self.catch_up().await {
            return vec![Err(error.into()); topics.len()];
        }
        let mut plan = plan_creation(&self.image(), topics, || TopicId(random_id()));
        self.refuse_below_level(&mut plan, |level, topic| level.allows_settings(&topic.configs));
        if validate_only {
            return plan;
        }
        let topics = plan.iter().flatten().map(|topic| Topic::clone(topic)).collect();
        self.commit(plan, Command::CreateTopics { topics, partition_limit: MAX_PARTITIONS }).await
    }

    /// Creates topics that exist elsewhere, with their ids and epochs.
    pub async fn adopt_topics(&self, topics: Vec<Topic>) -> Vec<TopicResult> {
        let plan = topics.iter().map(|topic| Ok(Arc::new(topic.clone()))).collect();
        self.commit(plan, Command::CreateTopics { topics, partition_limit: MAX_PARTITIONS }).await
    }

    /// Returns each topic as it last was.
    pub async fn delete_topics(&self, ids: Vec<TopicId>) -> Vec<TopicResult> {
        if let Err(error) = self.catch_up().await {
            return vec![Err(error.into()); ids.len()];
        }
        let plan = plan_deletion(&self.image(), &ids);
        let ids = plan.iter().flatten().map(|topic| topic.id).collect();
        self.commit(plan, Command::DeleteTopics { ids }).await
    }

    /// Returns each topic as it now is.
    pub async fn add_partitions(
        &self,
        requests: Vec<MorePartitions>,
        validate_only: bool,
    ) -> Vec<TopicResult> {
        let _turn = match self.turn_to_edit().await {
            Ok(turn) => turn,
            Err(error) => return vec![Err(error.into()); requests.len()],
        };
        let (growths, plan) = plan_growth(&self.image(), requests);
        if validate_only {
            return plan;
        }
        self.commit(plan, Command::AddPartitions { growths, partition_limit: MAX_PARTITIONS }).await
    }

    /// Commits the changes that `plan` derives from the newest image. No other change of the same
    /// settings comes between the two, so none is lost: `plan` is asked again if one does.
    pub async fn change_configs(
        &self,
        mut plan: impl FnMut(&Image) -> Vec<Result<ConfigChange, Refusal>>,
        validate_only: bool,
    ) -> Vec<Result<ConfigChange, Refusal>> {
        let turn = self.turn_to_edit().await.map_err(Refusal::from);
        let mut plans_left = MAX_PLANS;
        loop {
            let image = self.image();
            let mut plan = plan(&image);
            self.refuse_below_level(&mut plan, |level, change| match change.owner {
                ConfigOwner::Group(_) => {
                    level.allows(FeatureLevel::CONSUMER_GROUPS, "A setting of a group")
                }
                _ => level.allows_settings(&change.configs),
            });
            let changes: Vec<ConfigChange> = plan.iter().flatten().cloned().collect();
            let count = changes.len();
            let results = match &turn {
                Err(refusal) => vec![Err(refusal.clone()); count],
                Ok(_) if validate_only || changes.iter().all(|it| image.has(it)) => return plan,
                Ok(_) => {
                    plans_left -= 1;
                    let current = |ConfigChange { owner, .. }: &ConfigChange| {
                        Some(ConfigChange {
                            owner: owner.clone(),
                            configs: image.configs(owner)?.clone(),
                        })
                    };
                    let expected = changes.iter().filter_map(current).collect();
                    match self.write_asked(Command::SetConfigs { changes, expected }).await {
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

    pub async fn change_quotas(&self, changes: Vec<QuotaChange>, validate_only: bool) -> Results {
        let (entity_limit, name_bytes_limit) = (MAX_QUOTA_ENTITIES, Some(MAX_QUOTA_NAME_BYTES));
        if validate_only {
            let mut quotas = self.image().quotas().clone();
            let apply = |change| quotas.apply(change, entity_limit, name_bytes_limit);
            return changes.into_iter().map(apply).collect();
        }
        let count = changes.len();
        let command = Command::ChangeQuotas { changes, entity_limit, name_bytes_limit };
        self.write_changes(count, command).await
    }

    pub async fn change_credentials(&self, changes: Vec<CredentialChange>) -> Results {
        let (count, decoy_key) = (changes.len(), Hidden(Uuid::new_v4().into_bytes().into()));
        let command =
            Command::ChangeCredentials { changes, user_limit: MAX_SCRAM_USERS, decoy_key };
        self.write_changes(count, command).await
    }

    pub async fn create_acls(&self, acls: Vec<Acl>) -> Results {
        let count = acls.len();
        let command =
            Command::CreateAcls { acls, count_limit: MAX_ACLS, bytes_limit: MAX_ACL_BYTES };
        self.write_changes(count, command).await
    }

    /// Deletes those of `acls` that exist.
    pub async fn delete_acls(&self, acls: Vec<Acl>) -> Result<(), ClusterError> {
        if acls.is_empty() {
            return Ok(());
        }
        self.write(Command::DeleteAcls { acls }).await.map(drop)
    }

    pub async fn change_links(&self, changes: Vec<LinkChange>) -> Results {
        let count = changes.len();
        each_result(count, self.write_asked(Command::ChangeLinks(changes)).await)
    }

    /// Refuses `what` unless the cluster has the level that it needs, or can rise to it unasked.
    pub fn allows(&self, needed: FeatureLevel, what: &str) -> Result<(), Refusal> {
        if self.is_only_node() { Ok(()) } else { self.feature_level().allows(needed, what) }
    }

    pub async fn change_remote(&self, changes: Vec<RemoteChange>) -> Results {
        let count = changes.len();
        let command = Command::ChangeRemote { changes, object_limit: MAX_REMOTE_OBJECTS };
        self.write_changes(count, command).await
    }

    /// Records that this node has durably removed the files of these deleted topics.
    pub async fn forget_deleted(&self, ids: Vec<TopicId>) -> Result<(), ClusterError> {
        if ids.is_empty() {
            return Ok(());
        }
        self.write(Command::ForgetDeleted { node: self.node(), ids }).await.map(drop)
    }

    /// Passes over the next `count` producer ids, with a log entry for every 2^32.
    pub async fn skip_producer_ids(&self, mut count: i64) -> Result<(), ClusterError> {
        while count > 0 {
            let step = u32::try_from(count).unwrap_or(u32::MAX);
            self.write(Command::AllocateProducerIds { count: step }).await?;
            count -= i64::from(step);
        }
        Ok(())
    }

    /// Whether this node is the whole cluster, though others may be able to join.
    fn is_only_node(&self) -> bool {
        self.is_only_voter() && self.image().brokers().all(|broker| broker.id == self.node())
    }

    /// Refuses each part of `plan` whose settings are above the level that [`Self::write_asked`] can reach.
    fn refuse_below_level<T>(
        &self,
        plan: &mut [Result<T, Refusal>],
        check: impl Fn(FeatureLevel, &T) -> Result<(), Refusal>,
    ) {
        let level = self.feature_level();
        if level == FeatureLevel::NEWEST || self.is_only_node() {
            return;
        }
        for planned in plan {
            if let Ok(Err(refusal)) = planned.as_ref().map(|it| check(level, it)) {
                *planned = Err(refusal);
            }
        }
    }

    /// Logs what a user has asked for. With no other node to wait for, asking raises the level as needed.
    async fn write_asked(&self, command: Command) -> Result<Outcome, ClusterError> {
        let needed = command.level();
        if needed > self.feature_level() && self.is_only_node() {
            self.raise_feature_level(needed, false).await?;
        }
        self.write(command).await
    }

    /// Logs `command`, unless its `count` of changes is zero.
    async fn write_changes(&self, count: usize, command: Command) -> Results {
        if count == 0 { Vec::new() } else { each_result(count, self.write(command).await) }
    }

    /// Logs `command`, which holds the accepted part of `plan`, and puts its results in their place.
    async fn commit(&self, mut plan: Vec<TopicResult>, command: Command) -> Vec<TopicResult> {
        if plan.iter().all(Result::is_err) {
            return plan;
        }
        let accepted = plan.iter_mut().filter(|planned| planned.is_ok());
        let refusal = Refusal::from(match self.write_asked(command).await {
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

fn each_result(count: usize, written: Result<Outcome, ClusterError>) -> Results {
    let error = match written {
        Ok(Outcome::Configs(results)) => return results,
        Ok(Outcome::Stale) => ClusterError::Quorum("other changes kept coming first".into()),
        Ok(other) => ClusterError::Quorum(format!("a settings change gave {other:?}").into()),
        Err(error) => error,
    };
    vec![Err(error.into()); count]
}
