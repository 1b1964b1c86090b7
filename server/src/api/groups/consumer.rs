//! ConsumerGroupHeartbeat and ConsumerGroupDescribe.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, DescribedGroup,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, consumer_group_heartbeat_response as answered,
};
use tailrace_coordinator::group::{
    ConsumerDescription, ConsumerHeartbeat, DescribedMember, HeartbeatAnswer, Partitions, by_topic,
};
use tailrace_metadata::{Image, Operation, PartitionKey, Refusal, ResourceKind, TopicId};

use super::fields::{client_host, identity, named, owned};
use super::listing::Listing;
use crate::api::context::{Caller, Node};
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::text;
use crate::api::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use crate::api::permit::{DENIED, Each, Permit};
use crate::api::reservation::Reservation;
use crate::api::response::Unanswered;
use crate::api::threads::{OnControl, infallible};
use crate::security::acl::Resource;

/// From here on a member makes up its own id.
const OWN_IDS_SINCE: i16 = 1;

/// What these take while a response is built and encoded, apart from their texts.
pub const MEMBER_BYTES: usize = 1024;
pub const NAME_BYTES: usize = 64;
pub const PARTITION_BYTES: usize = 64;
/// In an assignment. A description has its name too.
pub const TOPIC_BYTES: usize = 128;

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

impl Api for ConsumerGroupHeartbeatRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=1);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| {
            refuse_heartbeat(Refusal::new(refusal.code, ""))
        })
        .and_each(DESCRIBE_TOPICS)
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(heartbeat(
            call.context,
            call.permit,
            call.caller,
            request,
            call.version,
            call.memory,
        ))
    };
}

fn refuse_heartbeat(Refusal { code, message }: Refusal) -> ConsumerGroupHeartbeatResponse {
    ConsumerGroupHeartbeatResponse::default()
        .with_error_code(code.code())
        .with_error_message((!message.is_empty()).then(|| message.into()))
}

fn read_heartbeat(
    caller: &Caller,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
) -> ConsumerHeartbeat {
    let mut identity = identity(&request.member_id, &request.instance_id);
    if version < OWN_IDS_SINCE && request.member_epoch == 0 && identity.member_id.is_empty() {
        identity.member_id = tailrace_metadata::format_id(tailrace_metadata::random_id()).into();
    }
    let topics = request.subscribed_topic_names.map(|all| all.iter().map(|it| owned(it)).collect());
    let partitions = request.topic_partitions.map(|topics| {
        let keys = topics.iter().flat_map(|it| {
            it.partitions.iter().map(|&index| PartitionKey { topic: TopicId(it.topic_id), index })
        });
        keys.collect()
    });
    ConsumerHeartbeat {
        identity,
        epoch: request.member_epoch,
        client_id: caller.client_id.clone(),
        client_host: client_host(caller),
        rack_id: request.rack_id.as_ref().map(owned),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|&it| it != -1),
        topics: topics.map(Arc::new),
        pattern: request.subscribed_topic_regex.as_ref().map(owned),
        assignor: request.server_assignor.as_ref().map(owned),
        owned: partitions.map(Arc::new),
        may_rematch: true,
        matches: None,
    }
}

async fn heartbeat(
    node: &Node,
    permit: &Permit,
    caller: &Caller,
    request: ConsumerGroupHeartbeatRequest,
    version: i16,
    memory: &mut Reservation,
) -> ConsumerGroupHeartbeatResponse {
    let mut names = request.subscribed_topic_names.iter().flatten();
    if let Err(code) = names.try_for_each(|name| permit.check(Resource::topic(name))) {
        return refuse_heartbeat(Refusal::new(code, ""));
    }
    let (id, permit) = (owned(&request.group_id), permit.clone());
    let beat = read_heartbeat(caller, request, version);
    let may_describe = Arc::new(move |name: &str| permit.shows(Resource::topic(name)));
    let HeartbeatAnswer { member_id, epoch, interval_ms, assignment } =
        match node.groups.consumer_heartbeat(&id, beat, &node.matcher, may_describe).await {
            Ok(answer) => answer,
            Err(refusal) => return refuse_heartbeat(refusal),
        };
    let topics = assignment.map(|partitions| by_topic(&partitions));
    let sizes = topics.iter().flatten().map(|(_, all)| TOPIC_BYTES + all.len() * PARTITION_BYTES);
    let listed_bytes = sizes.sum();
    memory.release();
    memory.grow(listed_bytes).await;
    let assignment = topics.map(|topics| {
        let topics = topics.into_iter().map(|(topic, indexes)| {
            answered::TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
        });
        answered::Assignment::default().with_topic_partitions(topics.collect())
    });
    ConsumerGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval_ms)
        .with_assignment(assignment)
}

impl Api for ConsumerGroupDescribeRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Group, Operation::Describe),
            (ResourceKind::Topic, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        Box::pin(describe(Listing::new(&call.context.groups, call.memory), call.permit, request))
    };
}

async fn describe(
    mut listing: Listing<'_>,
    permit: &Permit,
    request: ConsumerGroupDescribeRequest,
) -> Result<ConsumerGroupDescribeResponse, Unanswered> {
    let mut response = ConsumerGroupDescribeResponse::default();
    for id in request.group_ids {
        let found = match permit.check(Resource::group(&id)).and_then(|()| named(&id)) {
            Ok(id) => {
                listing.read(id, |it, id, step| it.describe_consumer(id, step), weigh).await?
            }
            Err(code) => Err(code),
        };
        let mut group = match found.map(|it| it.and_then(|it| described_group(permit, it))) {
            Ok(Ok(group)) => group,
            Ok(Err(Refusal { code, message })) => DescribedGroup::default()
                .with_error_code(code.code())
                .with_error_message(Some(message.into())),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = permit.access.operations(Resource::group(&id));
        }
        response.groups.push(group.with_group_id(id));
    }
    Ok(response)
}

/// Texts are copied into the response and then encoded.
fn weigh(group: &Result<ConsumerDescription, Refusal>) -> usize {
    let Ok(ConsumerDescription { members, image, .. }) = group else { return 0 };
    let topic_bytes = |(id, indexes): (TopicId, Vec<i32>)| {
        let name_bytes = image.topic_by_id(id).map_or(0, |it| it.name.len());
        TOPIC_BYTES + 2 * name_bytes + indexes.len() * PARTITION_BYTES
    };
    let member_bytes = |DescribedMember { id, metadata, held, target, .. }: &DescribedMember| {
        let optional = [&metadata.instance_id, &metadata.rack_id, &metadata.pattern];
        let texts = optional.into_iter().flatten().chain([id, &metadata.client_id]);
        let texts = texts.chain(metadata.topics.iter()).map(|it| NAME_BYTES + 2 * it.len());
        let topics = [held, target].into_iter().flat_map(by_topic).map(topic_bytes);
        MEMBER_BYTES + texts.chain(topics).sum::<usize>()
    };
    members.iter().map(member_bytes).sum()
}

/// The whole group is denied to one who may not describe a topic that is assigned in it.
fn described_group(permit: &Permit, group: ConsumerDescription) -> Result<DescribedGroup, Refusal> {
    let member = |DescribedMember { id, metadata, epoch, held, target }: DescribedMember| {
        let names = metadata.topics.iter().filter(|name| permit.shows(Resource::topic(name)));
        Ok(described::Member::default()
            .with_member_id(text(&id))
            .with_instance_id(metadata.instance_id.as_deref().map(text))
            .with_rack_id(metadata.rack_id.as_deref().map(text))
            .with_member_epoch(epoch)
            .with_client_id(text(&metadata.client_id))
            .with_client_host(text(&metadata.client_host))
            .with_subscribed_topic_names(names.map(|name| text(name).into()).collect())
            .with_subscribed_topic_regex(Some(text(metadata.pattern.as_deref().unwrap_or(""))))
            .with_assignment(described_assignment(permit, &group.image, &held)?)
            .with_target_assignment(described_assignment(permit, &group.image, &target)?)
            .with_member_type(
                metadata.classic.as_ref().map_or(CONSUMER_MEMBER, |_| CLASSIC_MEMBER),
            ))
    };
    Ok(DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor.name().into())
        .with_members(group.members.into_iter().map(member).collect::<Result<_, Refusal>>()?))
}

/// Topics that have been deleted are left out.
fn described_assignment(
    permit: &Permit,
    image: &Image,
    partitions: &Partitions,
) -> Result<described::Assignment, Refusal> {
    let mut assignment = described::Assignment::default();
    for (id, indexes) in by_topic(partitions) {
        let Some(topic) = image.topic_by_id(id) else { continue };
        if !permit.shows(Resource::topic(&topic.name)) {
            return Err(Refusal::new(ResponseError::TopicAuthorizationFailed, DENIED));
        }
        let listed = described::TopicPartitions::default()
            .with_topic_id(id.0)
            .with_topic_name(text(&topic.name).into());
        assignment.topic_partitions.push(listed.with_partitions(indexes));
    }
    Ok(assignment)
}
