//! CreateTopics, CreatePartitions, DeleteTopics, and the creation that a Metadata request can ask for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_config::{Edit, Objection, Settings, Target};
use tailrace_metadata::{
    MAX_PARTITIONS_PER_REQUEST, MorePartitions, NewTopic, NodeId, Operation, Refusal, ResourceKind,
    Topic, TopicId, check_topic_name, is_internal,
};
use uuid::Uuid;

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::{code_and_message, invalid, once_each};
use super::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use super::permit::{Each, Permit, denial};
use super::threads::{OnControl, infallible};
use crate::catalog::Catalog;
use crate::security::acl::Resource;

type Outcome = Result<Arc<Topic>, Refusal>;

/// Also what a Metadata request needs in order to create a topic.
pub const CREATE_TOPICS: Each =
    Each::of(&[(ResourceKind::Topic, Operation::Create)]).or_cluster(Operation::Create);

/// What DeleteTopics needs before it looks a name up.
const SEE_DELETED: Each = DESCRIBE_TOPICS.or_cluster(Operation::Delete);

/// What CreateTopics needs in order to show a new topic's size and settings.
const SHOW_CREATED: Each = Each::of(&[(ResourceKind::Topic, Operation::DescribeConfigs)]);

/// It is planned, logged and sent to the quorum's leader.
const CHANGED_PARTITION_BYTES: usize = 1024;

/// Its response lists its settings.
const CREATED_TOPIC_BYTES: usize = 16 << 10;

/// The least and the most that a request waits for a forming cluster to say how many brokers it has.
const FORM_WITHIN_MS: (i32, i32) = (1_500, 30_000);

/// The replication factor of a topic that is given none.
async fn default_factor(node: &Node, timeout_ms: i32) -> Result<i16, Refusal> {
    let within = Duration::from_millis(timeout_ms.clamp(FORM_WITHIN_MS.0, FORM_WITHIN_MS.1) as u64);
    match node.settings.broker().default_replication_factor {
        Some(factor) => Ok(factor),
        None => node.cluster.default_replication_factor(within).await,
    }
}

fn reserved() -> Refusal {
    invalid("This name is reserved for the broker's own use.")
}

fn nodes(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}

fn total(counts: impl Iterator<Item = i32>) -> usize {
    counts.map(|count| usize::try_from(count).unwrap_or(0)).sum()
}

fn named_twice() -> Refusal {
    invalid("The topic is named twice.")
}

/// Has `change` act on the entries that are not refused yet, and waits up to `timeout_ms`, if
/// there is one, for it to take effect.
async fn commit<T>(
    node: &Node,
    timeout_ms: Option<i32>,
    entries: impl Iterator<Item = Result<T, Refusal>>,
    change: impl AsyncFnOnce(Vec<T>) -> Vec<Outcome>,
) -> Vec<Outcome> {
    let mut accepted = Vec::new();
    let slots: Vec<_> = entries.map(|entry| entry.map(|it| accepted.push(it))).collect();
    let mut outcomes = change(accepted).await.into_iter();
    let in_effect = match timeout_ms.filter(|_| outcomes.as_slice().iter().any(Result::is_ok)) {
        Some(timeout_ms) => node.caught_up(timeout_ms).await,
        None => Ok(()),
    };
    let lost = || Err(Refusal::new(ResponseError::UnknownServerError, "The change got no answer."));
    let outcome = |slot: Result<(), Refusal>| {
        let topic = slot.and_then(|()| outcomes.next().unwrap_or_else(lost))?;
        in_effect.clone().map(|()| topic)
    };
    slots.into_iter().map(outcome).collect()
}

/// The topic to create, and what to tell its creator about settings that do nothing.
fn plan(settings: &Settings, topic: &CreatableTopic) -> Result<(NewTopic, Vec<String>), Refusal> {
    if is_internal(&topic.name) {
        return Err(reserved());
    }
    if !topic.assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1)
    {
        return Err(invalid(
            "With assignments, the partition count and replication factor must be -1.",
        ));
    }
    let bad_config = |message| Refusal::new(ResponseError::InvalidConfig, message);
    let configs = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), Edit::Set(value.to_string()))),
        None => Err(bad_config(format!("{:.100} needs a value.", config.name.as_str()))),
    });
    let edits = Vec::from_iter(configs.collect::<Result<BTreeMap<_, _>, _>>()?);
    let altered = settings.alter(Target::Topic, BTreeMap::new(), &edits);
    let altered =
        altered.map_err(|(Objection::Unknown(why) | Objection::Invalid(why))| bad_config(why))?;
    let planned = NewTopic {
        name: topic.name.to_string(),
        partitions: if topic.num_partitions == -1 {
            settings.broker().num_partitions
        } else {
            topic.num_partitions
        },
        replication_factor: topic.replication_factor,
        assignments: topic
            .assignments
            .iter()
            .map(|it| (it.partition_index, nodes(&it.broker_ids)))
            .collect(),
        configs: altered.values,
    };
    Ok((planned, altered.remarks))
}

