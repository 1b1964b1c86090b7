//! DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_share_group_offsets_response::*;
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::*;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse,
    DescribeShareGroupOffsetsRequest, TopicName,
};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::by_topic;
use tailrace_coordinator::share::{NO_OFFSET, Summary};
use tailrace_metadata::{Image, Operation, PartitionKey, Refusal, ResourceKind, Topic};

use super::{bare, message_of};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::text;
use crate::api::footprint::{LISTED_NAME_BYTES, LISTED_PARTITION_BYTES};
use crate::api::groups::fields::{named, owned};
use crate::api::groups::listing::Listing;
use crate::api::needs::{Needs, NeedsOf, READ_TOPICS};
use crate::api::permit::{Each, Permit};
use crate::api::response::Unanswered;
use crate::api::threads::{Call, OnControl, infallible};
use crate::partition::log_ranges;
use crate::security::acl::Resource;
use crate::share::reset;

type FoundTopic<'a> = Result<&'a Arc<Topic>, ResponseError>;

/// A denial is the same whether or not the topic exists.
fn find<'a>(permit: &Permit, image: &'a Image, name: &str) -> FoundTopic<'a> {
    permit.check(Resource::topic(name))?;
    image.topic(name).ok_or(UnknownTopicOrPartition)
}

fn key_in(topic: &Topic, index: i32) -> Result<PartitionKey, ResponseError> {
    topic
        .partition(index)
        .map(|_| PartitionKey { topic: topic.id, index })
        .ok_or(UnknownTopicOrPartition)
}

fn worded(code: ResponseError) -> Refusal {
    Refusal::new(code, code.to_string())
}

/// Kafka's code and message for one item.
fn verdict<T>(
    outcome: &Result<T, ResponseError>,
) -> (i16, Option<kafka_protocol::protocol::StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |code| (code.code(), Some(code.to_string().into())))
}

impl Api for DescribeShareGroupOffsetsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::Topic, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| Box::pin(describe(call, request));
}

async fn describe(
    call: Call<'_, Node>,
    request: DescribeShareGroupOffsetsRequest,
) -> Result<DescribeShareGroupOffsetsResponse, Unanswered> {
    let Call { context: node, permit, memory, .. } = call;
    let mut listing = Listing::new(&node.groups, memory);
    let mut response = DescribeShareGroupOffsetsResponse::default();
    for asked in request.groups {
        let group =
            DescribeShareGroupOffsetsResponseGroup::default().with_group_id(asked.group_id.clone());
        let id = owned(&asked.group_id);
        response.groups.push(match wanted(node, permit, &mut listing, asked).await? {
            Ok(wanted) => group.with_topics(offsets_of(node, permit, &id, wanted).await),
            Err(refusal) => {
                group.with_error_code(refusal.code.code()).with_error_message(message_of(refusal))
            }
        });
    }
    Ok(response)
}

type Wanted = Vec<(TopicName, Vec<i32>)>;

/// The partitions that are named, or else all in which the group has a state and that may be shown.
async fn wanted(
    node: &Node,
    permit: &Permit,
    listing: &mut Listing<'_>,
    asked: DescribeShareGroupOffsetsRequestGroup,
) -> Result<Result<Wanted, Refusal>, Unanswered> {
    let id = match permit
        .check(Resource::group(&asked.group_id))
        .and_then(|()| named(&asked.group_id))
    {
        Ok(id) => id,
        Err(code) => return Ok(Err(worded(code))),
    };
    if let Some(topics) = asked.topics {
        return Ok(Ok(topics.into_iter().map(|it| (it.topic_name, it.partitions)).collect()));
    }
    let weigh = |keys: &Result<Vec<PartitionKey>, Refusal>| {
        keys.as_ref().map_or(0, |keys| {
            keys.len() * LISTED_PARTITION_BYTES + by_topic(keys).len() * LISTED_NAME_BYTES
        })
    };
    let keys = listing.read(id, |table, id, _| table.share_partitions(id), weigh).await?;
    let image = node.catalogs.borrow().image.clone();
    let shown = |(id, indexes)| {
        let topic = image.topic_by_id(id).filter(|it| permit.shows(Resource::topic(&it.name)))?;
        Some((text(&topic.name).into(), indexes))
    };
    Ok(keys
        .map_err(bare)
        .flatten()
        .map(|keys| by_topic(&keys).into_iter().filter_map(shown).collect()))
}

