//! ShareGroupHeartbeat and ShareGroupDescribe.

use std::sync::Arc;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::share_group_describe_response::{self as described, DescribedGroup};
use kafka_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, share_group_heartbeat_response as answered,
};
use tailrace_coordinator::Text;
use tailrace_coordinator::group::{
    HeartbeatAnswer, ShareDescription, ShareHeartbeat, ShareMember, by_topic,
};
use tailrace_metadata::{Operation, Refusal, ResourceKind, TopicId};

use super::{bare, message_of};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::text;
use crate::api::groups::consumer::{MEMBER_BYTES, NAME_BYTES, PARTITION_BYTES, TOPIC_BYTES};
use crate::api::groups::fields::{client_host, named, owned};
use crate::api::groups::listing::Listing;
use crate::api::needs::{DESCRIBE_TOPICS, Needs, NeedsOf};
use crate::api::permit::{Each, Permit, denial};
use crate::api::response::Unanswered;
use crate::api::threads::{Call, OnControl, infallible};
use crate::security::acl::Resource;

const ASSIGNOR: &str = "simple";

impl Api for ShareGroupHeartbeatRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(1..=1);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, &request.group_id, |_, _, refusal| {
            refuse_heartbeat(bare(refusal.code))
        })
        .and_each(DESCRIBE_TOPICS)
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(async { heartbeat(call, request).await.unwrap_or_else(refuse_heartbeat) })
    };
}

fn refuse_heartbeat(refusal: Refusal) -> ShareGroupHeartbeatResponse {
    ShareGroupHeartbeatResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message_of(refusal))
}

async fn heartbeat(
    call: Call<'_, Node>,
    request: ShareGroupHeartbeatRequest,
) -> Result<ShareGroupHeartbeatResponse, Refusal> {
    let Call { context: node, caller, permit, memory, .. } = call;
    for name in request.subscribed_topic_names.iter().flatten() {
        permit.check(Resource::topic(name)).map_err(bare)?;
    }
    let topics =
        request.subscribed_topic_names.as_ref().map(|all| all.iter().map(|it| owned(it)).collect());
    let beat = ShareHeartbeat {
        member_id: owned(&request.member_id),
        epoch: request.member_epoch,
        client_id: caller.client_id.clone(),
        client_host: client_host(caller),
        rack_id: request.rack_id.as_ref().map(owned),
        topics: topics.map(Arc::new),
    };
    let id = owned(&request.group_id);
    drop(request);
    let answer =
        node.groups.call(&id, move |table, id, step| Ok(table.share_heartbeat(id, &beat, step)));
    let HeartbeatAnswer { member_id, epoch, interval_ms, assignment } =
        answer.await.map_err(bare)??;
    let topics = assignment.map(|partitions| by_topic(&partitions));
    let listed_bytes =
        topics.iter().flatten().map(|(_, all)| TOPIC_BYTES + all.len() * PARTITION_BYTES).sum();
    memory.release();
    memory.grow(listed_bytes).await;
    let assignment = topics.map(|topics| {
        let topics = topics.into_iter().map(|(topic, indexes)| {
            answered::TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes)
        });
        answered::Assignment::default().with_topic_partitions(topics.collect())
    });
    Ok(ShareGroupHeartbeatResponse::default()
        .with_member_id(Some(text(&member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval_ms)
        .with_assignment(assignment))
}

impl Api for ShareGroupDescribeRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=1);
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
    request: ShareGroupDescribeRequest,
) -> Result<ShareGroupDescribeResponse, Unanswered> {
    let mut response = ShareGroupDescribeResponse::default();
    for id in request.group_ids {
        let found = match permit.check(Resource::group(&id)).and_then(|()| named(&id)) {
            Ok(id) => listing.read(id, |it, id, step| it.describe_share(id, step), weigh).await?,
            Err(code) => Err(code),
        };
        let mut group =
            match found.map_err(bare).flatten().and_then(|it| described_group(permit, it)) {
                Ok(group) => group,
                Err(refusal) => DescribedGroup::default()
                    .with_error_code(refusal.code.code())
                    .with_error_message(message_of(refusal)),
            };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = permit.access.operations(Resource::group(&id));
        }
        response.groups.push(group.with_group_id(id));
    }
    Ok(response)
}

/// Texts are copied into the response and then encoded.
fn weigh(group: &Result<ShareDescription, Refusal>) -> usize {
    let Ok(ShareDescription { members, image, .. }) = group else { return 0 };
    let topic_bytes = |(id, indexes): (TopicId, Vec<i32>)| {
        let name_bytes = image.topic_by_id(id).map_or(0, |it| it.name.len());
        TOPIC_BYTES + 2 * name_bytes + indexes.len() * PARTITION_BYTES
    };
    let member_bytes = |(id, ShareMember { metadata, assignment }): &(Text, ShareMember)| {
        let texts =
            metadata.rack_id.iter().chain([id, &metadata.client_id]).chain(metadata.topics.iter());
        let topics = by_topic(assignment.partitions.iter()).into_iter().map(topic_bytes);
        MEMBER_BYTES + texts.map(|it| NAME_BYTES + 2 * it.len()).chain(topics).sum::<usize>()
    };
    members.iter().map(member_bytes).sum()
}

/// The whole group is denied to one who may not describe a topic that is assigned in it.
fn described_group(permit: &Permit, group: ShareDescription) -> Result<DescribedGroup, Refusal> {
    let member = |(id, ShareMember { metadata, assignment }): (Text, ShareMember)| {
        let mut assigned = described::Assignment::default();
        for (id, indexes) in by_topic(assignment.partitions.iter()) {
            let Some(topic) = group.image.topic_by_id(id) else { continue };
            if !permit.shows(Resource::topic(&topic.name)) {
                return Err(denial(TopicAuthorizationFailed));
            }
            let listed = described::TopicPartitions::default()
                .with_topic_id(id.0)
                .with_topic_name(text(&topic.name).into());
            assigned.topic_partitions.push(listed.with_partitions(indexes));
        }
        let names = metadata.topics.iter().filter(|name| permit.shows(Resource::topic(name)));
        Ok(described::Member::default()
            .with_member_id(text(&id))
            .with_rack_id(metadata.rack_id.as_deref().map(text))
            .with_member_epoch(assignment.epoch)
            .with_client_id(text(&metadata.client_id))
            .with_client_host(text(&metadata.client_host))
            .with_subscribed_topic_names(names.map(|name| text(name).into()).collect())
            .with_assignment(assigned))
    };
    Ok(DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.epoch)
        .with_assignor_name(ASSIGNOR.into())
        .with_members(group.members.into_iter().map(member).collect::<Result<_, Refusal>>()?))
}