async fn create_all(
    node: &Node,
    mut plans: Vec<Result<NewTopic, Refusal>>,
    validate_only: bool,
    timeout_ms: i32,
) -> Vec<Outcome> {
    let lacks_factor = |it: &NewTopic| it.replication_factor == -1 && it.assignments.is_empty();
    if plans.iter().flatten().any(lacks_factor) {
        let factor = default_factor(node, timeout_ms).await;
        for plan in plans.iter_mut().filter(|it| it.as_ref().is_ok_and(lacks_factor)) {
            match (plan.as_mut(), &factor) {
                (Ok(topic), Ok(factor)) => topic.replication_factor = *factor,
                (_, Err(refusal)) => *plan = Err(refusal.clone()),
                (Err(_), _) => {}
            }
        }
    }
    let outcomes =
        commit(node, (!validate_only).then_some(timeout_ms), plans.into_iter(), async |it| {
            node.cluster.create_topics(it, validate_only).await
        })
        .await;
    let settings = node.catalogs.borrow().settings.clone();
    for topic in outcomes.iter().flatten().filter(|_| !validate_only) {
        tracing::info!("created topic {} with {} partitions", topic.name, topic.partitions.len());
        for finding in settings.check_topic_overrides(&topic.configs).into_iter().flatten() {
            tracing::warn!("topic {}: {finding}", topic.name);
        }
    }
    outcomes
}

impl Api for CreateTopicsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(2..=7);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(CREATE_TOPICS);
    const HANDLER: Handler<Self> =
        |call, request| infallible(create(call.context, call.permit, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        let asked = self.topics.iter().map(|topic| match topic.num_partitions {
            -1 => catalog.settings.broker().num_partitions,
            count => count,
        });
        self.topics.len().min(MAX_PARTITIONS_PER_REQUEST) * CREATED_TOPIC_BYTES
            + total(asked).min(MAX_PARTITIONS_PER_REQUEST) * CHANGED_PARTITION_BYTES
    }
}

