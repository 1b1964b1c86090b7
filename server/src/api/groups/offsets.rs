//! OffsetCommit, OffsetFetch and OffsetDelete.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetDeleteRequest, OffsetDeleteResponse,
    OffsetFetchRequest, OffsetFetchResponse, TopicName,
};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{Commit, GroupTable, OffsetToCommit, Step, TopicOffsets};
use tailrace_metadata::{Image, Operation, Refusal, ResourceKind};
use tailrace_protocol::wire::ThrottleField;

use super::confirm::Confirmed;
use super::fields::{identity, named, owned};
use super::listing::Listing;
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{error_code, text};
use crate::api::needs::{Needs, NeedsOf, READ_TOPICS};
use crate::api::permit::{Each, Permit};
use crate::api::response::Unanswered;
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

/// What a partition takes while its response is built, apart from its metadata.
const PARTITION_BYTES: usize = 256;

const MEMBER_EPOCHS_SINCE: i16 = 9;

const UNKNOWN: Result<(), ResponseError> = Err(ResponseError::UnknownTopicOrPartition);

type Wanted = Option<Vec<(Text, Vec<i32>)>>;
/// A topic's offsets, or the error for each of its partitions, and those that a transaction may yet change.
type Found = (TopicOffsets, Result<(), ResponseError>, Vec<i32>);

/// How many partitions a topic has, if the caller may use it. One that does not exist has none.
pub(super) fn partition_count(
    image: &Image,
    permit: &Permit,
    topic: &str,
) -> Result<usize, ResponseError> {
    permit.check(Resource::topic(topic))?;
    Ok(image.topic(topic).map_or(0, |it| it.partitions.len()))
}

pub(super) fn usable(
    count: Result<usize, ResponseError>,
    partition: i32,
) -> Result<(), ResponseError> {
    if (0..count? as i32).contains(&partition) { Ok(()) } else { UNKNOWN }
}

impl Api for OffsetCommitRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(2..=9).throttle_since(3);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, refuse_commit).and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(commit(call.context, call.permit, request, call.version));
}

fn refuse_commit(request: OffsetCommitRequest, _: i16, refusal: Refusal) -> OffsetCommitResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(refusal.code.code())
        });
        let response = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    node: &Node,
    permit: &Permit,
    request: OffsetCommitRequest,
    version: i16,
) -> OffsetCommitResponse {
    let image = node.catalogs.borrow().image.clone();
    let counts: Vec<_> =
        request.topics.iter().map(|it| partition_count(&image, permit, &it.name)).collect();
    let mut offsets = Vec::new();
    for (topic, &count) in request.topics.iter().zip(&counts) {
        let name = owned(&topic.name);
        let known = topic.partitions.iter().filter(|it| usable(count, it.partition_index).is_ok());
        offsets.extend(known.map(|it| OffsetToCommit {
            topic: name.clone(),
            partition: it.partition_index,
            offset: it.committed_offset,
            leader_epoch: Some(it.committed_leader_epoch).filter(|&epoch| epoch != -1),
            metadata: it.committed_metadata.as_ref().map(owned).unwrap_or_default(),
        }));
    }
    let count = offsets.len();
    let commit = Commit {
        identity: identity(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&it| it >= 0),
        predates_member_epochs: version < MEMBER_EPOCHS_SINCE,
        producer: None,
        retention_ms: Some(request.retention_time_ms).filter(|&it| it != -1),
        offsets,
    };
    let result = if count == 0 {
        Ok(Vec::new())
    } else {
        let id = &request.group_id;
        node.groups.call(id, move |table, id, step| table.commit(id, &commit, step)).await
    };
    let outcomes = result.unwrap_or_else(|code| match code {
        ResponseError::GroupIdNotFound if version < MEMBER_EPOCHS_SINCE => {
            vec![Err(ResponseError::IllegalGeneration); count]
        }
        code => vec![Err(code); count],
    });
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.into_iter().zip(counts).map(|(topic, count)| {
        let partitions = topic.partitions.iter().map(|it| it.partition_index).map(|index| {
            let outcome = usable(count, index).and_then(|()| outcomes.next().unwrap_or(UNKNOWN));
            OffsetCommitResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&outcome))
        });
        let response = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// A partition that is named twice is answered once, so a small request cannot make a large response.
fn once_each(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Vec<(Text, Vec<i32>)> {
    let mut seen: HashMap<TopicName, HashSet<i32>> = HashMap::new();
    let unseen = |(name, mut indexes): (TopicName, Vec<i32>)| {
        let seen = seen.entry(name.clone()).or_default();
        indexes.retain(|&index| seen.insert(index));
        (owned(&name), indexes)
    };
    topics.map(unseen).collect()
}

impl Api for OffsetFetchRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(1..=9).throttle_since(3);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::Topic, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        let listing = Listing::new(&call.context.groups, call.memory);
        Box::pin(fetch((listing, Confirmed::new(call.context)), call.permit, request, call.version))
    };
}

