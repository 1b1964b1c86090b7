//! OffsetFetch.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{COPIED_EPOCH, GroupTable, Step, TopicOffsets};
use tailrace_metadata::{Image, Operation, ResourceKind};

use super::confirm::Confirmed;
use super::fields::owned;
use super::listing::Listing;
use super::topics::Topics;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{error_code, text};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{Each, Permit};
use crate::api::response::Unanswered;
use crate::api::threads::OnControl;
use crate::security::acl::Resource;

/// What a partition takes while its response is built, apart from its metadata.
const PARTITION_BYTES: usize = 256;

const TOPIC_IDS_SINCE: i16 = 10;

type Wanted = Option<Vec<(Text, Vec<i32>)>>;
/// A topic's offsets, or the error for each of its partitions, and those that a transaction may yet change.
type Found = (TopicOffsets, Result<(), ResponseError>, Vec<i32>);

/// A partition that is named twice is answered once, so a small request cannot make a large response.
fn once_each<K: Clone + Eq + Hash>(
    topics: impl Iterator<Item = (K, Vec<i32>)>,
) -> Vec<(K, Vec<i32>)> {
    let mut seen: HashMap<K, HashSet<i32>> = HashMap::new();
    let unseen = |(topic, mut indexes): (K, Vec<i32>)| {
        let seen = seen.entry(topic.clone()).or_default();
        indexes.retain(|&index| seen.insert(index));
        (topic, indexes)
    };
    topics.map(unseen).collect()
}

/// The names of the topics that are asked for by id, and the answers for those that cannot be read.
fn resolve(
    topics: &Topics<'_>,
    asked: Vec<OffsetFetchRequestTopics>,
) -> (Vec<(Text, Vec<i32>)>, Vec<OffsetFetchResponseTopics>) {
    let (mut wanted, mut refused) = (Vec::new(), Vec::new());
    for (id, indexes) in once_each(asked.into_iter().map(|it| (it.topic_id, it.partition_indexes)))
    {
        match topics.find(&Default::default(), id) {
            Ok(found) => wanted.push((found.name, indexes)),
            Err(code) => {
                let answer =
                    describe(vec![(blank((Text::default(), indexes)), Err(code), Vec::new())]);
                refused.extend(answer.into_iter().map(|it| it.with_topic_id(id)));
            }
        }
    }
    (wanted, refused)
}

impl Api for OffsetFetchRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(1..=10).throttle_since(3);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::Topic, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        let listing = Listing::new(&call.context.groups, call.memory);
        let image = call.context.catalogs.borrow().image.clone();
        let source = (listing, Confirmed::new(call.context));
        Box::pin(fetch(source, image, call.permit, request, call.version))
    };
}

/// Where one request reads its groups, and which of them it may.
type Source<'a> = (Listing<'a>, Confirmed<'a>);

async fn fetch(
    mut source: Source<'_>,
    image: Arc<Image>,
    permit: &Permit,
    request: OffsetFetchRequest,
    version: i16,
) -> Result<OffsetFetchResponse, Unanswered> {
    if version < 8 {
        return fetch_one(&mut source, permit, request, version).await;
    }
    let topics = Topics { image: &image, permit, are_by_id: version >= TOPIC_IDS_SINCE };
    let mut answers = Vec::new();
    for group in request.groups {
        let (wanted, refused) = match group.topics {
            None => (None, Vec::new()),
            Some(asked) if topics.are_by_id => {
                let (wanted, refused) = resolve(&topics, asked);
                (Some(wanted), refused)
            }
            Some(asked) => {
                let named = asked.into_iter().map(|it| (owned(&it.name), it.partition_indexes));
                (Some(once_each(named)), Vec::new())
            }
        };
        let is_member = group.member_id.is_some() || group.member_epoch >= 0;
        let member_id = group.member_id.as_ref().map(owned).unwrap_or_default();
        let member = is_member.then_some((member_id, group.member_epoch));
        let query = Query { wanted, needs_stable: request.require_stable, member };
        let found = look_up(&mut source, permit, &group.group_id, query).await?;
        let answer = OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id)
            .with_error_code(error_code(&found));
        answers.push(match found.map(describe) {
            Ok(found) if topics.are_by_id => {
                let with_id = |it: OffsetFetchResponseTopics| {
                    let id = image.topic(&it.name)?.id;
                    Some(it.with_topic_id(id.0))
                };
                answer.with_topics(found.into_iter().filter_map(with_id).chain(refused).collect())
            }
            found => answer.with_topics(found.unwrap_or_default()),
        });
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
    let wanted: Wanted = request.topics.map(|topics| {
        once_each(topics.into_iter().map(|it| (owned(&it.name), it.partition_indexes)))
    });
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
                    .with_committed_leader_epoch(
                        epoch.filter(|&it| it != COPIED_EPOCH).unwrap_or(-1),
                    )
                    .with_metadata(Some(text(metadata)))
                    .with_error_code(error_code(&outcome)),
            );
        }
        topics.push(topic);
    }
    topics
}