async fn create(
    node: &Node,
    permit: &Permit,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let settings = node.catalogs.borrow().settings.clone();
    let plans = request.topics.into_iter().map(|it| {
        let plan = permit.require(Resource::topic(&it.name)).and_then(|()| plan(&settings, &it));
        (it.name.to_string(), plan)
    });
    let (names, plans): (Vec<_>, Vec<_>) = once_each(named_twice, plans)
        .into_iter()
        .map(|(name, plan)| match plan {
            Ok((topic, remarks)) => ((name, remarks), Ok(topic)),
            Err(refusal) => ((name, Vec::new()), Err(refusal)),
        })
        .unzip();
    let outcomes = create_all(node, plans, request.validate_only, request.timeout_ms).await;
    let may_show = permit.to(SHOW_CREATED);
    let results = names.into_iter().zip(outcomes).map(|((name, remarks), outcome)| {
        let is_shown = may_show.shows(Resource::topic(&name));
        let outcome = outcome.map_err(|refusal| discreet(permit, &name, refusal));
        let result = CreatableTopicResult::default().with_name(StrBytes::from(name).into());
        let topic = match outcome {
            Ok(topic) => topic,
            Err(it) => {
                return result
                    .with_error_code(it.code.code())
                    .with_error_message(Some(it.message.into()));
            }
        };
        let result = result
            .with_topic_id(topic.id.0)
            .with_error_message((!remarks.is_empty()).then(|| remarks.join("; ").into()));
        if !is_shown {
            return result
                .with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
        }
        let configs = settings
            .describe_topic(&topic.configs, topic.replication_factor(), |_| true)
            .into_iter()
            .map(|setting| {
                CreatableTopicConfigs::default()
                    .with_name(StrBytes::from_static_str(setting.name))
                    .with_value(setting.value.map(StrBytes::from_string))
                    .with_read_only(setting.read_only)
                    .with_config_source(setting.source.wire_code())
                    .with_is_sensitive(setting.sensitive)
            });
        result
            .with_num_partitions(topic.partitions.len() as i32)
            .with_replication_factor(
                topic.partitions.first().map_or(0, |it| it.replicas.len() as i16),
            )
            .with_configs(Some(configs.collect()))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// A legal name is invalid if it collides with another topic's, which the caller may have no right to see.
fn discreet(permit: &Permit, name: &str, refusal: Refusal) -> Refusal {
    let collides =
        refusal.code == ResponseError::InvalidTopicException && check_topic_name(name).is_ok();
    if collides && !permit.access.is_full() {
        return Refusal::new(refusal.code, "The name is taken: '.' and '_' count as the same.");
    }
    refusal
}

/// Creates topics with the default settings. Returns the refusals that a client should hear of.
pub async fn auto_create(
    node: &Node,
    permit: &Permit,
    mut names: Vec<String>,
) -> HashMap<String, ResponseError> {
    names.retain(|name| !is_internal(name));
    if names.is_empty() {
        return HashMap::new();
    }
    let template = CreatableTopic::default().with_num_partitions(-1).with_replication_factor(-1);
    let settings = node.catalogs.borrow().settings.clone();
    let plans = names.iter().map(|name| {
        permit.require(Resource::topic(name))?;
        let topic = template.clone().with_name(StrBytes::from(name.clone()).into());
        plan(&settings, &topic).map(|(topic, _)| topic)
    });
    let outcomes = create_all(node, plans.collect(), false, 0).await;
    let refused = names
        .into_iter()
        .zip(outcomes)
        .filter_map(|(name, outcome)| Some((name, outcome.err()?.code)));
    let on_its_way =
        |code| matches!(code, ResponseError::TopicAlreadyExists | ResponseError::RequestTimedOut);
    refused
        .map(|(name, code)| {
            (name, if on_its_way(code) { ResponseError::LeaderNotAvailable } else { code })
        })
        .collect()
}

impl Api for CreatePartitionsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=3);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::each(Each::of(&[(ResourceKind::Topic, Operation::Alter)]));
    const HANDLER: Handler<Self> =
        |call, request| infallible(create_partitions(call.context, call.permit, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        let most = catalog.partition_count + MAX_PARTITIONS_PER_REQUEST;
        total(self.topics.iter().map(|topic| topic.count)).min(most) * CHANGED_PARTITION_BYTES
    }
}

async fn create_partitions(
    node: &Node,
    permit: &Permit,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let plans = request.topics.into_iter().map(|topic| {
        let name = topic.name.to_string();
        let assignments =
            topic.assignments.map(|all| all.iter().map(|it| nodes(&it.broker_ids)).collect());
        let more = MorePartitions { name: name.clone(), total: topic.count, assignments };
        let plan = if is_internal(&name) { Err(reserved()) } else { Ok(more) };
        (name, permit.require(Resource::topic(&topic.name)).and(plan))
    });
    let plans = once_each(named_twice, plans);
    let (names, plans): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
    let validate_only = request.validate_only;
    let timeout_ms = (!validate_only).then_some(request.timeout_ms);
    let outcomes = commit(node, timeout_ms, plans.into_iter(), async |it| {
        node.cluster.add_partitions(it, validate_only).await
    })
    .await;
    for topic in outcomes.iter().flatten().filter(|_| !validate_only) {
        tracing::info!("topic {} now has {} partitions", topic.name, topic.partitions.len());
    }
    let results = names.into_iter().zip(outcomes).map(|(name, outcome)| {
        let (code, message) = code_and_message(outcome);
        CreatePartitionsTopicResult::default()
            .with_name(StrBytes::from(name).into())
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

impl Api for DeleteTopicsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=6);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(
            Each::of(&[(ResourceKind::Topic, Operation::Delete)]).or_cluster(Operation::Delete),
        )
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(delete(call.context, call.permit, request));
}

async fn delete(
    node: &Node,
    permit: &Permit,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let image = node.cluster.images().borrow().clone();
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let named = by_name.chain(request.topics.into_iter().map(|it| (it.name, it.topic_id)));
    let targets = named.map(|(name, id)| {
        let target = match &name {
            _ if !node.settings.broker().delete_topic_enable => Err(Refusal::new(
                ResponseError::TopicDeletionDisabled,
                "delete.topic.enable is false.",
            )),
            _ if name.is_some() != id.is_nil() => {
                Err(invalid("Give either a topic's name or its id."))
            }
            Some(name) => {
                let resource = Resource::topic(name);
                let found = permit.to(SEE_DELETED).require(resource).and(image.named(name));
                found.and_then(|topic| permit.require(resource).map(|()| topic.id))
            }
            None => {
                let unknown = || {
                    Refusal::new(
                        ResponseError::UnknownTopicId,
                        format!("No topic has the id {}.", TopicId(id)),
                    )
                };
                match image.topic_by_id(TopicId(id)).map(|it| permit.check_found_by_id(&it.name)) {
                    None | Some(Err(ResponseError::UnknownTopicId)) => Err(unknown()),
                    Some(checked) => checked.map(|()| TopicId(id)).map_err(denial),
                }
            }
        };
        let target = target.and_then(|id| match image.topic_by_id(id) {
            Some(topic) if is_internal(&topic.name) => Err(reserved()),
            _ => Ok(id),
        });
        ((name, id), target)
    });
    let targets = once_each(named_twice, targets);
    let (named, targets): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
    let outcomes = commit(node, Some(request.timeout_ms), targets.into_iter(), async |ids| {
        node.cluster.delete_topics(ids).await
    })
    .await;
    let results = named.into_iter().zip(outcomes).map(|((name, id), outcome)| match outcome {
        Ok(topic) => {
            tracing::info!("deleted topic {}", topic.name);
            let name = StrBytes::from(topic.name.clone()).into();
            DeletableTopicResult::default().with_name(Some(name)).with_topic_id(topic.id.0)
        }
        Err(refusal) => DeletableTopicResult::default()
            .with_name(name.or_else(|| {
                // By id, only a caller who may describe the topic is told that it is denied.
                let topic = image
                    .topic_by_id(TopicId(id))
                    .filter(|_| refusal.code == ResponseError::TopicAuthorizationFailed)?;
                Some(StrBytes::from(topic.name.clone()).into())
            }))
            .with_topic_id(id)
            .with_error_code(refusal.code.code())
            .with_error_message(Some(refusal.message.into())),
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
