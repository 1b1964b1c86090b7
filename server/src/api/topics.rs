//! CreateTopics, DeleteTopics, and the creation that a Metadata request can ask for.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    BrokerId, CreateTopicsRequest, CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::context::Node;
use crate::cluster::{NewTopic, NodeId, Refusal, Topic, TopicId, is_internal};

type Outcome = Result<Arc<Topic>, Refusal>;

fn invalid(message: &str) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

/// One entry for each key, in order. A key that comes twice is refused.
fn once_each<K: Hash + Eq, V>(
    entries: impl Iterator<Item = (K, Result<V, Refusal>)>,
) -> IndexMap<K, Result<V, Refusal>> {
    let mut unique = IndexMap::new();
    for (key, value) in entries {
        unique
            .entry(key)
            .and_modify(|it| *it = Err(invalid("The topic is named twice.")))
            .or_insert(value);
    }
    unique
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

fn plan(node: &Node, topic: &CreatableTopic) -> Result<NewTopic, Refusal> {
    if is_internal(&topic.name) {
        return Err(invalid("This name is reserved for the broker's own use."));
    }
    if !topic.assignments.is_empty() && (topic.num_partitions, topic.replication_factor) != (-1, -1)
    {
        return Err(invalid(
            "With assignments, the partition count and replication factor must be -1.",
        ));
    }
    let bad_config = |message| Refusal::new(ResponseError::InvalidConfig, message);
    let configs = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.to_string(), value.to_string())),
        None => Err(bad_config(format!("{:.100} needs a value.", config.name.as_str()))),
    });
    let configs: BTreeMap<_, _> = configs.collect::<Result<_, _>>()?;
    node.settings.check_topic_overrides(&configs).map_err(bad_config)?;
    let defaults = node.settings.broker();
    let nodes = |ids: &[BrokerId]| ids.iter().map(|id| NodeId(id.0)).collect();
    Ok(NewTopic {
        name: topic.name.to_string(),
        partitions: if topic.num_partitions == -1 {
            defaults.num_partitions
        } else {
            topic.num_partitions
        },
        replication_factor: match topic.replication_factor {
            -1 => defaults.default_replication_factor,
            factor => factor,
        },
        assignments: topic
            .assignments
            .iter()
            .map(|it| (it.partition_index, nodes(&it.broker_ids)))
            .collect(),
        configs,
    })
}

async fn create_all(
    node: &Node,
    plans: Vec<Result<NewTopic, Refusal>>,
    validate_only: bool,
    timeout_ms: i32,
) -> Vec<Outcome> {
    let outcomes =
        commit(node, (!validate_only).then_some(timeout_ms), plans.into_iter(), async |it| {
            node.cluster.create_topics(it, validate_only).await
        })
        .await;
    for topic in outcomes.iter().flatten().filter(|_| !validate_only) {
        tracing::info!("created topic {} with {} partitions", topic.name, topic.partitions.len());
        for finding in node.settings.check_topic_overrides(&topic.configs).into_iter().flatten() {
            tracing::warn!("topic {}: {finding}", topic.name);
        }
    }
    outcomes
}

pub async fn create(node: Arc<Node>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let plans =
        once_each(request.topics.iter().map(|topic| (topic.name.clone(), plan(&node, topic))));
    let (names, plans): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
    let outcomes = create_all(&node, plans, request.validate_only, request.timeout_ms).await;
    let results = names.into_iter().zip(outcomes).map(|(name, outcome)| {
        let result = CreatableTopicResult::default().with_name(name);
        let topic = match outcome {
            Ok(topic) => topic,
            Err(it) => {
                return result
                    .with_error_code(it.code.code())
                    .with_error_message(Some(it.message.into()));
            }
        };
        let configs = node.settings.describe_topic(&topic.configs).into_iter().map(|setting| {
            CreatableTopicConfigs::default()
                .with_name(StrBytes::from_static_str(setting.name))
                .with_value(setting.value.map(StrBytes::from_string))
                .with_read_only(setting.read_only)
                .with_config_source(setting.source.wire_code())
                .with_is_sensitive(setting.sensitive)
        });
        result
            .with_topic_id(topic.id.0)
            .with_error_message(None)
            .with_num_partitions(topic.partitions.len() as i32)
            .with_replication_factor(
                topic.partitions.first().map_or(0, |it| it.replicas.len() as i16),
            )
            .with_configs(Some(configs.collect()))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

/// Creates topics with the default settings. Returns the refusals that a client should hear of.
pub async fn auto_create(node: &Node, mut names: Vec<String>) -> HashMap<String, ResponseError> {
    names.retain(|name| !is_internal(name));
    if names.is_empty() {
        return HashMap::new();
    }
    let template = CreatableTopic::default().with_num_partitions(-1).with_replication_factor(-1);
    let plans = names
        .iter()
        .map(|name| plan(node, &template.clone().with_name(StrBytes::from(name.clone()).into())));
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

pub async fn delete(node: Arc<Node>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let image = node.cluster.images().borrow().clone();
    let by_name = request.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
    let named = by_name.chain(request.topics.into_iter().map(|it| (it.name, it.topic_id)));
    let targets = once_each(named.map(|(name, id)| {
        let target = match &name {
            _ if !node.settings.broker().delete_topic_enable => Err(Refusal::new(
                ResponseError::TopicDeletionDisabled,
                "delete.topic.enable is false.",
            )),
            _ if name.is_some() != id.is_nil() => {
                Err(invalid("Give either a topic's name or its id."))
            }
            Some(name) => {
                let unknown = || {
                    Refusal::new(ResponseError::UnknownTopicOrPartition, "There is no such topic.")
                };
                image.topic(name).map(|topic| topic.id).ok_or_else(unknown)
            }
            None => Ok(TopicId(id)),
        };
        ((name, id), target)
    }));
    let (named, targets): (Vec<_>, Vec<_>) = targets.into_iter().unzip();
    let outcomes = commit(&node, Some(request.timeout_ms), targets.into_iter(), async |ids| {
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
            .with_name(name)
            .with_topic_id(id)
            .with_error_code(refusal.code.code())
            .with_error_message(Some(refusal.message.into())),
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