async fn offsets_of(
    node: &Node,
    permit: &Permit,
    group: &Text,
    wanted: Wanted,
) -> Vec<DescribeShareGroupOffsetsResponseTopic> {
    let catalog = node.catalogs.borrow().clone();
    let topics = Vec::from_iter(wanted.iter().map(|(name, _)| find(permit, &catalog.image, name)));
    let mut keys = BTreeSet::new();
    for ((_, indexes), topic) in wanted.iter().zip(&topics) {
        keys.extend(indexes.iter().filter_map(|&index| key_in(topic.ok()?, index).ok()));
    }
    let summaries = node.share_states.summaries(group, &Vec::from_iter(keys)).await;
    // The ends are read afterwards, so that no lag is too small.
    let begun = summaries.iter().filter(|(_, it)| it.is_ok_and(|it| it.start_offset != NO_OFFSET));
    let names =
        BTreeSet::from_iter(begun.filter_map(|(key, _)| {
            Some(catalog.image.topic_by_id(key.topic)?.name.as_str().into())
        }));
    let ranges = log_ranges(&names, &catalog, &node.shards, &node.share_states.peers)
        .await
        .unwrap_or_default();
    let has_states = catalog.image.topic(tailrace_coordinator::share::STATE_TOPIC).is_some();

    let describe = |((name, indexes), topic): ((TopicName, Vec<i32>), FoundTopic<'_>)| {
        let partitions = indexes.into_iter().map(|index| {
            let key = topic.and_then(|topic| key_in(topic, index));
            let summary = match key {
                Ok(key) if has_states => summaries[&key],
                Ok(_) | Err(UnknownTopicOrPartition) => Ok(Summary::NONE),
                Err(code) => Err(code),
            };
            let (shown, (code, message)) = (summary.unwrap_or(Summary::NONE), verdict(&summary));
            let lag = key
                .ok()
                .and_then(|key| ranges.get(&key))
                .and_then(|log| shown.lag(log.start.0, log.end.0));
            DescribeShareGroupOffsetsResponsePartition::default()
                .with_partition_index(index)
                .with_start_offset(shown.start_offset)
                .with_leader_epoch(shown.leader_epoch)
                .with_lag(lag.unwrap_or(-1))
                .with_error_code(code)
                .with_error_message(message)
        });
        DescribeShareGroupOffsetsResponseTopic::default()
            .with_topic_id(topic.map(|it| it.id.0).unwrap_or_default())
            .with_partitions(partitions.collect())
            .with_topic_name(name)
    };
    wanted.into_iter().zip(topics).map(describe).collect()
}

impl Api for AlterShareGroupOffsetsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| refuse_alter(refusal))
            .and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(async move {
            alter(call.context, call.permit, request).await.unwrap_or_else(refuse_alter)
        })
    };
}

fn refuse_alter(refusal: Refusal) -> AlterShareGroupOffsetsResponse {
    AlterShareGroupOffsetsResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message_of(refusal))
}

async fn alter(
    node: &Node,
    permit: &Permit,
    request: AlterShareGroupOffsetsRequest,
) -> Result<AlterShareGroupOffsetsResponse, Refusal> {
    let group: Text = named(&request.group_id).map_err(worded)?.into();
    let image = node.catalogs.borrow().image.clone();
    let topics =
        Vec::from_iter(request.topics.iter().map(|it| find(permit, &image, &it.topic_name)));
    let check = |topic: FoundTopic<'_>, index, start_offset: i64| {
        let key = key_in(topic?, index)?;
        if start_offset >= 0 { Ok(key) } else { Err(OffsetOutOfRange) }
    };
    let mut starts = BTreeMap::new();
    for (asked, &topic) in request.topics.iter().zip(&topics) {
        for it in &asked.partitions {
            starts.extend(
                check(topic, it.partition_index, it.start_offset).map(|key| (key, it.start_offset)),
            );
        }
    }
    let failures = reset((&node.groups, &node.share_states), &group, starts).await?;
    let responses = request.topics.into_iter().zip(topics).map(|(asked, topic)| {
        let partitions = asked.partitions.iter().map(|it| {
            let key = check(topic, it.partition_index, it.start_offset);
            let (code, message) =
                verdict(&key.and_then(|key| failures.get(&key).map_or(Ok(()), |&code| Err(code))));
            AlterShareGroupOffsetsResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_topic_id(topic.map(|it| it.id.0).unwrap_or_default())
            .with_partitions(partitions.collect())
            .with_topic_name(asked.topic_name)
    });
    Ok(AlterShareGroupOffsetsResponse::default().with_responses(responses.collect()))
}

impl Api for DeleteShareGroupOffsetsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Delete, &request.group_id, |_, _, refusal| refuse_delete(refusal))
            .and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(async move {
            delete(call.context, call.permit, request).await.unwrap_or_else(refuse_delete)
        })
    };
}

fn refuse_delete(refusal: Refusal) -> DeleteShareGroupOffsetsResponse {
    DeleteShareGroupOffsetsResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message_of(refusal))
}

async fn delete(
    node: &Node,
    permit: &Permit,
    request: DeleteShareGroupOffsetsRequest,
) -> Result<DeleteShareGroupOffsetsResponse, Refusal> {
    let group = named(&request.group_id).map_err(worded)?;
    let image = node.catalogs.borrow().image.clone();
    let topics = Vec::from_iter(
        request.topics.iter().map(|it| find(permit, &image, &it.topic_name).map(|it| it.id)),
    );
    let mut deleted = BTreeSet::new();
    if topics.iter().any(|topic| *topic != Err(TopicAuthorizationFailed)) {
        let ids = Vec::from_iter(topics.iter().flatten().copied());
        deleted.extend(node.groups.delete_states(group, Some(ids)).await?);
    }
    let responses = request.topics.into_iter().zip(topics).map(|(asked, topic)| {
        let outcome = topic.and_then(|id| deleted.get(&id).ok_or(UnknownTopicOrPartition));
        let (code, message) = verdict(&outcome);
        DeleteShareGroupOffsetsResponseTopic::default()
            .with_topic_name(asked.topic_name)
            .with_topic_id(outcome.map(|id| id.0).unwrap_or_default())
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(DeleteShareGroupOffsetsResponse::default().with_responses(responses.collect()))
}