/// Where one request reads its groups, and which of them it may.
type Source<'a> = (Listing<'a>, Confirmed<'a>);

async fn fetch(
    mut source: Source<'_>,
    permit: &Permit,
    request: OffsetFetchRequest,
    version: i16,
) -> Result<OffsetFetchResponse, Unanswered> {
    if version < 8 {
        return fetch_one(&mut source, permit, request, version).await;
    }
    let mut answers = Vec::new();
    for group in request.groups {
        let wanted = group
            .topics
            .map(|topics| once_each(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
        let is_member = group.member_id.is_some() || group.member_epoch >= 0;
        let member_id = group.member_id.as_ref().map(owned).unwrap_or_default();
        let member = is_member.then_some((member_id, group.member_epoch));
        let query = Query { wanted, needs_stable: request.require_stable, member };
        let found = look_up(&mut source, permit, &group.group_id, query).await?;
        answers.push(
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(error_code(&found))
                .with_topics(describe(found.unwrap_or_default())),
        );
    }
    Ok(OffsetFetchResponse::default().with_groups(answers))
}

/// The versions that name one group.
async fn fetch_one(
    source: &mut Source<'_>,
    permit: &Permit,
    request: OffsetFetchRequest,
    version: i16,
) -> Result<OffsetFetchResponse, Unanswered> {
    let wanted: Wanted = request
        .topics
        .map(|topics| once_each(topics.into_iter().map(|it| (it.name, it.partition_indexes))));
    // Version 1 has nowhere to put an error but in each partition.
    let echoed = if version < 2 { wanted.clone() } else { None };
    let query = Query { wanted, needs_stable: request.require_stable, member: None };
    let found = look_up(source, permit, &request.group_id, query).await?;
    let code = error_code(&found);
    let found = found.unwrap_or_else(|error| {
        echoed.into_iter().flatten().map(|topic| (blank(topic), Err(error), Vec::new())).collect()
    });
    let topics = describe(found).into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_committed_offset(it.committed_offset)
                .with_committed_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata)
                .with_error_code(it.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    let response = OffsetFetchResponse::default().with_topics(topics.collect());
    Ok(response.with_error_code(if version < 2 { 0 } else { code }))
}

/// What a request asks of one group.
struct Query {
    wanted: Wanted,
    needs_stable: bool,
    /// The id and the epoch of the member that asks, if it says.
    member: Option<(Text, i32)>,
}

/// A group's offsets, and the partitions whose offset an open transaction may yet change.
type Stored = (Vec<TopicOffsets>, BTreeSet<(Text, i32)>);

/// Names and metadata are copied into the response, and then encoded.
fn weigh(stored: &Result<Stored, ResponseError>) -> usize {
    let Ok((topics, unstable)) = stored else { return 0 };
    let topics = topics.iter().map(|(name, offsets)| {
        let metadata = offsets.iter().filter_map(|(_, it)| Some(it.as_ref()?.metadata.len()));
        (1 + offsets.len()) * PARTITION_BYTES + 2 * (name.len() + metadata.sum::<usize>())
    });
    topics.sum::<usize>() + unstable.len() * PARTITION_BYTES
}

async fn look_up(
    (listing, confirmed): &mut Source<'_>,
    permit: &Permit,
    id: &str,
    Query { wanted, needs_stable, member }: Query,
) -> Result<Result<Vec<Found>, ResponseError>, Unanswered> {
    if let Err(code) = permit.check(Resource::group(id)) {
        return Ok(Err(code));
    }
    if let Err(code) = confirmed.check(id).await {
        return Ok(Err(code));
    }
    let (is_listing, wanted) = (wanted.is_none(), Arc::new(wanted));
    let look = move |table: &GroupTable, id: &str, _: &Step| {
        if let Some((member_id, epoch)) = &member {
            table.allow_fetch(id, member_id, *epoch)?;
        }
        let unstable = if needs_stable { table.unstable(id) } else { BTreeSet::new() };
        Ok((table.fetch(id, Wanted::clone(&wanted)), unstable))
    };
    let (found, unstable) = match listing.read(id, look, weigh).await?.flatten() {
        Ok(stored) => stored,
        // Older Java clients give up on the first, and look for the coordinator again on the second.
        Err(ResponseError::CoordinatorNotAvailable) => {
            return Ok(Err(ResponseError::NotCoordinator));
        }
        Err(code) => return Ok(Err(code)),
    };
    let found =
        found.into_iter().filter(|(name, _)| !is_listing || permit.shows(Resource::topic(name)));
    let screen = |(name, offsets): TopicOffsets| match permit.check(Resource::topic(&name)) {
        Ok(()) => {
            let own = unstable
                .range((name.clone(), 0)..=(name.clone(), i32::MAX))
                .map(|it| it.1)
                .collect();
            ((name, offsets), Ok(()), own)
        }
        denied => (
            blank((name, offsets.into_iter().map(|(index, _)| index).collect())),
            denied,
            Vec::new(),
        ),
    };
    Ok(Ok(found.map(screen).collect()))
}

fn blank((topic, indexes): (Text, Vec<i32>)) -> TopicOffsets {
    (topic, indexes.into_iter().map(|index| (index, None)).collect())
}

fn describe(found: Vec<Found>) -> Vec<OffsetFetchResponseTopics> {
    let mut topics = Vec::with_capacity(found.len());
    for ((name, offsets), outcome, unstable) in found {
        let mut topic = OffsetFetchResponseTopics::default().with_name(text(&name).into());
        for (index, committed) in offsets {
            let outcome = match unstable.binary_search(&index) {
                Ok(_) => Err(ResponseError::UnstableOffsetCommit),
                Err(_) => outcome,
            };
            let committed = committed.filter(|_| outcome.is_ok());
            let (offset, epoch, metadata) = match &committed {
                Some(it) => (it.offset, it.leader_epoch, &*it.metadata),
                None => (-1, None, ""),
            };
            topic.partitions.push(
                OffsetFetchResponsePartitions::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset)
                    .with_committed_leader_epoch(epoch.unwrap_or(-1))
                    .with_metadata(Some(text(metadata)))
                    .with_error_code(error_code(&outcome)),
            );
        }
        topics.push(topic);
    }
    topics
}

impl Api for OffsetDeleteRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0).throttle(ThrottleField::AfterErrorCode);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Delete, &request.group_id, |_, _, refusal| {
            OffsetDeleteResponse::default().with_error_code(refusal.code.code())
        })
        .and_each(READ_TOPICS)
    };
    const HANDLER: Handler<Self> =
        |call, request| infallible(delete(call.context, call.permit, request));
}

async fn delete(
    node: &Node,
    permit: &Permit,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let image = node.catalogs.borrow().image.clone();
    let counts: Vec<_> =
        request.topics.iter().map(|it| partition_count(&image, permit, &it.name)).collect();
    let mut known = Vec::new();
    for (topic, &count) in request.topics.iter().zip(&counts) {
        let (name, indexes) = (owned(&topic.name), topic.partitions.iter());
        let indexes = indexes.map(|it| it.partition_index).filter(|&it| usable(count, it).is_ok());
        known.extend(indexes.map(|index| (name.clone(), index)));
    }
    let result = async {
        let id = named(&request.group_id)?;
        node.groups.call(id, move |table, id, step| table.delete_offsets(id, &known, step)).await
    };
    let mut outcomes = match result.await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(code) => return OffsetDeleteResponse::default().with_error_code(code.code()),
    };
    let topics = request.topics.into_iter().zip(counts).map(|(topic, count)| {
        let partitions = topic.partitions.iter().map(|it| it.partition_index).map(|index| {
            let outcome = usable(count, index).and_then(|()| outcomes.next().unwrap_or(UNKNOWN));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(error_code(&outcome))
        });
        let response = OffsetDeleteResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
